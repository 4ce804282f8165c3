"""The check passes what is right and fails what is wrong, whichever runtimes are installed."""

import contextlib
import dataclasses
import os
import signal
import sys

import numpy as np
import pytest

import systolite
from support.example import MODEL
from support.onnx_models import MODELS, float_model, save_text
from support.operators import CASES, Maker, model, operator_model, samples_for
from support.shared import shared
from systolite import references
from systolite.compiler import lower
from systolite.compiler.schedule import strips
from systolite.references.runtimes import LITERT, MICRO, RUNTIMES
from tflite_writer import Operator, constant, write_tflite


@pytest.fixture
def hide(monkeypatch):
    def hide(*names):
        for name in names:
            monkeypatch.setitem(sys.modules, RUNTIMES[name].module, None)

    return hide


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (tmp_path / "model.tflite").write_bytes(data)
        return tmp_path / "model.tflite"

    return saved


def check(path, count=3):
    return systolite.check(path, samples_for(systolite.compile(path), count), backend="model")


def passes(path, reference, count=3):
    result = check(path, count)
    assert reference in result.reference
    assert result.first_difference is None
    return result


@pytest.mark.parametrize(
    "name",
    ["mlperf-tiny/kws", "mlperf-tiny/resnet8", "mlperf-tiny/anomaly", "zoo/dtln", "zoo/okay_nabu"],
)
def test_public_models_without_tflite_micro(name, hide):
    hide(MICRO)
    folder = shared(f"models/{name}")
    samples = np.load(folder / "input.npy")[:4]
    result = systolite.check(folder / "model.tflite", samples, config="16x16", backend="model")
    assert (result.reference, result.exact, result.first_difference) == (LITERT, True, None)


@pytest.mark.parametrize(("name", "op"), [("dense", "FULLY_CONNECTED"), ("sum", "SUM")])
def test_where_litert_departs_the_golden_model_decides(name, op, hide, saved):
    hide(MICRO)
    assert op in passes(saved(operator_model(name, "int8", 1)), LITERT).remark


def test_a_fault_in_layers_that_are_joined_fails(monkeypatch):
    """A program that keeps every layer has no strips."""

    def faulty(op, *arguments, right=strips._as_run):
        return right(dataclasses.replace(op, weights=op.weights // 2), *arguments)

    options = {"config": "8x8,buffer_bytes=2048", "backend": "model"}
    assert systolite.check(MODEL, **options).first_difference is None
    monkeypatch.setattr(strips, "_as_run", faulty)
    assert systolite.check(MODEL, **options).first_difference.name == "probabilities"


@pytest.mark.parametrize("hidden", [[], [MICRO], [MICRO, LITERT]], ids=str)
@pytest.mark.parametrize("name", ["dense", "mean of an image", "conv"])
def test_a_rounding_that_the_compiler_gets_wrong_fails(name, hidden, hide, saved, monkeypatch):
    """For a dense layer, that is LiteRT's own rounding."""

    def faulty(number, layer, config, right=lower.lower_layer):
        scale = dataclasses.replace(layer.scale, round_once=True)
        return right(number, dataclasses.replace(layer, scale=scale), config)

    hide(*hidden)
    monkeypatch.setattr(lower, "lower_layer", faulty)
    assert check(saved(operator_model(name, "int8", 1)), 30).first_difference.largest == 1


def test_litert_still_finds_a_scale_that_the_importer_gets_wrong(hide, saved, monkeypatch):
    hide(MICRO)
    right = systolite.ir.graph.Scale.of
    monkeypatch.setattr(systolite.ir.graph.Scale, "of", lambda factors: right(factors * 1.05))
    assert check(saved(operator_model("dense", "int8", 1))).first_difference


def test_the_golden_model_knows_every_operator(hide, saved):
    hide(MICRO, LITERT)
    for name, dtype in CASES:
        passes(saved(operator_model(name, dtype, 0)), "golden", 2)


@pytest.mark.parametrize("name", MODELS)
def test_the_golden_model_knows_onnx(name, hide, tmp_path):
    data, samples = float_model(name)
    (tmp_path / "float.onnx").write_bytes(data)
    systolite.quantize(tmp_path / "float.onnx", samples, made := tmp_path / "int8.onnx")
    hide("onnxruntime")
    passes(made, "golden")


@pytest.mark.parametrize("activations", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("body", "shape", "weights"),
    [
        ("QLinearConv(x, s, z, w, each, zeros, t, z, b)", [1, 8, 5, 5], (4, 8, 3, 3)),
        ("QLinearMatMul(x, s, z, w, each, zeros, t, z)", [5, 72], (72, 4)),
        ("com.microsoft.QGemm<transB=1>(x, s, z, w, each, zeros, b, t, z)", [5, 72], (4, 72)),
    ],
    ids=["conv", "matmul", "gemm"],
)
def test_products_that_saturate_in_onnxruntime(body, shape, weights, activations, tmp_path):
    constants = {
        "w": np.random.default_rng(0).choice(np.int8([-127, 127]), weights),
        "each": np.float32([0.011, 0.012, 0.013, 0.014]),
        "zeros": np.zeros(4, np.int8),
        "b": np.int32([-9000, 0, 70, 20_000]),
        "s": np.float32(0.1),
        "t": np.float32(2.9),
        "z": np.array(128 * (activations == "uint8"), activations),
    }
    path = save_text(
        tmp_path, f"{activations}{shape} x", f"{activations} y", f"y = {body}", constants
    )
    assert not passes(path, "onnxruntime").layers[0].differing


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "body",
    [
        "QLinearAdd(x, s, z, x, s, , s)",
        "QLinearMul(x, s, , x, s, z, s)",
        "QLinearSigmoid(x, s, z, s)",
        "QLinearLeakyRelu<alpha=0.3>(x, s, , fine)",
        "QLinearAveragePool<kernel_shape=[3,3]>(x, s, z, s)",
        "QLinearSoftmax<opset=13>(x, s, , fine, z)",
    ],
)
def test_zero_points_that_are_left_out(body, dtype, tmp_path):
    constants = {"s": np.float32(0.03), "fine": np.float32(1 / 256), "z": np.array(7, dtype)}
    body = f"y = com.microsoft.{body}"
    passes(save_text(tmp_path, f"{dtype}[1,2,4,4] x", f"{dtype} y", body, constants), "onnxruntime")


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        ('MaxPool<kernel_shape=[3,3], dilations=[2,2], auto_pad="SAME_UPPER">(r)', "golden"),
        ('MaxPool<kernel_shape=[1,1], strides=[4,4], auto_pad="SAME_UPPER">(r)', "golden"),
        ('AveragePool<kernel_shape=[1,1], strides=[4,4], auto_pad="SAME_LOWER">(r)', "onnx"),
        ("Resize(r, , scales)", "onnxruntime"),
    ],
)
def test_where_onnxruntime_departs_from_onnx(body, reference, tmp_path):
    constants = {"s": np.float32(0.03), "z": np.int8(7), "scales": np.float32([1, 1, 1.12, 1])}
    body = f"r = DequantizeLinear(x, s, z) t = {body} y = QuantizeLinear(t, s, z)"
    passes(save_text(tmp_path, "int8[1,2,8,8] x", "int8 y", body, constants), reference)


