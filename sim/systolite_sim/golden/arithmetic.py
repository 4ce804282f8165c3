"""The activation unit's arithmetic, in integers wide enough never to overflow by accident."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]


class Channels(NamedTuple):
    bias: ArrayLike
    multiplier: ArrayLike
    exponent: ArrayLike


def wrap(value: ArrayLike, bits: int = 32) -> Integers:
    """The two's-complement value of the low ``bits``."""
    half = 1 << bits - 1
    return (np.asarray(value, np.int64) + half & 2 * half - 1) - half


def read_records(rows: NDArray[np.uint8]) -> Channels:
    """Unpacks parameter records of shape (..., 9, cols)."""
    fields = rows[..., :8, :].swapaxes(-1, -2).copy()
    return Channels(
        bias=fields.view("<i4")[..., 0].astype(np.int64),
        multiplier=fields.view("<u4")[..., 1].astype(np.int64),
        exponent=(rows[..., 8, :].view(np.int8) << 2 >> 2).astype(np.int64),
    )


def _divide_ties_away(value: Integers, shift: ArrayLike) -> Integers:
    """``value / 2**shift``. It may overwrite ``value``."""
    shift = np.asarray(shift, np.int64)
    is_negative = value >> 63
    value += is_negative if np.count_nonzero(shift) == shift.size else is_negative * (shift > 0)
    value += 1 << shift >> 1
    value >>= shift
    return value


def scale(total: ArrayLike, channels: Channels, *, round_once: bool = False) -> Integers:
    """``(total + bias) * multiplier * 2**(exponent - 31)``, which can need 33 bits."""
    bias, multiplier, exponent = (np.asarray(each, np.int64) for each in channels)
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    value = (np.asarray(total, np.int64) + bias).astype(np.int32)  # It wraps, as the shift does.
    if np.count_nonzero(left):
        value = value << left.astype(np.int32)
    product = value * multiplier
    if round_once:
        return (product >> 30 + right) + 1 >> 1
    product += 1 << 30
    product >>= 31
    return _divide_ties_away(product, right)


def finish(
    scaled: Integers, *, zero_point: int, low: int, high: int, table: NDArray[np.int8] | None
) -> NDArray[np.int8]:
    bounds = np.int64(low - zero_point), np.int64(high - zero_point)  # If they cross, `high` wins.
    clamped = np.asarray(scaled).clip(*bounds).astype(np.int16) + np.int16(zero_point)
    return clamped.astype(np.int8) if table is None else table[clamped + 128]


def add(a: ArrayLike, b: ArrayLike, *, zero_point: int, multiplier: int, shift: int) -> Integers:
    """The sum that an ``add`` instruction hands to the requantiser."""
    raised = np.asarray(b, np.int64) - zero_point << 20
    second = _divide_ties_away(raised * multiplier + (1 << 30) >> 31, shift)
    return (np.asarray(a, np.int64) << 19) + second


def multiply(a: ArrayLike, b: ArrayLike, *, zero_points: tuple[int, int]) -> Integers:
    """The product that a ``multiply`` instruction hands to the requantiser."""
    return (np.asarray(a, np.int64) - zero_points[0]) * (np.asarray(b, np.int64) - zero_points[1])
