"""Pictures and floats reach a model on the scale that it expects, or are refused."""

import numpy as np
import onnx
import pytest
from PIL import Image

import systolite
from support.onnx_models import float_model
from support.shared import shared
from systolite import PixelScaling, SystoliteError
from systolite.importers import Model
from systolite.ir.expected import Expected
from tflite_writer import Operator, Tensor, constant, write_tflite

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 12, 11, 3), np.uint8)


def saved(folder, pixels):
    folder.mkdir()
    for number, picture in enumerate(pixels):
        Image.fromarray(picture.astype(np.uint8)).save(folder / f"{number}.png")
    return folder


def passing_on(path, scale, zero_point, first="RESHAPE"):
    """A model with a float input, whose output is that input once quantised."""
    x, moved = (Tensor(name=name, shape=(1, 12, 11, 3), dtype="float32") for name in "xm")
    y = Tensor(name="y", shape=x.shape, scale=scale, zero_point=zero_point)
    operand = np.int32(x.shape) if first == "RESHAPE" else np.float32([2])
    operators = [Operator(first, [x, constant("c", operand)], [moved])]
    operators.append(Operator("QUANTIZE", [moved], [y]))
    path.write_bytes(write_tflite(operators, inputs=[x], outputs=[y]))
    return path


def outputs(model, source, **options):
    return systolite.run(model, source, backend="model", **options).outputs[0]


@pytest.mark.parametrize(("scale", "zero_point"), [(1, -128), (1 / 255, -128), (2 / 255, -1)])
def test_pixels_fill_the_range_of_the_first_quantisation(tmp_path, scale, zero_point):
    model, pictures = passing_on(tmp_path / "m", scale, zero_point), saved(tmp_path / "p", PIXELS)
    systolite.compile(model, batch=5).save(tmp_path / "program")
    for source in (model, tmp_path / "program"):
        np.testing.assert_array_equal(outputs(source, pictures), PIXELS.astype(int) - 128)
    assert len(np.unique(outputs(model, None))) > 150  # The random sample fills it too.


def test_pictures_are_not_guessed_at_if_float_arithmetic_comes_first(tmp_path):
    model, pictures = passing_on(tmp_path / "m", 2, -128, "MUL"), saved(tmp_path / "p", PIXELS)
    with pytest.raises(SystoliteError, match=r"does not say how pixels.*\n.*--pixel-std 255"):
        outputs(model, pictures)
    got = outputs(model, pictures, scaling=PixelScaling(std=1))
    np.testing.assert_array_equal(got, PIXELS.astype(int) - 128)


def test_the_converter_s_default_float_input(tmp_path):
    folder = shared("models/float/resnet8")
    pictures = saved(tmp_path / "p", np.load(folder / "input.npy")[:30])
    scores = outputs(shared("cases/float_input_of_0_to_255/model.tflite"), pictures, batch=10)
    assert (scores.argmax(axis=1) == np.load(folder / "labels.npy")[:30]).sum() == 28


@pytest.mark.parametrize(
    ("scale", "values", "message"),
    [
        (1 / 255, PIXELS * 1.0, r"from 0 to 255, but the model's range is 0 to 1, so 99% "),
        (1 / 255, PIXELS * (PIXELS > 230) * 1.0, "would be clipped"),
        (1 / 255, PIXELS / 127.5 - 1, "from -1 to 1"),
        (1, PIXELS / 255, "range is 0 to 255, so rounding"),
    ],
)
def test_values_that_miss_the_range(tmp_path, scale, values, message):
    model = passing_on(tmp_path / "m", scale, -128)
    with pytest.raises(SystoliteError, match=message):
        outputs(model, values)
    rounded = np.floor(np.float32(values) / np.float32(scale) + 0.5).clip(0, 255) - 128
    assert np.abs(outputs(model, values, any_range=True) - rounded).max() <= 1


@pytest.mark.parametrize(
    "values", [PIXELS * 1.2, PIXELS * 0.0, PIXELS % 2 * 1.0, np.where(PIXELS > 9, PIXELS, -1e9)]
)
def test_outliers_and_faint_exact_values_are_let_in(tmp_path, values):
    got = outputs(passing_on(tmp_path / "m", 1, -128), values)
    np.testing.assert_array_equal(got, np.rint(values).clip(0, 255) - 128)