@pytest.mark.parametrize(
    ("body", "result"), [("MaxPool<kernel_shape=[2,2]>(q)", "int8"), ("ArgMax(r)", "int64")]
)
def test_an_output_with_no_quantiser_of_its_own_is_compared(body, result, tmp_path):
    body = f"r = DequantizeLinear(x, s, z) q = QuantizeLinear(r, s, z) y = {body}"
    constants = {"s": np.float32(0.03), "z": np.int8(7)}
    path = save_text(tmp_path, "int8[2,2,4,4] x", f"{result} y", body, constants)
    assert passes(path, "onnxruntime").layers


def test_a_runtime_that_crashes_is_an_error_and_no_more():
    data, sample = operator_model("relu", "uint8", 0), [np.zeros((2, 700), np.uint8)]
    references.open_reference(data, [1])  # This leaves a worker idle.
    [worker] = references._idle
    reference = references.open_reference(data, [1])
    os.kill(worker._process.pid, signal.SIGTERM)
    with pytest.raises(systolite.SystoliteError, match=r"LiteRT.* cannot run the model.*crashed"):
        reference.step(sample)
    assert references.open_reference(data, [1]).step(sample)[0].shape == (2, 700)


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_damaged_file_is_checked_or_refused(dtype, step, saved):
    """The importer skips parts that the runtimes read, so damage can surface only in them."""
    data, checked = operator_model("relu", dtype, 0), []
    for place in range(8, len(data), step):
        damaged = bytearray(data)
        damaged[place] ^= 0x80
        with contextlib.suppress(systolite.SystoliteError):
            checked.append(systolite.check(saved(damaged), backend="model"))
    assert not any(each.first_difference for each in checked)
    assert any("no reference runtime" in each.reference for each in checked)


def edited(data, edit):
    files = pytest.importorskip("ai_edge_litert.tools.flatbuffer_utils")
    edit(parsed := files.read_model_from_bytearray(bytearray(data)))
    return bytes(files.convert_object_to_bytearray(parsed))


