"""int8 sums, products and tables: every way to broadcast, and a vector in two cycles."""

import math

import numpy as np
import pytest

from support.configs import COMPACT, LARGE, TINY
from support.products import graph_of, random_values
from support.sums import check_layer
from systolite import Config
from systolite.compiler import compile_graph
from systolite.ir import graph
from systolite.ir.tensors import Tensor
from systolite_hdl.spec import isa
from systolite_hdl.spec.operands import Unit


def layer_of(kind, shape, other, *, constant=False, seed=0):
    random = np.random.default_rng(seed)
    a, b, y = (
        Tensor(name="t", shape=each, zero_point=int(random.integers(-40, 40)))
        for each in (shape, other, shape)
    )
    if constant:
        b = Tensor(name="b", shape=other, zero_point=b.zero_point, data=random_values(random, b))
    fields = {"name": kind, "op": "OP", "output": y}
    if kind == "table":
        return graph.Lookup(inputs=(a,), table=random.integers(-128, 128, 256, np.int8), **fields)
    if kind == "multiply":
        scale = graph.Scale.of(0.011, round_once=bool(seed % 2))
        return graph.Multiply(inputs=(a, b), scale=scale, **fields)
    scales = {"second_scale": graph.Scale.of(0.3), "scale": graph.Scale.of(1.1 * 2**-20)}
    inputs, negate = (b, a) if seed % 2 else (a, b), (None, 0, 1)[seed % 3]
    return graph.Add(inputs=inputs, negate=negate if seed else None, **scales, **fields)


@pytest.mark.parametrize("kind", ["add", "multiply"])
@pytest.mark.parametrize(
    ("config", "backend"),
    [(TINY, "rtl"), (Config(rows=16, cols=16, buffer_bytes=512), "model"), (COMPACT, "model")],
    ids=["2x2", "cramped", "compact"],
)
def test_any_broadcast(kind, config, backend):
    random = np.random.default_rng(config.rows)
    for seed in range(16):
        shape = tuple(random.choice([1, 2, 3, 6, 17], random.integers(1, 5)).tolist())
        other = tuple(n if random.random() < 0.5 else 1 for n in shape)[random.integers(2) :]
        layer = layer_of(kind, shape, other, constant=random.random() < 0.4, seed=seed)
        check_layer(layer, config, backend, batch=2 if seed % 4 == 3 else 1)


def kinds_of_instruction(layer):
    program = compile_graph(graph_of(layer), LARGE)
    return set(map(type, program.instructions(program.steps[0])))


def test_a_constant_factor_for_each_of_many_channels_is_a_filter():
    filtered, direct = (
        kinds_of_instruction(layer_of("multiply", (400, n), (n,), constant=True)) for n in (16, 3)
    )
    assert (isa.Matmul in filtered, isa.Multiply in filtered) == (True, False)
    assert (isa.Matmul in direct, isa.Multiply in direct) == (False, True)


OPERANDS = {
    "whole": ((32, 32, 16), (32, 32, 16), False),
    "three channels": ((64, 85, 3), (64, 85, 3), False),
    "one for each channel": ((32, 16, 32), (32,), False),
    "one for each pixel": ((32, 16, 32), (32, 16, 1), False),
    "one for each row": ((32, 32, 16), (32, 1, 16), False),
    "one for all": ((64, 85, 3), (), False),
    "a constant for three channels": ((64, 85, 3), (3,), True),
    "one constant": ((64, 85, 3), (), True),
}


@pytest.mark.parametrize(
    ("kind", "case"),
    [("table", "three channels"), *((k, case) for k in ("add", "multiply") for case in OPERANDS)],
)
def test_a_vector_takes_two_cycles(kind, case):
    """From the last operand's arrival in the buffer to the last result's, with a start of 100."""
    shape, other, constant = OPERANDS[case]
    runner = check_layer(layer_of(kind, shape, other, constant=constant), LARGE, "rtl")
    [timing] = runner.detailed_timings()
    cycles = timing.retired[Unit.ACTIVATION][-1] - timing.retired[Unit.LOAD][-1]
    assert cycles <= 2 * math.prod(shape) / LARGE.cols + 100
