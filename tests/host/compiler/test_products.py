"""Products of two tensors, on the core and on the host."""

import dataclasses
import itertools

import numpy as np
import pytest

from support.configs import AWKWARD, LARGE, SQUARE, TINY, WIDE
from support.products import (
    check_product,
    graph_of,
    product,
    random_product,
    random_values,
    run_graph,
)
from systolite.compiler.passes.batch import batched
from systolite.ir.fixed_point import rescale_once
from systolite.ir.graph import Dense, Rearrange, Reshape, Scale, Transpose
from systolite.ir.tensors import Tensor
from systolite.ir.views import Piece
from systolite.references.golden import open_golden
from systolite_hdl.spec import isa

TYPES = list(itertools.product(["int8", "int16"], ["int8", "int16"], ["int8", "int16", "int32"]))
CORES = {
    "all": TINY,
    "int8": dataclasses.replace(TINY, int16_activations=False),
    "from-memory": dataclasses.replace(TINY, data_movement=False),
}


def test_rounding_once_is_exact_in_48_bits():
    random = np.random.default_rng(0)
    values = random.integers(-(2**47), 2**47, 20000) >> random.integers(0, 47, 20000)
    multipliers = random.integers(2**14, 2**15, 20000) << 16 | random.integers(0, 2, 20000)
    exponents = random.integers(-31, 31, 20000)
    v, m, e = (each.astype(object) for each in (values, multipliers, exponents))
    expected = (v * m + 2 ** (30 - e)) >> (31 - e)
    found = rescale_once(values, multipliers, exponents)
    assert (found.clip(-(2**37), 2**37) == expected.clip(-(2**37), 2**37)).all()


@pytest.mark.parametrize("types", TYPES, ids="-".join)
@pytest.mark.parametrize("core", CORES)
def test_every_mix_of_types_on_every_kind_of_core(types, core):
    random, config = np.random.default_rng(TYPES.index(types)), CORES[core]
    on_core = {"all": True, "int8": "int16" not in types}.get(core, set(types) == {"int8"})
    for _ in range(3):
        runner = check_product(random, random_product(random, 12, types), config)
        assert runner.program.layers[-1].where == ("device" if on_core else "host")


def instructions(runner):
    [step] = runner.program.device_steps
    return runner.program.instructions(step)


@pytest.mark.parametrize("backend", ["model", "rtl"])
@pytest.mark.parametrize("core", AWKWARD)
def test_random_products_run_on_the_core(core, backend):
    random, config = np.random.default_rng(list(AWKWARD).index(core)), AWKWARD[core]
    eight_bits = [(most, TYPES[0]) for most in (3, 9, 20, 40, 70)]
    cases = eight_bits[:3] if config.compact else eight_bits + [(25, types) for types in TYPES]
    for most, types in cases:
        runner = check_product(random, random_product(random, most, types), config, backend)
        assert (isa.ReadMatrix in map(type, instructions(runner))) == config.data_movement


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("shape", [(3, 700, 9), (150, 5, 3), (2, 6, 600), (40, 40, 40)], ids=str)
def test_operands_larger_than_the_buffer_and_than_the_counts(shape, dtype, transposed):
    random, (rows, inner, columns) = np.random.default_rng(0), shape
    config = dataclasses.replace(TINY, buffer_bytes=256, count_bits=6)
    shapes = (rows, inner), (inner, columns)
    check_product(
        random, product(random, *shapes, types=[dtype] * 3, transposed=transposed), config
    )


def test_sums_of_the_largest_differences_are_exact():
    for zero_point, value in ((-128, 127), (127, -128)):
        random, types = np.random.default_rng(0), ("int8", "int8", "int32")
        layer = product(random, (3, 999), (999, 9), types=types, zero_points=(-128, zero_point, 0))
        layer = dataclasses.replace(layer, scale=Scale.of(1.0), bias=0)
        inputs = [np.full((3, 999), 127, np.int8), np.full((999, 9), value, np.int8)]
        for backend in ("model", "rtl"):
            _, [found] = run_graph(graph_of(layer), SQUARE, inputs, backend)
            assert (found == 999 * 255 * (value - zero_point)).all()


def test_matrices_that_share_their_second_operand_are_one_product():
    random = np.random.default_rng(0)
    runner = check_product(random, product(random, (2, 5, 3, 16), (2, 1, 16, 8)), SQUARE)
    assert [job.rows for job in instructions(runner) if isinstance(job, isa.Matmul)] == [15, 15]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_with_zero_points_takes_little_longer_than_with_constant_weights(transposed):
    random = np.random.default_rng(0)
    layer = product(random, (128, 64), (64, 128), transposed=transposed, zero_points=(-7, 21, 3))
    counted, estimated = (check_product(random, layer, LARGE, on).cycles for on in ("rtl", "model"))
    assert counted <= 7000
    assert estimated == pytest.approx(counted, rel=0.03)


