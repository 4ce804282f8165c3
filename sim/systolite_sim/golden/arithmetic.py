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
    weights = 1 << 8 * np.arange(4, dtype=np.int64)[:, None]
    return Channels(
        bias=wrap((rows[..., 0:4, :] * weights).sum(axis=-2)),
        multiplier=(rows[..., 4:8, :] * weights).sum(axis=-2),
        exponent=wrap(rows[..., 8, :], 6),
    )


def _divide_ties_away(value: Integers, shift: ArrayLike) -> Integers:
    shift = np.asarray(shift, np.int64)
    return np.sign(value) * (np.abs(value) + (1 << shift >> 1) >> shift)


def scale(total: ArrayLike, channels: Channels, *, round_once: bool = False) -> Integers:
    """``(total + bias) * multiplier * 2**(exponent - 31)``, which can need 33 bits."""
    bias, multiplier, exponent = (np.asarray(each, np.int64) for each in channels)
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    product = wrap(wrap(np.asarray(total, np.int64) + bias) << left) * multiplier
    if round_once:
        return (product >> 30 + right) + 1 >> 1
    return _divide_ties_away(product + (1 << 30) >> 31, right)


def finish(
    scaled: Integers, *, zero_point: int, low: int, high: int, table: NDArray[np.int8] | None
) -> NDArray[np.int8]:
    clamped = np.minimum(np.maximum(scaled + zero_point, low), high)
    return clamped.astype(np.int8) if table is None else table[clamped + 128]


def add(a: ArrayLike, b: ArrayLike, *, zero_point: int, multiplier: int, shift: int) -> Integers:
    """The sum that an ``add`` instruction hands to the requantiser."""
    raised = np.asarray(b, np.int64) - zero_point << 20
    second = _divide_ties_away(raised * multiplier + (1 << 30) >> 31, shift)
    return (np.asarray(a, np.int64) << 19) + second
