"""Prices the ways to cut a cascade into bands, strips and slices, and fits one into the buffer."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import CHANNEL_ROWS, TABLE_BYTES

from ..blocks import Numbers, ceil_div, even_share
from ..cascades import Cascade, CascadeTiling, Room, Stage, Ways, rolls, turned
from ..operations import Filter
from ..plan import FilterTiling, Segment
from ..planes import Planes
from . import pricing
from .gaps import fitted
from .mappings import has_close_pixels, suits_stencil

START_CYCLES = 40
"""Roughly what the activation unit takes to start on a pair of tensors, or to change its table."""
LATENCY = 150
"""Roughly the cycles from a stage's last vector to a transfer's first word, and back."""
LOAD_SHARE = 0.2
"""Of a load's cycles, roughly those in which it holds the array up."""
_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024)
_BANDS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_GROUPS = (0, 1, 2, 4, 8, 16)


class _Part(NamedTuple):
    """What one stage makes at a time."""

    rows: Numbers
    """At most, in any strip but a band's first."""
    first_rows: Numbers
    cols: Numbers

    @property
    def most_rows(self) -> Numbers:
        return np.maximum(self.rows, self.first_rows)


def elementwise_rate(config: Config) -> int:
    """Values a cycle."""
    return min(config.lanes, config.cols // (1 if config.banked else 2))


def ways_of(stages: Sequence[Stage], config: Config) -> Ways:
    height, width, _ = stages[-1].target.shape
    rows, cols, channels = _grid(stages, config)
    strips, bands = np.ceil(height / rows), np.ceil(width / cols)
    slices = np.ceil(stages[0].target.shape[2] / np.where(channels > 0, channels, np.inf))
    parts, held = _parts(stages, _Part(rows, rows, cols), is_sliced=slices > 0)

    own = []  # Each stage's cycles for a strip.
    for number, (stage, part) in enumerate(zip(stages, parts, strict=True)):
        mean_rows = np.where(
            (slices > 0) & (number == 0), part.rows, stage.target.shape[0] / strips
        )
        own.append(_stage_cycles(stage, number, mean_rows, part.cols, config))
    cycles = sum(own) + _table_cycles(stages, slices, config) + 2 * pricing.BLOCK_CYCLES * slices
    fits = np.max([part.cols for part in parts], axis=0) <= config.most_turns
    count = strips * bands

    staging, transfers = {}, {}
    for room, box in _outer_boxes(stages, parts):
        size, runs = pricing.staged_bytes(room.view, *box), pricing.runs_of(room.view, *box)
        each = size / config.memory_rate + pricing.RUN_CYCLES * runs
        # One area will do if the other stages take long enough to hide its transfer.
        busy = own[room.stage] + np.where(slices > 0, sum(own[:2]), 0) * (room.stage < 2)
        takes_turns = (count > 1) & (cycles < busy + 2 * each + LATENCY)
        staging |= {room: size, room._replace(turn=1): size * takes_turns}
        # Nothing hides the first load, or the last store.
        transfers[room] = each * (1 + LOAD_SHARE * count), each * count
    return Ways(
        rows=rows,
        cols=cols,
        channels=channels,
        cycles=np.where(fits, cycles * count, np.inf),
        bus_cycles=count
        * sum(_constant_bytes(each, config) for each in stages)
        / config.memory_rate,
        held_rows=held,
        relays=dict(_relays(stages, parts, held, channels)),
        staging=staging,
        transfers=transfers,
    )


def _parts(
    stages: Sequence[Stage], last: _Part, *, is_sliced: NDArray[np.bool_]
) -> tuple[list[_Part], list[Numbers]]:
    """What each stage makes at a time, and the most rows that each relay holds."""
    parts, held = [last], []
    for reader in reversed(stages[1:]):
        needed, kept = _needs(reader, parts[0])
        parts, held = [needed, *parts], [kept, *held]
    # A slice is made anew for each strip, with the rows that strips share.
    parts[0] = parts[0]._replace(rows=np.where(is_sliced, held[0], parts[0].rows))
    return parts, held


def _grid(stages: Sequence[Stage], config: Config) -> list[Numbers]:
    """Every combination of a strip's rows, a band's columns and a slice's channels."""
    (height, width, _), (first, second) = stages[-1].target.shape, stages[:2]
    rows = {even_share(height, most) for most in (*_ROWS, height)}
    cols = {ceil_div(width, bands) for bands in _BANDS}
    can_slice = isinstance(second, Filter) and second.depthwise and rolls(second)
    slices = (groups * config.cols for groups in _GROUPS[: len(_GROUPS) if can_slice else 1])
    channels = [count for count in slices if count < first.target.shape[2]]
    grid = np.meshgrid(sorted(n for n in rows if n <= config.most_turns), sorted(cols), channels)
    return [each.ravel().astype(np.float64) for each in grid]


def _needs(stage: Stage, part: _Part) -> tuple[_Part, Numbers]:
    """What must be made before this stage, and the most rows of that which it reads at once."""
    if not (isinstance(stage, Filter) and rolls(stage)):
        return part, part.most_rows
    window, height = stage.window, stage.sources[0].shape[0]
    (tall, wide), stride = window.kernel, window.stride[0]
    first = (part.first_rows - 1) * stride + (tall - 1) * window.dilation[0] + 1
    first = (first - max(window.padding[0], 0)).clip(1, height)
    cols = pricing.extent(stage, 1, part.cols, wide)
    held = np.maximum(first, pricing.extent(stage, 0, part.rows, tall))
    return _Part(np.minimum(part.rows * stride, height), first, cols), held


def _relays(
    stages: Sequence[Stage], parts: Sequence[_Part], held: Sequence[Numbers], sliced: Numbers
) -> Iterator[tuple[Room, Numbers]]:
    for number, (stage, reader) in enumerate(itertools.pairwise(stages)):
        relay, room = stage.target, Room(number, stage.target)
        height, _, channels = relay.shape
        size = pricing.staged_bytes(relay, held[number], parts[number].cols, channels)
        if rolls(reader):  # Each strip moves all of it on by its rows.
            pixel = relay.group if isinstance(relay, Planes) else channels * relay.value_bytes
            size = size + (height - held[number]) * pixel
        if number == 0:
            one = pricing.staged_bytes(relay, held[0], parts[0].cols, sliced)
            size = np.where(sliced > 0, one, size)
            yield room._replace(turn=1), one
        yield room, size


def _outer_boxes(
    stages: Sequence[Stage], parts: Sequence[_Part]
) -> Iterator[tuple[Room, tuple[Numbers, Numbers, int]]]:
    """Each view that is no relay, with the largest box of it that a strip takes."""
    relays = {stage.target.tensor for stage in stages[:-1]}
    for number, (stage, part) in enumerate(zip(stages, parts, strict=True)):
        needed, rows = _needs(stage, part)
        for view in (view for view in stage.sources if view.tensor not in relays):
            height, width, channels = view.shape
            yield Room(number, view), (rows.clip(1, height), needed.cols.clip(1, width), channels)
    last = stages[-1].target
    yield Room(len(stages) - 1, last), (parts[-1].rows, parts[-1].cols, last.shape[2])


def _as_run(stage: Filter, number: int, config: Config) -> Filter:
    """Turned if it reads a relay that rolls, and a stencil wherever it can be."""
    op = turned(stage) if number and rolls(stage) else stage
    is_close = suits_stencil(op, config) and has_close_pixels(op.sources[0], config)
    return dataclasses.replace(op, stencil=op.stencil or is_close)


def _stage_cycles(
    stage: Stage, number: int, rows: Numbers, cols: Numbers, config: Config
) -> Numbers:
    channels = stage.target.shape[2]
    if not isinstance(stage, Filter):
        return START_CYCLES + rows * cols * channels / elementwise_rate(config)
    if (op := _as_run(stage, number, config)).stencil and op.window.stride[0] > 2:
        return np.full_like(rows, np.inf)
    rows, cols = (cols, rows) if number and rolls(stage) else (rows, cols)
    return pricing.box_cycles(op, rows, cols, config)


def _constant_bytes(stage: Stage, config: Config) -> int:
    if not isinstance(stage, Filter):
        return CHANNEL_ROWS * config.cols
    groups = ceil_div(stage.weights.shape[3], stage.group(config))
    return groups * config.cols * (stage.weights[..., 0].size + CHANNEL_ROWS)


def _table_cycles(stages: Sequence[Stage], slices: Numbers, config: Config) -> Numbers:
    """There is one table, so stages that each have their own must load it for every strip."""
    if len({stage.table.tobytes() for stage in stages if stage.table is not None}) < 2:
        return np.zeros_like(slices)
    loads = [np.maximum(slices * (n < 2), 1) * (s.table is not None) for n, s in enumerate(stages)]
    return np.sum(loads, axis=0) * (START_CYCLES + (0 if config.full_rate else TABLE_BYTES))


def tile_cascade(
    op: Cascade, segment: Segment, gaps: Sequence[range], config: Config
) -> CascadeTiling:
    """The quickest way whose rooms fit the gaps between the residents."""
    ways, rooms = op.ways, op.ways.rooms(segment.is_staged)
    for way in np.argsort(ways.price(segment.is_staged, sum(map(len, gaps))), kind="stable"):
        sizes = {room: int(size[way]) for room, size in rooms.items() if size[way]}
        if addresses := fitted(sizes, gaps):
            rows, cols, channels = (int(n[way]) for n in (ways.rows, ways.cols, ways.channels))
            return CascadeTiling(
                rows=rows,
                cols=cols,
                channels=channels,
                held_rows=tuple(int(each[way]) for each in ways.held_rows),
                addresses=addresses,
                filters=dict(_filters(op.stages, rows, cols, channels, config)),
            )
    raise AssertionError("the allocator leaves room for the smallest way")


def _filters(
    stages: Sequence[Stage], rows: int, cols: int, channels: int, config: Config
) -> Iterator[tuple[int, tuple[Filter, FilterTiling]]]:
    """Each is tiled for the largest box that it makes."""
    last = _Part(*(np.array(size, np.float64) for size in (rows, rows, cols)))
    parts, _ = _parts(stages, last, is_sliced=np.array(channels > 0))
    for number, (stage, part) in enumerate(zip(stages, parts, strict=True)):
        if isinstance(stage, Filter):
            box = [range(int(part.most_rows)), range(int(part.cols))]
            down, across = box[::-1] if number and rolls(stage) else box
            op = _as_run(stage, number, config)
            boxed = dataclasses.replace(op, rows=down, cols=across)
            yield number, (op, pricing.cheapest_tiling(boxed, Segment.holding(op), config))
