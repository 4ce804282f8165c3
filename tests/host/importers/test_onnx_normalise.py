"""Ways to write one ONNX model. Each must come to the canonical nodes, with the same values."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import systolite
from support.operators import samples_for
from systolite.importers import Model
from systolite.references import open_reference

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CONSTANTS = """
    float s = {0.05}, float t = {0.11}, int8 z = {-9}, uint8 u = {140}, float one = {1},
    float half = {0.5}, float two = {2}, float three = {3}, float six = {6}, float zero = {0},
    float tiny = {1e-5}, float root2 = {1.4142135}, int64[1] last = {-1}, int64[1] first = {0},
    int64[1] second = {1}, int64 thrice = {3}, bool yes = {1},
    float[4] gain = {1, -2, 0.5, 3}, float[4] offset = {0.1, 0, -1, 2},
    int8[4,4] w = {1, -20, 0, 9, 30, 1, 1, -100, 0, 2, 77, 5, -3, 8, 21, 60},
    float[4] each = {0.01, 0.02, 0.005, 0.03}, int8[4] zeros = {0, 0, 0, 0}
"""


def model(body, constants="", *, opset=21, given="float[1,3,4]", result="float", functions=""):
    """``x`` is the input and ``y`` the output."""
    parsed = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>
        net ({given} x) => ({result}[] y) <{CONSTANTS}{constants and ","} {constants}> {{ {body} }}
        {functions}
    """)
    return parsed.SerializeToString()


def qdq(body, constants="", **settings):
    """``body`` goes from ``r``, which is dequantised, to ``v``, which is quantised."""
    body = f"r = {DQ}(x, s, z) {body} y = {Q}(v, t, z)"
    return model(body, constants, **{"given": "int8[1,3,4]", "result": "int8"} | settings)


def canonical(data):
    return Model(data, "m").onnx.net


def session(data):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(data, options)


def as_file(net):
    helper = onnx.helper

    def declared(name):
        dtype, shape = net.types[name]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    used = {name for node in net.nodes for name in node.input} & net.constants.keys()
    weights = [onnx.numpy_helper.from_array(net.constants[name], name) for name in used]
    graph = helper.make_graph(
        net.nodes, "g", [declared("x")], [declared(net.outputs["y"])], weights
    )
    for node in graph.node:
        node.ClearField("name")
    sets = [helper.make_opsetid("", net.opset)]
    return helper.make_model(graph, opset_imports=sets, ir_version=11).SerializeToString()


