"""Stencils and cascades give the reference's bits, and keep large tensors out of memory."""

import dataclasses
from collections import Counter

import numpy as np
import pytest

import systolite
from support.blocks import random_blocks
from support.builder import Network
from support.configs import LARGE, SQUARE, TALL
from support.networks import random_inputs
from support.oracles.reference import reference_layers
from systolite.compiler import compile_graph, emit
from systolite.compiler.schedule import cascades
from systolite.importers.tflite import read_tflite
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config


def checked(model, config, backend="model"):
    inputs = random_inputs(model)
    program = compile_graph(read_tflite(model, "m"), config)
    result = systolite.run(program, inputs, backend=backend)
    wanted = reference_layers(model, inputs)[-1]
    np.testing.assert_array_equal(result.outputs[0].reshape(wanted.shape), wanted, str(config))
    return result


def code_of(result, form):
    program = result.program
    return [job for job in program.instructions(*program.steps) if isinstance(job, form)]


def stored_bytes(result):
    return sum(job.rows * job.length for job in code_of(result, isa.WriteHostMemory))


@pytest.fixture
def any_way(monkeypatch):
    """Makes every cascade that can be made, cuts each in a random way, and counts their kinds."""
    seen, ways_of, emit_cascade = Counter(), cascades.ways_of, emit.emit_cascade

    def shuffled(stages, config):
        ways = ways_of(stages, config)
        noise = np.random.default_rng(len(ways.cycles)).uniform(1, 3, len(ways.cycles))
        return dataclasses.replace(ways, cycles=ways.cycles * noise)

    def counted(op, tiling, emitter):
        height, width, _ = op.target.shape
        seen.update(
            long=len(op.stages) > 3,
            sliced=tiling.channels > 0,
            banded=tiling.cols < width,
            rolling=tiling.rows < height,
        )
        emit_cascade(op, tiling, emitter)

    monkeypatch.setattr(cascades, "spill_cycles", lambda tensor, _: 100 * tensor.nbytes)
    monkeypatch.setattr(cascades, "ways_of", shuffled)
    monkeypatch.setattr(emit, "emit_cascade", counted)
    return seen


def random_core(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows = pick(4, 8, 16, 16, 16)
    return Config(
        rows=rows,
        cols=pick(4, 8, 16),
        depthwise_rows=pick(*(n for n in (3, 6, 9, 12, 15, 15) if n <= rows)),
        buffer_bytes=pick(2048, 4096, 8192),
        accumulator_rows=pick(8, 32, 256),
        result_fifo_rows=pick(4, 32, 128),
        count_bits=pick(6, 16),
        data_movement=pick(True, False),
        vector_lanes=pick(0, 2),
    )


def test_random_blocks_cut_in_any_way(any_way):
    for seed in range(40):
        checked(random_blocks(seed, "int8" if seed % 5 else "int16"), random_core(seed))
    assert min(any_way.values()) > 0


@pytest.mark.parametrize("config", [TALL, LARGE], ids=str)
def test_random_blocks_on_the_rtl(config, any_way):
    for seed in range(100, 106):
        checked(random_blocks(seed), config, "rtl")


def inverted_residual(size, channels, kernel=3, stride=1):
    net = Network(1)
    x = net.input((1, size, size, channels), zero_point=5)
    y = net.depthwise(net.conv(x, 6 * channels, activation="RELU6"), kernel, stride=stride)
    y = net.conv(y, channels)
    return net.to_bytes(net.add(x, y) if stride == 1 else y)


@pytest.mark.parametrize(
    ("size", "channels", "kernel", "stride", "least"),
    [
        (28, 32, 3, 1, 0.8),
        (14, 96, 3, 1, 0.9),
        (7, 160, 3, 1, 0.9),
        (80, 16, 3, 2, 0.75),
        (28, 32, 5, 1, 0.75),
    ],
)
def test_only_a_block_s_output_goes_to_memory(size, channels, kernel, stride, least):
    result = checked(inverted_residual(size, channels, kernel, stride), LARGE)
    assert stored_bytes(result) == result.outputs[0].nbytes
    assert sum(layer.macs for layer in result.layers) > least * 256 * result.cycles[0]


def test_a_block_is_cascaded_without_banks():
    result = checked(inverted_residual(28, 32), SQUARE, "rtl")
    assert stored_bytes(result) == result.outputs[0].nbytes
    assert all(layer.cycles > 0 for layer in result.layers)


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "vectors"),
    [
        (32, 3, 1, 2 * 12 * 14),
        (32, 3, 2, 2 * 6 * 13),
        (32, 5, 1, 2 * 2 * 12 * 16),
        (32, 7, 1, 2 * 6 * 12 * 15),
        (8, 3, 1, 6 * 14),
    ],
)
def test_a_stencil_takes_a_vector_for_each_tile_and_sum(channels, kernel, stride, vectors):
    net = Network(1)
    net.depthwise(net.conv(net.input((1, 12, 12, 4)), channels), kernel, stride=stride)
    result = checked(net.to_bytes(), LARGE)
    assert sum(job.vectors for job in code_of(result, isa.Stencil)) == vectors


def test_a_tensor_that_others_read_too_is_copied_into_planes():
    net = Network(1)
    x = net.input((1, 12, 12, 40))
    net.add(x, net.depthwise(x, 5))
    result = checked(net.to_bytes(), LARGE)
    assert sum(job.vectors for job in code_of(result, isa.Matmul)) == 3 * (144 + 2 * 12 * 16)
