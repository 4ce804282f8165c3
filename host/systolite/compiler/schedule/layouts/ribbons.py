"""Fills the array's rows for a convolution with few input channels, by copying its image first.

A vector is a run of bytes, so it has one row of the window at most. A ribbon is a few columns of
the image, from top to bottom, that lie as one run. There the window's rows follow each other::

    a b c d e
    f g h i j   ─►   a b c f g h k l m      one ribbon for each column of the output
    k l m n o        c d e h i j m n o

The ribbons are the rows of a new image. So the filter makes its target column by column.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from systolite.ir.graph import Window
from systolite.ir.tensors import Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ...blocks import ceil_div
from ...nests import BURST_CYCLES, Nest
from ...operations import Copy, Filter, Operation, as_image
from ...plan import Plan, Segment
from .. import routes
from ..mappings import mappings
from ..residents import that_fit
from ..tiles import resident_cycles

WORTH_COPYING = 0.95
"""Of a filter's cycles without ribbons."""


class _Ribbons(NamedTuple):
    """Where they lie in the image, in pixels."""

    first: int
    """Negative is in the padding."""
    width: int
    pitch: int
    number: int


def gather_windows(plan: Plan) -> Plan:
    def gathered(segment: Segment) -> Segment:
        for op in segment.operations:
            if isinstance(op, Filter) and _leaves_rows_idle(op, plan.config):
                segment = _with_ribbons(op, segment, plan)
        return segment

    return plan.with_segments(gathered)


def _leaves_rows_idle(op: Filter, config: Config) -> bool:
    """A compact core waits for its activation unit instead, and its copies hide behind nothing."""
    tall, wide, depth, _ = op.weights.shape
    if config.compact or op.depthwise or not op.is_plain or op.window.dilation != (1, 1):
        return False
    whole, by_rows = ceil_div(tall * wide * depth, config.rows), ceil_div(wide * depth, config.rows)
    return whole <= WORTH_COPYING * tall * by_rows


def _with_ribbons(op: Filter, segment: Segment, plan: Plan) -> Segment:
    """The quickest form that keeps its own tensors in the buffer, and puts no other out of it."""
    place, config = segment.operations.index(op), plan.config
    before, after = segment.operations[:place], segment.operations[place + 1 :]
    source, kept = op.sources[0].tensor, set(that_fit(segment, plan))
    if not {source, op.target.tensor} <= kept:
        return segment
    in_memory = all(source is not each.target.tensor for each in before)
    first_block = min(config.accumulator_rows / (len(op.rows) * len(op.cols)), 1)
    waits = in_memory * first_block * op.sources[0].strides.size / config.memory_rate
    most = WORTH_COPYING * (_cycles([op], config) + waits)
    priced = [(_cycles(form, config), form) for form in _forms(op, config, in_memory=in_memory)]
    for cycles, form in sorted(priced, key=lambda each: each[0]):
        if cycles >= most:
            break
        changed = dataclasses.replace(segment, operations=(*before, *map(_fetching, form), *after))
        read = {view.tensor for each in form for view in (*each.sources, each.target)}
        trial = dataclasses.replace(segment, operations=(*before, *form, *after))
        if kept - {source} | read <= set(that_fit(trial, plan)):
            return changed
    return segment


def _fetching(op: Operation) -> Operation:
    """A copy as it is first made. A later pass lets it read a resident."""
    if isinstance(op, Copy):
        return dataclasses.replace(op, sources=(), fetched=(op.source,))
    return op


def _forms(op: Filter, config: Config, *, in_memory: bool) -> Iterator[list[Operation]]:
    """Each is some copies, and then a filter. A copy that reads the buffer has ``sources``."""
    for wider, *rest in mappings(op, config):
        if rest:
            continue
        [image] = wider.sources
        loaded = View.of(_like(image.tensor, image.shape))
        load = Copy(layer=op.layer, fetched=(image,), target=loaded)
        for ribbons in _layouts(wider, config):
            if (ribbons.first, ribbons.width, ribbons.number) == (0, image.shape[1], 1):
                yield [_over_ribbons(wider, ribbons, image)]
                continue
            shape = (ribbons.number, image.shape[0], ribbons.width * image.shape[2])
            target = View.of(_like(image.tensor, shape))
            last = _over_ribbons(wider, ribbons, target)
            if in_memory or not config.data_movement:
                yield [*_copies(wider, image, ribbons, target, fetches=True), last]
            if config.data_movement:
                source, loads = (loaded, [load]) if in_memory else (image, [])
                yield [*loads, *_copies(wider, source, ribbons, target, fetches=False), last]