@pytest.mark.parametrize("keys", [[b"other", b"serving_default"], [None, b"only"]])
def test_the_default_signature_is_what_runs(keys, saved):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    m = Maker(0)
    x = m.t(1, 3, zero_point=0)

    def edit(parsed):
        parsed.subgraphs.append(second := schema.SubGraphT(**vars(parsed.subgraphs[0])))
        second.outputs = [2]
        ends = [[schema.TensorMapT(name=b"t", tensorIndex=n)] for n in range(3)]
        parsed.signatureDefs = [
            schema.SignatureDefT(ends[0], ends[1 + n], signatureKey=key, subgraphIndex=n)
            for n, key in enumerate(keys)
            if key
        ]

    first, second = m.t(1, 3, like=x), m.t(1, 3, like=x, zero_point=10)
    operators = [Operator("RELU", [x], [first]), Operator("QUANTIZE", [x], [second])]
    path = saved(edited(write_tflite(operators, inputs=[x], outputs=[first]), edit))
    [y] = systolite.run(path, np.int8([-5, 0, 5]), backend="model").outputs
    assert y.tolist() == [[5, 10, 15]]
    passes(path, LITERT)


def test_weights_that_lie_after_the_flatbuffer(saved):
    appended = bytearray()

    def edit(parsed):
        for buffer in parsed.buffers[1:]:
            buffer.offset, buffer.size = 4096 + len(appended), len(buffer.data)
            appended.extend(bytes(buffer.data).ljust(2048, b"\0"))
            buffer.data = None

    data = edited(operator_model("dense", "int8", 0), edit)
    passes(saved(data.ljust(4096, b"\0") + appended), LITERT)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("scales", [(0.01, 6), (0.01, 3), (0.01, 1e4), (1e-8, 1e-8)])
def test_hard_swish_with_long_shifts(scales, dtype, saved):
    m = Maker(0, dtype)
    data = model("HARD_SWISH", [m.t(1, 999, scale=scales[0])], m.t(1, 999, scale=scales[1]))
    assert "golden" not in passes(saved(data), "").reference


def test_a_batch_matmul_s_scale_is_worked_out_in_float64(saved):
    m = Maker(0)
    sums = np.arange(792_701 - 50, 792_701 + 50)  # Around 88.5 steps.
    weights = np.clip(sums // 127 - 127 * np.arange(65)[:, None], 0, 127)
    weights[-1] = sums % 127
    operands = [m.t(1, 65, scale=0.0137, zero_point=0), constant("w", np.int8(weights), 0.00291)]
    path = saved(
        model("BATCH_MATMUL", operands, m.t(1, 100, scale=0.3571, zero_point=0), AdjX=False)
    )
    [layer] = systolite.importers.read_model(path.read_bytes(), "").layers
    a, b, y = (float(np.float32(scale)) for scale in (0.0137, 0.00291, 0.3571))
    assert layer.scale.multiplier == round(a * b / y * 2**44)
    sample = np.int8([127] * 64 + [1])
    assert np.unique(systolite.run(path, sample, backend="model").outputs).tolist() == [88, 89]
    assert systolite.check(path, sample, backend="model").first_difference is None


@pytest.mark.parametrize("divisor", [2, 6, 64])
def test_litert_s_dense_layer_rounds_ties_away_from_zero(divisor, saved):
    m, sums = Maker(0, "uint8"), np.int32([-3, -1, 1, 3]) * (divisor // 2)
    operands = [
        m.t(1, 1, scale=1),
        constant("w", np.zeros((4, 1), np.uint8), 1.0),
        constant("b", sums, 1.0),
    ]
    path = saved(model("FULLY_CONNECTED", operands, m.t(1, 4, scale=divisor, zero_point=100)))
    assert systolite.run(path, backend="model").outputs[0].tolist() == [[98, 99, 101, 102]]
    assert not passes(path, LITERT).remark


def test_relu6_rescales(saved):
    m = Maker(0)
    x, y = m.t(1, 4, scale=0.1, zero_point=0), m.t(1, 4, scale=6 / 255, zero_point=-128)
    path = saved(model("RELU6", [x], y))
    [values] = systolite.run(path, np.int8([-9, 20, 60, 99]), backend="model").real_outputs()
    np.testing.assert_allclose(values, [[0, 2, 6, 6]], atol=1e-6)
    passes(path, LITERT)


def test_local_response_normalisation_is_that_of_litert_s_usual_kernel(saved):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path = saved(operator_model("local response", "int8", 0))
    [[sample]] = samples_for(systolite.compile(path), 1)
    interpreter = litert.Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, sample)
    interpreter.invoke()
    [actual] = systolite.run(path, sample, backend="model").outputs
    np.testing.assert_allclose(actual, interpreter.get_tensor(2), rtol=1e-5)
