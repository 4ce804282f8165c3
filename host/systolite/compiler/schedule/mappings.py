"""Other ways to lay the same filter on the array. The cost model chooses among them."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from systolite.ir.graph import Window
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ..operations import Filter, as_image

_MOST_WEIGHTS = 1 << 22
"""In a widened kernel. One that has more wastes too small a share of its columns to gain."""
_MOST_FOLDED = 16


def mappings(op: Filter, config: Config) -> Iterator[list[Filter]]:
    """Each is a list of filters that together give the same output. The first is ``op`` itself."""
    yield from _with_and_without_stencil(op, config)
    if not op.is_plain:
        return
    if op.depthwise:
        yield from _groups_as_pixels(op, config)
        yield from _pixels_side_by_side(op, config)
    elif op.weights.shape[3] % config.cols:
        most = config.cols // math.gcd(op.weights.shape[3], config.cols)
        for count in (2, 4, 8)[: most.bit_length() - 1]:
            if op.weights.size * count**2 <= _MOST_WEIGHTS:
                yield from _pixels_as_channels(op, count)


def suits_stencil(op: Filter, config: Config) -> bool:
    """Whether a ``stencil`` could run it, given a source whose pixels lie close."""
    is_sum = op.depthwise and not op.maximum and not op.reads_int16
    slides = op.window.dilation == (1, 1) and op.window.stride[0] <= 2
    return config.banked and is_sum and slides and op.window.kernel != (1, 1)


def has_close_pixels(image: View, config: Config) -> bool:
    """Whether they lie a vector or half a vector apart, both where they are and once staged."""
    return {image.shape[2], image.strides.steps[1]} <= {config.cols, config.cols // 2}


def _with_and_without_stencil(op: Filter, config: Config) -> Iterator[list[Filter]]:
    yield [op]
    if not op.stencil and suits_stencil(op, config) and has_close_pixels(op.sources[0], config):
        yield [dataclasses.replace(op, stencil=True)]


def _pixels_side_by_side(op: Filter, config: Config) -> Iterator[list[Filter]]:
    """Few depthwise channels leave columns idle, so a vector holds several pixels of a row."""
    (height, width, channels), window = op.target.shape, op.window
    fold = op.group(config) // math.gcd(channels, op.group(config))
    if not 1 < fold <= min(width, _MOST_FOLDED) or window.stride[1] > 1:
        return
    cols, left = divmod(width, fold)
    steps = (width * channels, fold * channels, 1)
    strides = Strides((height, cols, fold * channels), steps, op.target.strides.offset)
    folded = dataclasses.replace(
        _repeated(op, fold),
        target=as_image(View(op.target.tensor, strides)),
        weights=np.tile(op.weights, fold),
        window=dataclasses.replace(window, stride=(window.stride[0], fold)),
        cols=range(cols),
        fold=fold,
    )
    rest = [dataclasses.replace(op, cols=range(width - left, width))] if left else []
    for mapping in _with_and_without_stencil(folded, config):
        yield [*mapping, *rest]


def _repeated(op: Filter, count: int) -> Filter:
    """With the bias and scale of its channels ``count`` times over."""
    bias, multiplier, exponent = (
        np.tile(values, count) for values in op.per_channel(range(op.target.shape[2]))
    )
    scale = dataclasses.replace(op.scale, multiplier=multiplier, exponent=exponent)
    return dataclasses.replace(op, bias=bias, scale=scale)


def _groups_as_pixels(op: Filter, config: Config) -> Iterator[list[Filter]]:
    """A pool over a whole image has one sum a tile, and so waits for its accumulator row.

    All channels have the same weights, so their groups can stand side by side as pixels.
    """
    (height, width, channels), scale = op.sources[0].shape, op.scale
    if (
        op.target.shape == (1, 1, channels)
        and op.window.kernel == (height, width)
        and (op.window.dilation, op.window.padding) == ((1, 1), (0, 0))
        and not any(map(np.ndim, (op.bias, scale.multiplier, scale.exponent)))
        and (op.weights == 1).all()
    ):
        lanes = max(n for n in range(1, op.group(config) + 1) if channels % n == 0)
        groups, pixels = channels // lanes, height * width
        yield [
            dataclasses.replace(
                op,
                sources=(op.sources[0].reshaped((pixels, groups, lanes)),),
                target=op.target.reshaped((1, groups, lanes)),
                weights=np.ones((pixels, 1, 1, lanes), np.int8),
                window=Window(kernel=(pixels, 1)),
                cols=range(groups),
            )
        ]


def _pixels_as_channels(op: Filter, count: int) -> Iterator[list[Filter]]:
    """Few output channels leave columns idle, so each sum makes ``count`` pixels of a row."""
    source, target, rest = op.sources[0], op.target, []
    if op.window == Window() and source.shape[:2] == (len(op.rows), 1) == target.shape[:2]:
        rows, left = divmod(len(op.rows), count)  # A column of pixels can be folded into rows.
        if left:
            ends = [_rows(image, rows * count, (left, 1)) for image in (source, target)]
            rest = [dataclasses.replace(op, sources=(ends[0],), target=ends[1], rows=range(left))]
        source, target = (_rows(image, 0, (rows, count)) for image in (source, target))
    height, width, channels = target.shape
    if width % count or not height:
        return

    window, (tall, wide, depth, _) = op.window, op.weights.shape
    stride, dilation = window.stride[1], window.dilation[1]
    span = (wide - 1) * dilation + 1
    if max(stride, dilation) > wide:  # The wider kernel would be mostly zeros.
        return
    weights = np.zeros(
        (tall, span + (count - 1) * stride, depth, count, channels), op.weights.dtype
    )
    for n in range(count):
        weights[:, n * stride : n * stride + span : dilation, :, n] = op.weights
    wider = dataclasses.replace(
        _repeated(op, count),
        sources=(source,),
        target=target.reshaped((height, width // count, count * channels)),
        weights=weights.reshape(*weights.shape[:3], -1),
        window=Window(
            kernel=(tall, weights.shape[1]),
            stride=(window.stride[0], count * stride),
            dilation=(window.dilation[0], 1),
            padding=window.padding,
        ),
        rows=range(height),
        cols=range(width // count),
    )
    yield [wider, *rest]


def _rows(column: View, first: int, size: tuple[int, int]) -> View:
    """Some of a column's pixels, folded into rows and columns."""
    channels = column.shape[2]
    return View.of(column.tensor, (*size, channels), column.strides.offset + first * channels)