CENTRED = "m = ReduceMean(x, last) c = Sub(x, m)"
NORMED = "p = Pow(c, two) v = ReduceMean(p, last) e = Add(v, tiny) d = Sqrt(e) n = Div(c, d)"
LAYER_NORM = ["LayerNormalization"]
WRITTEN_OUT = {
    "GELU by erf": (
        "a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)",
        ["Gelu"],
    ),
    "GELU halved first": (
        "h = Mul(half, x) a = Div(x, root2) b = Erf(a) c = Add(one, b) y = Mul(c, h)",
        ["Gelu"],
    ),
    "GELU by tanh": (
        """k = Constant<value_float=0.044715>() l = Constant<value_float=0.7978845608>()
        a = Pow(x, three) b = Mul(a, k) c = Add(x, b) d = Mul(c, l) e = Tanh(d) f = Add(e, one)
        g = Mul(x, half) y = Mul(g, f)""",
        ["Gelu"],
    ),
    "nearly GELU": (
        "a = Div(x, two) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)",
        ["Div", "Erf", "Add", "Mul", "Mul"],
    ),
    "SiLU after another function": ("a = Tanh(x) b = Sigmoid(a) y = Mul(a, b)", ["Tanh", "Swish"]),
    "a steeper SiLU": ("a = Mul(x, two) b = Sigmoid(a) y = Mul(b, x)", ["Swish"]),
    "a gate of another value": (
        "a = Transpose<perm=[1,0,2]>(x) b = Sigmoid(a) y = Mul(b, x)",
        ["Transpose", "Sigmoid", "Mul"],
    ),
    "hard swish": (
        "a = Add(x, three) b = Clip(a, zero, six) c = Mul(x, b) y = Div(c, six)",
        ["HardSwish"],
    ),
    "hard swish by a gate": ("a = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, a)", ["HardSwish"]),
    "another hard gate": ("a = HardSigmoid(x) y = Mul(x, a)", ["HardSigmoid", "Mul"]),
    "layer norm": (f"{CENTRED} {NORMED} g = Mul(gain, n) y = Add(g, offset)", LAYER_NORM),
    "layer norm that is centred twice": (
        f"""{CENTRED} m2 = ReduceMean(x, last) c2 = Sub(x, m2) p = Mul(c2, c2)
        v = ReduceMean(p, last) e = Add(tiny, v) d = Sqrt(e) i = Reciprocal(d) y = Mul(i, c)""",
        LAYER_NORM,
    ),
    "layer norm by the mean square": (
        f"""{CENTRED} p = Mul(x, x) a = ReduceMean(p, last) b = Pow(m, two) v = Sub(a, b)
        e = Add(v, tiny) d = Sqrt(e) y = Div(c, d)""",
        LAYER_NORM,
    ),
    "layer norm of channels": (
        f"""{CENTRED} {NORMED} k = Constant<value=float[3,1]{{1, 2, -3}}>()
        g = Mul(n, k) y = Add(g, k)""".replace("last", "second"),
        ["Transpose", *LAYER_NORM, "Transpose"],
    ),
    "a norm, then a factor for each row": (
        f"{CENTRED} {NORMED} k = Constant<value=float[3,1]{{1, 2, -3}}>() y = Mul(n, k)",
        [*LAYER_NORM, "Mul"],
    ),
    "RMS norm": (
        """p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, tiny) d = Sqrt(e) i = Div(one, d)
        n = Mul(x, i) y = Mul(gain, n)""",
        ["RMSNormalization"],
    ),
    "a mean over other axes is no centring": (
        f"m = ReduceMean(x, second) c = Sub(x, m) {NORMED} y = Identity(n)",
        ["ReduceMean", "Sub", "RMSNormalization"],
    ),
    "onnxruntime's own": (
        """a = com.microsoft.BiasGelu(x, gain) b = com.microsoft.QuickGelu(a)
        c = com.microsoft.FastGelu(b)
        d, , , e = com.microsoft.SkipLayerNormalization<epsilon=0.01>(c, x, gain, offset, each)
        y = SimplifiedLayerNormalization<epsilon=0.01>(d, gain)""",
        ["Add", "Gelu", "Swish", "Gelu", "Add", "Add", *LAYER_NORM, "RMSNormalization"],
    ),
    "idle nodes": (
        """a = Identity(x) b, mask = Dropout(a, half) c = Cast<to=11>(b) d = CastLike(c, x)
        n = Shape(d) e = Expand(d, n) f = Mul(e, one) g = Where(mask, f, zero) dead = Erf(g)
        y = Tanh(g)""",
        ["Tanh"],
    ),
    "a cast that rounds": ("a = Cast<to=6>(x) y = Cast<to=1>(a)", ["Cast", "Cast"]),
    "arithmetic on shapes": (
        """a = Tanh(x) n = Shape(a) l = Gather(n, second) k = Squeeze(l) f = Cast<to=1>(k)
        p = Range(zero, f, one) q = Unsqueeze(p, last) o = ConstantOfShape<value=float[1]{1}>(n)
        m = Greater(q, o) c = Where(m, q, gain) y = Add(a, c)""",
        ["Tanh", "Add"],
    ),
    "a list": (
        """l = SplitToSequence<axis=1, keepdims=0>(x) n = SequenceLength(l) k = Sub(n, thrice)
        a = SequenceAt(l, k) e = SequenceEmpty() f = SequenceInsert(e, a) g = SequenceInsert(f, a)
        y = ConcatFromSequence<axis=0, new_axis=1>(g)""",
        ["Slice", "Squeeze", "Unsqueeze", "Concat"],
    ),
}
OLD = {
    "attributes that became inputs": (
        """a = Clip<max=1.0>(x) b = Pad<pads=[0,1,0,0,0,2], value=2.0>(a) c, d = Split<axis=1>(b)
        e = Unsqueeze<axes=[0]>(d) f = ReduceSum<axes=[2]>(e)
        y = Slice<starts=[1], ends=[3], axes=[3]>(f)""",
        ["Clip", "Pad", "Split", "Unsqueeze", "ReduceSum", "Slice"],
    ),
    "a softmax of several axes": ("y = Softmax(x)", ["Reshape", "Softmax", "Reshape"]),
    "Upsample": ("f = Constant<value=float[3]{1, 1, 2.5}>() y = Upsample(x, f)", ["Resize"]),
}

