"""Filters, pools and reductions, of 8-bit or 16-bit values.

Sums are taken in float64, where they are exact and fast. ``zero_point`` is the input's, ``size`` is
the output's height and width, and ``window`` has the fields of a :class:`Window`.
"""

import base64
import functools
import io
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite.ir.fixed_point import Integers, rescale, rescale_once, round_half_away
from systolite.ir.tensors import DType

Pairs = Mapping[str, Sequence[int]]


class Requantiser(TypedDict):
    """What turns sums into outputs: a ``Scale``, and then the output's zero point and clamp."""

    multiplier: int | list[int]
    exponent: int | list[int]
    round_once: bool
    zero_point: int
    limits: list[int]


def as_text(array: NDArray) -> str:
    """An array as a kernel's argument: its .npy file in base 64. A list would be slow to read."""
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(file.getvalue()).decode()


def _array(text: str) -> NDArray:
    try:
        return np.lib.format.read_array(io.BytesIO(base64.b64decode(text)))
    except Exception:  # numpy parses the header with several tools, each with its own errors.
        raise ValueError("its weights are damaged. Compile the model again.") from None


def requantised(sums: ArrayLike, by: Requantiser) -> Integers:
    scale = rescale_once if by["round_once"] else rescale
    scaled = scale(sums, by["multiplier"], by["exponent"])
    return (scaled + by["zero_point"]).clip(by["limits"][0], by["limits"][1])


def dense(
    x: NDArray, *, zero_point: int, weights: str, bias: str, requantiser: Requantiser
) -> NDArray:
    matrix = _array(weights).astype(float)
    sums = _centred(x, zero_point).reshape(-1, len(matrix)) @ matrix
    return requantised(sums + _array(bias), requantiser)


def convolution(
    x: NDArray,
    *,
    zero_point: int,
    weights: str,
    bias: str,
    window: Pairs,
    size: list[int],
    requantiser: Requantiser,
) -> NDArray:
    """Weights of three axes are a depthwise layer's."""
    kernel = _array(weights).astype(float)
    taps = _taps(_centred(x, zero_point), window, size, np.ndindex(kernel.shape[:2]))
    sums = sum(map(_weighted_tap, taps, itertools.chain.from_iterable(kernel)))
    return requantised(sums + _array(bias), requantiser)


def _weighted_tap(tap: NDArray, weights: NDArray) -> NDArray:
    if weights.ndim == 1:
        return tap.repeat(len(weights) // tap.shape[-1], axis=-1) * weights
    groups = tap.shape[-1] // len(weights)
    pairs = zip(np.split(tap, groups, -1), np.split(weights, groups, -1), strict=True)
    return np.concatenate([np.tensordot(*pair, axes=1) for pair in pairs], axis=-1)


def sum_along(
    x: NDArray, *, zero_point: int, count: int, inner: int, requantiser: Requantiser
) -> NDArray:
    return requantised(_centred(x, zero_point).reshape(-1, count, inner).sum(axis=1), requantiser)


def largest_along(x: NDArray, *, count: int, inner: int, limits: list[int]) -> NDArray:
    return x.reshape(-1, count, inner).max(axis=1).clip(limits[0], limits[1])


def max_pool(x: NDArray, *, window: Pairs, size: list[int], limits: list[int]) -> NDArray:
    lowest = DType(x.dtype.name).limits[0]
    taps = _taps(x, window, size, _places_in_image(x, window, size), fill=lowest)
    return functools.reduce(np.maximum, taps).clip(limits[0], limits[1])


def average_pool(
    x: NDArray,
    *,
    window: Pairs,
    size: list[int],
    zero_points: list[int],
    gain: float | None,
    counts_padding: bool,
    limits: list[int],
) -> NDArray:
    """With no ``gain``, ties go away from the zero point. With one, they go to even."""
    before, after = zero_points
    places = _places_in_image(x, window, size)
    sums = sum(_taps(_centred(x, before), window, size, places))
    counts = math.prod(window["kernel"])
    if not counts_padding:
        counts = sum(_taps(np.ones((*x.shape[-3:-1], 1)), window, size, places))
    means = round_half_away(sums / counts) if gain is None else np.rint(sums / counts * gain)
    return (means + after).clip(limits[0], limits[1])


def _centred(x: NDArray, zero_point: int) -> NDArray[np.float64]:
    return x.astype(float) - zero_point


def _places_in_image(x: NDArray, window: Pairs, size: Sequence[int]) -> list[tuple[int, ...]]:
    """The kernel's first place, and each that covers more than padding for some output.

    A pool's window may be far larger than its image.
    """
    axes = []
    for n, length in enumerate(x.shape[-3:-1]):
        stride, places = window["stride"][n], np.arange(window["kernel"][n])
        starts = places * window["dilation"][n] - window["padding"][n]
        # Where each place lies for the first output that takes it past the padding before.
        nearest = starts + np.clip(-(starts // stride), 0, size[n] - 1) * stride
        axes.append(places[(places == 0) | (nearest >= 0) & (nearest < length)].tolist())
    return list(itertools.product(*axes))


def _taps(
    x: NDArray, window: Pairs, size: Sequence[int], places: Iterable[Sequence[int]], fill: int = 0
) -> Iterator[NDArray]:
    """For each of those places in the kernel, what it covers for every pixel of the output."""
    image = x.reshape(-1, *x.shape[-3:])
    height, width = image.shape[1:3]
    for place in places:
        rows, cols = (
            np.arange(size[n]) * window["stride"][n]
            + (place[n] * window["dilation"][n] - window["padding"][n])
            for n in range(2)
        )
        inside = ((rows >= 0) & (rows < height))[:, None] & (cols >= 0) & (cols < width)
        yield np.where(inside[..., None], image[:, rows[:, None] % height, cols % width], fill)


KERNELS = (dense, convolution, sum_along, largest_along, max_pool, average_pool)
