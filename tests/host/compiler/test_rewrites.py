"""Filters that the compiler computes in another form give the reference's bits, and sooner."""

import dataclasses

import numpy as np
import pytest

import systolite
from support.configs import LARGE, SQUARE, TALL, WIDE
from support.formulas import run_graph
from support.networks import Network, random_inputs
from support.operators import ints
from support.oracles.layers import check_layers
from systolite.importers.recipes import along
from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor
from systolite.ir.views import Piece
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.movement import ReadTransposed

BOARD = Config.parse("ulx3s-85f-16x16")
DEEP = Config(rows=32, cols=4, lanes=4, bus_bytes=8, buffer_bytes=16384, count_bits=6)
CRAMPED = dataclasses.replace(LARGE, buffer_bytes=4096)


def code_of(net, config, folder):
    (folder / "m").write_bytes(net.to_bytes())
    program = systolite.compile(folder / "m", config=config)
    return [job for step in program.device_steps for job in program.instructions(step)]


def vectors_of(net, config, folder):
    return sum(job.vectors for job in code_of(net, config, folder) if isinstance(job, isa.Matmul))


def first_layer(seed):
    random = np.random.default_rng(seed)
    tall, wide = int(random.integers(3, 11)), int(random.integers(1, 6))
    net = Network(seed, dtype="int16" if seed % 5 == 0 else "int8")
    size = (tall + int(random.integers(8, 20)), wide + int(random.integers(0, 12)))
    x = net.input((1 + (seed % 7 == 0), *size, int(random.choice([1, 1, 2, 3]))))
    if seed % 3 == 0:  # The image is then in the buffer, and not in memory.
        x = net.max_pool(x, kernel=1)
    stride = tuple(random.integers(1, 4, 2).tolist())
    padding = "VALID" if seed % 4 == 0 else "SAME"
    net.conv(x, int(random.choice([6, 8, 24, 40])), (tall, wide), stride=stride, padding=padding)
    return net, tall


@pytest.mark.parametrize("config", [LARGE, BOARD, DEEP, TALL], ids=str)
def test_windows_from_ribbons(config, tmp_path):
    rewritten = 0
    for seed in range(24):
        net, tall = first_layer(seed)
        check_layers(net.to_bytes(), config, "model")
        dense = [j for j in code_of(net, config, tmp_path) if isinstance(j, isa.Matmul)]
        rewritten += any(job.kernel_rows < tall for job in dense[-1:])
    assert rewritten >= 6


@pytest.mark.parametrize(("config", "tiles"), [(SQUARE, 5 * 8), (LARGE, 3 * 4), (BOARD, 3 * 4)])
def test_a_window_of_40_values_fills_its_vectors(config, tiles, tmp_path):
    net = Network(1)
    net.conv(net.input((1, 49, 10, 1), zero_point=83), 64, (10, 4), stride=2)
    assert vectors_of(net, config, tmp_path) == tiles * 125
    check_layers(net.to_bytes(), config, "rtl" if config is SQUARE else "model")


def test_a_window_that_covers_several_ribbons(tmp_path):
    net = Network(1)
    net.conv(net.input((1, 40, 41, 1), zero_point=-9), 16, (8, 3), stride=(4, 1))
    assert vectors_of(net, LARGE, tmp_path) <= 3 * 10 * 41
    check_layers(net.to_bytes(), LARGE, "model")


def test_ribbons_are_left_out_where_they_would_not_fit(tmp_path):
    net = Network(1)
    net.conv(net.input((1, 49, 10, 1)), 16, (10, 4), stride=2)
    assert vectors_of(net, dataclasses.replace(LARGE, buffer_bytes=4096), tmp_path) <= 4 * 125
    assert vectors_of(net, dataclasses.replace(LARGE, buffer_bytes=2048), tmp_path) == 10 * 125


@pytest.mark.parametrize("seed", range(12))
def test_long_sums_in_parts(seed, tmp_path):
    net, config = Network(seed), [SQUARE, LARGE, WIDE][seed % 3]
    rows, depth, channels = 1 + (seed % 4 == 1), 840 + 60 * seed, 1 + seed // 3
    options = {"per_channel": seed % 2 == 0, "activation": "RELU6" if seed % 5 == 0 else "NONE"}
    if seed % 4 == 2:
        y = net.conv(net.input((1, rows, 1, depth)), channels, **options)
    else:
        y = net.dense(net.input((rows, depth)), channels, **options)
    if seed % 6 == 0:
        net.logistic(y)
    for sample in range(3):
        inputs = random_inputs(net.to_bytes(), sample)
        backend = "rtl" if (seed, sample) == (3, 0) else "model"
        check_layers(net.to_bytes(), config, backend, inputs=inputs)
    fetches = (job for job in code_of(net, config, tmp_path) if isinstance(job, isa.ReadWeights))
    assert config is WIDE or sum(job.length for job in fetches) < 0.6 * depth * config.cols