MATMUL = [DQ, DQ, "MatMul", Q]
WEIGHTS = f"k = {DQ}<axis=0>(w, each, zeros)"
STEP = f"a = {DQ}(h, s, z) k = {DQ}(w, hundredth) b = MatMul(a, k) next = {Q}(b, s, z)"
STEPS = {"constants": "float hundredth = {0.01}", "given": "int8[1,3,4]", "result": "int8"}
QUANTISED = {
    "weights transposed": (qdq(f"{WEIGHTS} j = Transpose(k) v = MatMul(r, j)"), MATMUL),
    "weights split, joined and scaled": (
        qdq(
            f"""{WEIGHTS} a, b = Split<num_outputs=2>(k) c = Concat<axis=0>(b, a) d = Transpose(c)
            e = Mul(gain, d) v = MatMul(r, e)"""
        ),
        MATMUL,
    ),
    "float weights behind Microsoft's Q": (
        qdq(
            f"""f = Cast<to=1>(w) g = Mul(f, each) q = com.microsoft.{Q}<axis=1>(g, each, zeros)
            k = com.microsoft.{DQ}<axis=1>(q, each, zeros) v = MatMul(r, k)"""
        ),
        MATMUL,
    ),
    "weights clipped between Q and DQ": (
        qdq(
            f"""f = Cast<to=1>(w) q = {Q}(f, two, z) c = Clip(q, z) k = {DQ}(c, s, z)
            v = MatMul(r, k)"""
        ),
        MATMUL,
    ),
    "weights dequantised by arithmetic": (
        qdq("f = Cast<to=1>(w) g = Sub(f, three) k = Mul(g, each) v = MatMul(r, k)"),
        MATMUL,
    ),
    "scales that are not positive": (
        qdq(f"k = {DQ}(w, f) v = MatMul(r, k)", "float[4] f = {0.01, 0, -0.02, 0.01}"),
        MATMUL,
    ),
    "int4 weights in blocks of a channel": (
        qdq(
            f"k = {DQ}<axis=0, block_size=4>(n, f) v = MatMul(r, k)",
            "int4[4,2] n = {113, 8, 47, 214}, float[1,2] f = {0.1, 0.2}",
        ),
        MATMUL,
    ),
    "a clip and a cast between Q and DQ": (
        model(
            f"""r = {DQ}(x, s, z) k = {DQ}(w, s) m = MatMul(r, k) q = {Q}(m, t, u)
            c = Cast<to=2>(q) y = Clip(c, low, high)""",
            "uint8 low = {100}, uint8 high = {163}",
            given="int8[1,3,4]",
            result="uint8",
        ),
        [DQ, DQ, "MatMul", "Clip", Q],
    ),
    "QOperator": (
        model("y = QLinearMatMul(x, s, z, w, each, zeros, t, z)", given="int8[3,4]", result="int8"),
        MATMUL,
    ),
    "QOperator with channels last": (
        model(
            "y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, t, z)",
            given="int8[1,3,5,2]",
            result="int8",
        ),
        [DQ, "Transpose", "GlobalAveragePool", "Transpose", Q],
    ),
    "a function": (
        qdq(
            "v = local.Leak<slope=0.3>(r)",
            functions="""<domain: "local", opset_import: ["": 21]>
            Leak<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
        ),
        [DQ, "LeakyRelu", Q],
    ),
    "a branch on a shape": (
        qdq(
            """n = Size(r) c = Greater(n, thrice) v = If(c)
            <then_branch = g1 () => (float[] a) { a = Tanh(r) },
            else_branch = g2 () => (float[] b) { b = Sinh(r) }>"""
        ),
        [DQ, "Tanh", Q],
    ),
    "a loop with a count": (
        model(
            f"""end, y = Loop(thrice, , x) <body = g (int64 i, bool c, int8[1,3,4] h)
            => (bool d, int8[1,3,4] next, int8[1,3,4] seen)
            {{ d = Identity(c) {STEP} seen = Identity(next) }}>""",
            **STEPS,
        ),
        [*MATMUL, *[DQ, "MatMul", Q] * 2, *["Unsqueeze"] * 3, "Concat"],
    ),
    "a loop with a condition on its count": (
        model(
            f"""y = Loop(, yes, x) <body = g (int64 i, bool c, int8[1,3,4] h)
            => (bool d, int8[1,3,4] next) <int64 n = {{1}}> {{ d = Less(i, n) {STEP} }}>""",
            **STEPS,
        ),
        [*MATMUL, DQ, "MatMul", Q],
    ),
}
SCAN = """end, y = Scan(gain, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
    scan_output_axes=[-1], scan_output_directions=[1], body = g (float[] h, float[] item)
    => (float[] next, float[] seen) { next = Sub(item, h) seen = Tanh(next) }>"""
CASES = {
    **{name: (model(body), ops) for name, (body, ops) in WRITTEN_OUT.items()},
    **{name: (model(body, opset=9), ops) for name, (body, ops) in OLD.items()},
    **QUANTISED,
    "a scan": (
        model(f"start = Unsqueeze(gain, first) {SCAN.replace('(gain', '(start')}"),
        [*["Gather", "Sub", "Tanh"] * 3, *["Unsqueeze"] * 3, "Concat"],
    ),
    "integer products": (
        qdq("m = MatMulInteger(x, w, z) f = Cast<to=1>(m) v = Mul(f, k)", "float k = {0.001}"),
        [DQ, DQ, "MatMul", "Mul", Q],
    ),
    "integer products with a bias": (
        qdq(
            f"m = MatMulInteger(x, w, z) a = Add(b, m) v = {DQ}<axis=2>(a, k)",
            "int32[4] b = {900, -70, 0, 5}, float[4] k = {0.001, 0.002, 0.003, 0.0005}",
        ),
        [DQ, DQ, "MatMul", "Add", "Mul", Q],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_canonical_form_computes_the_same(name):
    data, ops = CASES[name]
    net = canonical(data)
    assert sorted(node.op_type for node in net.nodes) == sorted(ops)
    dtype, shape = net.types["x"]
    before, after, rng = session(data), session(as_file(net)), np.random.default_rng(0)
    for _ in range(8):
        x = rng.normal(0, 3 if dtype == np.float32 else 40, shape).clip(-128, 127).astype(dtype)
        [wanted], [got] = (each.run(None, {"x": x}) for each in (before, after))
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        step = 1 if name in QUANTISED and "QOperator" in name else 2e-5
        np.testing.assert_allclose(got.astype(float), wanted, atol=step, rtol=1e-4)


@pytest.mark.parametrize("name", QUANTISED)
def test_it_runs_on_the_core(name, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(QUANTISED[name][0])
    [samples] = samples_for(program := systolite.compile(path), 4)
    reference = open_reference(path.read_bytes(), ["y"])
    wanted = np.stack([reference.step([sample])[0] for sample in samples])
    [got] = systolite.run(program, samples, backend="model").outputs
    np.testing.assert_allclose(got.reshape(wanted.shape), wanted.astype(int), atol=1)
    check = systolite.check(path, samples, backend="model")
    assert (check.reference, check.first_difference) == ("onnxruntime", None)
    assert len(check.layers) >= QUANTISED[name][1].count(Q)


IMAGES = {"given": "int8[1,4,4,4]", "result": "float"}
DENSE = f"k = {DQ}(w, s) y = MatMul(v, k)"
WHOLE = {
    "slices of a float input": model(
        f"""a, b = Split<axis=1, num_outputs=2>(x) qa = {Q}(a, s, z) ra = {DQ}(qa, s, z)
        c = Tanh(ra) qc = {Q}(c, s, z) rc = {DQ}(qc, s, z) qb = {Q}(b, t, z) rb = {DQ}(qb, t, z)
        v = Add(rc, rb) q = {Q}(v, t, z) y = {DQ}(q, t, z)""",
        given="float[1,4,4]",
    ),
    "an input of under 8 bits": model(
        f"q = {Q}(x, s, z) c = Clip(q, z) v = {DQ}(c, s, z) {DENSE}",
    ),
    "a float output of channels first": model(
        f"r = {DQ}(x, s, z) {WEIGHTS} j = Unsqueeze(k, n) y = Conv(r, j, gain)",
        "int64[2] n = {2, 3}",
        **IMAGES,
    ),
    "a pool that is left in float": model(
        f"r = {DQ}(x, s, z) v = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(r) {DENSE}",
        **IMAGES,
    ),
    "a gate and a sum that are left in float": model(
        f"""r = {DQ}(x, s, z) o = {DQ}(x, t) g = Sigmoid(o) m = Mul(r, g) a = Add(m, o)
        v = Clip(a, zero, six) {DENSE}""",
        **IMAGES,
    ),
    "a mask of integers": model(
        f"f = Cast<to=1>(x) v = Sub(one, f) y = {Q}(v, s, z)", given="int64[1,9]", result="int8"
    ),
    "a mask that is quantised to 16 bits": model(
        f"r = {DQ}(x, fine) v = Mul(r, deep) y = {Q}(v, vast, middle)",
        "float fine = {3e-5}, float deep = {-1e30}, float vast = {3e25}, int16 middle = {0}",
        given="int16[1,9]",
        result="int16",
    ),
    "a norm whose variance is quantised": qdq(
        f"""m = ReduceMean(r, last) c = Sub(r, m) p = Pow(c, two) a = ReduceMean(p, last)
        q = {Q}(a, two, low) e = {DQ}(q, two, low) d = Sqrt(e) v = Div(c, d)""",
        "int8 low = {-128}",
        given="int8[1,300,4]",
    ),
    **{
        f"{dtype} that is blended as it is": model(
            f"""a = {DQ}(x, s) q = {Q}(a, t, {zero}) y = Resize<mode="linear">(q, , f)""",
            "float[4] f = {1, 1, 2, 4}",
            given="int8[1,2,3,3]",
            result=dtype,
        )
        for dtype, zero in (("uint8", "u"), ("int8", "z"))
    },
}


@pytest.mark.parametrize("name", WHOLE)
def test_the_host_only_quantises_and_dequantises(name, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(WHOLE[name])
    program = systolite.compile(path)
    steps = "".join("." if each.where == "device" else f"<{each.op}>" for each in program.layers)
    assert re.fullmatch(rf"(<{Q}>)*\.+(<{DQ}>)?", steps)
    [samples] = samples_for(program, 4)
    wanted = np.stack([session(WHOLE[name]).run(None, {"x": x})[0] for x in samples])
    [got] = systolite.run(program, samples, backend="model", any_range=True).outputs
    fine = np.abs(wanted).max() * 1e-4 * (wanted.dtype == np.float32)
    assert np.mean(np.abs(got.reshape(wanted.shape) - wanted.astype(float)) > fine) < 0.01
    check = systolite.check(path, samples, backend="model")
    assert (check.reference, check.first_difference) == ("onnxruntime", None)


def test_the_check_finds_a_float_output_that_is_a_little_wrong(tmp_path, monkeypatch):
    from systolite.importers.onnx.operators import weighted

    def faulty(*arguments, right=weighted.in_full):
        return right(*arguments) * 1.02

    body = f"q = {Q}(x, s, z) v = {DQ}(q, s, z) k = {DQ}(w, tiny) y = MatMul(v, k)"
    (path := tmp_path / "m.onnx").write_bytes(model(body))
    assert not systolite.check(path, backend="model").first_difference
    monkeypatch.setattr(weighted, "in_full", faulty)
    assert systolite.check(path, backend="model").first_difference.largest > 2


def test_the_check_finds_a_rewrite_that_is_wrong(tmp_path, monkeypatch):
    from systolite.importers.onnx.normalise import weights

    (path := tmp_path / "m.onnx").write_bytes(QUANTISED["weights split, joined and scaled"][0])
    monkeypatch.setattr(weights.Stored, "times", lambda self, factors: self)
    assert systolite.check(path, backend="model").first_difference


def test_nodes_need_not_be_in_order():
    parsed = onnx.load_model_from_string(QUANTISED["weights transposed"][0])
    parsed.graph.node.reverse()
    assert [node.op_type for node in canonical(parsed.SerializeToString()).nodes] == MATMUL


def test_large_constants_are_folded():
    body = """a = ConstantOfShape<value=float[1]{2}>(n) b = Mul(a, a) c = ReduceMean(b, second)
        d = Squeeze(c) y = Add(x, d)"""
    net = canonical(model(body, "int64[2] n = {4, 100000}"))
    assert net.constants[net.nodes[0].input[1]].tolist() == [4] * 4


def refusal(data):
    with pytest.raises(systolite.SystoliteError) as caught:
        Model(data, "m").graph  # noqa: B018
    return str(caught.value)


def test_a_refusal_lists_everything():
    again = f"{{0}}q = {Q}({{0}}, s, z) {{0}}r = {DQ}({{0}}q, s, z)".format
    text = refusal(
        qdq(
            f"""a = Det(r) {again("a")} b = Reshape(r, n) c = Resize<mode="quintic">(b, , f)
            {again("c")} d = Resize<mode="quintic">(cr, , f) {again("d")}
            e = Softmax<axis=7>(dr) g = local.Mine(e) h = NonZero(g) i = Cast<to=1>(h)
            v = Add(ar, i)""",
            "int64[4] n = {1,1,4,4}, float[4] f = {1,1,2,2}",
            given="int8[1,4,4]",
        )
    )
    assert "not supported: 'Det', 'NonZero', 'local.Mine'" in text.replace("'Cast', ", "")
    assert 'Resize "c", like 1 more, has mode' in text
    assert 'Softmax "e" works along axis 7' in text
    assert text.count("\n- ") == 3
    assert not any(word in text for word in ("damaged", "malformed", "Quantise it first"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (model("y = Det(x)", given="float[4,4]"), r"float activations.*\n.*'Det'.*\nQuantise it f"),
        (model(f"{WEIGHTS} y = MatMul(x, k)"), r"quantised weights, but.*\nQuantise it first"),
        (
            model(
                """q, k, p = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, p)
                f = Cast<to=1>(m) y = Mul(f, k)"""
            ),
            r"dynamic quantisation.*\nQuantise it first",
        ),
        (
            qdq(
                """m = ReduceMax<keepdims=0>(r) c = Greater(m, one) v = If(c)
                <then_branch = g1 () => (float[] a) { a = Tanh(r) },
                else_branch = g2 () => (float[] b) { b = Abs(r) }>"""
            ),
            r"'If' \(its condition",
        ),
        (
            qdq("c = ConstantOfShape(n) v = Add(r, c)", "int64[3] n = {100000, 100000, 4}"),
            "a constant of over 1024 MiB",
        ),
        (model("y = local.Quant(x, s)"), r"not supported: 'local.Quant'.\nExport it with Quant"),
        (qdq("v = Add(r, nothing)"), r"nothing computes 'nothing'.\nThe file is damaged"),
        (qdq("v = Reshape(r, n)", "int64[1] n = {5}"), r"from inputs of shapes \[\(1, 3, 4\)"),
        (
            qdq("k = ArgMax<axis=1>(r) v = ScatterND(r, k, r)"),
            r"has indices of shape \(1, 1, 4\) for shape \(1, 3, 4\)",
        ),
        (qdq(f"v = {Q}()"), "QuantizeLinear .* lacks its input 0"),
        (model(f"k = {DQ}() y = {Q}(k, s, z)"), "DequantizeLinear .* lacks its input 0"),
        (
            qdq("n = ArgMax(r) d = Sub(n) v = Cast<to=1>(d)"),
            "Sub .* cannot be computed",
        ),
        (qdq("v = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=4294967296>(r)"), "ceil_mode"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusal(data, message):
    with pytest.raises(systolite.SystoliteError, match=message):
        Model(data, "m").graph  # noqa: B018


def test_a_shift_along_a_long_axis_is_not_first_tried_a_place_at_a_time(monkeypatch):
    monkeypatch.setattr("systolite.importers.recipes.take", None)
    constants = "int64[4] pads = {0, 1, 0, 0}"
    data = qdq('v = Pad<mode="edge">(r, pads)', constants, given="int8[1,100000]")
    assert max(len(getattr(each, "pieces", ())) for each in Model(data, "m").graph.layers) == 2
