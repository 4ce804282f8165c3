"""Conversions and elementwise arithmetic."""

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue, TypeAdapter

from systolite.ir import fixed_point
from systolite.ir.formula import Step, evaluate
from systolite.ir.graph import Function
from systolite.ir.tensors import DType

STEPS = TypeAdapter(tuple[Step, ...])
"""A formula's steps, to and from JSON."""


def divide(a: NDArray, b: NDArray) -> NDArray:
    """Integers round towards zero, as in C."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


FUNCTIONS = {each: getattr(np, each) for each in Function} | {Function.DIVIDE: divide}


def elementwise(*inputs: NDArray, function: str, limits: list[float] | None = None) -> NDArray:
    result = FUNCTIONS[Function(function)](*inputs)
    return result.clip(limits[0], limits[1]) if limits else result


def formula(*inputs: NDArray, steps: JsonValue) -> NDArray:
    return evaluate(STEPS.validate_python(steps), inputs)


def cast(x: NDArray) -> NDArray:
    return x


def flip(x: NDArray) -> NDArray:
    """From an unsigned type to the signed one that is less by half its range, or back."""
    return x.astype(np.int32) ^ 1 << 8 * x.itemsize - 1


def quantize(
    x: NDArray, *, scale: float, zero_point: int, ties: str, dtype: str = "int8"
) -> NDArray:
    steps = np.nan_to_num(x / np.float32(scale)).clip(-(1 << 17), 1 << 17)
    rounded = np.rint(steps) if ties == "even" else fixed_point.round_half_away(steps)
    return (rounded + zero_point).clip(*DType(dtype).limits)


def dequantize(x: NDArray, *, scale: float, zero_point: int) -> NDArray:
    return (x.astype(np.float64) - zero_point) * scale


def transpose(x: NDArray, *, axes: list[int]) -> NDArray:
    return x.transpose(axes)


def arg_extreme(x: NDArray, *, axis: int, largest: bool) -> NDArray:
    return x.argmax(axis) if largest else x.argmin(axis)


KERNELS = (elementwise, formula, cast, flip, quantize, dequantize, transpose, arg_extreme)
