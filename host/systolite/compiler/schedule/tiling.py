"""Chooses the blocks that a filter is cut into, by pricing every sensible choice at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from systolite_hdl.inference.accumulators import REUSE_CYCLES
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import CHANNEL_ROWS

from ..emit.emitter import Emitter
from ..operations import Filter
from .wide_weights import int8_parts, leftover_share

BLOCK_CYCLES = 30
"""Roughly what a block's instructions cost to fetch and deal out."""
RUN_CYCLES = 5
"""Roughly what each separate run of bytes adds to a transfer."""


@dataclass(frozen=True)
class Tiling:
    """The size of a block of the output, and of the slice of the kernel summed at a time."""

    rows: int
    cols: int
    channels: int
    kernel_rows: int
    kernel_cols: int
    depth: int
    """Input channels."""
    downward: bool
    """Whether the innermost loop runs down the image."""
    cycles: float
    """Roughly, and infinite if nothing fits."""


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def phases(op: Filter, config: Config, axis: int) -> int:
    """Sweeps into which a dilated depthwise filter is cut, so that its taps are neighbours."""
    window = op.window
    slides = op.depthwise and not op.maximum and window.stride[axis] == 1 < window.kernel[axis]
    return window.dilation[axis] if slides else 1


def choose(op: Filter, emitter: Emitter) -> Tiling:
    config = emitter.config
    passes = 1 + leftover_share(int8_parts(op.weights), rows=config.rows, cols=config.cols)
    tall, wide, depth, channels = op.weights.shape
    reads, writes = emitter.is_staged(op.sources[0]), emitter.is_staged(op.target)
    most = config.most_turns
    options = [
        _even_shares(len(op.rows), min(config.accumulator_rows, most)),
        _even_shares(len(op.cols), min(config.accumulator_rows, most)),
        _halvings(channels, config.cols, wanted=reads or writes or channels > most),
        _halvings(tall, 1, wanted=reads or tall > most),
        _halvings(wide, 1, wanted=reads or wide > most),
        _halvings(depth, config.rows, wanted=reads or wide * depth > most),
        [0, 1] if op.depthwise else [0],
    ]
    grid = np.meshgrid(*options, indexing="ij", sparse=True)
    cycles = _price(op, emitter, passes, *(axis.astype(np.float64) for axis in grid))
    best = np.unravel_index(cycles.argmin(), cycles.shape)
    *sizes, downward = (choices[n] for choices, n in zip(options, best, strict=True))
    return Tiling(*sizes, downward=bool(downward), cycles=float(cycles[best]))


def _even_shares(whole: int, most: int) -> list[int]:
    """Block sizes, largest first, that leave no tiny last block."""
    limits = {round(most * 0.8**step) for step in range(40)} - {0} | {1}
    return sorted({ceil_div(whole, ceil_div(whole, limit)) for limit in limits}, reverse=True)


def _halvings(whole: int, unit: int, *, wanted: bool) -> list[int]:
    sizes = [whole]
    while wanted and sizes[-1] > unit:
        sizes.append(ceil_div(ceil_div(sizes[-1], unit), 2) * unit)
    return sizes


def _price(op: Filter, emitter: Emitter, passes: float, *choice: Any) -> Any:
    """Rough cycles for each choice: those of the busiest unit, or infinity if it cannot fit."""
    config, window = emitter.config, op.window
    rows, cols, channels, kernel_rows, kernel_cols, depth, downward = choice
    source = op.sources[0]
    blocks = ceil_div(len(op.rows), rows) * ceil_div(len(op.cols), cols)
    blocks = blocks * ceil_div(op.weights.shape[3], channels)
    slices = ceil_div(window.kernel[0], kernel_rows) * ceil_div(window.kernel[1], kernel_cols)
    slices = slices * ceil_div(op.weights.shape[2], depth)
    groups, pixels = ceil_div(channels, config.cols), rows * cols

    wait = np.where(pixels < REUSE_CYCLES, REUSE_CYCLES - 1, 0)
    weight_bytes = 0.5 if op.is_packed_on(config) else 1

    if op.depthwise:
        costs, sweeps = [], []
        for axis, along, across, kernel, other in (
            (1, cols, rows, kernel_cols, kernel_rows),
            (0, rows, cols, kernel_rows, kernel_cols),
        ):
            lines = np.where(slices > 1, 1, np.minimum(phases(op, config, axis), along))
            hop = window.stride[axis] * np.where(slices > 1, 1, phases(op, config, axis))
            hop = hop / window.dilation[axis]
            slides = np.isin(hop, (1, 2)) & (not op.maximum)
            taps = np.where(slides, np.minimum(config.taps, kernel), 1)
            sweep = np.where(taps > 1, (along - lines) * hop + lines * taps, along)
            sweeps.append(sweep)
            costs.append(other * ceil_div(kernel, taps) * (sweep * across + wait))
        array = groups * np.where(downward, costs[1], costs[0])
        weights = groups * kernel_rows * kernel_cols * weight_bytes
        turns = np.where(downward, sweeps[1], sweeps[0])
    else:
        packed = (window.dilation[1] == 1) & (
            emitter.is_staged(source) | (depth == source.shape[2])
        )
        turns = chunks = ceil_div(np.where(packed, kernel_cols, 1) * depth, config.rows)
        weights = groups * kernel_rows * kernel_cols * depth * weight_bytes
        tiles = groups * kernel_rows * chunks * np.where(packed, 1, kernel_cols)
        array = np.maximum(tiles * (pixels + wait), weights)
    array = passes * array
    bus = (passes * weights + groups * CHANNEL_ROWS / slices) * config.cols / config.bus_bytes
    activation = pixels * ceil_div(channels, config.lanes) + groups * CHANNEL_ROWS

    staged: Any = 0
    if emitter.is_staged(source):
        spans = [
            np.minimum(
                (n - 1) * window.stride[a] + (k - 1) * window.dilation[a] + 1, source.shape[a]
            )
            for a, (n, k) in enumerate(((rows, kernel_rows), (cols, kernel_cols)))
        ]
        part = channels if op.depthwise else depth
        staged = spans[0] * spans[1] * part
        runs = np.where(
            part < source.shape[2], spans[0] * spans[1], spans[0] * (source.shape[1] > 1)
        )
        bus = bus + staged / config.bus_bytes + RUN_CYCLES * runs
    store: Any = 0
    if emitter.is_staged(op.target):
        written = pixels * channels * op.target.value_bytes
        staged = staged + written
        runs = np.where(channels < op.target.shape[2], pixels, rows * (op.target.shape[1] > 1))
        store = written / config.bus_bytes + RUN_CYCLES * runs
        array = array + written / config.bus_bytes / slices
        # A store takes data setup's port, and the result FIFO lasts only so long.
        covered = config.result_fifo_rows * config.cols // config.lanes
        activation = activation + np.maximum(written / config.bus_bytes - covered, 0)

    fits = pixels * np.where(slices > 1, groups, 1) <= config.accumulator_rows
    fits = fits & (staged <= emitter.staging_bytes)
    for count in (groups, turns, kernel_rows, kernel_cols):
        fits = fits & (count <= config.most_turns)
    block = (
        np.maximum(slices * np.maximum(array, bus), np.maximum(store, activation))
        + slices * BLOCK_CYCLES
    )
    # Where the array is the limit anyway, less traffic and whole rows are still worth a little.
    block = block + 0.05 * (slices * bus + store) + 0.1 * rows * (cols < len(op.cols))
    return np.where(fits, blocks * block, np.inf)
