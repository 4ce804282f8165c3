"""Arithmetic on tensors, whether they are quantised or hold plain numbers."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from systolite.importers.recipes import QUANTISED, every_step, lookup, multiply
from systolite.ir import graph
from systolite.ir.fixed_point import Integers, rescale
from systolite.ir.graph import Function, Scale
from systolite.ir.tensors import DType, Tensor

from ..node import QUANTISE_AGAIN, TfliteNode, reads

_ADD_SHIFT = 20
_UNARY = {"NEG": Function.NEGATIVE, "ABS": Function.ABSOLUTE, "ROUND": Function.RINT}
_UNARY |= {op: Function[op] for op in ("SQUARE", "SQRT", "FLOOR", "CEIL", "LOGICAL_NOT")}
_BINARY = ("MAXIMUM", "MINIMUM", "LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL")
_BINARY += ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


def _plain(node: TfliteNode, function: Function) -> graph.Layer:
    inputs = [node.any_input(position) for position in range(function.arity)]
    node.require_broadcast(*(tensor.shape for tensor in inputs))
    if function.only_chooses:
        for tensor in inputs:
            node.require_output_type(tensor)
    else:
        for tensor in (*inputs, node.output):
            node.require_type(tensor, DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL)
    bounds = None
    if node.options.get("FusedActivationFunction"):
        low, high = node.limits()
        bounds = max(low, -3e38), min(high, 3e38)  # A program file cannot hold infinity.
    return graph.Arithmetic(function=function, bounds=bounds, **node.layer_fields(*inputs))


@reads(*_UNARY, inputs=1, makes=(graph.Arithmetic,))
def _unary(node: TfliteNode) -> graph.Layer:
    """Not on quantised values."""
    return _plain(node, _UNARY[node.op])


@reads(*_BINARY, inputs=2, makes=(graph.Arithmetic,))
def _binary(node: TfliteNode) -> graph.Layer:
    """Only MAXIMUM and MINIMUM take quantised values."""
    return _plain(node, Function[node.op])


@reads("DIV", inputs=2, options="DivOptions", makes=(graph.Arithmetic,))
def _divide(node: TfliteNode) -> graph.Layer:
    """Not on quantised values."""
    return _plain(node, Function.DIVIDE)


def _operands(node: TfliteNode) -> tuple[Tensor, Tensor]:
    a, b = node.input(0), node.input(1)
    node.require_broadcast(a.shape, b.shape)
    return a, b


def _scaled(values: Integers, scale: Scale) -> Integers:
    return rescale(values, scale.multiplier, scale.exponent)


def _with_scalar(node: TfliteNode, a: Tensor, b: Tensor, results: Integers) -> graph.Layer | None:
    """If one input is a single constant, the row or column of all ``results`` that is left."""
    for constant, other, table in ((a, b, results), (b, a, results.T)):
        if constant.data is not None and constant.size == 1:
            row = int(constant.data.item()) - constant.dtype.limits[0]
            return lookup(node.layer_fields(other), table[row])
    return None


def _finished(node: TfliteNode, values: Integers, scale: Scale) -> Integers:
    return (_scaled(values, scale) + node.output.zero_point).clip(*node.clamp())


_SUMS = (graph.Add, graph.Lookup, graph.Arithmetic)


@reads("ADD", inputs=2, options="AddOptions", ignores=("PotScaleInt16",), makes=_SUMS)
@reads("SUB", inputs=2, options="SubOptions", ignores=("PotScaleInt16",), makes=_SUMS)
def _add(node: TfliteNode) -> graph.Layer:
    """With broadcasting and constants. The host takes values that are not quantised."""
    subtracting = node.op == "SUB"
    if node.output.dtype not in QUANTISED:
        return _plain(node, Function.SUBTRACT if subtracting else Function.ADD)
    a, b = _operands(node)
    signs = [1, -1 if subtracting else 1]
    if a.scale < b.scale:
        a, b, signs = b, a, signs[::-1]
    factor = 2 * a.scale / (2**_ADD_SHIFT * node.output.scale)
    if factor >= 1:
        node.refuse(
            f"has output scale {node.output.scale:g}, too fine for input scale {a.scale:g}",
            QUANTISE_AGAIN,
        )
    second, scale = node.scale(b.scale / (2 * a.scale)), node.scale(factor)
    first = signs[0] * every_step(a)[:, None] << _ADD_SHIFT - 1
    raised = every_step(b) << _ADD_SHIFT
    results = _finished(node, first + signs[1] * _scaled(raised, second), scale)
    if table := _with_scalar(node, a, b, results):
        return table

    # The core negates before it rounds, and the reference after. That can differ at a tie, so
    # every pair of inputs is tried, with the multipliers nearby if need be.
    for nudge in (0, -1, 1, -2, 2):
        nudged = dataclasses.replace(second, multiplier=second.multiplier + nudge)
        if np.array_equal(
            _finished(node, first + _scaled(signs[1] * raised, nudged), scale), results
        ):
            negate = signs.index(-1) if subtracting else None
            fields = node.layer_fields(a, b)
            return graph.Add(
                second_scale=nudged, scale=scale, negate=negate, clamp=node.clamp(), **fields
            )
    node.refuse("has scales at which the core cannot match the reference", QUANTISE_AGAIN)


@reads(
    "MUL", inputs=2, options="MulOptions", makes=(graph.Multiply, graph.Lookup, graph.Arithmetic)
)
def _multiply(node: TfliteNode) -> Iterator[graph.Layer]:
    """With broadcasting and constants. The host takes values that are not quantised."""
    if node.output.dtype not in QUANTISED:
        yield _plain(node, Function.MULTIPLY)
        return
    a, b = _operands(node)
    scale = node.scale(a.scale * b.scale / node.output.scale)
    products = np.outer(every_step(a), every_step(b))
    if table := _with_scalar(node, a, b, _finished(node, products, scale)):
        yield table
    else:
        yield from multiply(node.layer_fields(a, b), scale, node.clamp())


@reads(
    "BATCH_MATMUL",
    inputs=2,
    options="BatchMatMulOptions",
    ignores=("AsymmetricQuantizeInputs",),
    makes=(graph.MatrixProduct, graph.Dense),
)
def _batch_matmul(node: TfliteNode) -> graph.Layer:
    """Either input may be computed. One that is to be transposed takes a TRANSPOSE first."""
    operands = []
    for position, option in enumerate(("AdjX", "AdjY")):
        x = node.input(position)
        if len(x.shape) < 2:
            node.refuse(f"has an input of shape {x.shape}, where matrices are needed")
        if node.options[option]:
            *stack, rows, cols = range(len(x.shape))
            x = node.transposed(x, [*stack, cols, rows])
        operands.append(x)
    a, b = operands
    if a.shape[-1] != b.shape[-2]:
        node.refuse(f"cannot multiply shapes {a.shape} and {b.shape}")
    node.require_broadcast((*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1]))
    scale = node.scale(a.scale * b.scale / node.output.scale)
    if b.data is None or b.size > b.shape[-2] * b.shape[-1]:
        return graph.MatrixProduct(scale=scale, **node.layer_fields(a, b))
    weights = b.data.reshape(b.shape[-2:]).astype(np.int16) - b.zero_point
    bias = np.zeros(b.shape[-1], np.int32)
    return graph.Dense(weights=weights, bias=bias, scale=scale, **node.layer_fields(a))
