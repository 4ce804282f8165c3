"""Chooses the blocks that a filter is cut into, by pricing every sensible choice at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite.ir.views import View
from systolite_hdl.inference.accumulators import REUSE_CYCLES
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import CHANNEL_ROWS, CHANNEL_ROWS_16

from ..blocks import Numbers, ceil_div, even_share
from ..operations import Filter
from ..plan import FilterTiling, Segment
from ..planes import Footprint, Planes
from .wide_weights import int8_parts, leftover_share

BLOCK_CYCLES = 30
"""Roughly what a block's instructions cost to fetch and deal out."""
RUN_CYCLES = 5
"""Roughly what each separate run of bytes adds to a transfer."""


class _Choices(NamedTuple):
    """The sizes of a :class:`FilterTiling`, each along its own axis of the grid."""

    rows: Numbers
    cols: Numbers
    channels: Numbers
    kernel_rows: Numbers
    kernel_cols: Numbers
    depth: Numbers
    downward: Numbers

    def parts(self, op: Filter) -> Numbers:
        """How many the kernel is cut into."""
        tall, wide, depth, _ = op.weights.shape
        across = np.ceil(tall / self.kernel_rows) * np.ceil(wide / self.kernel_cols)
        return across * np.ceil(depth / self.depth)


def cheapest_tiling(op: Filter, segment: Segment, config: Config) -> FilterTiling:
    tall, wide, depth, channels = op.weights.shape
    reads, writes = segment.is_staged(op.sources[0]), segment.is_staged(op.target)
    most = config.most_turns
    options = [
        _even_shares(len(op.rows), min(config.accumulator_rows // op.passes, most)),
        _even_shares(len(op.cols), min(config.accumulator_rows // op.passes, most)),
        _halvings(channels, op.group(config), wanted=reads or writes or channels > most),
        _halvings(tall, 1, wanted=reads or tall > most),
        _halvings(wide, 1, wanted=reads or wide > most),
        _halvings(depth, config.rows, wanted=reads or wide * depth > most),
        _directions(op),
    ]
    grid = np.meshgrid(
        *(np.array(each, np.float64) for each in options), indexing="ij", sparse=True
    )
    choices = _Choices(*grid)
    blocks = np.ceil(len(op.rows) / choices.rows) * np.ceil(len(op.cols) / choices.cols)
    cycles = blocks * np.ceil(channels / choices.channels) * _price(op, choices, segment, config)
    place = np.unravel_index(cycles.argmin(), cycles.shape)
    best = _Choices(
        *(np.array(each[n], np.float64) for each, n in zip(options, place, strict=True))
    )
    phases, hop = _sliding(op, axis=0 if best.downward else 1, is_cut=best.parts(op) > 1)
    return FilterTiling(
        rows=int(best.rows),
        cols=int(best.cols),
        channels=int(best.channels),
        kernel_rows=int(best.kernel_rows),
        kernel_cols=int(best.kernel_cols),
        depth=int(best.depth),
        downward=bool(best.downward),
        phases=int(phases),
        hop=int(hop),
        cycles=float(cycles[place]),
    )


def box_cycles(op: Filter, rows: Numbers, cols: Numbers, config: Config) -> Numbers:
    """Rough cycles for one box of the target of each such size, between places in the buffer."""
    most = min(config.accumulator_rows // op.passes, config.most_turns)
    *kernel, channels = (np.array(size, np.float64) for size in op.weights.shape)
    options = []
    for downward in _directions(op):
        along, other = (rows, cols) if downward else (cols, rows)
        along = along / (sweeps := np.ceil(along / most))
        other = other / (turns := np.ceil(other / np.floor(most / along)))
        block = (along, other) if downward else (other, along)
        choice = _Choices._make([*block, channels, *kernel, np.array(downward, np.float64)])
        options.append(sweeps * turns * _price(op, choice, Segment.holding(op), config))
    return np.minimum.reduce(options)


def _directions(op: Filter) -> list[int]:
    """The choices for ``downward``. A stencil's neighbours lie across, so it sweeps down."""
    return [1] if op.stencil else [0, 1] if op.depthwise else [0]


def _sliding(op: Filter, *, axis: int, is_cut: NDArray[np.bool_]) -> tuple[Numbers, Numbers]:
    """The ``phases`` and ``hop`` of a :class:`FilterTiling` whose innermost loop is on ``axis``.

    A depthwise column keeps its last few samples, so one sweep serves several taps if each output
    lies one or two taps after the last. Outputs that are a dilation apart do, but only a kernel
    that is not cut into parts can make its outputs in that order.
    """
    stride, dilation = op.window.stride[axis], op.window.dilation[axis]
    can_slide = op.depthwise and not op.maximum
    phases = np.where(
        is_cut, 1, dilation if can_slide and stride == 1 < op.window.kernel[axis] else 1
    )
    hop = stride * phases / dilation
    return phases, np.where(np.isin(hop, (1, 2)) & can_slide, hop, 0)


def _even_shares(whole: int, most: int) -> list[int]:
    """Block sizes, largest first, that leave no tiny last block."""
    limits = {round(most * 0.8**step) for step in range(40)} - {0} | {1}
    return sorted({even_share(whole, limit) for limit in limits}, reverse=True)


def _halvings(whole: int, unit: int, *, wanted: bool) -> list[int]:
    sizes = [whole]
    while wanted and sizes[-1] > unit:
        sizes.append(ceil_div(ceil_div(sizes[-1], unit), 2) * unit)
    return sizes


def _price(op: Filter, choice: _Choices, segment: Segment, config: Config) -> Numbers:
    """Rough cycles for a block of each choice: the busiest unit's, or infinity if it cannot fit."""
    parts, pixels = choice.parts(op), choice.rows * choice.cols
    group, sums = op.group(config), pixels * op.passes
    groups = np.ceil(choice.channels / group)
    record = CHANNEL_ROWS if op.join is None else CHANNEL_ROWS_16
    passes = 1 + leftover_share(int8_parts(op.weights), config.rows, group, whole=op.stencil)
    weights = groups * choice.kernel_rows * choice.kernel_cols * choice.depth
    packing = 0.5 if op.is_packed_on(config) else 1
    weights = weights * packing
    wait = np.where(sums < REUSE_CYCLES, REUSE_CYCLES - 1, 0)

    # Cycles for one part of the kernel in the array and on the bus, and for a block's activation.
    if op.stencil:
        tall, wide = shape = Footprint.best(op.window.kernel, config)
        tiles = groups * np.ceil(choice.kernel_rows / tall) * np.ceil(choice.kernel_cols / wide)
        turns = (choice.rows - 1) * op.window.stride[0] + tall
        weights = tiles * shape.depth * packing
        array = passes * np.maximum(tiles * (turns * choice.cols + wait), weights)
    elif op.depthwise:
        array, turns = _depthwise_sweeps(op, choice, wait, config)
        array = passes * (groups * array)
    else:
        tiles, turns = _dense_tiles(op, choice, segment, config)
        array = passes * np.maximum(groups * tiles * (sums + wait), weights)
    bus = (passes * weights + groups * record / parts) * config.cols / config.memory_rate
    activation = pixels * np.ceil(choice.channels / config.lanes)
    loading = groups * record
    activation = np.maximum(activation, loading) if config.full_rate else activation + loading

    staged = store = np.zeros(1)
    if segment.is_staged(op.sources[0]):
        staged, runs = _loads(op, choice)
        bus = bus + staged / config.memory_rate + RUN_CYCLES * runs
    if segment.is_staged(op.target):
        written = staged_bytes(op.target, choice.rows, choice.cols, choice.channels)
        staged = staged + written
        runs = runs_of(op.target, choice.rows, choice.cols, choice.channels)
        store = written / config.memory_rate + RUN_CYCLES * runs
        array = array + written / config.memory_rate / parts
        # A store takes data setup's port, and the result FIFO lasts only so long.
        covered = config.result_fifo_rows * config.cols // config.lanes
        activation = activation + np.maximum(written / config.memory_rate - covered, 0)

    fits = sums * np.where(parts > 1, groups, 1) <= config.accumulator_rows
    fits = fits & (staged <= segment.staging_bytes)
    for count in (groups, turns, choice.kernel_rows, choice.kernel_cols):
        fits = fits & (count <= config.most_turns)
    block = np.maximum(parts * np.maximum(array, bus), np.maximum(store, activation))
    block = block + parts * BLOCK_CYCLES
    # Where the array is the limit anyway, less traffic and whole rows are still worth a little.
    block = block + 0.05 * (parts * bus + store) + 0.1 * choice.rows * (choice.cols < len(op.cols))
    return np.where(fits, block, np.inf)


def _depthwise_sweeps(
    op: Filter, choice: _Choices, wait: Numbers, config: Config
) -> tuple[Numbers, Numbers]:
    """The array's cycles for a group of channels, and the turns of the innermost loop."""
    sizes, kernel = (choice.rows, choice.cols), (choice.kernel_rows, choice.kernel_cols)
    cycles, sweeps = [], []
    for axis in range(2):
        phases, hop = _sliding(op, axis=axis, is_cut=choice.parts(op) > 1)
        along, lines = sizes[axis], np.minimum(phases, sizes[axis])
        taps = np.where(hop > 0, np.minimum(config.taps, kernel[axis]), 1)
        sweeps.append(np.where(taps > 1, (along - lines) * hop + lines * taps, along))
        tiles = kernel[1 - axis] * np.ceil(kernel[axis] / taps)
        cycles.append(tiles * (sweeps[-1] * sizes[1 - axis] + wait))
    return np.where(choice.downward, *cycles), np.where(choice.downward, *sweeps)


def _dense_tiles(
    op: Filter, choice: _Choices, segment: Segment, config: Config
) -> tuple[Numbers, Numbers]:
    """The tiles for a group of channels, and those of them that one run of bytes takes.

    A kernel's row is one run if its pixels follow each other with no gap, as they do once staged.
    """
    [source] = op.sources
    has_no_gaps = segment.is_staged(source) | (choice.depth == source.strides.steps[1])
    is_one_run = (op.window.dilation[1] == 1) & has_no_gaps
    chunks = np.ceil(np.where(is_one_run, choice.kernel_cols, 1) * choice.depth / config.rows)
    return choice.kernel_rows * chunks * np.where(is_one_run, 1, choice.kernel_cols), chunks


def _loads(op: Filter, choice: _Choices) -> tuple[Numbers, Numbers]:
    """The bytes that a block reads for one part of the kernel, and how many runs they are in."""
    [source] = op.sources
    tall = extent(op, 0, choice.rows, choice.kernel_rows)
    wide = extent(op, 1, choice.cols, choice.kernel_cols)
    channels = choice.channels if op.depthwise else choice.depth
    box = tall, wide, source.shape[2] if op.fold > 1 else channels
    return staged_bytes(source, *box), runs_of(source, *box)


def extent(op: Filter, axis: int, outputs: Numbers, taps: Numbers | int) -> Numbers:
    """The most pixels of the source that so many outputs and taps reach along an axis."""
    reach = (outputs - 1) * op.window.stride[axis] + (taps - 1) * op.window.dilation[axis]
    return np.minimum(reach + (op.fold if axis else 1), op.sources[0].shape[axis])


def staged_bytes(image: View, rows: Numbers, cols: Numbers, channels: Numbers | int) -> Numbers:
    if isinstance(image, Planes):
        channels = np.ceil(channels / image.group) * image.group
    return rows * cols * channels * image.value_bytes


def runs_of(image: View, rows: Numbers, cols: Numbers, channels: Numbers | int) -> Numbers:
    """The separate runs of bytes in a block: one a pixel if they have gaps, or else one a row."""
    if isinstance(image, Planes):
        return np.ceil(channels / image.group) * np.where(cols < image.shape[1], rows, 1)
    pitch = image.strides.steps[1 if image.shape[1] > 1 else 0]
    return np.where(channels < pitch, rows * cols, rows * (image.shape[1] > 1))
