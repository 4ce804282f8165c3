"""Rules for the primitives that only move elements."""

from collections.abc import Sequence
from itertools import accumulate

from systolite.training.kernels import Constant

from ..builder import Builder, Rule
from ..dtypes import INT32
from ..graph import Equation
from ..values import Value, others, position
from .elementwise import convert

Padding = Sequence[tuple[int, int, int]]
"""For each axis, the elements to add before, after and between. The first two may be negative."""


def padded(b: Builder, x: Value, fill: Value, padding: Padding) -> Value:
    """Lazy if nothing is added, and otherwise a new temporary."""
    shape, firsts, counts, places, steps = [], [], [], [], []
    for size, (low, high, between) in zip(x.shape, padding, strict=True):
        step = between + 1
        length = int(low + size + max(size - 1, 0) * between + high)
        first, end = max(-(low // step), 0), min(-((low - length) // step), size)
        shape.append(length)
        firsts.append(first)
        counts.append(max(end - first, 0))
        places.append(low + first * step)
        steps.append(step)
    kept = x.sliced(firsts, counts)
    if counts == shape:
        return kept
    result = b.copy(fill.broadcast(shape))
    b.write(result.sliced(places, counts, steps), kept)
    return result


def _broadcast_in_dim(b: Builder, equation: Equation, x: Value) -> Value:
    return x.broadcast(equation.shape, equation.params["broadcast_dimensions"])


def _reshape(b: Builder, equation: Equation, x: Value) -> Value:
    order = equation.params.get("dimensions") if equation.primitive == "reshape" else None
    return b.reshape(x.transposed(order) if order else x, equation.shape)


def _rev(b: Builder, equation: Equation, x: Value) -> Value:
    steps = [-1 if axis in equation.params["dimensions"] else 1 for axis in range(x.rank)]
    starts = [size - 1 if step < 0 else 0 for size, step in zip(x.shape, steps, strict=True)]
    return x.sliced(starts, x.shape, steps)


def _slice(b: Builder, equation: Equation, x: Value) -> Value:
    return x.sliced(equation.params["start_indices"], equation.shape, equation.params["strides"])


def _split(b: Builder, equation: Equation, x: Value) -> list[Value]:
    axis, sizes = equation.params["axis"], equation.params["sizes"]
    starts = accumulate(sizes, initial=0)
    return [x.along(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def _unstack(b: Builder, equation: Equation, x: Value) -> list[Value]:
    return [x.picked(equation.params["axis"], index) for index in range(len(equation.outputs))]


def _joined(b: Builder, equation: Equation, axis: int, parts: Sequence[Value]) -> Value:
    parts = [part for part in parts if part.size]
    if len(parts) == 1:
        return parts[0]
    result, start = b.temporary(equation.shape, equation.dtype), 0
    for part in parts:
        b.write(result.along(axis, start, part.shape[axis]), part)
        start += part.shape[axis]
    return result


def _concatenate(b: Builder, equation: Equation, *parts: Value) -> Value:
    return _joined(b, equation, equation.params["dimension"], parts)


def _stack(b: Builder, equation: Equation, *parts: Value) -> Value:
    axis = equation.params["axis"]
    shape = (*equation.shape[:axis], 1, *equation.shape[axis + 1 :])
    axes = others(len(shape), [axis])
    return _joined(b, equation, axis, [part.broadcast(shape, axes) for part in parts])


def _tile(b: Builder, equation: Equation, x: Value) -> Value:
    shape = [size for pair in zip(equation.params["reps"], x.shape, strict=True) for size in pair]
    return b.reshape(b.reusable(x).broadcast(shape, range(1, len(shape), 2)), equation.shape)


def _pad(b: Builder, equation: Equation, x: Value, fill: Value) -> Value:
    return padded(b, x, b.reusable(fill), equation.params["padding_config"])


def _iota(b: Builder, equation: Equation) -> Value:
    index = position(equation.shape, {equation.params["dimension"]: 1})
    expression = index if any(index.strides) else Constant(0)
    return convert(b, Value(equation.shape, INT32, expression), equation.dtype)


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast_in_dim,
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    "transpose": lambda b, equation, x: x.transposed(equation.params["permutation"]),
    "rev": _rev,
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "concatenate": _concatenate,
    "stack": _stack,
    "tile": _tile,
    "pad": _pad,
    "iota": _iota,
    "empty": lambda b, equation: Value(equation.shape, equation.dtype, Constant(0)),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda b, equation, *values: values),
}
