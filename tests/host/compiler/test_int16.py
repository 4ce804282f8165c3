"""Filters, pools and reductions of int16 on the core, against their kernels on the host."""

import numpy as np
import pytest

from support.configs import AWKWARD, COMPACT, LARGE, TINY
from support.products import graph_of
from support.sums import KINDS, Maker, check_layer, random_layer
from systolite import Config
from systolite.compiler import compile_graph
from systolite.compiler.lower.pools import divides_exactly, reciprocal
from systolite.ir import graph
from systolite.ir.fixed_point import rescale_once
from systolite.ir.tensors import Tensor
from systolite_hdl.spec import isa

CRAMPED = Config(rows=4, cols=4, lanes=4, buffer_bytes=512, accumulator_rows=2, int4_weights=True)
WITH_INT16 = [name for name, config in AWKWARD.items() if config.int16_activations]


def places(runner):
    return {layer.where for layer in runner.program.layers}


@pytest.mark.parametrize("config", [LARGE, CRAMPED, Config(rows=32, cols=4)], ids=str)
def test_random_layers_on_the_model(config):
    first = 100 * config.rows
    for seed in range(first, first + 4 * len(KINDS)):
        runner = check_layer(random_layer(seed), config, batch=3 if seed % 5 == 0 else 1)
        assert places(runner) == {"device"}


@pytest.mark.parametrize("name", WITH_INT16)
def test_random_layers_on_the_rtl(name):
    first = 100 * WITH_INT16.index(name)
    for seed in range(first, first + 2 * len(KINDS)):
        check_layer(random_layer(seed), AWKWARD[name], "rtl")


def test_a_core_without_int16_leaves_it_to_the_host():
    for seed in range(len(KINDS)):
        assert places(check_layer(random_layer(seed), COMPACT, batch=2)) == {"host"}


def dense(weights, bias, scale, rows=1, dtype="int16"):
    x = Tensor(name="x", shape=(rows, len(weights)), dtype="int16")
    y = Tensor(name="y", shape=(rows, weights.shape[1]), dtype=dtype)
    fields = {"weights": weights, "bias": np.array(bias), "scale": scale}
    return graph.Dense(name="dense", op="OP", inputs=(x,), output=y, **fields)


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_a_sum_beyond_32_bits_is_exact_or_wraps_as_its_scale_says(backend):
    weights, x = np.tile(np.int8([127, -128]), (2048, 1)), np.full((1, 2048), -32768, np.int16)
    sums = [-127 * 2**26 + 5 * 2**20, 2**33 - 2**40]
    wrapped = [(total + 2**31) % 2**32 - 2**31 for total in sums]
    for once, totals in ((True, sums), (False, wrapped)):
        scale = graph.Scale.of(2**-20, round_once=once)
        layer = dense(weights, [5 * 2**20, -(2**40)], scale, dtype="int32")
        [found] = check_layer(layer, TINY, backend, values=[x]).run([x])
        assert found.tolist() == [[total >> 20 for total in totals]]


def test_a_bias_for_each_row():
    random = np.random.default_rng(0)
    weights, bias = random.integers(-128, 128, (9, 5), np.int8), random.integers(2**35, size=(7, 5))
    check_layer(dense(weights, bias, graph.Scale.of(2**-21, round_once=True), rows=7), TINY)


def test_two_passes_fetch_the_weights_once():
    def fetched_and_sent(dtype):
        maker = Maker(0)
        x, y = maker.tensor((64, 64), dtype), maker.tensor((64, 32), dtype)
        fields = maker.weighted(x, y, 64, 32) | {"weights": np.ones((64, 32), np.int8)}
        program = compile_graph(graph_of(graph.Dense(**fields)), LARGE)
        code = program.instructions(program.steps[0])
        fetched = sum(job.length for job in code if isinstance(job, isa.ReadWeights))
        return fetched, sum(job.vectors for job in code)

    assert fetched_and_sent("int8") == (64 * 32, 64 * 8)
    assert fetched_and_sent("int16") == (64 * 32, 2 * 64 * 8)


def average_of(count, **quantisation):
    x, y = (Tensor(name="t", shape=(1, 1, n, 1), dtype="int16", **quantisation) for n in (count, 1))
    window = graph.Window(kernel=(1, count))
    return graph.AveragePool(name="pool", op="OP", inputs=(x,), output=y, window=window)


@pytest.mark.parametrize("unsigned", [False, True])
def test_an_average_stays_on_the_core_only_if_its_reciprocal_is_exact(unsigned):
    """The sums tried are those on either side of the largest ties, where the excess tells most."""
    verdicts = set()
    for count in (3, 49, 16383, 16384, 16385, 32767, 40001, 65535, 65536, 100_003):
        ties = np.arange(2**15 - 40, 2**15 - 1) + 2**15 * unsigned
        sums = (ties[:, None] * count + count // 2 + np.arange(-1, 2)).ravel()
        scale = reciprocal(count)
        found = rescale_once(sums, scale.multiplier, scale.exponent)
        is_right = (found == (sums + count // 2) // count).all()
        verdict = divides_exactly(average_of(count, unsigned=unsigned))
        assert is_right or not verdict, count
        assert verdict or count > 2**14
        verdicts.add((verdict, bool(is_right)))
    assert (False, False) in verdicts
    program = compile_graph(graph_of(average_of(100_003, unsigned=unsigned)), LARGE)
    assert {layer.where for layer in program.layers} == {"host"}
