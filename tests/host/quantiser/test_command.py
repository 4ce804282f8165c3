"""What ``systolite quantize`` says, writes and exits with."""

import re
from pathlib import Path

import numpy as np
import pytest

import systolite
from support.float_tflite import FloatNetwork
from tflite_writer import constant

pytest.importorskip("ai_edge_quantizer")
QUANTIZE = "quantize", "float.tflite", "--samples", "x.npy", "-o", "made.tflite"


def save(net, y, samples=24):
    Path("float.tflite").write_bytes(net.to_bytes(y))
    np.save("x", np.float32(net.rng.normal(size=(samples, *net.inputs[0].shape[1:]))))


def save_with_offset(offset, samples=24):
    """The offset is added and then taken away, so the codes between must span it."""
    net = FloatNetwork()
    x = net.op("ADD", net.dense(net.input("x", 1, 12), 16), [offset], name="[b]raised")
    save(net, net.dense(net.op("SUB", x, [offset]), 8), samples)


def test_a_model_that_is_good_in_int8_stays_so(command):
    save_with_offset(1.0)
    said = command(*QUANTIZE)
    assert "4 tensors have 8 bits, and 0 have 16" in said.out and "on 6 held-out" in said.out
    assert said.err.index("Checking the operators") < said.err.index("Calibrating on 18 samples")
    layers = systolite.compile("made.tflite", config="icebreaker").layers
    assert {layer.where for layer in layers} == {"device"}
    assert "0 tensors have 8 bits, and 4 have 16" in command(*QUANTIZE, "--bits", "16").out
    assert "must be 8 or 16" in command(*QUANTIZE, "--bits", "4", status=2).err


def test_only_the_layers_that_lose_most_get_16_bits(command):
    save_with_offset(300.0)
    said = command(*QUANTIZE).out
    assert re.search(r"[12] tensors have 8 bits, and [23] have 16", said)
    assert re.search(r"^ *\[b\]raised +ADD +output +\d\d\.\d% +16", said, re.M)


def test_forced_bits_that_ruin_a_model_are_written_but_no_success(command):
    save_with_offset(300.0)
    said = command(*QUANTIZE, "--bits", "8", status=1)
    assert "loses its quality" in said.err and "Leave --bits out" in said.err
    assert "[b]raised" in said.out and Path("made.tflite").exists()


def test_a_model_that_no_bits_can_keep_is_not_written(command):
    save_with_offset(1e5)
    Path("made.tflite").write_text("an earlier model")
    said = command(*QUANTIZE, status=1)
    assert "Nothing was written" in said.err and "Wrote" not in said.out
    assert "[b]raised" in said.out and Path("made.tflite").read_text() == "an earlier model"


def test_one_sample_is_said_to_serve_twice(command):
    save_with_offset(1.0, samples=1)
    assert "which also calibrated it" in command(*QUANTIZE).out


def test_operators_are_refused_before_any_calibration(command):
    net = FloatNetwork()
    save(net, net.op("MATRIX_DIAG", net.dense(net.input("x", 1, 4), 4), shape=(1, 4, 4)))
    said = command(*QUANTIZE, status=2).err
    assert "not supported: MATRIX_DIAG" in said and "Calibrating" not in said


def test_samples_that_the_float_model_fails_on_are_named(command):
    net = FloatNetwork()
    save(net, net.dense(net.op("LOG", net.input("x", 1, 4)), 4))
    assert re.search("NaN or infinity in output_0, for sample", command(*QUANTIZE, status=2).err)


def test_a_file_whose_weights_alone_are_quantised(command):
    net = FloatNetwork()
    y = net.dense(net.input("x", 1, 12), 8)
    net.operators[0].inputs[1] = constant("w", net.rng.integers(-127, 128, (8, 12), "b"), 0.01)
    save(net, y)
    assert "systolite quantize" in command("run", "float.tflite", status=2).err
    assert "float model" in command("inspect", "float.tflite").out
    command(*QUANTIZE)
    [found] = systolite.run("made.tflite", "x.npy", backend="model").real_outputs()
    _, weights, bias = (x.data for x in net.operators[0].inputs)
    np.testing.assert_allclose(found, np.load("x.npy") @ weights.T * 0.01 + bias, atol=0.3)
    again = command("quantize", "made.tflite", *QUANTIZE[2:4], "-o", "twice", status=2)
    assert "already quantised" in again.err
