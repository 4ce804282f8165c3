"""Opening a model: weights that lie beside it, open axes, and a look at a float model."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import systolite
from support.builder import Network
from support.onnx_models import float_model, save_text
from systolite.ir.shapes import Input, settle
from tflite_writer import Operator, Tensor, constant, write_tflite

RNG = np.random.default_rng(0)


def refused(message):
    return pytest.raises(systolite.SystoliteError, match=message)


@pytest.fixture
def apart(tmp_path):
    """A quantised model with open axes, whose weights are in ``weights.data`` beside it."""
    body = """q = QuantizeLinear(x, s) r = DequantizeLinear(q, s) k = DequantizeLinear(w, s)
        c = Conv(r, k) n = Shape<end=2>(c) m = Concat<axis=0>(n, rest) f = Reshape(c, m)
        y = QuantizeLinear(f, s)"""
    constants = {"s": np.float32(0.004), "rest": np.int64([-1])}
    constants["w"] = RNG.integers(-60, 128, (4, 3, 2, 2), np.int8)
    (folder := tmp_path / "model").mkdir()
    path = save_text(folder, "float[N,3,height,width] x", "uint8 y", body, constants)
    options = {"location": "weights.data", "size_threshold": 40}
    onnx.save(onnx.load(path), path, save_as_external_data=True, **options)
    return path


def test_every_command_takes_weights_apart_and_open_axes(apart, command):
    np.save("x.npy", RNG.random((2, 3, 5, 6), np.float32))
    run = ("--input", "x.npy", "--backend", "model", "--json")
    check = json.loads(command("run", apart, *run, "--check", "-o", "a.npz").out)["check"]
    assert (check["reference"], check["first_difference"]) == ("onnxruntime", None)
    assert np.load("a.npz")["output_0"].shape == (2, 4, 20)

    command("compile", apart, "--shape", "height=5", "--shape", "width=6", "-o", "p")
    command("run", "p", *run, "--shape", "3,5,6", "-o", "b.npz")
    np.testing.assert_array_equal(np.load("a.npz")["output_0"], np.load("b.npz")["output_0"])
    assert "does not fit" in command("run", "p", "--shape", "3,9,9", status=2).err

    advice = command("inspect", apart, status=2).err.split("as in ")[1].split(". ")[0]
    shown = json.loads(command("inspect", apart, "--json", *advice.split()).out)
    assert shown["inputs"][0]["shape"] == [1, 3, 64, 64]
    weights = apart.with_name("weights.data")
    for words in (("run", apart, *run), ("compile", apart, "--shape", "3,5,6")):
        assert "one of the inputs" in command(*words, "-o", weights, status=2).err


def test_a_picture_gives_its_size(apart):
    picture = Image.fromarray(RNG.integers(0, 256, (4, 7, 3), np.uint8))
    assert systolite.run(apart, iter([picture]), backend="model").outputs[0].shape == (1, 4, 18)


@pytest.mark.parametrize("way", ["up", "full path", "link", "linked folder"])
def test_weights_come_from_the_model_s_own_folder(way, apart, tmp_path):
    outside = apart.with_name("weights.data").rename(tmp_path / "weights.data")
    apart.with_name("link").symlink_to(outside)
    apart.with_name("folder").symlink_to(tmp_path)
    locations = {"up": "../weights.data", "link": "link", "linked folder": "folder/weights.data"}
    model = onnx.load(apart, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = locations.get(way, str(outside)) if entry.key == "location" else entry.value
    apart.write_bytes(model.SerializeToString())
    with refused("leads out of the model's folder"):
        systolite.compile(apart, shape=(3, 4, 4))


def test_weights_that_are_short_or_missing(apart):
    (weights := apart.with_name("weights.data")).write_bytes(b"123")
    with refused(r"weights\.data, which is cut short at 3"):
        systolite.compile(apart, shape=(3, 4, 4))
    weights.unlink()
    with refused(r"'weights\.data', which is missing"):
        systolite.compile(apart, shape=(3, 4, 4))


def test_a_float_model_with_weights_apart_and_open_axes(tmp_path, command):
    data, samples = float_model("squeeze and excite")
    model = onnx.load_model_from_string(data)
    model.graph.ClearField("value_info")
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    onnx.save(model, path := tmp_path / "f.onnx", save_as_external_data=True, size_threshold=99)
    [drift] = systolite.quantize(path, samples, made := tmp_path / "q.onnx")
    assert 0 < drift.rms < drift.float_rms / 15

    shown = command("inspect", path, "--shape", "width=9", "--json")
    assert "once quantised" in shown.err
    layers = [(layer["op"], layer["where"]) for layer in json.loads(shown.out)["layers"]]
    assert layers == [(layer.op, layer.where) for layer in systolite.compile(made).layers]


def test_inspect_takes_a_float_tflite_file(tmp_path, command):
    pytest.importorskip("ai_edge_quantizer")
    x, y = (Tensor(name=n, shape=(1, k), dtype="float32") for n, k in (("x", 20), ("y", 8)))
    operands = [x, constant("w", RNG.random((8, 20), np.float32))]
    dense = Operator("FULLY_CONNECTED", operands, [y], {"FusedActivationFunction": 0})
    (path := tmp_path / "m").write_bytes(write_tflite([dense], inputs=[x], outputs=[y]))
    assert "FULLY_CONNECTED device" in " ".join(command("inspect", path).out.split())


def test_open_axes_of_a_tflite_file(tmp_path):
    net = Network()
    y = net.tanh(a := net.conv(x := net.input((1, 3, 3, 2)), 3))
    for tensor in (x, a, y):
        tensor.signature = (-1, -1, -1, tensor.shape[-1])
    (path := tmp_path / "m").write_bytes(net.to_bytes())
    samples = RNG.integers(-128, 128, (2, 6, 7, 2), np.int8)
    assert systolite.compile(path, shape="1x6x7x2").outputs[0].shape == (1, 6, 7, 3)
    check = systolite.check(path, samples, backend="model")
    assert (len(check.layers), check.first_difference) == (2, None)
    assert "golden" not in check.reference


TOKENS = [Input(name, "int64", ("batch", "length")) for name in ("ids", "mask")]
MIXED = [Input("a", "int8", (1, 3)), Input("b", "int8", ("", "", 4)), Input("c", "int8", (2, ""))]


@pytest.mark.parametrize(
    ("inputs", "given", "arrays", "shapes"),
    [
        *(
            (TOKENS, given, [], [(1, 9)] * 2)
            for given in ("1,9", ["ids=1,9"], (1, 9), [9], {"length": 9}, ["1,9", "mask=9"])
        ),
        (TOKENS, [(2, 9), (2, 5)], [], [(2, 9), (2, 5)]),
        (TOKENS, "batch=2", [(5, 2, 9)] * 2, [(2, 9)] * 2),
        *((TOKENS, None, [array] * 2, [(1, 9)] * 2) for array in [(9,), (5, 9), (5, 1, 9)]),
        (MIXED, ["1,7,4", "2,5"], [], [(1, 3), (1, 7, 4), (2, 5)]),
        (MIXED, "c=2,5", [(3,), (7, 4), None], [(1, 3), (1, 7, 4), (2, 5)]),
        (MIXED, None, [(6, 3), (6, 7, 4), (6, 2, 5)], [(1, 3), (1, 7, 4), (2, 5)]),
    ],
)
def test_ways_to_give_lengths(inputs, given, arrays, shapes):
    assert list(settle("m", inputs, given, lambda: arrays).values()) == shapes


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("b=1,7,4", r'open: "c" \(2, \?\)'),
        ("d=3", "no such input or axis"),
        ("b=1,7,5", r'does not fit the input "b" \(\?, \?, 4\)'),
        (["1"] * 4, "given 4 times with no name"),
        *((given, "needs positive lengths") for given in ("1,-1", "", "b=", 2.5, [1, None])),
    ],
)
def test_lengths_that_are_refused(given, message):
    with refused(message):
        settle("m", MIXED, given)
