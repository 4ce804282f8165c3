"""Rules for the primitives whose indices are data.

No address on the core depends on data. So these try every position, keep the elements whose
position equals the index, and reduce. That takes time in proportion to the axes that are indexed.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from systolite.training.kernels import Constant, Expression, Shape, dense_strides
from systolite.training.words import to_words

from .. import integers
from ..alu import ONES, ZERO, as_int, op, select
from ..builder import Builder, Rule
from ..dtypes import BOOL, INT32, UINT32
from ..graph import Equation
from ..refusals import unsupported
from ..values import Value, others, position
from .elementwise import function_of
from .reductions import identity, reduced
from .windows import in_temporary

Starts = Mapping[int, Value]
"""Where each slice starts, for the axes of the operand on which that is not 0."""


def _signed(index: Value) -> Value:
    x = index.expression
    if index.dtype == UINT32:
        x = select(op("lt", x, 0), 2**31 - 1, x)
    return Value(index.shape, INT32, x)


def _starts(indices: Value, axes: Sequence[int]) -> Starts:
    return {axis: _signed(indices.picked(indices.rank - 1, n)) for n, axis in enumerate(axes)}


def _clipped(starts: Starts, whole: Shape, sizes: Sequence[int]) -> Starts:
    def clipped(start: Expression, last: int) -> Expression:
        return integers.clamp(start, 0, last) if last else ZERO

    return {a: x.holding(clipped(x.expression, whole[a] - sizes[a])) for a, x in starts.items()}


def _only_if(b: Builder, mask: Value, condition: Value) -> Value:
    return mask.holding(b.combine(partial(op, "and"), mask, condition))


def _inside(b: Builder, starts: Starts, whole: Shape, sizes: Sequence[int], shape: Shape) -> Value:
    """Whether each slice lies within the operand."""
    mask = Value(shape, BOOL, ONES)
    for axis, start in starts.items():
        within = op("lt", integers.flipped(start.expression), 2**31 + whole[axis] - sizes[axis] + 1)
        mask = _only_if(b, mask, start.holding(within))
    return mask


def _gathered(
    b: Builder, x: Value, starts: Starts, sizes: Sequence[int], shape: Shape, at: Mapping[int, int]
) -> Value:
    """``starts`` have the result's ``shape``, and ``at`` maps the operand's axes to the result's.

    A slice that is not within the operand comes out as anything.
    """
    firsts, steps = [0] * x.rank, [{at[a]: 1} if a in at else {} for a in range(x.rank)]
    space, tried = list(shape), {}
    for axis, start in starts.items():
        last = x.shape[axis] - sizes[axis]
        if isinstance(start.expression, Constant):
            firsts[axis] = min(max(as_int(start.expression), 0), last)
        elif last:
            steps[axis][len(space)], tried[len(space)] = 1, start
            space.append(last + 1)
    if any(len(moves) > 1 and min(space[axis] for axis in moves) > 1 for moves in steps):
        x = in_temporary(b, x)
    x, hit = x.mapped(space, steps, firsts), Value(tuple(space), BOOL, ONES)
    for axis, start in tried.items():
        equal = op("eq", start.broadcast(space).expression, position(space, {axis: 1}))
        hit = _only_if(b, hit, hit.holding(equal))
    return b.reduce("or", _only_if(b, x, hit), list(tried))


def _gather(b: Builder, equation: Equation, x: Value, indices: Value) -> Value:
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    shape = equation.shape
    batch = others(len(shape), numbers.offset_dims)
    sliced = others(x.rank, numbers.collapsed_slice_dims, numbers.operand_batching_dims)
    at = dict(zip(sliced, numbers.offset_dims, strict=True))
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    at |= {axis: batch[partner] for axis, partner in paired}
    found = _starts(indices, numbers.start_index_map)
    starts = {axis: start.broadcast(shape, batch) for axis, start in found.items()}
    if equation.params["mode"].name != "FILL_OR_DROP":
        return _gathered(b, x, _clipped(starts, x.shape, sizes), sizes, shape, at)
    result = _gathered(b, x, starts, sizes, shape, at)
    fill = Constant(int(to_words(np.asarray(equation.params["fill_value"], x.dtype))))
    inside = _inside(b, starts, x.shape, sizes, shape)
    return result.holding(b.combine(lambda ok, each: select(ok, each, fill), inside, result))


def _dynamic_slice(b: Builder, equation: Equation, x: Value, *indices: Value) -> Value:
    shape = equation.shape
    starts = {axis: _signed(each).broadcast(shape) for axis, each in enumerate(indices)}
    at = {axis: axis for axis in range(x.rank)}
    return _gathered(b, x, _clipped(starts, x.shape, shape), shape, shape, at)


def _scattered(
    b: Builder, join: str, x: Value, updates: Value, starts: Starts, at: Mapping[int, int]
) -> Value:
    """``starts`` have the updates' shape, and ``at`` maps the operand's axes to the updates'.

    A slice that is not within the operand is dropped.
    """
    if not updates.size:
        return x
    sizes = [updates.shape[at[axis]] if axis in at else 1 for axis in range(x.rank)]
    # An axis that the updates span is one axis of the kernel. Each of their others is reduced.
    spanned = {at[axis]: axis for axis in at if sizes[axis] == x.shape[axis]}
    joined = {axis: x.rank + n for n, axis in enumerate(others(updates.rank, spanned))}
    space = (*x.shape, *(updates.shape[axis] for axis in joined))
    places = [(spanned | joined)[axis] for axis in range(updates.rank)]

    # A slice of 1 that is outside the operand equals no position, so it needs no check.
    checked = {a: start for a, start in starts.items() if sizes[a] > 1 or a in spanned.values()}
    hit = _inside(b, checked, x.shape, sizes, updates.shape).broadcast(space, places)
    for axis in others(x.rank, spanned.values()):
        start = starts[axis].broadcast(space, places).expression if axis in starts else ZERO
        needed = position(space, {axis: 1} | ({places[at[axis]]: -1} if axis in at else {}))
        hit = _only_if(b, hit, hit.holding(op("eq", start, needed)))

    def masked(otherwise: Expression) -> Value:
        spread = updates.broadcast(space, places)
        return spread.holding(b.combine(lambda ok, new: select(ok, new, otherwise), hit, spread))

    axes = list(joined.values())
    if join == "set":
        # Of several updates to one element, the last wins, as in JAX on a CPU.
        turn = position(space, dict(zip(axes, dense_strides(space[x.rank :]), strict=True)))
        turns = Value(space, INT32, b.combine(lambda ok: select(ok, turn, -1), hit))
        last = b.reduce("max", turns, axes)
        hit = hit.holding(b.combine(lambda each: op("eq", each, turn), last.broadcast(space)))
        new = b.reduce("or", masked(ZERO), axes)
        return x.holding(b.combine(lambda at, *both: select(op("lt", -1, at), *both), last, new, x))
    among = "add" if join == "sub" else join
    total = reduced(b, among, masked(identity(among, x.dtype).expression), axes)
    return x.holding(b.combine(function_of(join, x.dtype), x, total))


def _scatter(
    join: str, b: Builder, equation: Equation, x: Value, indices: Value, updates: Value
) -> Value:
    if join == "set" and (combiner := equation.params["update_jaxpr"]) and combiner.eqns:
        raise unsupported(equation, "with a function to apply")
    numbers = equation.params["dimension_numbers"]
    batch = others(updates.rank, numbers.update_window_dims)
    sliced = others(x.rank, numbers.inserted_window_dims, numbers.operand_batching_dims)
    at = dict(zip(sliced, numbers.update_window_dims, strict=True))
    paired = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    at |= {axis: batch[partner] for axis, partner in paired}
    found = _starts(indices, numbers.scatter_dims_to_operand_dims)
    starts = {axis: start.broadcast(updates.shape, batch) for axis, start in found.items()}
    if equation.params["mode"].name == "CLIP":
        sizes = [updates.shape[at[axis]] if axis in at else 1 for axis in range(x.rank)]
        starts = _clipped(starts, x.shape, sizes)
    return _scattered(b, join, x, updates, starts, at)


def _dynamic_update_slice(
    b: Builder, equation: Equation, x: Value, update: Value, *indices: Value
) -> Value:
    starts = {axis: _signed(each).broadcast(update.shape) for axis, each in enumerate(indices)}
    at = {axis: axis for axis in range(x.rank)}
    return _scattered(b, "set", x, update, _clipped(starts, x.shape, update.shape), at)


RULES: dict[str, Rule] = {
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "scatter": partial(_scatter, "set"),
    **{f"scatter-{join}": partial(_scatter, join) for join in ("add", "sub", "mul", "min", "max")},
    "dynamic_update_slice": _dynamic_update_slice,
}
