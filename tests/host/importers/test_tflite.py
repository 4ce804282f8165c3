"""Imported graphs compute what tflite-micro computes, layer by layer."""

import numpy as np
import pytest
import tflite

from support.networks import Network, random_inputs, random_network
from support.oracles.evaluate import evaluate
from support.oracles.reference import reference_layers
from support.shared import shared
from systolite.importers.tflite import read_tflite
from systolite.ir import graph as ir

CHAINED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "RESHAPE", "SOFTMAX"}
CHAINED |= {"AVERAGE_POOL_2D", "MAX_POOL_2D", "LOGISTIC", "TANH"}
SEEDS = range(100)
EVERY_INT8 = np.arange(-128, 128, dtype=np.int8).reshape(1, 256)


def read(model):
    return read_tflite(model, "model.tflite")


def assert_matches(model, inputs=None):
    inputs = inputs or random_inputs(model)
    graph = read(model)
    results = zip(evaluate(graph, inputs), reference_layers(model, inputs), strict=True)
    for layer, (actual, expected) in zip(graph.layers, results, strict=True):
        np.testing.assert_array_equal(actual, expected, err_msg=layer.name, strict=True)
    return graph


@pytest.mark.parametrize("seed", SEEDS)
def test_random_network(seed):
    assert_matches(random_network(seed))


def test_random_networks_cover_the_awkward_cases_without_saturating():
    layers, outputs = [], []
    for seed in SEEDS:
        model = random_network(seed)
        graph = read(model)
        layers += graph.layers
        outputs += [y for y in evaluate(graph, random_inputs(model)) if y.size >= 32]
    assert {layer.op for layer in layers} == CHAINED
    convs = [layer for layer in layers if isinstance(layer, ir.Conv | ir.Depthwise)]
    assert any(np.max(layer.scale.exponent) > 0 for layer in convs)
    assert any(layer.window.dilation != (1, 1) for layer in convs)
    assert any(layer.window.kernel[1] > layer.inputs[0].shape[2] for layer in convs)
    adds = [layer.inputs for layer in layers if isinstance(layer, ir.Add)]
    assert any(a.data is not None for a, _ in adds) and any(b.data is not None for _, b in adds)
    assert any(a.shape != b.shape and a.data is b.data is None for a, b in adds)
    assert np.median([y.std() for y in outputs]) > 30
    assert np.median([np.isin(y, (-128, 127)).mean() for y in outputs]) < 0.02


@pytest.mark.parametrize(
    "folder",
    [f"mlperf-tiny/{name}" for name in ("kws", "vww", "resnet8", "anomaly")]
    + [f"zoo/{name}" for name in ("hello_world", "micro_speech", "mnist_resnet", "person_detect")],
)
def test_public_model(folder):
    path = shared(f"models/{folder}")
    model = (path / "model.tflite").read_bytes()
    graph = read(model)
    inputs = [np.load(path / "input.npy")[:1]]
    expected = np.load(path / "expected.npz")["output_0"][:1]
    np.testing.assert_array_equal(evaluate(graph, inputs)[-1], expected)
    assert_matches(model, inputs)


@pytest.mark.parametrize("function", [Network.logistic, Network.tanh])
def test_tables_over_many_scales(function):
    scales = [*np.geomspace(1e-3, 1, 120), *np.geomspace(4e-9, 1e9, 40), 2**-4, 2**-3, 4, 8]
    net = Network()
    for scale in scales:
        function(net, net.input((1, 256), scale=scale, zero_point=int(net.rng.integers(-128, 128))))
    assert_matches(net.to_bytes(), [EVERY_INT8] * len(scales))


