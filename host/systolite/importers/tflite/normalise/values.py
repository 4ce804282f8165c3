"""What operators compute, in numpy, for those that a converter leaves to work on constants.

Most of that is arithmetic on shapes, which takes scalars, empty tensors and all 64 bits.
"""

import functools
from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tflite.ActivationFunctionType import ActivationFunctionType

from systolite.runtime.host_kernels.general import divide

from .call import Call, UnknownError

Rule = Callable[[Call], ArrayLike | list[NDArray]]
"""Gives the output, or a list of them."""
Index = tuple[slice | int | EllipsisType | None, ...]


def strided_index(
    starts: Sequence[int], stops: Sequence[int], steps: Sequence[int], option: Callable[[str], int]
) -> Index:
    """A ``STRIDED_SLICE`` as numpy writes it. The result is always an array."""
    masks = {n: option(f"{n}Mask") for n in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")}
    is_offset = option("Offset")
    index: list[slice | int | EllipsisType | None] = []
    for place, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        marks = {name for name, mask in masks.items() if mask >> place & 1}
        first = None if "Begin" in marks else start
        if "Ellipsis" in marks:
            index.append(...)
        elif "NewAxis" in marks:
            index.append(None)
        elif "ShrinkAxis" in marks:
            index.append(first or 0)
        else:
            index.append(slice(first, None if "End" in marks else stop + is_offset * start, step))
    return (*index, ...) if ... not in index else tuple(index)


def _strided_slice(call: Call) -> NDArray:
    starts, stops, steps = map(call.integers, (1, 2, 3))
    return call.moved()[strided_index(starts, stops, steps, call.option)]


def _slice(call: Call) -> NDArray:
    x, starts, sizes = call.moved(), call.integers(1), call.integers(2)
    parts = zip(starts, sizes, x.shape, strict=True)
    spans = [(first, n if size == -1 else first + size, n) for first, size, n in parts]
    if not all(0 <= first <= stop <= n for first, stop, n in spans):
        raise ValueError("it reaches outside its input")
    return x[(*(slice(first, stop) for first, stop, _ in spans), ...)]


def _reshape(call: Call) -> NDArray:
    """The shape is the second input if that is a vector, or else an option."""
    if call.has(1) and len(call.shape(1)) == 1:
        return call.moved().reshape(call.integers(1))
    shape = call.listed("NewShape")
    return call.moved().reshape(() if shape == [0] else shape)


def _split(call: Call) -> list[NDArray]:
    return np.split(call.moved(1), len(call.operator.outputs), *call.integers(0))


def _split_by_sizes(call: Call) -> list[NDArray]:
    x, sizes, [axis] = call.moved(), call.integers(1), call.integers(2)
    lengths = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return np.split(x, np.cumsum(lengths)[:-1], axis)


def _unpack(call: Call) -> list[NDArray]:
    x = np.moveaxis(call.moved(), call.option("Axis"), 0)
    if len(x) != len(call.operator.outputs):
        raise ValueError("it has another number of outputs")
    return [x[n, ...] for n in range(len(x))]


def _dequantised(call: Call) -> NDArray:
    """Of float16, or of integers with one scale or one for each place along an axis."""
    x, tensor = call.value(), call.tensor(0)
    if x.dtype.kind == "f":
        return x
    shape = [-1 if axis == tensor.quantised_axis else 1 for axis in range(x.ndim)]
    return (x - tensor.zero_points.reshape(shape)) * tensor.scales.astype(float).reshape(shape)


VIEWS: dict[str, Rule] = {
    "RESHAPE": _reshape,
    "SQUEEZE": lambda call: call.moved().squeeze(tuple(call.listed("SqueezeDims")) or None),
    "EXPAND_DIMS": lambda call: np.expand_dims(call.moved(), call.integers(1)),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "UNPACK": _unpack,
    "TRANSPOSE": lambda call: call.moved().transpose(call.integers(1)),
    "REVERSE_V2": lambda call: np.flip(call.moved(), tuple(call.integers(1))),
    "BROADCAST_TO": lambda call: np.broadcast_to(call.moved(), call.integers(1)),
    "FILL": lambda call: np.broadcast_to(call.moved(1), call.integers(0)),
    "ZEROS_LIKE": lambda call: np.broadcast_to(False, call.shape()),
    "SHAPE": lambda call: np.array(call.shape(), np.int64),
    "RANK": lambda call: np.array(len(call.shape())),
    "BROADCAST_ARGS": lambda call: np.array(np.broadcast_shapes(*map(call.integers, (0, 1)))),
}
"""These copy nothing, so on blank arrays they give shapes at no cost. Scales play no part."""


def _every(call: Call) -> list[NDArray]:
    return [call.value(position) for position in range(call.count)]


def _gather(call: Call) -> NDArray:
    if call.option("BatchDims") or call.value(1).min(initial=0) < 0:
        raise UnknownError  # Its reader sees to those.
    return call.value().take(call.value(1), call.option("Axis"))


def _elementwise(function: Callable[..., NDArray]) -> Rule:
    def rule(call: Call) -> NDArray:
        if call.option("FusedActivationFunction") != ActivationFunctionType.NONE:
            raise UnknownError
        return function(*_every(call))

    return rule


def _reduction(function: Callable[..., NDArray]) -> Rule:
    def rule(call: Call) -> NDArray:
        x = call.value()
        if x.dtype.kind == "f":
            raise UnknownError  # The order of the sum matters.
        axes = tuple({axis % x.ndim for axis in call.integers(1)}) if x.ndim else ()
        return function(x, axes, keepdims=call.option("KeepDims"))

    return rule


def _floor_divide(a: NDArray, b: NDArray) -> NDArray:
    return np.floor(a / b) if a.dtype.kind == "f" else a // b


def range_length(call: Call) -> int:
    first, stop, step = (call.value(n) for n in range(3))
    return max(int(-_floor_divide(first - stop, step).item()), 0)


def _range(call: Call) -> NDArray:
    """Each value is the last one plus the step, which for floats is not a product."""
    steps = np.full(range_length(call), call.value(2))
    steps[:1] = call.value(0)
    return steps.cumsum(dtype=steps.dtype)


_FUNCTIONS: dict[str, Callable[..., NDArray]] = {
    "ADD": np.add,
    "ADD_N": lambda *terms: functools.reduce(np.add, terms),
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": divide,
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": np.mod,
    "NEG": np.negative,
    "SELECT_V2": np.where,
    "ROUND": np.rint,
    "CAST": np.asarray,
}
_FUNCTIONS |= {
    op: getattr(np, op.lower())
    for op in (
        *("ABS", "SIGN", "SQUARE", "SQRT", "FLOOR", "CEIL", "MAXIMUM", "MINIMUM", "EQUAL"),
        *("NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "LOGICAL_AND"),
        *("LOGICAL_OR", "LOGICAL_NOT", "BITWISE_XOR", "RIGHT_SHIFT"),
    )
}
_REDUCTIONS = {"SUM": np.sum, "REDUCE_PROD": np.prod, "REDUCE_MAX": np.max, "REDUCE_MIN": np.min}
_REDUCTIONS |= {"REDUCE_ANY": np.any, "REDUCE_ALL": np.all}

ANY_SCALE: dict[str, Rule] = VIEWS | {"DEQUANTIZE": _dequantised}
PLAIN: dict[str, Rule] = {
    **{op: _elementwise(function) for op, function in _FUNCTIONS.items()},
    **{op: _reduction(function) for op, function in _REDUCTIONS.items()},
    "SELECT": lambda call: np.where(call.value().T, call.value(1).T, call.value(2).T).T,
    "CONCATENATION": lambda call: np.concatenate(_every(call), call.option("Axis")),
    "PACK": lambda call: np.stack(_every(call), call.option("Axis")),
    "GATHER": _gather,
    "TILE": lambda call: np.tile(call.value(), call.integers(1)),
    "PAD": lambda call: np.pad(call.value(), call.value(1)),
    "RANGE": _range,
    "WHERE": lambda call: np.argwhere(call.value()),
}
"""These hold for tensors with no scale. The readers fold the others, and quantised constants."""
