"""Formulas on the vector unit, against their meaning in numpy."""

import dataclasses
import itertools

import numpy as np
import pytest

from support.configs import LARGE, SQUARE, TINY, WIDE
from support.formulas import formula_graph, random_formula, run_graph, value_of
from systolite.compiler import compile_graph
from systolite.compiler.lower.fusion import fuse
from systolite.compiler.lower.softmax import _half_reciprocal
from systolite.ir import graph as ir
from systolite.ir.fixed_point import reciprocal_of_one_plus
from systolite.ir.formula import Rounding, Term
from systolite.ir.tensors import DType, Tensor
from systolite.references.golden import open_golden
from systolite.runtime.program import DeviceStep

CRAMPED = dataclasses.replace(TINY, buffer_bytes=1024, count_bits=6)
NO_INT16 = dataclasses.replace(SQUARE, int16_activations=False, data_movement=False)


def check(result, values, config, *, dtype="int32", batch=1, backend="model"):
    graph = formula_graph(result, list(values), dtype)
    samples = [{t: np.roll(v, n) for t, v in values.items()} for n in range(batch)]
    expected = np.stack([value_of(result, each) for each in samples]).astype(dtype)
    inputs = [np.stack([each[tensor] for each in samples]) for tensor in graph.inputs]
    [found], _ = run_graph(graph, inputs, config, batch=batch, backend=backend)
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)


@pytest.mark.parametrize("seed", range(150))
def test_random_formulas(seed):
    random = np.random.default_rng(seed)
    config = [CRAMPED, TINY, WIDE, SQUARE, LARGE][seed % 5]
    dtype = ["int32", "int32", "int8", "int16", "int64", "uint8", "int32"][seed % 7]
    check(*random_formula(random), config, dtype=dtype, batch=1 + 2 * (seed % 4 == 0))


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_are_longer_than_the_buffer(seed):
    check(*random_formula(np.random.default_rng(seed), (2, 300)), CRAMPED)


def test_random_formulas_on_the_rtl():
    for seed in range(40):
        check(*random_formula(np.random.default_rng(seed)), TINY, backend="rtl")


def test_rows_of_unlike_lengths():
    x, y = (Tensor(name=name, shape=(3, n)) for name, n in (("x", 5), ("y", 7)))
    values = {t: np.arange(t.size, dtype=np.int8).reshape(t.shape) for t in (x, y)}
    check((Term.of(x).sum() * Term.of(y)).max() - Term.of(x), values, TINY)


def test_one_pass_takes_every_stage():
    a, b, c = (Term.of(Tensor(name=name, shape=(4, 9))) for name in "abc")
    tabled = (b - a).interpolate(np.arange(513), 3)
    assert len(fuse((c + c.scaled(tabled, b, Rounding.TIES_AWAY)).clip(-5, 5).sum())) == 1
    assert len(fuse((b + (a << 3)).squared())) == 1


def layer_graph(kind, inputs, output, **fields):
    layer = kind(name="layer", op="OP", inputs=tuple(inputs), output=output, **fields)
    return ir.Graph(inputs=tuple(inputs), outputs=(output,), layers=(layer,))


def same_as_host(graph, inputs, config=SQUARE, **options):
    """The layer is one run of the core, with the bits of its kernel on the host."""
    assert [type(step) for step in compile_graph(graph, config).steps] == [DeviceStep]
    found, cycles = run_graph(graph, inputs, config, **options)
    np.testing.assert_array_equal(found, open_golden(graph)(inputs))
    return cycles


def tensor(shape, dtype="int8"):
    return Tensor(name="t", shape=shape, dtype=dtype)


def noise(tensor, seed=0):
    low, high = (0, 1) if tensor.dtype is DType.BOOL else tensor.dtype.limits
    random = np.random.default_rng(seed)
    values = random.integers(low, high, tensor.shape, endpoint=True)
    shrunk = values >> random.integers(0, high.bit_length(), tensor.shape)
    return np.where(random.random(tensor.shape) < 0.1, low, shrunk).astype(tensor.dtype)


def softmax(shape, step):
    scale = ir.Scale.of(min(step * 2**26, 2**31 - 1))
    return layer_graph(ir.Softmax, [tensor(shape)], tensor(shape), scale=scale)


