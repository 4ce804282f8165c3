"""Turns a bilinear enlargement into filters: one for each phase of the output's rows.

The image is first copied, a patch at a time, with its edges repeated. The outputs that one pixel
becomes along a row are the channels of one sum, each with the weights of its own phase. With few
channels that is an ordinary convolution. With more it is depthwise, and a second copy repeats each
pixel, so that every output has its neighbours in its own column of the array.
"""

import dataclasses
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

from ..blocks import ceil_div, even_share, split
from ..operations import UNITY, Copy, Filter, Operation, as_image
from ..planes import Planes

PATCH_SHARE = 3 / 8
"""Of the buffer, for both copies."""


class _Sum(NamedTuple):
    """How some neighbouring pixels of the output are made from a row of the input."""

    outputs: int
    pitch: int
    """Pixels of the input from one sum to the next."""
    lead: int
    """Those that it reads to the left of its own. It also reads one to their right."""
    weights: NDArray[np.int64]
    """As a filter has them, less the first axis."""
    depthwise: bool


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _FromPatch(Copy):
    """A copy whose source is small, and is read so often that it must stay in the buffer."""

    @property
    def residents(self) -> tuple[Tensor, ...]:
        return (self.source.tensor,)

    def moved(self, tensor: Tensor, home: View) -> None:
        return None


def lower_upsample(
    number: int, layer: graph.Upsample, source: View, target: View, config: Config
) -> Iterator[Operation]:
    (height, width, channels), factor = source.shape, layer.factors[0]
    each = _sum(layer, channels, config)
    lows, weights = layer.taps(0, target.shape[0])
    whole = range(lows[0], lows[-1] + 1), range(ceil_div(target.shape[1], each.outputs))
    sum_bytes = channels * (each.pitch + each.outputs * each.depthwise)
    room = int(PATCH_SHARE * config.buffer_bytes) // sum_bytes
    kind, patches = (_FromPatch, _patches(*whole, room)) if room >= 6 else (Copy, [whole])
    for band, sums in patches:
        rows = np.arange(band.start, band.stop + 1).clip(0, height - 1)
        cols = np.arange(sums.start * each.pitch - each.lead, sums.stop * each.pitch + 1)
        patch = View.of(Tensor(name=layer.name, shape=(len(rows), len(cols), channels)))
        yield from _picking(number, source, rows, cols.clip(0, width - 1), patch)
        if each.depthwise:
            repeated = _room(
                layer.name, (len(rows), len(sums) + 1, each.outputs * channels), config
            )
            starts = layer.taps(1, each.outputs)[0] + each.lead
            for taken, put in _repeats(patch, starts, repeated):
                yield kind(layer=number, fetched=(taken,), target=put)
            patch = repeated
        made = range(*np.searchsorted(lows, (band.start, band.stop)))
        across = range(target.shape[1])[sums.start * each.outputs : sums.stop * each.outputs]
        for first in made[:factor]:
            phase = target.sliced(0, range(first, made.stop, factor)).sliced(1, across)
            below = _sliced(patch, 0, range(lows[first] - band.start, len(rows)))
            yield from _filters(number, layer, each, weights[first], below, phase)


