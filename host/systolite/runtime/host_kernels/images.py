"""Bilinear resizing, in the reference's order of operations."""

import numpy as np
from numpy.typing import NDArray

from systolite.ir.fixed_point import round_half_away, shift_right
from systolite.ir.graph.sums import blend_taps
from systolite.ir.tensors import UNSIGNED_OFFSET, DType

PLACE_BITS = 10
"""After the point, in the places of a signed image's pixels."""
_ONE = 1 << PLACE_BITS

Neighbours = list[tuple[NDArray, NDArray]]
"""Along one axis, the pixel before each output and the one after it, each with its weight."""


def resize_bilinear(
    x: NDArray, *, size: list[int], align_corners: bool, half_pixel: bool, kind: str
) -> NDArray:
    """``kind`` is the model's type. int8 is resized in fixed point, and the others in float32."""
    neighbours = _fixed_neighbours if kind == DType.INT8 else float_neighbours
    axes = [
        neighbours(old, new, align_corners, half_pixel)
        for old, new in zip(x.shape[1:3], size, strict=True)
    ]
    values = (
        x.astype(np.int64)
        if kind == DType.INT8
        else x.astype(np.float32) + UNSIGNED_OFFSET * (kind == DType.UINT8)
    )
    total = 0
    for columns, across in axes[1]:
        for rows, down in axes[0]:
            total = total + values[:, rows][:, :, columns] * down[:, None, None] * across[:, None]
    total = np.asarray(total)
    if kind == DType.INT8:
        return round_half_away(total / _ONE**2)
    return np.floor(total + np.float32(0.5)) - UNSIGNED_OFFSET if kind == DType.UINT8 else total


def float_neighbours(old: int, new: int, align_corners: bool, half_pixel: bool) -> Neighbours:
    corners = align_corners and new > 1
    scale, half = np.float32(old - corners) / np.float32(new - corners), np.float32(half_pixel / 2)
    place = (np.arange(new, dtype=np.float32) + half) * scale - half
    low, high = np.maximum(np.floor(place), 0), np.minimum(np.ceil(place), old - 1)
    return [(low.astype(int), 1 - (place - low)), (high.astype(int), place - low)]


def fixed_places(old: int, new: int, align_corners: bool, half_pixel: bool) -> NDArray[np.int64]:
    """Where each output lies in the input."""
    corners = align_corners and new > 1
    scale = (_ONE * (old - corners) + (new - corners) // 2) // (new - corners)
    return np.arange(new) * scale + half_pixel * (scale // 2 - _ONE // 2)


def _fixed_neighbours(old: int, new: int, align_corners: bool, half_pixel: bool) -> Neighbours:
    place = fixed_places(old, new, align_corners, half_pixel)
    low = np.maximum(place // _ONE, 0)
    high = np.minimum((place + _ONE - 1) // _ONE, old - 1)
    fraction = place - _ONE * low
    return [(np.minimum(low, old - 1), _ONE - fraction), (high, fraction)]


def upsample(
    x: NDArray,
    *,
    size: list[int],
    factors: list[int],
    centred: list[bool],
    bits: int,
    ties_up: bool,
) -> NDArray:
    """The blends lose so many ``bits``."""
    total = x.astype(np.int64)
    for axis, count, factor, is_centred in zip((-3, -2), size, factors, centred, strict=True):
        lows, weights = blend_taps(factor, count, centred=is_centred)
        lines = np.moveaxis(total, axis, -1).take(lows[:, None] + np.arange(2), -1, mode="clip")
        total = np.moveaxis((lines * weights).sum(axis=-1), -1, axis)
    return total + (1 << bits >> 1) >> bits if ties_up else shift_right(total, bits)


KERNELS = (resize_bilinear, upsample)