def attention(random, tokens, heads, size, dtype, fused):
    """As exporters write it, less the softmax. A transpose splits each operand's heads.

    If ``fused``, the three operands are cut from one tensor after that.
    """
    layers = []

    def moved(x, shape=None, axes=None):
        shape = shape or tuple(x.shape[axis] for axis in axes)
        fields = {"inputs": (x,), "output": dataclasses.replace(x, shape=shape)}
        fields |= {"name": f"step {len(layers)}", "op": "Move"}
        layers.append(Transpose(axes=axes, **fields) if axes else Reshape(**fields))
        return layers[-1].output

    def heads_of(name, count):
        x = Tensor(name=name, shape=(1, tokens, count * size), dtype=dtype, zero_point=len(name))
        return moved(moved(x, (1, tokens, count, size)), axes=(0, 2, 1, 3))

    def third(x, n):
        y = dataclasses.replace(x, shape=(1, heads, tokens, size))
        piece = Piece.between(x, y, lambda whole: whole[:, n * heads : (n + 1) * heads])
        layers.append(Rearrange(name="third", op="Move", inputs=(x,), output=y, pieces=(piece,)))
        return y

    def times(a, b):
        layer = product(random, a.shape, b.shape, types=(dtype,) * 3, zero_points=(0, 0, 2))
        layers.append(dataclasses.replace(layer, inputs=(a, b)))
        return layer.output

    if fused:
        together = heads_of("all", 3 * heads)
        queries, keys, values = (third(together, n) for n in range(3))
    else:
        queries, keys, values = (heads_of(name, heads) for name in ("queries", "keys", "values"))
    scores = times(queries, moved(keys, axes=(0, 1, 3, 2)))
    moved(moved(times(scores, values), axes=(0, 2, 1, 3)), (1, tokens, heads * size))
    return graph_of(*layers)


@pytest.mark.parametrize(("batch", "fused"), [(1, False), (2, False), (1, True)])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(("core", "tokens"), [("8x8", 21), ("2x8", 37), ("compact", 5)])
def test_attention_reads_and_writes_its_heads_where_they_lie(core, tokens, dtype, batch, fused):
    random, config = np.random.default_rng(0), AWKWARD[core]
    network = attention(random, tokens, heads=3, size=10, dtype=dtype, fused=fused)
    samples = [[random_values(random, x) for x in network.inputs] for _ in range(batch)]
    inputs = [np.stack(each) for each in zip(*samples, strict=True)]
    runner, [found] = run_graph(batched(network, batch), config, inputs)
    expected = np.stack([open_golden(network)(sample)[0] for sample in samples])
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)
    assert len(np.unique(found)) > 20
    if config.data_movement:
        worked = {job.value for job in instructions(runner) if isinstance(job, isa.Tag)}
        assert {runner.program.layers[number].op for number in worked} == {"MatMul"}


@pytest.mark.parametrize("constant", ["a", "b"])
def test_a_batch_shares_a_constant_operand(constant):
    random = np.random.default_rng(0)
    layer = product(random, (2, 40, 40), (40, 40), constant=constant, transposed=True)
    network = graph_of(layer)
    samples = np.stack([random_values(random, *network.inputs) for _ in range(4)])
    runner, [found] = run_graph(batched(network, 4), SQUARE, [samples])
    np.testing.assert_array_equal(found, [open_golden(network)([x])[0] for x in samples])
    assert len(runner.program.image) < 4 * 40 * 40 + 1000


def test_a_product_between_layers_of_packed_weights():
    """A packed tile is two. Its second half must not take the zero points of the next tile."""
    random = np.random.default_rng(0)
    layer = product(random, (5, 32), (32, 32))

    def dense(x):
        weights, bias = random.integers(-8, 8, (32, 32)), np.zeros(32, np.int32)
        fields = {"name": "dense", "op": "Gemm", "inputs": (x,), "output": dataclasses.replace(x)}
        return Dense(weights=weights, bias=bias, scale=Scale.of(0.01), **fields)

    layers = dense(layer.inputs[0]), layer, dense(layer.output)
    network = dataclasses.replace(graph_of(*layers), outputs=(layers[0].output, layers[2].output))
    inputs = [random_values(random, x) for x in network.inputs]
    runner, found = run_graph(network, WIDE, inputs, "rtl")
    np.testing.assert_array_equal(found, open_golden(network)(inputs))
    assert all(job.packed for job in instructions(runner) if isinstance(job, isa.ReadWeights))
