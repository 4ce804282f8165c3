"""Dead channels are removed, and shuffled ones stay where they are."""

import dataclasses
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import systolite
from support.channels import FAST, Net, checked, cycles_of
from support.configs import SQUARE, WIDE
from support.formulas import run_graph
from support.networks import random_inputs
from systolite.cli import app
from systolite.compiler.passes.channels.bounds import find_bounds
from systolite.compiler.passes.channels.dead import remove_dead_channels
from systolite.importers.tflite import read_tflite
from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor
from systolite.references.golden import open_golden


def tangle(seed, share=0.5):
    """Every kind of layer that the passes follow, and one that they do not, in any order."""
    net = Net(seed)
    pick = net.rng.choice

    def weighted(method, *arguments, **options):
        method(*arguments, activation=pick(["NONE", "RELU", "RELU6"]), **options)
        return net.kill(share)

    def conv(x, channels=None):
        return weighted(net.conv, x, channels or pick([6, 12, 20]), kernel=pick([1, 1, 3]))

    steps = [
        conv,
        lambda x: weighted(net.depthwise, x, kernel=pick([1, 3]), dilation=pick([1, 2])),
        lambda x: weighted(net.depthwise, net.pad(x, (1, 1), (2, 0), (0, 0)), padding="VALID"),
        lambda x: pick([net.max_pool, net.average_pool])(x, 3, stride=1, padding="SAME"),
        lambda x: net.pairwise(pick(["ADD", "SUB", "MUL"]), x, conv(x, x.shape[3])),
        lambda x: net.pairwise("MUL", x, conv(conv(net.mean(x)), pick([1, x.shape[3]]))),
        lambda x: net.pairwise(pick(["ADD", "MUL"]), x, net.constant(x.shape[3:])),
        lambda x: net.silu(x),
        lambda x: net.concatenated(x, conv(pick(made))),
        lambda x: net.channels(x, pick(x.shape[3] // 2 + 1), x.shape[3]),
        lambda x: net.pad(x, (0, 0), (0, 0), (1, 2)),
        lambda x: net.shuffled(x) if x.shape[3] % 2 == 0 else x,
        lambda x: net.shuffled(conv(x, 12), 3),
        lambda x: net.prelu(x, -128, 127),
    ]
    made = [conv(net.input((1, 4, 5, 3)))]
    for _ in range(7):
        made.append(pick(steps)(made[-1]))
    x = pick([lambda x: x, net.mean, lambda x: net.reshape(x, (1, -1))])(made[-1])
    return net.to_bytes(net.dense(x, 9), *[pick(made)] * (seed % 4 == 0))


def macs(program):
    return sum(layer.macs for layer in program.layers)


@pytest.mark.parametrize("seed", range(30))
def test_outputs_stay_exact(seed):
    checked(tangle(seed, share=0.5 * (seed % 5 > 0)), [SQUARE, FAST, WIDE][seed % 3])


@pytest.mark.parametrize("seed", range(4))
def test_outputs_stay_exact_in_a_batch(seed):
    graph = read_tflite(model := tangle(seed), "m")
    samples = [random_inputs(model, n)[0] for n in range(3)]
    outputs, _ = run_graph(graph, [np.stack(samples)], SQUARE, batch=3)
    wanted = [open_golden(graph)([x])[0] for x in samples]
    np.testing.assert_array_equal(outputs[0], wanted)


@pytest.mark.parametrize("seed", range(30))
def test_every_value_lies_within_its_bounds(seed):
    graph = read_tflite(model := tangle(seed), "m")
    tensors, bounds = tuple(layer.output for layer in graph.layers), find_bounds(graph)
    step = open_golden(dataclasses.replace(graph, outputs=tensors))
    [x] = random_inputs(model)
    for sample in (x, *(np.where(x < limit, -128, 127) for limit in (-128, 0, 128))):
        for tensor, values in zip(tensors, step([sample.astype(np.int8)]), strict=True):
            low, high = bounds(tensor)
            assert ((low <= values) & (values <= high)).all(), tensor.name


def two_layers(bias, scale, kernel=1):
    """Channel 0 of the first has that bias, and a weight of 1."""
    x, between, y = (
        Tensor(name=name, shape=(1, 16, 16, n)) for name, n in (("x", 1), ("b", 2), ("y", 1))
    )
    layers = (
        ir.Conv(
            name="first",
            op="",
            inputs=(x,),
            output=between,
            weights=np.ones((1, 1, 1, 2), np.int8),
            bias=np.array([bias, 0]),
            scale=ir.Scale.of([scale, 1]),
            window=ir.Window(),
        ),
        ir.Conv(
            name="second",
            op="",
            inputs=(between,),
            output=y,
            weights=np.ones((kernel, kernel, 2, 1), np.int8),
            bias=np.zeros(1, np.int32),
            scale=ir.Scale.of(0.5 / kernel**2),
            window=ir.Window(kernel=(kernel, kernel), padding=(kernel // 2, kernel // 2)),
        ),
    )
    return ir.Graph(inputs=(x,), outputs=(y,), layers=layers)


@pytest.mark.parametrize(
    ("bias", "scale", "kernel", "is_dead"),
    [
        (255, 1, 1, True),
        (254, 1, 1, False),  # One input is a step short of saturating.
        (255, 1, 3, False),  # The constant is not what the padding holds.
        (0, 0.001, 3, True),
        (2**31 - 50, 0.5, 1, False),  # Some sums wrap.
        (2**20, 2**10, 1, False),  # The shift to the left wraps.
    ],
)
def test_a_channel_goes_only_if_no_input_can_show_it(bias, scale, kernel, is_dead):
    graph = two_layers(bias, scale, kernel)
    assert remove_dead_channels(graph, SQUARE).layers[0].output.shape[-1] == 2 - is_dead
    x = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    np.testing.assert_array_equal(run_graph(graph, [x], SQUARE)[0], open_golden(graph)([x]))


def block(alive):
    net = Net(0)
    x = net.conv(net.input((1, 12, 12, 16)), 48)
    net.conv(net.silu(net.depthwise(x)), 16)
    net.operators[-1].inputs[1].data[..., alive:] = 0
    return net.to_bytes()


def test_fewer_channels_never_cost_more():
    cycles = [checked(block(n), FAST, samples=1).cycles[0] for n in (1, 8, 9, 16, 21, 32, 47, 48)]
    assert (np.diff(cycles) > -30).all()  # Less than an instruction takes to start.
    assert cycles[3] < 0.6 * cycles[-1]


def test_they_can_be_kept(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(block(16))
    kept = systolite.compile(path, keep_dead_channels=True)
    assert 3 * macs(systolite.compile(path)) == macs(kept)
    assert systolite.run(path, backend="model", keep_dead_channels=True).program.image == kept.image
    with pytest.raises(systolite.SystoliteError, match="too late to keep"):
        systolite.run(kept, backend="model", keep_dead_channels=True)


def test_the_commands_keep_them(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(block(16))
    kept = systolite.run(path, backend="model", keep_dead_channels=True)
    assert kept.cycles > systolite.run(path, backend="model").cycles

    def command(name, *options):
        result = CliRunner().invoke(app, [name, str(path), "--keep-dead-channels", *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    command("compile", "-o", str(tmp_path / "p"))
    assert systolite.Program.load(tmp_path / "p").image == kept.program.image
    assert json.loads(command("run", "--backend", "model", "--json"))["cycles"] == kept.cycles


def test_a_sweep_remembers_both_ways_apart(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(block(16))
    sweep = systolite.Sweep(rows=[8], cols=[8], buffer_kib=[16], bus_bytes=[8])
    without, kept = (
        systolite.explore(path, tmp_path / "out", sweep=sweep, keep_dead_channels=keep)[0].total
        for keep in (False, True)
    )
    assert kept > 2 * without


def test_a_convolution_makes_its_channels_in_the_order_of_a_shuffle():
    net = Net(0)
    x = net.input((1, 6, 6, 12))
    net.add(x, net.shuffled(net.conv(x, 12), 3))
    assert cycles_of(checked(net.to_bytes(), SQUARE), "TRANSPOSE") == 0


def test_shuffles_between_convolutions_move_nothing():
    net = Net(0)
    x = net.shuffled(net.conv(net.input((1, 6, 6, 8)), 32))
    for _ in range(3):
        branch = net.conv(net.depthwise(net.channels(x, 16, 32)), 16)
        x = net.shuffled(net.concatenated(net.channels(x, 0, 16), branch))
    net.conv(x, 8)
    assert cycles_of(checked(net.to_bytes(), SQUARE), "TRANSPOSE") == 0
