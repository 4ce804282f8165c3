"""Awkward and wide models give the reference's outputs, in one run of the core."""

import numpy as np
import pytest

import systolite
from support.shared import shared
from systolite.runtime.firmware import c_files
from systolite.runtime.program import HostStep

CASES = """
batch_matmul_ties detection_postprocess gelu layer_norm onnx_add_per_channel_constant
onnx_average_pool_ceil_mode onnx_bias_added_before_q onnx_caffe_net_with_dropout
onnx_cast_between_q_and_dq onnx_clip_between_q_and_dq onnx_depth_to_space
onnx_faint_channels_float_bias onnx_linear_resize onnx_microsoft_q_on_weights
onnx_relu_and_pool_before_q onnx_shape_of_a_fused_conv onnx_two_qs_of_unlike_type
onnx_uint8_times_int8 onnx_weights_transposed_after_dq prelu recurrence_as_while
slice_with_new_axis upsample_recorded_as_1x1
"""
SMALL = [f"cases/{name}" for name in CASES.split()]
SMALL += [f"models/wide/{name}" for name in ("keyword_svdf", "rnnoise", "seanet_conv_16x8")]
LARGER = "basic_lstm csi_transformer ds_cnn_16x8 micro_speech_lstm ssd_with_postprocess"
LARGE = [f"models/wide/{name}" for name in LARGER.split()]
RUNS = [(name, "model") for name in SMALL + LARGE] + [(name, "rtl") for name in SMALL]
RUNS += [pytest.param(name, "rtl", marks=pytest.mark.slow) for name in LARGE]

DETECTORS = {"cases/detection_postprocess", "models/wide/ssd_with_postprocess"}
FLOAT_TIES = {"cases/onnx_average_pool_ceil_mode", "cases/onnx_linear_resize"}
"""onnxruntime computes these in float32, and breaks a tie either way."""


def tolerance(program, name, number):
    if name in FLOAT_TIES:
        [step] = [each for each in program.steps if getattr(each, "kernel", "") == "dequantize"]
        return 1.001 * step.arguments["scale"]
    # These boxes are as LiteRT 2.3 has them, which rounds a uint8 convolution's scale to float32.
    # LiteRT 2.4.1 moves two corners by a step of their encoding, and so does the core.
    return 0.005 * ((name, number) == ("models/wide/ssd_with_postprocess", 0))


def samples_in(folder, count):
    if (folder / "input.npz").exists():
        return {name: stack[:count] for name, stack in np.load(folder / "input.npz").items()}
    return np.load(folder / "input.npy")[:count]


def assert_is_whole(program, name):
    """The host has only steps on floats, at the ends. Firmware has all but a detector's."""
    on_host = [step for step in program.steps if isinstance(step, HostStep)]
    for step in on_host:
        assert "float32" in {t.dtype for t in (*step.inputs, step.output)}, step.op
    assert len(program.device_steps) == 1, [step.op for step in on_host]
    if name not in DETECTORS:
        assert c_files(program, "network")


@pytest.mark.parametrize(("name", "backend"), RUNS)
def test_a_model_is_right_and_whole(name, backend, tmp_path):
    folder, count = shared(name), 3 if backend == "model" or name in SMALL else 1
    [path] = folder.glob("model.*")
    systolite.compile(path, config="16x16").save(tmp_path / "program")
    result = systolite.run(tmp_path / "program", samples_in(folder, count), backend=backend)
    expected = np.load(folder / "expected.npz")
    assert len(result.outputs) == len(expected)
    for number, output in enumerate(result.outputs):
        wanted, most = expected[f"output_{number}"][:count], tolerance(result.program, name, number)
        np.testing.assert_allclose(output, wanted, rtol=0, atol=most, strict=True)
    if name in FLOAT_TIES and backend == "model":
        assert not systolite.check(path, folder / "input.npy", backend=backend).first_difference
    assert_is_whole(result.program, name)
