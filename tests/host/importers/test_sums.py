"""Sums and scales at the edge of 32 bits: each gives the right value, or is refused."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import systolite
from support.onnx_models import save_text
from support.operators import Maker, ints, model, samples_for
from tflite_writer import Operator, Tensor, constant, write_tflite

RNG = np.random.default_rng(0)
FAINT = 10.0 ** -np.arange(2, 34, 4)
"""The size of each channel's weights."""


def run(path, samples, **options):
    """The outputs, once the check has passed too."""
    assert systolite.check(path, samples, backend="model").first_difference is None
    return systolite.run(path, samples, backend="model", **options).outputs


def specified(path, samples):
    evaluator = ReferenceEvaluator(onnx.load(path))
    return [
        np.stack(each)
        for each in zip(*(evaluator.run(None, {"x": x}) for x in samples), strict=True)
    ]


def qdq(folder, body, shape, results="int8 y", **constants):
    """``r`` is the input, dequantised, and ``k`` the weights if there are any."""
    first = "r = DequantizeLinear(x, xs, xz)"
    first += " k = DequantizeLinear<axis=0>(w, ws)" * ("w" in constants)
    constants = {"xs": np.float32(1 / 64), "xz": np.int8(-128), "yz": np.int8(-9)} | constants
    return save_text(folder, f"int8{list(shape)} x", results, f"{first} {body}", constants)


def assert_as_specified(path, atol=0, **options):
    [samples] = samples_for(systolite.compile(path), 6)
    outputs = run(path, samples, **options)
    for actual, expected in zip(outputs, specified(path, samples), strict=True):
        assert actual.dtype == expected.dtype
        assert len(np.unique(expected)) > 1
        np.testing.assert_allclose(actual.reshape(expected.shape), expected.astype(int), atol=atol)


@pytest.mark.parametrize("bias", [1, -1, 1e6, -np.inf])
@pytest.mark.parametrize(
    ("node", "shape", "weights"),
    [
        ("Conv", (1, 16, 4, 4), (8, 16, 3, 3)),
        ("Conv<group=8>", (1, 8, 4, 4), (8, 1, 3, 3)),
        ("Gemm<transB=1>", (1, 70), (8, 70)),
    ],
)
def test_a_faint_channel_keeps_its_float_bias(node, shape, weights, bias, tmp_path):
    constants = {
        "w": RNG.integers(-127, 128, weights, np.int8),
        "ws": np.float32(FAINT / 10),
        "b": np.float32([0.5, *[bias] * 7]),
        "ys": np.float32(0.04),
    }
    body = f"t = {node}(r, k, b) y = QuantizeLinear(t, ys, yz)"
    path = qdq(tmp_path, body, shape, **constants)
    [y] = run(path, samples_for(systolite.compile(path), 6))
    assert np.unique(y[:, 2:]).tolist() == [np.clip(25 * bias - 9, -128, 127)]
    assert len(np.unique(y[:, 0])) > 1


def test_a_pruned_channel_keeps_its_float_bias(tmp_path):
    constants = {
        "w": np.int8([[0, 0], [1, 2]]),
        "ws": np.float32([1, 0.01]),
        "ys": np.float32(1e-3),
    }
    body = "t = Gemm<transB=1>(r, k, b) y = QuantizeLinear(t, ys, yz)"
    assert_as_specified(qdq(tmp_path, body, (1, 2), b=np.float32([0.024, 0]), **constants), atol=1)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_integer_bias_just_within_int32(sign, tmp_path):
    """It is 64 steps, and the products add a fraction of one."""
    weights, bias = np.full((2, 1, 1, 9), sign * 127, np.int8), np.int32([sign * (2**31 - 9), 0])
    constants = {"w": weights, "b": bias, "one": np.float32(1), "ys": np.float32(2**25)}
    constants |= {"xz": np.int8(-128), "z": np.int8(0)}
    body = "y = QLinearConv(x, one, xz, w, one, z, ys, z, b)"
    path = save_text(tmp_path, "int8[1,1,1,9] x", "int8 y", body, constants)
    assert run(path, np.full((1, 1, 9), 127, np.int8))[0].ravel().tolist() == [sign * 64, 0]

    m = Maker(0)
    operands = [constant("w", weights.reshape(2, 9), 1.0), constant("b", bias, 1.0)]
    x, y = m.t(1, 9, scale=1, zero_point=-128), m.t(1, 2, scale=2**25, zero_point=0)
    (path := tmp_path / "m").write_bytes(model("FULLY_CONNECTED", [x, *operands], y))
    assert run(path, np.full(9, 127, np.int8))[0].ravel().tolist() == [sign * 64, 0]


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_quantize_keeps_a_faint_channel_s_bias(kind, tmp_path):
    weights, bias = np.float32(RNG.normal(size=(8, 20)) * FAINT[:, None]), np.ones(8, np.float32)
    if kind == "onnx":
        body = "y = Gemm<transB=1>(x, w, b)"
        path = save_text(tmp_path, "float[1,20] x", "float y", body, {"w": weights, "b": bias})
    else:
        pytest.importorskip("ai_edge_quantizer")
        x, y = (Tensor(name=n, shape=(1, k), dtype="float32") for n, k in (("x", 20), ("y", 8)))
        operands = [x, constant("w", weights), constant("b", bias)]
        dense = Operator("FULLY_CONNECTED", operands, [y], {"FusedActivationFunction": 0})
        (path := tmp_path / "m").write_bytes(write_tflite([dense], inputs=[x], outputs=[y]))
    samples = RNG.normal(size=(20, 20)).astype(np.float32)
    systolite.quantize(path, samples, made := tmp_path / "made")
    run(made, samples)
    [outputs] = systolite.run(made, samples, backend="model").real_outputs()
    np.testing.assert_allclose(outputs[:, 1:], 1, atol=0.005)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    "body",
    [
        "t = Conv(r, k)",
        "t = ConvTranspose<strides=[2,2]>(r, k2)",
        "s = Transpose<perm=[0,1,3,2]>(r) t = Mul(r, s)",
        "t = MatMul(r, r)",
        "t = GlobalAveragePool(r)",
    ],
)
def test_a_huge_scale_saturates(body, batch, tmp_path):
    constants = {"w": RNG.integers(-127, 128, (3, 3, 2, 2), np.int8), "xz": np.int8(5)}
    constants |= {"ws": np.float32([2**-3, 2**-24, 2**-34]), "ys": np.float32(2**-33)}
    body = f"k2 = DequantizeLinear<axis=1>(w, ws) {body} y = QuantizeLinear(t, ys, yz)"
    path = qdq(tmp_path, body, (1, 3, 4, 4), **constants)
    [samples] = samples_for(systolite.compile(path), 6)
    [y] = run(path, samples, batch=batch)
    assert {-128, 127} <= set(y.ravel().tolist())


