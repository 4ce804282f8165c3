"""ONNX's attributes, optional inputs and operator sets, which one quantiser never exercises."""

import numpy as np
import onnx
import pytest

import systolite
from support.operators import samples_for
from systolite.references import open_reference

CONSTANTS = """
    float s = {0.25}, float coarse = {0.75}, int8 z = {-9}, uint8 u = {140},
    int8[3,3] w = {1, -2, 0, 0, 1, 1, -1, 0, 2}
"""


def text(body, *, opset=21, given="int8[1,2,5,6]", constants="", result="int8"):
    """``x`` is the input and ``y`` the output. ``r`` is ``x`` dequantised, if the body uses it."""
    first = "r = DequantizeLinear(x, s, z)" if "(r" in body else ""
    return f"""
        <ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        net ({given} x) => ({result}[] y) <{CONSTANTS}{constants and ","} {constants}>
        {{ {first} {body} }}
    """


def qdq(body, scale="s", **settings):
    """``body`` goes from ``r`` to ``t``, which is quantised."""
    return text(f"{body} y = QuantizeLinear(t, {scale}, z)", **settings)


def resize(attributes="", sizes="1,2,8,4"):
    return qdq(f"t = Resize<{attributes}>(r, , , n)", constants=f"int64[4] n = {{{sizes}}}")


def pad(value, body="t = Pad(r, p, v)", form=qdq, **settings):
    return form(body, constants=f"int64[8] p = {{0,0,1,0,0,0,0,2}}, {value}", **settings)


def mode(name):
    return f'coordinate_transformation_mode="{name}"'


