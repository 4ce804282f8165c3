"""What ``matmul16`` and ``activate16`` do that ``matmul`` and ``activate`` do not."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.spec.isa import CHANNEL_ROWS, Activate16, Matmul16

from . import arithmetic, matrix
from .arithmetic import Channels, Integers, wrap


def vectors(job: Matmul16, read: NDArray[np.int8]) -> NDArray[np.int8]:
    """Those that enter the array, from the bytes of each position. Axes are as in ``walks``."""
    flipped = read.copy()
    flipped[..., ::2] ^= -128
    if job.depthwise:
        return flipped
    halves = flipped.reshape(*read.shape[:-1], -1, 2).swapaxes(-1, -2)
    return halves.reshape(*read.shape[:-2], -1, job.depth)


def totals(job: Matmul16, read: NDArray[np.int8], tiles: NDArray[np.int8]) -> Integers:
    """As :func:`matrix.totals`."""
    sent = vectors(job, read)
    if not job.maximum:
        return matrix.totals(job, sent, tiles)
    each = (matrix.totals(job, sent[:, [n]], tiles[:, [n]]) for n in range(job.tiles))
    return functools.reduce(larger_pairs, each)


def larger_pairs(old: Integers, new: Integers) -> Integers:
    def keys(sums: Integers) -> Integers:
        low_bytes = wrap(sums, 8)
        return low_bytes[..., 1::2] * 256 + low_bytes[..., ::2]

    return np.where((keys(new) >= keys(old)).repeat(2, axis=-1), new, old)


def joined(job: Activate16, sums: Integers) -> Integers:
    """A row for each position, from the rows of the result FIFO."""
    if job.join_vectors:
        sums = sums[::2] + 256 * sums[1::2]
    return sums[:, ::2] + 256 * sums[:, 1::2] if job.join_columns else sums


def read_records(rows: NDArray[np.uint8]) -> Channels:
    """Unpacks parameter records of shape (..., 11, cols)."""
    short = arithmetic.read_records(rows[..., :CHANNEL_ROWS, :])
    top = rows[..., CHANNEL_ROWS, :] + 256 * rows[..., CHANNEL_ROWS + 1, :].astype(np.int64)
    return short._replace(bias=wrap(np.asarray(short.bias) % 2**32 + (top << 32), 48))


def scale_exactly(total: ArrayLike, channels: Channels) -> Integers:
    """``(total + bias) * multiplier * 2**(exponent - 31)``, saturating at 32 bits."""
    bias, multiplier, exponent = (np.asarray(each, np.int64) for each in channels)
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    value = wrap(np.asarray(total, np.int64) + bias, 48)
    reach = 1 << 47 - left
    value = (value.clip(-reach, reach) << left).clip(None, 2**47 - 1)
    # The product has 80 bits. Its lowest 16 lie below the half that decides the rounding.
    product = value * (multiplier >> 16) + (value * (multiplier & 0xFFFF) >> 16)
    return ((product >> 14 + right) + 1 >> 1).clip(-(2**31), 2**31 - 1)


def outputs(job: Activate16, sums: Integers, channels: Channels) -> NDArray[np.uint8]:
    """The bytes that are stored."""
    values = (scale_exactly if job.round_once else arithmetic.scale)(sums, channels)
    if job.value_bytes < 4:
        values = np.minimum(np.maximum(values + job.zero_point, job.low), job.high)
    return values.astype(f"<i{job.value_bytes}", order="C").view(np.uint8)