def long_sums():
    m = Maker(0)
    wide = constant("w", np.full((1, 70_000), 127, np.int8), 1.0)
    yield model("FULLY_CONNECTED", [m.t(1, 70_000, zero_point=-128), wide], m.t(1, 1, gain=1e3))
    a, b = m.t(1, 40_000, zero_point=-128), m.t(40_000, 1, zero_point=-128)
    yield model("BATCH_MATMUL", [a, b], m.t(1, 1), AdjX=False)
    yield model("MEAN", [m.t(1, 2**24, zero_point=9), ints([1])], m.t(1), KeepDims=False)


@pytest.mark.parametrize("data", list(long_sums()), ids=["dense", "product", "mean"])
def test_a_sum_that_is_too_long_is_refused(data, tmp_path):
    (path := tmp_path / "m").write_bytes(data)
    with pytest.raises(systolite.SystoliteError, match=r"can reach 2,\d{3},\d{3},\d{3}, beyond 32"):
        systolite.compile(path)


def test_a_long_product_in_onnx_is_refused(tmp_path):
    body = "s = Transpose(r) t = MatMul(r, s) y = QuantizeLinear(t, xs, yz)"
    with pytest.raises(systolite.SystoliteError, match="can reach 2,601,000,000, beyond 32 bits"):
        systolite.compile(qdq(tmp_path, body, (1, 40_000)))


def test_scales_that_overflow_in_litert_too_are_refused(tmp_path):
    m, path = Maker(0, "uint8"), tmp_path / "m"
    x, weights = m.t(1, 30, scale=1), m.c(30, 30, scale=1)
    for data in (
        model("FULLY_CONNECTED", [x, weights], m.t(1, 30, scale=1e-5)),
        model("CONCATENATION", [x, x], m.t(1, 60, scale=1e-8), Axis=1),
    ):
        path.write_bytes(data)
        with pytest.raises(systolite.SystoliteError, match=r"rescales by .*overflows 32 bits"):
            systolite.compile(path)


@pytest.mark.parametrize(
    "body",
    [
        "y = QuantizeLinear<output_dtype=2>(t, ys) y2 = QuantizeLinear<output_dtype=3>(t, ys)",
        "y = QuantizeLinear(t, ys) y2 = QuantizeLinear(t, xs, yz)",
        "a = Relu(t) y = QuantizeLinear(a, ys) y2 = QuantizeLinear(t, ys, yz)",
        "a = Flatten(t) y = QuantizeLinear(a, xs) y2 = QuantizeLinear(a, ys, yz)",
    ],
)
def test_a_result_that_is_quantised_in_two_ways(body, tmp_path):
    constants = {"w": RNG.integers(-127, 128, (2, 3, 3, 3), np.int8), "xz": np.int8(3)}
    constants |= {"ws": np.float32([0.0041, 0.0037]), "ys": np.float32(0.113)}
    path = qdq(tmp_path, f"t = Conv(r, k) {body}", (1, 3, 6, 6), "uint8 y, int8 y2", **constants)
    assert_as_specified(path)