def channels_first(net, shape):
    x = net.input(shape)
    values = net._values[x].transpose(0, 1, 3, 4, 2)
    return net._layer("TRANSPOSE", [x, ints([0, 2, 3, 1])], values, (x.scale, x.zero_point))


@pytest.mark.parametrize("config", [LARGE, SQUARE, DEEP, CRAMPED], ids=str)
def test_an_input_whose_channels_come_first(config, tmp_path):
    interleaved = 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        net = Network(seed, dtype="int16" if seed % 6 == 5 else "int8")
        stride, kernel = int(random.choice([1, 2, 2, 4])), int(random.choice([1, 3, 4, 7]))
        size = int(random.integers(9, 30)), int(random.choice([21, 40, 76]))
        x = channels_first(net, (1 + (seed % 4 == 1), int(random.integers(2, 5)), *size))
        y = net.conv(x, 16, kernel, stride=stride, padding=["SAME", "VALID"][seed % 2])
        if seed % 3:
            net.conv(net.depthwise(y), 8)
        check_layers(net.to_bytes(), config, "model")
        code = code_of(net, config, tmp_path)
        interleaved += any(isinstance(j, ReadTransposed) and j.rows == x.shape[3] for j in code)
    assert interleaved >= 4


def test_interleaving_hides_behind_the_array(tmp_path):
    cycles = []
    for is_turned in (True, False):
        net = Network(0)
        x = channels_first(net, (1, 3, 160, 160)) if is_turned else net.input((1, 160, 160, 3))
        net.conv(net.depthwise(net.conv(x, 32, 3, stride=2)), 16)
        (tmp_path / "m").write_bytes(net.to_bytes())
        cycles += systolite.run(tmp_path / "m", config=LARGE, backend="model").cycles
    assert cycles[0] < 1.06 * cycles[1]


@pytest.mark.parametrize("seed", range(8))
def test_a_mean_in_two_sums(seed, tmp_path):
    size, channels = [(32, 32), (24, 30), (17, 31), (48, 48)][seed % 4], [16, 3, 24, 8][seed // 2]
    net = Network(seed)
    net.average_pool(net.input((1, *size, channels)), kernel=size)
    extremes = [np.full((1, *size, channels), value, np.int8) for value in (-128, 127)]
    for config, inputs in ((LARGE, None), (CRAMPED, None), (SQUARE, extremes[seed % 2 :][:1])):
        check_layers(net.to_bytes(), config, "model", inputs=inputs)
    assert any(isinstance(job, isa.Matmul16) for job in code_of(net, LARGE, tmp_path))


@pytest.mark.parametrize("seed", range(12))
def test_copies_of_few_channels_go_through_memory_together(seed):
    """A concatenation of slices, and of padding."""
    random, pixels = np.random.default_rng(seed), 500 + seed
    inputs = [
        Tensor(name="x", shape=(pixels, int(n))) for n in random.integers(5, 14, 1 + seed % 2)
    ]
    line = np.full((pixels, 13), -7, np.int8)
    sources = (*inputs, Tensor(name="padding", shape=line.shape, data=line))
    numbers, lengths = random.integers(0, len(sources), 5), random.integers(1, 5, 5)
    y = Tensor(name="y", shape=(pixels, int(lengths.sum())))
    pieces = []
    for number, length, stop in zip(numbers, lengths, lengths.cumsum(), strict=True):
        first = random.integers(0, sources[number].shape[1] - length + 1)
        take, put = along(1, slice(first, first + length)), along(1, slice(stop - length, stop))
        pieces.append(Piece.between(sources[number], y, take, put, number=int(number)))
    layer = ir.Rearrange(name="y", op="OP", inputs=sources, output=y, pieces=tuple(pieces))
    graph = ir.Graph(inputs=tuple(inputs), outputs=(y,), layers=(layer,))
    values = [random.integers(-128, 128, x.shape, np.int8) for x in inputs]
    for config in (TALL, CRAMPED):
        [found], cycles = run_graph(graph, values, config)
        np.testing.assert_array_equal(found.reshape(y.shape), layer.apply(*values, line))
    assert cycles < 10 * pixels