def _like(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return Tensor(name=tensor.name, shape=tuple(shape), dtype=tensor.dtype)


def _layouts(op: Filter, config: Config) -> Iterator[_Ribbons]:
    """The transposer moves several rows a cycle, if a ribbon's width is a power of two.

    So a ribbon may be wider than the window. Or it is narrower, and a window covers several.
    """
    [image], wide, stride = op.sources, op.window.kernel[1], op.window.stride[1]
    pixel_bytes = image.shape[2] * image.value_bytes
    powers = [1 << n for n in range(config.word_bytes.bit_length())]
    turned = [n for n in powers if config.word_bytes % (2 * n * pixel_bytes) == 0]
    turned *= config.data_movement
    for width in sorted({wide, *[n for n in turned if n >= wide][:1]}):
        yield _Ribbons(-op.window.padding[1], width, stride, len(op.cols))
    for width in turned:
        if width < wide and stride % width == 0:
            yield _Ribbons(0, width, width, ceil_div(image.shape[1], width))


def _over_ribbons(op: Filter, ribbons: _Ribbons, source: View) -> Filter:
    """The same sums from the ribbons, with rows and columns in each other's place."""
    (tall, wide, depth, channels), window = op.weights.shape, op.window
    start, lead = divmod(-window.padding[1] - ribbons.first, ribbons.width)
    trail = -(lead + wide) % ribbons.width
    weights = np.pad(op.weights, ((0, 0), (lead, trail), (0, 0), (0, 0)))
    weights = weights.reshape(tall, -1, ribbons.width * depth, channels).swapaxes(0, 1)
    target = op.target.transposed((1, 0, 2))
    return dataclasses.replace(
        op,
        sources=(source.reshaped((ribbons.number, op.sources[0].shape[0], weights.shape[2])),),
        target=as_image(target) or target,
        weights=weights,
        window=Window(
            kernel=(len(weights), tall),
            stride=(window.stride[1] // ribbons.pitch, window.stride[0]),
            padding=(-start, window.padding[0]),
        ),
        rows=op.cols,
        cols=op.rows,
    )


def _copies(
    op: Filter, image: View, ribbons: _Ribbons, target: View, *, fetches: bool
) -> Iterator[Copy]:
    """A ribbon that overhangs the image is filled with padding first."""
    height, width, depth = image.shape
    starts = ribbons.first + ribbons.pitch * np.arange(ribbons.number)
    is_inside = (starts >= 0) & (starts + ribbons.width <= width)
    inside, edges = np.flatnonzero(is_inside).tolist(), np.flatnonzero(~is_inside).tolist()
    values = np.full((1, *target.shape[1:]), op.pad, image.tensor.dtype)
    padding = View.of(dataclasses.replace(_like(image.tensor, values.shape), data=values))
    for n in edges:
        yield Copy(layer=op.layer, fetched=(padding,), target=target.sliced(0, range(n, n + 1)))

    # Every so many ribbons lie side by side in the image, as the transposer needs them to.
    period = ribbons.width // ribbons.pitch if ribbons.width % ribbons.pitch == 0 else 1
    phases = [range(n, inside[-1] + 1, period) for n in inside[:period]]
    for some in (*phases, *(range(n, n + 1) for n in edges)):
        start = int(starts[some.start])
        cols = range(max(start, 0), min(start + ribbons.width, width))
        if not cols:
            continue
        part = range((cols.start - start) * depth, (cols.stop - start) * depth)
        put = target.sliced(0, some).sliced(2, part)
        steps = (some.step * ribbons.pitch * depth, width * depth, 1)
        offset = image.strides.offset + cols.start * depth
        taken = (View(image.tensor, Strides((len(some), height, len(part)), steps, offset)),)
        sources, fetched = ((), taken) if fetches else (taken, ())
        yield Copy(layer=op.layer, sources=sources, fetched=fetched, target=put)


def _cycles(form: Sequence[Operation], config: Config) -> float:
    """Roughly, with every tensor in the buffer. The array waits for all the copies."""
    *copies, last = form
    assert isinstance(last, Filter)
    cycles = resident_cycles(last, config)
    for op in copies:
        nest = Nest.between(op.views[0], op.target)
        if config.data_movement:
            ends = routes.Ends(source=bool(op.fetched), target=False)
            cycles += routes.cycles_of(routes.quickest(nest, ends, 0, config))
        else:
            cycles += math.prod(nest.sizes[1:]) * max(nest.run / config.memory_rate, BURST_CYCLES)
    return cycles + 2 * routes.WAIT_CYCLES * bool(copies)