def _sum(layer: graph.Upsample, channels: int, config: Config) -> _Sum:
    """A plain convolution's, if a vector can hold all the pixels that it reads in a row."""
    factor, lead = layer.factors[1], -int(layer.taps(1, 1)[0][0])
    if (most := config.rows // channels - 1 - lead) < 1:
        own = layer.taps(1, factor)[1].T.repeat(channels, axis=1)[:, None]
        return _Sum(factor, 1, lead, own, depthwise=True)

    def tiles_a_pixel(count: int) -> float:
        return ceil_div(count * factor * channels, config.cols) / count

    pitch = min(range(1, most + 1), key=tiles_a_pixel)
    lows, weights = layer.taps(1, pitch * factor)
    line = np.zeros((pitch + lead + 1, len(lows)), np.int64)
    line[lows[:, None] + lead + np.arange(2), np.arange(len(lows))[:, None]] = weights
    spread = np.einsum("tp,cd->tcpd", line, np.eye(channels, dtype=np.int64))
    return _Sum(len(lows), pitch, lead, spread.reshape(len(line), channels, -1), depthwise=False)


def _patches(rows: range, sums: range, room: int) -> Iterator[tuple[range, range]]:
    """Each needs room for one more row and one more sum. A sweep down it takes a while to start."""
    wide = min(max(math.isqrt(room // 2), room // (len(rows) + 1), 2) - 1, len(sums))
    tall = room // (wide + 1) - 1
    return itertools.product(
        split(rows, even_share(len(rows), tall)), split(sums, even_share(len(sums), wide))
    )


def _stretches(indices: NDArray[np.intp]) -> Iterator[tuple[int, int, int, int]]:
    """For consecutive indices that are repeated alike: their place, first, count and repeats."""
    values, places, counts = np.unique(indices, return_index=True, return_counts=True)
    for repeats, group in itertools.groupby(range(len(values)), counts.__getitem__):
        first, *others = group
        yield int(places[first]), int(values[first]), 1 + len(others), int(repeats)


def _picking(
    number: int, image: View, rows: NDArray[np.intp], cols: NDArray[np.intp], target: View
) -> Iterator[Copy]:
    """Fills the target with those rows and columns of the image."""
    (down, across, _), (below, beside, _) = image.strides.steps, target.strides.steps
    for (top, row, tall, again), (left, col, wide, repeats) in itertools.product(
        _stretches(rows), _stretches(cols)
    ):
        shape, start = (tall, again, wide, repeats, image.shape[2]), row * down + col * across
        taken = Strides(shape, (down, 0, across, 0, 1), image.strides.offset + start)
        steps = (again * below, below, repeats * beside, beside, 1)
        put = View(target.tensor, Strides(shape, steps, top * below + left * beside))
        yield Copy(layer=number, fetched=(View(image.tensor, taken),), target=put)


def _room(name: str, shape: tuple[int, int, int], config: Config) -> View:
    """In planes, if the core has a stencil to read them."""
    if not config.banked:
        return View.of(Tensor(name=name, shape=shape))
    (height, width, channels), group = shape, config.cols
    planes = Tensor(name=name, shape=(ceil_div(channels, group), height, width, group))
    return Planes(planes, Strides(shape, (width * group, group, 1)), group, height * width * group)


def _repeats(patch: View, starts: NDArray[np.intp], target: View) -> Iterator[tuple[View, View]]:
    """What fills each phase's channels of the target, from the column where that ``starts``."""
    (height, width, total), channels = target.shape, patch.shape[2]
    group, apart = (target.group, target.plane_step) if isinstance(target, Planes) else (total, 0)
    for phase, start in enumerate(starts.tolist()):
        first, stop = phase * channels, (phase + 1) * channels
        cuts = {first, min(first + -first % group, stop), max(stop - stop % group, first), stop}
        for low, high in itertools.pairwise(sorted(cuts)):
            shape = (height, width, ceil_div(high - low, group), min(high - low, group))
            steps, offset = patch.strides.steps[:2], start * channels + low - first
            taken = View(patch.tensor, Strides(shape, (*steps, group, 1), offset))
            steps, offset = target.strides.steps[:2], low // group * apart + low % group
            put = View(target.tensor, Strides(shape, (*steps, apart, 1), offset))
            yield taken, put


def _sliced(view: View, axis: int, part: range) -> View:
    """It stays in planes, if it is."""
    plain = view.sliced(axis, part)
    if isinstance(view, Planes):
        return dataclasses.replace(view, strides=plain.strides)
    return as_image(plain) or plain


def _filters(
    number: int, layer: graph.Upsample, each: _Sum, pair: NDArray, source: View, target: View
) -> Iterator[Filter]:
    """One for the whole sums of each row, and one for the outputs that are left over."""
    (height, width, channels), weights = target.shape, np.multiply.outer(pair, each.weights)
    weights = weights if pair[1] else weights[:1]
    # Weights of over 7 bits cost a second pass, so a channel's common factor goes into its scale.
    common = np.gcd.reduce(weights.reshape(-1, weights.shape[3]))
    exponents = np.log2(common).astype(np.int64) - layer.bits * (target.tensor.dtype is DType.INT8)
    sums, left = divmod(width, each.outputs)
    for first, count, outputs in ((0, sums, each.outputs), (sums, 1, left)):
        if not count * outputs:
            continue
        made, start = outputs * channels, first * each.outputs * channels
        steps = (target.strides.steps[0], made, 1)
        put = View(
            target.tensor, Strides((height, count, made), steps, target.strides.offset + start)
        )
        taken = _sliced(source, 1, range(first * each.pitch, source.shape[1]))
        yield Filter(
            layer=number,
            sources=(_sliced(taken, 2, range(made)) if each.depthwise else taken,),
            target=as_image(put) or put,
            weights=(weights // common)[..., :made].astype(np.int16),
            window=Window(kernel=weights.shape[:2], stride=(1, each.pitch)),
            rows=range(height),
            cols=range(count),
            depthwise=each.depthwise,
            stencil=isinstance(source, Planes),
            bias=0,
            scale=Scale(
                multiplier=UNITY.multiplier, exponent=exponents[:made], round_once=layer.ties_up
            ),
        )