ROWS = "int8[3,3]"
DENSE = "k = DequantizeLinear(w, s)"
CASES = {
    "defaults spelt out": text(
        """a = DequantizeLinear<axis=1, block_size=0, output_dtype=0>(x, s, z)
        y = QuantizeLinear<block_size=0, output_dtype=0, precision=0, saturate=1>(a, coarse, z)""",
        opset=23,
    ),
    "output type with no zero point": text("y = QuantizeLinear<output_dtype=3>(r, coarse)"),
    "no zero point is uint8": text("y = QuantizeLinear(r, coarse)", result="uint8"),
    "QLinearSoftmax with no axis": text(
        "y = com.microsoft.QLinearSoftmax<opset=11>(x, coarse, z, fine, low)",
        constants="float fine = {0.00390625}, int8 low = {-128}",
    ),
    "softmax flattens before 13": qdq(
        "t = Softmax(r)", "fine", opset=11, constants="float fine = {0.011}"
    ),
    "concatenated integers": text(
        "a = QuantizeLinear(r, coarse, z) y = Concat<axis=-1>(x, a)",
    ),
    "integers padded with 0": pad(
        "int8 v = {0}", "a = QuantizeLinear(r, coarse, z) y = Pad(a, p)", text
    ),
    "integers padded with a value": pad(
        "int8 v = {7}", "a = QuantizeLinear(r, coarse, z) y = Pad(a, p, v)", text
    ),
    "padded beyond the input's range": pad("float v = {60}", scale="coarse"),
    "padded between steps": pad("float v = {0.1}", "y = Pad(r, p, v)", text, result="float"),
    "padded with a quantised value": pad(
        "int8 q = {7}", "v = DequantizeLinear(q, s, z) t = Pad(r, p, v)"
    ),
    "padded by attributes": qdq("t = Pad<pads=[0,0,1,0,0,0,0,2], value=2.0>(r)", opset=10),
    "integers reshaped like a real": text(
        "n = Shape(r) a = QuantizeLinear(r, coarse, z) y = Reshape(a, n)"
    ),
    "resized to one pixel": resize(mode("half_pixel"), "1,2,1,1"),
    "resized to one pixel by PyTorch": resize(mode("pytorch_half_pixel"), "1,2,1,9"),
    "resized between corners": resize(mode("align_corners")),
    "resized with ties up": resize('nearest_mode="round_prefer_ceil"', "1,2,10,3"),
    "resized with a tie that float32 misses": qdq(
        f't = Resize<{mode("asymmetric")}, nearest_mode="round_prefer_ceil">(r, , , n)',
        given="int8[1,7]",
        constants="int64[2] n = {1, 2}",
    ),
    "resized along axes": qdq(
        "t = Resize<axes=[-1,2]>(r, , f)", constants="float[2] f = {1.5, 2}", opset=19
    ),
    "resized in set 10": qdq(
        "t = Resize(r, f)", constants="float[4] f = {1, 1, 1.7, 0.7}", opset=10
    ),
    "clips that do not overlap": qdq(
        "a = Abs(r) b = Clip(a, , top) t = Relu(b)", constants="float top = {-2}"
    ),
    "limits made after the layer": qdq(
        f"{DENSE} a = MatMul(r, k) top = Cast<to=1>(six) t = Clip(a, , top)",
        given=ROWS,
        constants="int64 six = {6}",
    ),
    "weights quantised by the model": qdq(
        """q = QuantizeLinear<axis=-1>(f, each, zeros)
        k = DequantizeLinear<axis=-1>(q, each, zeros) t = MatMul(r, k)""",
        given=ROWS,
        constants="float[3,2] f = {0.3, -1, 0.1, 0.5, -0.4, 0.2}, float[2] each = {0.01, 0.02}, "
        "int8[2] zeros = {0, 5}",
        opset=13,
    ),
    "constants reshaped by attributes": qdq(
        "g = Unsqueeze<axes=[-1]>(f) q = QuantizeLinear(g, s) c = DequantizeLinear(q, s) "
        "t = Add(r, c)",
        given=ROWS,
        constants="float[3] f = {1, 2, 3}",
        opset=11,
    ),
    "constants joined after they are dequantised": qdq(
        """k = DequantizeLinear(w, s) j = Concat<axis=0>(k, k) q = QuantizeLinear(j, coarse, z)
        c = DequantizeLinear(q, coarse, z) t = Add(r, c)""",
        given="int8[6,3]",
    ),
    "a dequantised constant added in float": text(
        "k = DequantizeLinear(w, s) y = Add(r, k)", given=ROWS, result="float"
    ),
    "a bias of one row": qdq(
        f"{DENSE} t = Gemm(r, k, c)", given=ROWS, constants="float[1,3] c = {1, -2, 3}"
    ),
    "a mean over nothing": qdq("t = ReduceMean<noop_with_empty_axes=1>(r)", "coarse"),
    "a mean that might have been over nothing": qdq(
        "t = ReduceMean<noop_with_empty_axes=1>(r, n)", constants="int64[1] n = {-2}"
    ),
    "largest of an image": qdq("t = GlobalMaxPool(r)"),
    "largest of axes apart": qdq("t = ReduceMax<axes=[1,-1], keepdims=0>(r)", "coarse", opset=13),
    "ceil mode drops a window in the padding": qdq(
        "t = MaxPool<kernel_shape=[2,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1>(r)"
    ),
    "a dilated pool": qdq("t = MaxPool<kernel_shape=[2,2], dilations=[2,3], pads=[1,1,0,1]>(r)"),
    "an average with less padding below": qdq(
        't = AveragePool<kernel_shape=[2,3], auto_pad="SAME_LOWER", count_include_pad=1>(r)'
    ),
    "an average in ceil mode": qdq(
        "t = AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(r)"
    ),
    "split unevenly": qdq("a, t = Split<axis=-2, num_outputs=2>(r)"),
    "sliced backwards": qdq(
        "t = Slice(r, first, last, n, step)",
        constants="int64[1] first = {99}, int64[1] last = {-99}, int64[1] n = {-1}, "
        "int64[1] step = {-2}",
    ),
    "a bias that differs from row to row": qdq(
        f"{DENSE} t = Gemm(r, k, c)", given=ROWS, constants="float[3,1] c = {1, -2, 3}"
    ),
    "a constant that is not 8 bits": qdq(
        "c = DequantizeLinear(n, s) t = Add(r, c)",
        given=ROWS,
        constants="int32[3] n = {300, 301, 302}",
    ),
    "weights in blocks": qdq(
        "k = DequantizeLinear<axis=0, block_size=2>(w, f) t = MatMul(r, k)",
        given=ROWS,
        constants="float[2,3] f = {1, 2, 3, 4, 5, 6}",
    ),
    "plain integers wrap": text("a = QuantizeLinear(r, coarse, z) y = Add(a, x)"),
    "a float result of integers": text(
        "y = com.microsoft.QGemm(x, s, z, w, s, z)", given=ROWS, result="float"
    ),
}