@pytest.mark.parametrize(
    "name",
    ["onnx_faint_channels_float_bias", "onnx_two_qs_of_unlike_type", "onnx_uint8_times_int8"],
)
def test_features_that_clip_in_part_run_with_no_flag(name):
    folder = shared(f"cases/{name}")
    got, wanted = (
        outputs(folder / "model.onnx", folder / "input.npy"),
        np.load(folder / "expected.npz"),
    )
    assert np.mean(np.isclose(got, wanted["output_0"], atol=1e-6)) > 0.999


def test_the_advice_for_values_that_miss_works(command, tmp_path):
    np.save("x", PIXELS * 1.0)
    line = ["run", passing_on(tmp_path / "m", 1 / 255, -128), "--backend", "model", "-o", "y"]
    assert "--any-range" in command(*line, "--input", "x.npy", status=2).err
    command(*line, "--input", "x.npy", "--any-range")
    command(*line, "--input", "x.npy", "--pixel-std", "255")
    np.testing.assert_array_equal(np.load("y")["output_0"], PIXELS.astype(int) - 128)


def float_dense(inputs, outputs):
    weights = np.random.default_rng(0).normal(0, inputs**-0.5, (outputs, inputs))
    x = Tensor(name="x", shape=(1, 12, 11, 3), dtype="float32")
    y = Tensor(name="y", shape=(1, outputs), dtype="float32")
    operands = [x, constant("w", np.float32(weights)), None]
    dense = Operator("FULLY_CONNECTED", operands, [y], {"KeepNumDims": False})
    return write_tflite([dense], inputs=[x], outputs=[y])


@pytest.mark.parametrize("kind", ["tflite", "onnx"])
def test_quantize_asks_for_the_scaling_and_records_it(tmp_path, kind):
    pytest.importorskip("ai_edge_quantizer" if kind == "tflite" else "onnxruntime")
    source, made, pictures = tmp_path / "f", tmp_path / "q", saved(tmp_path / "p", PIXELS)
    source.write_bytes(float_dense(396, 8) if kind == "tflite" else float_model("residual")[0])
    with pytest.raises(SystoliteError, match=r"usual ones are --pixel-std 1 .*ImageNet"):
        systolite.quantize(source, pictures, made)
    scaling = PixelScaling(mean=(200, 100, 0), std=(50, 60, 70))
    with pytest.raises(SystoliteError, match="one of the inputs"):
        systolite.quantize(source, pictures, pictures / "1.png", scaling=scaling)
    assert not made.exists()

    systolite.quantize(source, pictures, made, scaling=scaling)
    real = (np.float32(PIXELS) - np.float32(scaling.mean)) / np.float32(scaling.std)
    wanted = outputs(made, real if kind == "tflite" else real.transpose(0, 3, 1, 2))
    systolite.compile(made).save(tmp_path / "program")
    for model in (made, tmp_path / "program"):
        np.testing.assert_array_equal(outputs(model, pictures), wanted)


def test_what_onnx_records_of_pictures(tmp_path):
    model = onnx.load_model_from_string(float_model("residual")[0])
    properties = {"Image.NominalPixelRange": "Normalized_1_1", "Image.BitmapPixelFormat": "Bgr8"}
    onnx.helper.set_model_props(model, properties)
    (tmp_path / "f").write_bytes(model.SerializeToString())
    systolite.quantize(tmp_path / "f", pictures := saved(tmp_path / "p", PIXELS), tmp_path / "q")
    real = ((np.float32(PIXELS) - 127.5) / 127.5)[..., ::-1].transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(outputs(tmp_path / "q", pictures), outputs(tmp_path / "q", real))


def test_what_tensorflow_lite_records_of_pictures():
    data = shared("models/zoo/mobilenet_v1_uint8/model.tflite").read_bytes()
    assert Model(data, "m").recorded == Expected(scaling=PixelScaling(mean=127.5, std=127.5))


def test_quantize_keeps_large_weights_inside_the_flatbuffer(tmp_path):
    pytest.importorskip("ai_edge_quantizer")
    pytest.importorskip("tflite_micro")
    (tmp_path / "f").write_bytes(float_dense(396, 700))
    [drift] = systolite.quantize(tmp_path / "f", PIXELS / 255, tmp_path / "q")
    assert drift.rms < drift.float_rms / 20
    check = systolite.check(tmp_path / "q", PIXELS[:2] / 255, backend="model")
    assert (check.reference, check.first_difference) == ("tflite-micro", None)
