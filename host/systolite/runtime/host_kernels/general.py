"""Conversions, indexing and elementwise arithmetic."""

import math

import numpy as np
from numpy.typing import NDArray

from systolite.ir import fixed_point


def _divide(a: NDArray, b: NDArray) -> NDArray:
    return a / b if a.dtype.kind == "f" else np.trunc(a / b)


FUNCTIONS = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "maximum", "minimum", "negative", "absolute", "square"),
        *("sqrt", "floor", "ceil", "rint", "equal", "not_equal", "less", "less_equal", "greater"),
        *("greater_equal", "logical_and", "logical_or", "logical_not"),
    )
} | {"divide": _divide}
"""Those whose every bit IEEE 754 fixes, so that they match any runtime."""


def elementwise(*inputs: NDArray, function: str, limits: list[float] | None = None) -> NDArray:
    result = FUNCTIONS[function](*inputs)
    return result.clip(limits[0], limits[1]) if limits else result


def cast(x: NDArray) -> NDArray:
    return x


def flip(x: NDArray) -> NDArray:
    """From uint8 to the int8 that is 128 less, or back."""
    return x.view(np.uint8) ^ 0x80


def quantize(x: NDArray, *, scale: float, zero_point: int, ties: str) -> NDArray:
    steps = np.nan_to_num(x / np.float32(scale)).clip(-1000, 1000)
    rounded = np.rint(steps) if ties == "even" else fixed_point.round_half_away(steps)
    return (rounded + zero_point).clip(-128, 127)


def dequantize(x: NDArray, *, scale: float, zero_point: int) -> NDArray:
    return (x.astype(np.float64) - zero_point) * scale


def transpose(x: NDArray, *, axes: list[int]) -> NDArray:
    return x.transpose(axes)


def gather(x: NDArray, indices: NDArray, *, axis: int) -> NDArray:
    return x.take(indices, axis)


def arg_extreme(x: NDArray, *, axis: int, largest: bool) -> NDArray:
    return x.argmax(axis) if largest else x.argmin(axis)


def float_softmax(x: NDArray, *, axis: int) -> NDArray:
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def l2_normalize(x: NDArray, *, zero_point: int, early: int) -> NDArray:
    """Over the last axis, to scale 1/128. ``early`` of those 7 bits come before the roundings."""
    centred = x.astype(np.int64) - zero_point
    squares = (centred**2).sum(axis=-1, keepdims=True)
    pairs = np.array([_inverse_root(total) for total in squares.ravel().tolist()])
    multiplier, exponent = pairs.T.reshape(2, *squares.shape)
    return fixed_point.rescale(centred << early, multiplier, exponent + 7 - early).clip(-128, 127)


def _inverse_root(value: int) -> tuple[int, int]:
    """``1 / sqrt(value)`` as a multiplier and an exponent, by five Newton steps in Q3."""
    if value <= 1:
        return fixed_point.INT32_MAX, 0
    pairs = math.ceil((value.bit_length() - 29) / 2)  # Brings it to 28 or 29 bits.
    half = fixed_point.shift_right(
        (value >> 2 * pairs if pairs > 0 else value << -2 * pairs) >> 1, 1
    )
    root, times = 1 << 28, fixed_point.multiply
    for _ in range(5):
        cube = np.clip(times(times(root, root), root) << 6, None, fixed_point.INT32_MAX)
        root = int(times(3 << 27, root) - times(half, cube)) << 3
    root, right = int(times(root, round(2**30.5))), 11 + pairs
    return (root << -right, 0) if right < 0 else (root, -right)


KERNELS = (
    *(elementwise, cast, flip, quantize, dequantize, transpose, gather, arg_extreme),
    *(float_softmax, l2_normalize),
)
