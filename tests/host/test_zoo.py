"""Public models, unchanged. `make bench-zoo` runs every sample, and the two largest."""

import numpy as np
import pytest

import systolite
from support.operators import Maker, model
from support.reports.rows import assert_each_row_is_possible
from support.shared import shared
from systolite.importers import read_model

SMALL = ["dtln", "hello_world", "micro_speech", "mnist_resnet", "okay_nabu", "on_off_1d"]
LARGER = ["mcunet_detection", "mobilenet_v1_96", "mobilenet_v1_uint8", "mobilenet_v2_160"]
LARGER += ["person_detect", "ssd_slim"]
ARITHMETIC = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MEAN", "MUL", "SUB"}
MOST_CYCLES = {  # At 16x16: about 2% above the RTL's count.
    "dtln": 26_900,
    "hello_world": 355,
    "mcunet_detection": 102_600,
    "micro_speech": 4_600,
    "mnist_resnet": 5_100,
    "mobilenet_v1_96": 59_400,
    "mobilenet_v1_uint8": 111_500,
    "mobilenet_v2_160": 188_800,
    "okay_nabu": 3_600,
    "on_off_1d": 52_900,
    "person_detect": 41_800,
    "ssd_slim": 119_000,
}


def run_exactly(name, samples, **options):
    folder = shared(f"models/{name}")
    result = systolite.run(
        folder / "model.tflite", np.load(folder / "input.npy")[samples], **options
    )
    for number, output in enumerate(result.outputs):
        expected = np.load(folder / "expected.npz")[f"output_{number}"][samples]
        np.testing.assert_array_equal(output, expected, strict=True)
    assert not [
        layer
        for layer in result.layers
        if layer.where == "host" and (layer.macs or layer.op in ARITHMETIC)
    ]
    return result


@pytest.mark.parametrize("name", SMALL)
def test_on_the_rtl(name):
    run_exactly(f"zoo/{name}", slice(3))


@pytest.mark.parametrize("name", SMALL + LARGER)
def test_layer_by_layer(name):
    result = run_exactly(f"zoo/{name}", slice(1), config="16x16", backend="model")
    assert result.cycles[0] <= MOST_CYCLES[name]
    assert_each_row_is_possible(result)
    folder = shared(f"models/zoo/{name}")
    check = systolite.check(
        folder / "model.tflite", np.load(folder / "input.npy")[:2], backend="model"
    )
    assert check.first_difference is None


@pytest.mark.parametrize(("name", "most"), [("ds_cnn_16x8", 42_800), ("seanet_conv_16x8", 3_200)])
def test_16x8_models_are_whole_on_the_rtl(name, most):
    result = run_exactly(f"wide/{name}", slice(1), config="16x16")
    assert {layer.where for layer in result.layers} == {"device"}
    assert result.cycles[0] <= most


def test_mobilenet_v2_passes_through_the_buffer_in_pieces():
    result = run_exactly("zoo/mobilenet_v2_224", slice(1), config="16x16", backend="model")
    assert result.cycles[0] < 1_520_000


def test_state_can_be_reset():
    steps = [0, 1, 2] * 2
    run_exactly("zoo/okay_nabu", steps, backend="model", reset_every=3)
    run_exactly("zoo/dtln", steps, backend="model", reset_every=3)
    with pytest.raises(AssertionError):
        run_exactly("zoo/dtln", steps, backend="model")
    with pytest.raises(systolite.SystoliteError, match="has state"):
        run_exactly("zoo/dtln", steps, batch=2)


def test_a_batch_shares_its_weights():
    result = run_exactly("mlperf-tiny/anomaly", slice(None), config="16x16", batch=64)
    assert sum(layer.macs for layer in result.layers) / (256 * result.cycles[0]) > 0.85
    run_exactly("zoo/ssd_slim", slice(3), backend="model", batch=2)


@pytest.mark.parametrize(("name", "least"), [("qdq", 0.994), ("qoperator", 0.999)])
def test_onnx(name, least):
    """In QDQ, onnxruntime's float32 sums break an average's ties either way."""
    folder = shared(f"models/zoo/micro_kws_{name}")
    check = systolite.check(folder / "model.onnx", folder / "input.npy", backend="model")
    assert (check.reference, check.first_difference) == ("onnxruntime", None)
    for layer in check.layers:
        share = least if "Average" in layer.op else 0.999
        assert layer.differing <= (1 if layer.op == "Softmax" else (1 - share) * layer.values)


def test_a_float_model_keeps_its_answers_through_quantize(tmp_path):
    pytest.importorskip("ai_edge_quantizer")
    folder = shared("models/float/resnet8")
    report = systolite.quantize(folder / "model.tflite", folder / "input.npy", tmp_path / "q")
    [drift] = report
    assert drift.samples == 25 and drift.same_top >= 24 and report.tensors[16] == 0
    assert 0 < drift.rms < drift.float_rms / 5
    result = systolite.run(tmp_path / "q", folder / "input.npy", backend="model", batch=10)
    assert (result.outputs[0].argmax(axis=1) == np.load(folder / "labels.npy")).sum() >= 86


def test_a_uint8_convolution_s_scale_is_worked_out_in_float64():
    """In float32, 1,065 of DeepLab's pixels get another class. `make bench-zoo` runs that."""
    m = Maker(0, "uint8")
    x, weights, y = m.t(1, 2, 2, 3, scale=0.1), m.c(4, 1, 1, 3, scale=0.3), m.t(1, 2, 2, 4, scale=1)
    data = model("CONV_2D", [x, weights, m.bias(x, weights, 4)], y, StrideH=1, StrideW=1)
    [layer] = [each for each in read_model(data, "the model").layers if each.op == "CONV_2D"]
    exact = float(np.float32(0.1)) * float(np.float32(0.3))
    assert np.unique(layer.scale.multiplier).tolist() == [round(exact * 2**36)]