@pytest.mark.parametrize(("activation", "limit"), [("RELU6", 6), ("RELU_N1_TO_1", 1)])
def test_clamps_are_rounded_from_a_float32_quotient(activation, limit):
    # The limit lies halfway between two outputs, as nearly as float32 can put it there.
    scales = (limit / (np.arange(60) + 0.5)).astype(np.float32).tolist()
    net = Network()
    for scale in scales:
        net.max_pool(net.input((1, 1, 1, 256), scale=scale), 1, activation=activation)
    graph = assert_matches(net.to_bytes(), [EVERY_INT8[None, None]] * len(scales))
    highest = [layer.limits[1] - layer.output.zero_point for layer in graph.layers]
    assert highest != [int(limit / scale + 0.5) for scale in scales]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", [Network.conv, Network.depthwise, Network.dense])
def test_multipliers_are_computed_in_float64(kind, per_channel):
    """Biases on both sides of a rounding boundary show up the multiplier's last bits."""
    net = Network()
    x = net.input((1, 1, 1, 64), zero_point=0)
    y = kind(net, x, 1 if kind is Network.depthwise else 64, per_channel=per_channel)
    _, weights, bias = net.operators[0].inputs
    weights.scale = np.full_like(weights.scale, np.float32(1e-6))
    x.scale, y.scale, y.zero_point = float(np.float32(0.037)), 0.5, 0
    bias.scale = x.scale * weights.scale
    boundary = round(100.5 * y.scale / bias.scale[0])
    bias.data = boundary + np.arange(-32, 32, dtype=np.int32)
    model, zeros = net.to_bytes(), [np.zeros(x.shape, np.int8)]
    assert np.unique(evaluate(assert_matches(model, zeros), zeros)[0]).tolist() == [100, 101]


@pytest.mark.parametrize("factor", [1e-8, 1e12], ids=["left shift wraps", "multiplier is zero"])
def test_extreme_multipliers(factor):
    net = Network()
    net.dense(net.input((3, 40)), 50, bias=False).scale *= factor
    assert_matches(net.to_bytes())


def test_add_broadcasts_both_inputs():
    net = Network()
    net.add(net.input((1, 5, 1, 3)), net.input((4, 1)))
    assert assert_matches(net.to_bytes()).outputs[0].shape == (1, 5, 4, 3)


def test_add_puts_the_larger_scale_first():
    net = Network()
    net.add(net.input((1, 99), scale=0.01), net.input((1, 99), scale=0.3))
    graph = assert_matches(net.to_bytes())
    assert graph.layers[0].inputs == graph.inputs[::-1]


def test_options_and_biases_may_be_left_out():
    net = Network()
    x = net.dense(net.input((2, 9)), 7, bias=False)
    net.add(x, x)
    net.operators[0].inputs.append(None)
    for operator in net.operators:
        operator.options = {}
    assert_matches(net.to_bytes())


@pytest.mark.parametrize("field", ["BuiltinCode", "DeprecatedBuiltinCode"])
def test_either_field_for_an_operator_s_code_may_be_left_out(field, monkeypatch):
    net = Network()
    net.tanh(net.input((1, 9)))
    monkeypatch.setattr(tflite, f"OperatorCodeAdd{field}", lambda builder, code: None)
    assert assert_matches(net.to_bytes()).layers[0].op == "TANH"


def test_an_open_batch_axis_is_1():
    net = Network()
    net.tanh(x := net.input((1, 9)))
    x.signature = (-1, 9)
    assert assert_matches(net.to_bytes()).inputs[0].shape == (1, 9)


def test_layers_and_outputs_keep_the_files_order_and_names():
    net = Network()
    first = net.conv(net.input((1, 4, 4, 2)), 3)
    second = net.tanh(first)
    first.name, second.name = "block1/conv", ""
    graph = read(net.to_bytes(second, first))
    assert [(layer.op, layer.name) for layer in graph.layers] == [
        ("CONV_2D", "block1/conv"),
        ("TANH", "tensor_4"),
    ]
    assert graph.outputs == (graph.layers[1].output, graph.layers[0].output)
    assert graph.layers[1].inputs == (graph.layers[0].output,)