REFUSED = {
    "works along axis 4, but there are 4 axes": qdq("t = Softmax<axis=4>(r)"),
    "sets depth, which is not supported": text(
        "y = com.microsoft.QLinearAdd<depth=0>(x, s, z, x, s, z, s, z)"
    ),
    "computes nothing": qdq("t = Identity(r)"),
    "has float16 scales": text(
        "y = DequantizeLinear(x, half)", constants="float16 half = {14336}", result="float16"
    ),
    "has an input that is not quantised": qdq(f"a = Exp(r) {DENSE} t = MatMul(a, k)", given=ROWS),
    "has weights that are not quantised": qdq(
        "t = MatMul(r, f)", given=ROWS, constants="float[3,1] f = {1, 2, 3}"
    ),
    "has an index outside the lengths": qdq("t = Gather(r, n)", constants="int64[1] n = {1}"),
    "has 2 outputs, of which only 1": qdq("t, n = MaxPool<kernel_shape=[2,2]>(r)"),
}


def saved(source, folder):
    model = onnx.parser.parse_model(source)
    model.graph.output[0].type.tensor_type.shape.SetInParent()
    onnx.save(model, path := folder / "model.onnx")
    return path


@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name, tmp_path):
    program = systolite.compile(path := saved(CASES[name], tmp_path))
    [samples] = samples_for(program, 4)
    reference = open_reference(path.read_bytes(), ["y"])
    expected = np.stack([reference.step([sample])[0] for sample in samples])
    [actual] = systolite.run(program, samples, backend="model").outputs
    assert (actual.dtype, program.outputs[0].shape) == (expected.dtype, expected.shape[1:])
    ties = any(op in CASES[name] for op in ("Softmax", "Mean", "Average", "MatMul", "Gemm"))
    np.testing.assert_allclose(actual.reshape(expected.shape), expected.astype(float), atol=ties)


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("constants joined after they are dequantised", ["Add"]),
        ("a dequantised constant added in float", ["DequantizeLinear", "Add"]),
    ],
)
def test_work_on_constants_is_folded(name, ops, tmp_path):
    program = systolite.compile(path := saved(CASES[name], tmp_path))
    busy = [program.layers[number].op for number in program.tagged_layers()]
    assert busy + [layer.op for layer in program.layers if layer.where == "host"] == ops
    assert systolite.check(path, backend="model").first_difference is None


@pytest.mark.parametrize("message", REFUSED)
def test_refusal(message, tmp_path):
    with pytest.raises(systolite.SystoliteError, match=message):
        systolite.compile(saved(REFUSED[message], tmp_path))


def test_real_inputs_take_the_scale_that_the_model_gives_them(tmp_path):
    body = "a = Transpose(x) half = Constant<value=float{0.5}>() y = DequantizeLinear(a, half)"
    path = saved(text(body, given="int8[1,3]", result="float"), tmp_path)
    [values] = systolite.run(path, np.float32([1.5, -2, 60]), backend="model").outputs
    assert values.ravel().tolist() == [1.5, -2, 60]


def test_a_zero_point_that_is_left_out_has_the_type_of_the_input(tmp_path):
    source = text("y = com.microsoft.QLinearAdd(x, s, z, x, s, , s)", given="int8[1,3]")
    [sums] = systolite.run(saved(source, tmp_path), np.int8([-50, 0, 90]), backend="model").outputs
    np.testing.assert_array_equal(sums, np.int8([[-91, 9, 127]]), strict=True)


def test_a_dilated_pool_keeps_its_size_with_same_padding(tmp_path):
    pool = 't = MaxPool<kernel_shape=[3], auto_pad="SAME_UPPER", dilations=[2]>(r)'
    path, sample = saved(qdq(pool, given="int8[1,1,5]"), tmp_path), np.int8([[1, 2, 3, 4, 5]])
    assert systolite.run(path, sample, backend="model").outputs[0].tolist() == [[[3, 4, 5, 4, 5]]]
