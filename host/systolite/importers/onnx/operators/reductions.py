"""Operators that make one value of many along some axes, and running sums."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.graph import Across, Function
from systolite.ir.tensors import DType, Tensor

from ..floats import rows
from ..floats.expressions import (
    Affine,
    Expression,
    Layered,
    Leaf,
    Pointwise,
    Rowwise,
    apply,
    is_same,
)
from ..floats.fixed import InexactError
from ..floats.host import computed, is_fine, settled
from ..floats.integers import rows_last, stored
from ..floats.moves import alone, cut, joined, moved, reshaped, without_axes
from ..floats.rounding import rounded
from ..node import OnnxNode, Operand, reads
from ..values import Target, Value
from .arithmetic import combined, held_in, on_integers
from .conversions import integers, numbers
from .weighted import in_full, top_of

Axes = tuple[int, ...]


def _by_the_array(
    node: OnnxNode, x: Value, axes: Axes, like: Tensor, kind: Callable[..., graph.Layer]
) -> Value:
    first = min(map(x.axes.index, axes))  # The axes to reduce are stored together from there.
    order = (*x.axes[:first], *sorted(x.axes[first:], key=lambda axis: axis not in axes))
    source, count = node.stored(x, order), math.prod(x.shape[axis] for axis in axes)
    y = node.tensor([1 if axis in axes else x.shape[axis] for axis in order], like)
    inner = math.prod(source.shape[first + len(axes) :])
    return Value(node.emit(kind(count=count, inner=inner, **node.fields(y, source))), order)


def _on_host(node: OnnxNode, function: Across, axes: Axes, x: Value) -> Expression:
    rank = len(x.axes)
    y = node.tensor([1 if axis in axes else x.shape[axis] for axis in x.axes], x.tensor)
    last = tuple(range(rank - len(axes), rank))
    layer = graph.FloatReduction(function=function, axes=last, **node.fields(y, x.tensor))
    return Leaf(Value(node.prepare(layer), x.axes))


def total(node: OnnxNode, x: Expression, axes: Axes, gain: float = 1) -> Expression:
    """This and those below keep the axes, with a length of 1."""
    on_host = functools.partial(_on_host, node, Across.SUM, axes)
    anywhere = Rowwise(x, axes, rows.total, on_host, reduces=True)
    if not isinstance(x, Leaf) or not x.is_quantised:
        return anywhere if gain == 1 else anywhere * gain
    step, count = x.value.tensor.scale * gain, math.prod(x.shape[axis] for axis in axes)

    def layer(like: Tensor, factor: float, clamp: tuple[int, int] | None = None) -> Value:
        kind = functools.partial(graph.Sum, scale=node.scale(factor), clamp=clamp)
        return _by_the_array(node, x.value, axes, like, kind)

    def to(target: Target, _: Affine) -> Value:
        return layer(node.tensor((), **target.fields), step / target.scale, target.clamp)

    def unrounded() -> Expression:
        wide = node.tensor((), dtype=DType.INT32)
        return in_full(top_of(x.value.tensor) * count, functools.partial(layer, wide)) * step

    return Layered(anywhere.shape, to, unrounded)


def mean(node: OnnxNode, x: Expression, axes: Axes) -> Expression:
    gain = 1 / math.prod(x.shape[axis] for axis in axes)
    anyhow = total(node, x, axes, gain)
    if not (isinstance(x, Pointwise) and x.function == "multiply" and is_same(*x.operands)):
        return anyhow

    def in_floats(value: Value) -> Expression:
        return total(node, Leaf(value) * Leaf(value), axes, gain)

    fine = Rowwise(x.operands[0], axes, rows.mean_square, in_floats, reduces=True)
    return Layered(fine.shape, lambda to, _: rounded(node, fine, to), lambda: anyhow)


def largest(node: OnnxNode, x: Expression, axes: Axes) -> Expression:
    def layer(value: Value) -> Value:
        return _by_the_array(node, value, axes, value.tensor, graph.Largest)

    on_host = functools.partial(_on_host, node, Across.LARGEST, axes)
    anywhere = Rowwise(x, axes, rows.largest, on_host, reduces=True)
    if isinstance(x, Leaf) and x.is_quantised:
        top = replace(x, value=layer(x.value))
    else:
        top = Layered(anywhere.shape, lambda to, _: layer(rounded(node, x, to)), lambda: anywhere)
    node.scope.maxima[top] = anywhere
    return top


def exponential(node: OnnxNode, x: Expression) -> Expression:
    """A row less its largest value, as in a softmax that is written out, takes one formula."""
    if isinstance(x, Pointwise) and x.function == "subtract":
        row, top = x.operands[0], node.scope.maxima.get(x.operands[1])
        if top and top.operand is row:

            def in_floats(value: Value) -> Expression:
                return apply("exp", Leaf(value) - largest(node, Leaf(value), top.axes))

            return Rowwise(row, top.axes, rows.over_the_largest, in_floats, takes_masks=True)
    return apply("exp", x)


def _length(node: OnnxNode, x: Expression, axes: Axes) -> Expression:
    def in_floats(value: Value) -> Expression:
        return apply("sqrt", total(node, Leaf(value) * Leaf(value), axes))

    return Rowwise(x, axes, rows.length, in_floats, reduces=True)


def _log_sum_exp(node: OnnxNode, x: Expression, axes: Axes) -> Expression:
    def in_floats(value: Value) -> Expression:
        top = largest(node, Leaf(value), axes)
        return apply("log", total(node, apply("exp", Leaf(value) - top), axes)) + top

    return Rowwise(x, axes, rows.log_sum_exp, in_floats, reduces=True)


def _product(node: OnnxNode, x: Expression, axes: Axes) -> Expression:
    def beyond_integers(*_: object) -> NoReturn:
        raise InexactError

    on_host = functools.partial(_on_host, node, Across.PRODUCT, axes)
    return Rowwise(x, axes, beyond_integers, on_host, reduces=True)


_REDUCTIONS: dict[str, Callable[[OnnxNode, Expression, Axes], Expression]] = {
    "GlobalAveragePool": mean,
    "GlobalMaxPool": largest,
    "ReduceL1": lambda node, x, axes: total(node, abs(x), axes),
    "ReduceL2": _length,
    "ReduceLogSum": lambda node, x, axes: apply("log", total(node, x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": largest,
    "ReduceMean": mean,
    "ReduceMin": lambda node, x, axes: -largest(node, -x, axes),
    "ReduceSum": total,
    "ReduceSumSquare": lambda node, x, axes: total(node, x * x, axes),
}
_ON_INTEGERS = {"ReduceSum": Term.sum, "ReduceMax": Term.max, "ReduceMin": Term.min}


@reads(*_REDUCTIONS, makes=(graph.Sum, graph.Largest, graph.Formula))
def _reduce(node: OnnxNode) -> Operand:
    """Sums, maxima and minima also take plain integers."""
    return _reduced(node, _REDUCTIONS[node.op])


@reads("ReduceProd", makes=(graph.FloatReduction,))
def _reduce_product(node: OnnxNode) -> Operand:
    return _reduced(node, _product)


def _reduced(
    node: OnnxNode, function: Callable[[OnnxNode, Expression, Axes], Expression]
) -> Operand:
    rank, keeps = len(node.operand(0).shape), node.attribute("keepdims", 1)
    given = node.integers(1) if node.op.startswith("Reduce") else range(2, rank)
    if (node.attribute("noop_with_empty_axes", 0) and not given) or not rank:
        if node.op in (*_ON_INTEGERS, "ReduceMean"):
            return node.operand(0)
        x = node.real(0)  # Each value is still squared, or whatever comes before and after the sum.
        singles = alone(node, x, reshaped, (*x.shape, 1))
        return without_axes(node, function(node, singles, (rank,)), [rank])
    axes = tuple(sorted({node.axis(axis, rank) for axis in given or range(rank)}))
    if node.is_plain(0):
        y = _on_integers(node, node.plain(0), axes)
    elif (x := node.real(0)).is_truth:
        y = _on_integers(node, computed(node, x), axes)
    else:
        y = function(node, x, axes)
    return y if keeps else without_axes(node, y, axes)


def _on_integers(node: OnnxNode, x: Value, axes: Axes) -> Operand:
    if node.op not in _ON_INTEGERS:
        node.refuse("works on plain integers", "Cast them to float first.")
    order, count = rows_last(x, axes), math.prod(x.shape[axis] for axis in axes)
    lines = Value.plain(node.relabel(node.stored(x, order), (x.tensor.size // count, count)))
    like = Value(node.tensor([1 if axis in axes else x.shape[axis] for axis in order]), order)
    return integers(node, _ON_INTEGERS[node.op](numbers(lines)), like, x.tensor.model_dtype)


@reads("ArgMax", "ArgMin", makes=(graph.ArgExtreme,))
def _arg_extreme(node: OnnxNode) -> Operand:
    """The host takes floats that are not quantised."""
    x = node.plain(0) if node.is_plain(0) else _in_order(node, node.real(0))
    axis = node.axis(node.attribute("axis", 0), len(x.shape))
    x = node.unflattened(x)
    if x.tensor.dtype == DType.INT64 and not node.is_wide:
        x = held_in(node, x, DType.INT32)
    if from_end := node.attribute("select_last_index", 0):
        x = cut(node, x, {axis: slice(None, None, -1)})
    y = node.tensor([1 if n == axis else x.shape[n] for n in x.axes], dtype=DType.INT64)
    fields, is_largest = node.fields(y, x.tensor), node.op == "ArgMax"
    places = Value(
        node.emit(graph.ArgExtreme(axis=x.axes.index(axis), largest=is_largest, **fields)), x.axes
    )
    if from_end:
        last = node.holding(np.array(x.shape[axis] - 1, np.int64))
        places = on_integers(node, Function.SUBTRACT, last, places)
    return places if node.attribute("keepdims", 1) else without_axes(node, places, [axis])


def _in_order(node: OnnxNode, x: Expression) -> Value:
    """Values that are in the same order as those of ``x``."""
    with contextlib.suppress(InexactError):
        if is_fine(leaf := stored(node, x)):
            return leaf.value
    return computed(node, x)


@reads("CumSum", makes=(graph.Formula, graph.Rearrange))
def _running_sum(node: OnnxNode) -> Operand:
    """In as many steps as the axis's length has bits."""
    x = node.plain(0) if node.is_plain(0) else node.real(0)
    axis = node.axis(int(node.constant(1).item()), len(shape := x.shape))
    backwards, length = node.attribute("reverse", 0), shape[axis]

    def shifted(x: Operand, by: int) -> Operand:
        def move(values: Sequence[Value]) -> Value:
            kept = slice(by, None) if backwards else slice(length - by)
            parts = [values[1], cut(node, values[0], {axis: kept})] if by < length else values[1:]
            return joined(node, parts[:: -1 if backwards else 1], axis)

        dtype = x.tensor.model_dtype if isinstance(x, Value) else np.float32
        return moved(node, [x, np.zeros((*shape[:axis], by, *shape[axis + 1 :]), dtype)], move)

    if node.attribute("exclusive", 0):
        x = shifted(x, 1)
    for bits in range((length - 1).bit_length()):
        if isinstance(x, Expression):
            x = settled(node, x)
        x = combined(node, Function.ADD, [x, shifted(x, 1 << bits)])
    return x
