"""Turns a bilinear enlargement into filters: one for each phase of the output's rows.

The image is first copied, a band of rows at a time, with its edges repeated. The outputs that one
pixel becomes along a row are the channels of one sum, each with the weights of its own phase. With
few channels that is an ordinary convolution. With more it is depthwise, and the copy repeats each
pixel too, so that every output has its two neighbours in its own column of the array.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph
from systolite.ir.graph import Scale, Window
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ..blocks import ceil_div, split
from ..operations import UNITY, Copy, Filter, Operation, as_image

BAND_SHARE = 3 / 8
"""Of the buffer."""


class _Row(NamedTuple):
    """How a row of the output is made from a row of the copy."""

    pixels: NDArray[np.intp]
    """Those of the input that the copy has."""
    pitch: int
    """Of those, from one sum to the next."""
    outputs: int
    """Pixels that a sum makes."""
    weights: NDArray[np.int64]
    """As a filter has them, less the first axis."""
    depthwise: bool


def lower_upsample(
    number: int, layer: graph.Upsample, source: View, target: View, config: Config
) -> Iterator[Operation]:
    height, width, channels = source.shape
    row = _row(layer, width, target.shape[1], channels, config)
    lows, weights = layer.taps(0, target.shape[0])
    most = int(BAND_SHARE * config.buffer_bytes) // (len(row.pixels) * channels) - 1
    spanned, factor = range(lows[0], lows[-1] + 1), layer.factors[0]
    bands = ceil_div(len(spanned), most) if most > 0 else 1
    for band in split(spanned, ceil_div(len(spanned), bands)):
        shape = (len(band) + 1, len(row.pixels), channels)
        copy = View.of(Tensor(name=layer.name, shape=shape))
        picked = np.arange(band.start, band.stop + 1).clip(0, height - 1)
        yield from _copies(number, source, picked, row.pixels, copy)
        made = range(*np.searchsorted(lows, (band.start, band.stop)))
        for first in made[:factor]:
            phase = target.sliced(0, range(first, made.stop, factor))
            below = copy.sliced(0, range(lows[first] - band.start, shape[0]))
            yield from _filters(number, layer, row, weights[first], below, phase)


def _row(layer: graph.Upsample, width: int, outputs: int, channels: int, config: Config) -> _Row:
    """A plain convolution, if a vector can hold all the pixels that a sum reads."""
    factor, lead = layer.factors[1], -int(layer.taps(1, 1)[0][0])
    if (pitch := config.rows // channels - 1 - lead) < 1:
        lows, weights = layer.taps(1, outputs + -outputs % factor + factor)
        own = weights[:factor].T.repeat(channels, axis=1)[:, None]
        return _Row(lows.clip(0, width - 1), factor, factor, own, depthwise=True)

    def tiles_a_pixel(count: int) -> float:
        return ceil_div(count * factor * channels, config.cols) / count

    pitch = min(range(1, pitch + 1), key=tiles_a_pixel)
    lows, weights = layer.taps(1, pitch * factor)
    line = np.zeros((pitch + lead + 1, len(lows)), np.int64)
    line[lows[:, None] + lead + np.arange(2), np.arange(len(lows))[:, None]] = weights
    spread = np.einsum("tp,cd->tcpd", line, np.eye(channels, dtype=np.int64))
    pixels = np.arange(-lead, ceil_div(outputs, len(lows)) * pitch + 1).clip(0, width - 1)
    return _Row(pixels, pitch, len(lows), spread.reshape(len(line), channels, -1), depthwise=False)


def _stretches(indices: NDArray[np.intp]) -> Iterator[tuple[int, int, int, int]]:
    """For consecutive indices that are repeated alike: their place, first, count and repeats."""
    values, places, counts = np.unique(indices, return_index=True, return_counts=True)
    for repeats, group in itertools.groupby(range(len(values)), counts.__getitem__):
        first, *others = group
        yield int(places[first]), int(values[first]), 1 + len(others), int(repeats)


def _copies(
    number: int, image: View, rows: NDArray[np.intp], cols: NDArray[np.intp], target: View
) -> Iterator[Copy]:
    """Fills the target with those rows and columns of the image."""
    (down, across, _), (below, beside, _) = image.strides.steps, target.strides.steps
    channels = target.shape[2]
    for (top, row, tall, again), (left, col, wide, repeats) in itertools.product(
        _stretches(rows), list(_stretches(cols))
    ):
        shape, start = (tall, again, wide, repeats, channels), row * down + col * across
        taken = Strides(shape, (down, 0, across, 0, 1), image.strides.offset + start)
        steps = (again * below, below, repeats * beside, beside, 1)
        put = Strides(shape, steps, top * below + left * beside)
        yield Copy(
            layer=number, fetched=(View(image.tensor, taken),), target=View(target.tensor, put)
        )


def _filters(
    number: int, layer: graph.Upsample, row: _Row, pair: NDArray, source: View, target: View
) -> Iterator[Filter]:
    """One for the whole sums of each row, and one for the outputs that are left over."""
    (height, width, channels), weights = target.shape, np.multiply.outer(pair, row.weights)
    weights = weights if pair[1] else weights[:1]
    # Weights of over 7 bits cost a second pass, so a channel's common factor goes into its scale.
    common = np.gcd.reduce(weights.reshape(-1, weights.shape[3]))
    exponents = np.log2(common).astype(np.int64) - layer.bits * (target.tensor.dtype is DType.INT8)
    pixel = row.pitch * channels if row.depthwise else channels
    shape = (source.shape[0], math.prod(source.shape[1:]) // pixel, pixel)
    stride, (sums, left) = 1 if row.depthwise else row.pitch, divmod(width, row.outputs)
    for first, count, outputs in ((0, sums, row.outputs), (sums, 1, left)):
        if not count * outputs:
            continue
        made, start = range(outputs * channels), first * row.outputs * channels
        steps = (target.strides.steps[0], len(made), 1)
        put = Strides((height, count, len(made)), steps, target.strides.offset + start)
        taken = source.reshaped(shape).sliced(1, range(first * stride, shape[1]))
        views = taken.sliced(2, made) if row.depthwise else taken, View(target.tensor, put)
        taken, image = (as_image(view) or view for view in views)
        yield Filter(
            layer=number,
            sources=(taken,),
            target=image,
            weights=(weights // common)[..., : len(made)].astype(np.int16),
            window=Window(kernel=weights.shape[:2], stride=(1, stride)),
            rows=range(height),
            cols=range(count),
            depthwise=row.depthwise,
            bias=0,
            scale=Scale(
                multiplier=UNITY.multiplier,
                exponent=exponents[: len(made)],
                round_once=layer.ties_up,
            ),
        )
