"""Float ONNX models that plain calibration ruins, quantised and then run on the core."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import systolite
from support.configs import LARGE
from support.float_onnx import MASKS, FloatOnnx, in_onnxruntime, picture_encoder, text_encoder
from support.shared import shared
from systolite_hdl.spec import isa


@pytest.fixture
def path(tmp_path):
    return tmp_path / "float.onnx"


def quantised(path, samples, **options):
    """The result, and the core's outputs and the float model's for 8 samples that are new."""
    made, unseen = path.with_name("made.onnx"), [x[-8:] for x in samples]
    result = systolite.quantize(path, [x[:-8] for x in samples], made, **options)
    onnx.checker.check_model(made, full_check=True)
    program = systolite.compile(made, config=LARGE)
    assert len(program.device_steps) == 1
    found = systolite.run(program, unseen, backend="model").real_outputs()[0].reshape(8, -1)
    wanted = in_onnxruntime(path, unseen)
    assert error(in_onnxruntime(made, unseen), wanted) < 2 * error(found, wanted) + 0.01
    return result, found, wanted


def error(found, wanted):
    return np.sqrt(np.mean(np.square(found - wanted))) / wanted.std()


def assert_the_rtl_agrees(path, samples):
    made, some = path.with_name("made.onnx"), [x[:2] for x in samples]
    rtl, model = (systolite.run(made, some, config=LARGE, backend=b) for b in ("rtl", "model"))
    np.testing.assert_array_equal(rtl.outputs[0], model.outputs[0])


@pytest.mark.parametrize(("mask", "bits"), list(zip(MASKS, (None, 8, None, 16), strict=True)))
def test_a_text_encoder(path, mask, bits):
    samples = text_encoder(path, mask)
    result, found, wanted = quantised(path, samples, bits=bits)
    assert error(found, wanted) < (0.02 if bits == 16 else 0.06)
    assert (result.tensors[16] > 0) == (bits == 16)
    assert_the_rtl_agrees(path, samples)

    ids, kept = (x[-8:] for x in samples)
    others = [np.where(kept, ids, 49 - ids), kept]
    again = systolite.run(path.with_name("made.onnx"), others, config=LARGE, backend="model")
    np.testing.assert_array_equal(again.real_outputs()[0].reshape(8, -1), found)


@pytest.mark.parametrize("classifies", [True, False])
def test_a_picture_encoder_with_an_outlying_channel(path, classifies):
    samples = picture_encoder(path, outlier=12.0, classifies=classifies)
    _, found, wanted = quantised(path, samples)
    assert error(found, wanted) < 0.06
    assert_the_rtl_agrees(path, samples)


def test_only_the_tensors_that_need_them_get_16_bits(path):
    net = FloatOnnx()
    x = net.op("Relu", net.dense(net.input("x", 1, 40, 12), 12, 16))
    offset = net.op("Mul", net.op("ReduceMean", x, [2]), 300.0)
    x = net.op("Sub", net.op("Add", x, offset, name="raised"), offset)
    net.save(path, net.dense(x, 16, 8))
    samples = [np.float32(net.random(24, 40, 12))]
    result, found, wanted = quantised(path, samples)
    assert error(found, wanted) < 0.06
    assert {loss.bits for loss in result.losses if loss.op == "MatMul"} == {8}
    assert (result.losses[0].layer, result.losses[0].bits) == ("raised", 16)
    with pytest.raises(systolite.SystoliteError, match=r"loses its quality.*\nLeave --bits out"):
        quantised(path, samples, bits=8)


@pytest.mark.parametrize("curve", ["Relu", "HardSwish"])
def test_faint_channels_stay_in_8_bits(path, curve):
    net, gains = FloatOnnx(), np.geomspace(1, 1e-3, 8).reshape(8, 1, 1)
    x = net.op("Conv", net.input("x", 1, 3, 8, 8), net.random(8, 3, 3, 3, size=0.2))
    x = net.op("Mul", net.op(curve, x), gains)
    net.save(path, net.op("Conv", x, net.random(4, 8, 1, 1) / gains))
    result, found, wanted = quantised(path, [np.float32(net.random(32, 3, 8, 8))])
    assert error(found, wanted) < 0.04 and not result.tensors[16]


@pytest.mark.parametrize("curve", ["HardSwish", "swish"])
def test_with_8_bits_given_a_curve_stays_a_table(path, curve):
    net, gains = FloatOnnx(), np.geomspace(30, 0.01, 8).reshape(8, 1, 1)
    x = net.op("Conv", net.input("x", 1, 3, 8, 8), net.random(8, 3, 1, 1) * gains[..., None])
    x = net.op("Mul", x, net.op("Sigmoid", x)) if curve == "swish" else net.op(curve, x)
    net.save(path, net.op("Conv", x, net.random(4, 8, 1, 1) / gains))
    with pytest.raises(systolite.SystoliteError, match="loses its quality"):
        quantised(path, [np.float32(net.random(24, 3, 8, 8))], bits=8)
    program = systolite.compile(path.with_name("made.onnx"), config=LARGE)
    forms = {type(job) for job in program.instructions(*program.device_steps)}
    assert isa.LoadTable in forms and not forms & {isa.Vector, isa.Multiply}


@pytest.mark.parametrize("curve", ["HardSwish", "Gelu"])
def test_factors_after_a_curve_of_16_bits_stay_on_the_core(path, curve):
    net, gains = FloatOnnx(), np.geomspace(300, 1, 8).reshape(8, 1, 1)
    x = net.op("Conv", net.input("x", 1, 3, 8, 8), net.random(8, 3, 1, 1) * gains[..., None])
    x = net.op("Mul", net.op(curve, x), 1 / gains)
    net.save(path, net.op("Conv", x, net.random(4, 8, 1, 1)))
    _, found, wanted = quantised(path, [np.float32(net.random(24, 3, 8, 8))], bits=16)
    assert error(found, wanted) < 0.02


def test_a_model_that_is_good_in_int8_runs_on_the_smallest_core(path):
    net = FloatOnnx()
    x = net.op("Relu", net.op("Conv", net.input("x", 1, 3, 6, 6), net.random(8, 3, 3, 3)))
    net.save(path, net.dense(net.op("Flatten", x), 128, 10))
    result, found, wanted = quantised(path, [np.float32(net.random(32, 3, 6, 6))])
    assert error(found, wanted) < 0.04 and not result.tensors[16] and not result.losses
    layers = systolite.compile(path.with_name("made.onnx"), config="icebreaker").layers
    assert [layer.where for layer in layers if layer.macs] == ["device"] * 2


def test_scores_beside_boxes(path):
    net = FloatOnnx()
    x = net.input("x", 1, 20, 12)
    boxes, scores = net.dense(x, 12, 4, out=300.0), net.op("Sigmoid", net.dense(x, 12, 3))
    net.save(path, net.op("Concat", boxes, scores, axis=2))
    _, found, wanted = quantised(path, [np.float32(net.random(32, 20, 12))])
    found, wanted = (each.reshape(8, 20, 7) for each in (found, wanted))
    for part in (np.s_[..., :4], np.s_[..., 4:]):
        assert error(found[part], wanted[part]) < 0.04


def test_unlike_ranges_that_are_joined_in_mid_model(path):
    net, gains = FloatOnnx(), np.repeat([500.0, 1.0], 8)
    x = net.input("x", 1, 10, 12)
    joined = net.op("Concat", *(net.dense(x, 12, 8, out=gain) for gain in gains[::8]), axis=2)
    net.save(path, net.dense(joined, 16, 6, into=1 / gains))
    result, found, wanted = quantised(path, [np.float32(net.random(32, 10, 12))])
    assert error(found, wanted) < 0.06 and not result.tensors[16]


@pytest.mark.parametrize("case", ["attention_mask", "boxes_and_scores", "class_token"])
def test_a_shared_case(tmp_path, case):
    folder = shared(f"cases/float_{case}")
    result = systolite.quantize(folder / "model.onnx", folder / "input.npy", tmp_path / "q.onnx")
    assert max(drift.error for drift in result) < 0.06
    assert len(systolite.compile(tmp_path / "q.onnx", config=LARGE).device_steps) == 1


def as_matmul_integer(source, path):
    quantization.quantize_dynamic(source, path, extra_options={"DefaultTensorType": 1})
    assert "MatMulInteger" in {node.op_type for node in onnx.load(path).graph.node}


def test_a_file_whose_weights_alone_are_quantised(path, command):
    samples = text_encoder(source := path.with_name("source.onnx"), "the lowest float, added")
    as_matmul_integer(source, path)
    np.savez("inputs.npz", ids=samples[0], mask=samples[1])
    said = command("run", path, "--input", "inputs.npz", status=2).err
    assert "Quantise it first: systolite quantize" in said
    _, found, wanted = quantised(path, samples)
    assert error(found, wanted) < 0.06


def test_weights_of_four_bits_in_blocks(path, command):
    net = FloatOnnx()
    packed = net.rng.integers(0, 256, (8, 2, 8), np.uint8)
    settings = {"domain": "com.microsoft", "K": 32, "N": 8, "bits": 4, "block_size": 16}
    scales = net.rng.uniform(0.01, 0.03, 16)
    net.save(path, net.op("MatMulNBits", net.input("x", 1, 32), packed, scales, **settings))
    assert "Quantise it first: systolite quantize" in command("run", path, status=2).err
    _, found, wanted = quantised(path, [np.float32(net.random(48, 32))])
    assert error(found, wanted) < 0.04


def test_operators_are_refused_before_any_calibration(path):
    net, said = FloatOnnx(), []
    net.save(path, net.op("Det", net.input("x", 1, 3, 3)))
    with pytest.raises(systolite.SystoliteError, match="not supported: 'Det'"):
        systolite.quantize(path, np.ones((4, 3, 3), np.float32), "q.onnx", progress=said.append)
    assert not any("sample" in line for line in said)