@pytest.mark.parametrize("shape", [(1, 1), (1, 12), (40, 3), (2, 3, 70), (3, 600), (2, 9000)])
@pytest.mark.parametrize("step", [1e-4, 0.02, 0.3, 40])
def test_softmax(shape, step):
    graph = softmax(shape, step)
    same_as_host(graph, [noise(graph.inputs[0])])


@pytest.mark.parametrize("step", [1e-4, 0.01, 0.045, 0.055, 0.3])
@pytest.mark.parametrize("config", [LARGE, CRAMPED, NO_INT16], ids=str)
def test_a_softmax_of_two_classes_for_every_difference(step, config):
    pairs = [(a, b) for a in (-128, 127) for b in range(-128, 128)]
    values = np.array(pairs + [pair[::-1] for pair in pairs], np.int8)
    for some in (values, values[::37]):
        same_as_host(softmax(some.shape, step), [some], config)


def test_a_softmax_has_the_reciprocal_of_the_reference_in_every_bit():
    random = np.random.default_rng(0)
    edges = np.arange(4096)
    divisors = np.r_[2**30 + edges, 2**31 - 1 - edges, random.integers(2**30, 2**31, 200_000)]
    x = tensor(divisors.shape, "int32")
    found = 2 * value_of(_half_reciprocal(Term.of(x)), {x: -divisors.astype(np.int32)})
    assert found.max() == 2**31 and set(divisors[found == 2**31]) == {2**30, 2**30 + 1}
    expected = reciprocal_of_one_plus(2 * divisors - 2**31)
    np.testing.assert_array_equal(found.clip(0, 2**31 - 1), expected)


def test_a_softmax_whose_sum_is_a_power_of_two():
    for step, length in itertools.product((1e-4, 0.05, 0.7), (4, 8, 64)):
        values = np.full((4, length), -128, np.int8)
        for row, count in enumerate((1, 2, 4, length)):
            values[row, :count] = 127
        same_as_host(softmax(values.shape, step), [values])


@pytest.mark.parametrize(
    ("shape", "step", "most"),
    [((1, 2), 0.01, 300), ((1, 2), 0.2, 300), ((1, 10), 0.1, 680), ((1000, 2), 0.2, 800)],
)
def test_a_classifiers_softmax_is_short(shape, step, most):
    graph = softmax(shape, step)
    assert same_as_host(graph, [noise(graph.inputs[0])], LARGE) <= most
    same_as_host(graph, [noise(graph.inputs[0])], TINY, backend="rtl")


def test_a_softmax_of_64_rows_of_64_takes_under_3000_cycles():
    graph = softmax((64, 64), 0.05)
    inputs = [noise(graph.inputs[0])]
    cycles = same_as_host(graph, inputs, LARGE, backend="rtl")
    assert cycles <= 3000
    assert same_as_host(graph, inputs, LARGE) == pytest.approx(cycles, rel=0.03)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "bool"])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("largest", [False, True])
def test_the_place_of_an_extreme(dtype, axis, largest):
    x = tensor((1, 30, 19), dtype)
    y = tensor(x.shape[:axis] + x.shape[axis + 1 :], "int64" if largest else "int32")
    same_as_host(layer_graph(ir.ArgExtreme, [x], y, axis=axis, largest=largest), [noise(x)])


@pytest.mark.parametrize(
    "name",
    "negative absolute square add subtract multiply divide maximum minimum equal not_equal less "
    "less_equal greater greater_equal logical_not logical_and logical_or".split(),
)
def test_plain_integers(name):
    function = ir.Function(name)
    dtype = "bool" if name.startswith("logical") else "int32"
    inputs = [tensor((9, 20), dtype), tensor((20,), dtype)][: function.arity]
    values = [noise(each, seed) for seed, each in enumerate(inputs)]
    if function is ir.Function.DIVIDE:  # C has no result for a divisor of 0, or for -2**31 / -1.
        values[1][np.isin(values[1], (0, -1))] = 1
    y = tensor((9, 20), getattr(np, name)(*values).dtype.name.replace("float64", "int32"))
    same_as_host(layer_graph(ir.Arithmetic, inputs, y, function=function), values)


@pytest.mark.parametrize("source", ["bool", "int8", "uint8", "int16", "int32"])
@pytest.mark.parametrize("target", ["bool", "int8", "uint8", "int16", "int32", "int64"])
def test_casts(source, target):
    x = tensor((37,), source)
    same_as_host(layer_graph(ir.Cast, [x], tensor((37,), target)), [noise(x)])
