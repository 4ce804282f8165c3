"""Turns a filter into ``read_weights``, ``matmul`` and ``activate`` for each of its blocks."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from ..blocks import Box, blocks, box_of, ceil_div, even_share, split
from ..operations import Filter
from ..plan import FilterTiling
from ..planes import Footprint
from ..schedule.wide_weights import int8_parts, leftover_parts
from .emitter import Emitter, Placed


@dataclass(frozen=True)
class _Axis:
    """One axis of a block's convolution, in pixels."""

    start: int
    """Where the first output's first tap lies. Negative is in the padding."""
    outputs: int
    stride: int
    taps: int
    dilation: int

    def needs(self, size: int, fold: int = 1) -> range:
        """The part of an image that is read, or one pixel of it if all is padding."""
        last = self.start + (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation
        last += fold - 1
        first = min(max(self.start, 0), size - 1)
        return range(first, max(min(last, size - 1), first) + 1)


def emit_filter(op: Filter, tiling: FilterTiling, emitter: Emitter) -> None:
    emitter.load_table(op)
    FilterBlocks(op, tiling, emitter).emit()


def needed_box(op: Filter, block: Box, part: Box | None = None) -> Box:
    """What a block reads of the source, for a part of the kernel or all of it."""
    height, width, depth = op.sources[0].shape
    down, across, channels = _reach(op, block, part or box_of(op.weights.shape[:3]))
    channels = range(depth) if op.fold > 1 else channels
    return down.needs(height), across.needs(width, op.fold), channels


class FilterBlocks:
    """A block is what passes through the buffer at once, and a piece what one ``activate`` makes.

    Both are boxes of the output. A part is a box of the kernel.
    """

    def __init__(self, op: Filter, tiling: FilterTiling, emitter: Emitter) -> None:
        self._op, self._emitter, self._tiling = op, emitter, tiling
        self._passes = int8_parts(op.weights)
        self._packed = op.is_packed_on(emitter.config)
        self._bias = _bias(op)
        kernel = box_of(op.weights.shape[:3])
        self._parts = list(blocks(kernel, tiling.kernel_rows, tiling.kernel_cols, tiling.depth))
        # Every block of pixels takes the same tiles, so they are found and laid out only once.
        self._fetches: dict[tuple[object, ...], list[isa.ReadWeights]] = {}
        self._records: dict[tuple[object, ...], isa.ReadParameters] = {}
        self._is_one_block = False
        self._turns = functools.cache(self._find_turns)

    def emit(self) -> None:
        op, emitter, tiling = self._op, self._emitter, self._tiling
        *earlier, final = self._parts
        whole = op.rows, op.cols, range(op.weights.shape[3])
        self._is_one_block = (tiling.rows, tiling.cols, tiling.channels) == tuple(map(len, whole))
        for block in blocks(whole, tiling.rows, tiling.cols, tiling.channels):
            for part in earlier:
                self._multiply(self._read(block, part), block, part)
            source = self._read(block, final)
            with emitter.write(op.target, block) as target:
                self._finish(source, target, [block] if earlier else self._pieces(block))

    def make(self, box: Box, source: Placed, target: Placed) -> None:
        """One box of the target, between places that the caller has found in the buffer."""
        tiling = self._tiling
        rows, cols = even_share(len(box[0]), tiling.rows), even_share(len(box[1]), tiling.cols)
        for block in blocks(box, rows, cols, tiling.channels):
            for part in self._parts[:-1]:
                self._multiply(source, block, part)
            self._finish(source, target, [block] if self._parts[1:] else self._pieces(block))

    def _finish(self, source: Placed, target: Placed, pieces: Iterable[Box]) -> None:
        op, emitter = self._op, self._emitter
        for piece in pieces:
            self._multiply(source, piece, self._parts[-1])
            key = piece[0] if self._bias.ndim == 2 else None, piece[2]
            if key in self._records:
                emitter.emit(self._records[key])
            else:
                self._records[key] = _records(op, self._bias, emitter, piece)
            emitter.activate(op, piece, target, downward=self._tiling.downward, join=op.join)

    def _read(self, block: Box, part: Box) -> Placed:
        self._emitter.begin_block()
        return self._emitter.read(self._op.sources[0], needed_box(self._op, block, part))

    def _pieces(self, block: Box) -> Iterator[Box]:
        """Each phase of a dilation is a piece, and so is each group that needs more passes."""
        axis, phases = 0 if self._tiling.downward else 1, self._tiling.phases
        groups, runs = split(block[2], self._op.group(self._emitter.config)), []
        for plain, some in itertools.groupby(
            groups, lambda group: len(self._turns(self._parts[0], group)) == 1
        ):
            members = list(some)
            runs += [range(members[0].start, members[-1].stop)] if plain else members
        if self._op.stencil and len(runs) == 1 < len(groups) and self._is_one_block:
            # The last plane may still be on its way.
            runs = [range(groups[0].start, groups[-1].start), groups[-1]]
        for phase, channels in itertools.product(range(min(phases, len(block[axis]))), runs):
            line = block[axis][phase::phases]
            yield (line, block[1], channels) if axis == 0 else (block[0], line, channels)

    def _find_turns(self, part: Box, channels: range) -> list[tuple[int, Box]]:
        """The passes that a part takes, each with the box of the kernel that it covers."""
        turns, chunk = [(0, part)], self._emitter.config.rows
        for turn, left in enumerate(self._passes[1:], start=1):
            within = _cut(left, (*part, channels))
            if self._op.stencil:  # One tile covers several lines of the kernel.
                turns += [(turn, part)] * bool(within.any())
                continue
            for box in leftover_parts(within, chunk=chunk, downward=self._tiling.downward):
                rows, cols, depth = (_moved(r, p.start) for r, p in zip(box, part, strict=True))
                turns.append((turn, (rows, cols, depth)))
        return turns

    def _multiply(self, source: Placed, piece: Box, part: Box) -> None:
        emitter, turns = self._emitter, self._turns(part, piece[2])
        form = isa.Matmul16 if self._op.reads_int16 else isa.Matmul
        form = isa.Stencil if self._op.stencil else form
        for number, (turn, box) in enumerate(turns):
            matmul = form(
                **_walk(self._op, self._tiling, emitter.config, source, piece, box),
                resume=number > 0 or part != self._parts[0],
                hold=number < len(turns) - 1 or part != self._parts[-1],
            )
            if (key := (turn, box, piece[2], matmul.depth, matmul.tiles)) not in self._fetches:
                self._fetches[key] = self._fetch(turn, box, piece[2], matmul)
            for instruction in (*self._fetches[key], matmul):
                emitter.emit(instruction)

    def _fetch(
        self, turn: int, part: Box, channels: range, job: isa.Matmul
    ) -> list[isa.ReadWeights]:
        rows, cols = self._emitter.config.rows, self._emitter.config.cols
        if self._shared_matrix is None:
            return self._store(_tiles(_cut(self._passes[turn], (*part, channels)), job, cols))
        depth = self._op.weights.shape[2]
        runs = [channels] if len(part[2]) == depth else split(channels, cols)
        return [
            isa.ReadWeights(
                memory=self._shared_matrix + run.start * depth + part[2].start * cols,
                length=ceil_div(len(run), cols) * len(part[2]) * cols,
                depth=rows,
            )
            for run in runs
        ]

    @functools.cached_property
    def _shared_matrix(self) -> int | None:
        """The address of all a matrix's tiles, group after group, if it is in a shared image.

        Each graph there cuts the matrix into other blocks, and they all fetch from this one copy.
        """
        config, [weights, *more] = self._emitter.config, self._passes
        tall, wide, depth, channels = weights.shape
        is_plain = not (more or self._packed or self._op.depthwise) and tall == wide == 1
        if not (self._emitter.memory.is_shared and is_plain) or depth % config.rows:
            return None
        groups, chunks = ceil_div(channels, config.cols), depth // config.rows
        whole = isa.Matmul(address=0, width=depth, depth=config.rows, groups=groups, chunks=chunks)
        return self._emitter.constant(_tiles(weights, whole, config.cols).tobytes())

    def _store(self, tiles: NDArray[np.int8]) -> list[isa.ReadWeights]:
        """Puts tiles in memory, in pairs if they can be packed, and gives what fetches them.

        An odd tile goes first, so that it waits in the array. A compact core has no queue, and
        would never reach the ``matmul`` if a second fetch had to wait behind a long one.
        """
        plain = len(tiles) % 2 if self._packed else len(tiles)
        pairs = tiles[plain::2] & 15 | tiles[plain + 1 :: 2] << 4
        return [
            isa.ReadWeights(
                memory=self._emitter.constant(some.tobytes()),
                length=some.size,
                depth=tiles.shape[1],
                packed=packed,
            )
            for packed, some in enumerate((tiles[:plain], pairs))
            if some.size
        ]


def _cut(weights: NDArray[np.int8], box: tuple[range, ...]) -> NDArray[np.int8]:
    return weights[tuple(slice(axis.start, axis.stop) for axis in box)]


def _moved(axis: range, by: int) -> range:
    return range(axis.start + by, axis.stop + by)


def _reach(op: Filter, block: Box, part: Box) -> tuple[_Axis, _Axis, range]:
    """What a block reads of the source: down, across, and which channels."""
    window = op.window
    down, across = (
        _Axis(
            block[n].start * window.stride[n]
            - window.padding[n]
            + part[n].start * window.dilation[n],
            len(block[n]),
            window.stride[n] * block[n].step,
            len(part[n]),
            window.dilation[n],
        )
        for n in range(2)
    )
    return down, across, block[2] if op.depthwise else part[2]


def _walk(
    op: Filter, tiling: FilterTiling, config: Config, view: Placed, block: Box, part: Box
) -> dict[str, int]:
    """The ``matmul`` operands that walk a block's input."""
    *axes, channels = _reach(op, block, part)
    y, x, channel = view.offsets(axes[0].start, axes[1].start, channels.start)
    operands = {
        "address": view.address,
        "width": view.row_bytes,
        "height": view.last_row + 1,
        "x": x + channel,
        "y": y,
        "pad": (op.pad + 128) % 256 - 128,
        "groups": ceil_div(len(block[2]), op.group(config)),
        "downward": tiling.downward,
        "depthwise": op.depthwise,
        "maximum": op.maximum,
    }
    if op.reads_int16:
        operands["pad_high"] = op.pad >> 8

    # Each loop is a count and a step in pixels.
    kernel = [(axis.taps, axis.dilation) for axis in axes]
    sweep = [(axis.outputs, axis.stride) for axis in axes]
    if op.stencil:
        tall, wide = shape = Footprint.best(op.window.kernel, config)
        kernel = [(ceil_div(axes[0].taps, tall), tall), (ceil_div(axes[1].taps, wide), wide)]
        sweep[0] = ((axes[0].outputs - 1) * tiling.hop + tall, 1)
        operands |= {"depth": shape.depth, "skip": tiling.hop == 2}
        operands["half"] = view.steps[1] < config.cols
        if view.group:
            operands |= {"address": view.address + channel, "x": x}
            operands["group_step"] = view.plane_step * (operands["groups"] > 1)
    elif op.depthwise:
        inner = 0 if tiling.downward else 1
        axis = axes[inner]
        passes = ceil_div(axis.taps, config.taps if tiling.hop else 1)
        taps = operands["depth"] = ceil_div(axis.taps, passes)
        if taps > 1:
            kernel[inner] = (passes, taps * axis.dilation)
            sweep[inner] = ((axis.outputs - 1) * tiling.hop + taps, axis.dilation)
            operands["skip"] = tiling.hop == 2
    else:
        # A kernel row is one run of bytes, so few channels still fill the array's rows.
        run = len(channels)
        if axes[1].dilation == 1 and run * view.steps[2] == view.steps[1]:
            run, kernel[1] = run * axes[1].taps, (1, 0)
        operands["chunks"] = ceil_div(run, config.rows)
        operands["depth"] = ceil_div(run, operands["chunks"])

    for prefix, loops in (("kernel_", kernel), ("", sweep)):
        for name, (count, step), pixel in zip(("row", "col"), loops, view.steps, strict=False):
            operands[f"{prefix}{name}s"] = count
            operands[f"{prefix}{name}_step"] = step * pixel if count > 1 else 0
    return operands


def _tiles(weights: NDArray[np.int8], job: isa.Matmul, cols: int) -> NDArray[np.int8]:
    """Weights in the order that ``job`` takes them: tile, row, column."""

    def padded(array: NDArray[np.int8], axis: int, size: int) -> NDArray[np.int8]:
        widths = [(0, size - length if n == axis else 0) for n, length in enumerate(array.shape)]
        return np.pad(array, widths)

    if job.depthwise and isinstance(job, isa.Matmul16):  # A column for each of a channel's bytes.
        weights = weights.repeat(2, axis=3)
    weights = padded(weights, 3, job.groups * cols)
    if isinstance(job, isa.Stencil):
        neighbours, ages = np.array(isa.STENCIL_TAPS[: job.depth][::-1]).T
        tall, wide = job.span, neighbours.max() + 1
        taps = padded(padded(weights, 0, job.kernel_rows * tall), 1, job.kernel_cols * wide)
        taps = taps.reshape(job.kernel_rows, tall, job.kernel_cols, wide, -1).swapaxes(1, 2)
        tiles = taps[:, :, tall - 1 - ages, neighbours]
    elif not job.depthwise:
        runs = weights.reshape(job.kernel_rows, job.kernel_cols, -1, job.groups * cols)
        tiles = padded(runs, 2, job.chunks * job.depth).reshape(job.tiles, job.depth, -1)[:, ::-1]
    elif job.downward:
        taps = padded(weights, 0, job.kernel_rows * job.depth)
        tiles = taps.reshape(job.kernel_rows, job.depth, job.kernel_cols, -1).swapaxes(1, 2)
    else:
        tiles = padded(weights, 1, job.kernel_cols * job.depth)
    return tiles.reshape(-1, job.groups, cols).swapaxes(0, 1).reshape(-1, job.depth, cols)


def _bias(op: Filter) -> NDArray[np.int64]:
    """The array sees each int16 as 128 less than it is, which the bias makes good."""
    bias = np.asarray(op.bias, np.int64)
    if not op.reads_int16:
        return bias
    return bias + 128 * (1 if op.maximum else op.weights.sum(axis=(0, 1, 2), dtype=np.int64))


def _records(
    op: Filter, bias: NDArray[np.int64], emitter: Emitter, block: Box
) -> isa.ReadParameters:
    rows, _, channels = block
    bias = bias[rows.start : rows.stop] if bias.ndim == 2 else bias
    return emitter.records(
        *(
            np.broadcast_to(values, (*np.shape(values)[:-1], op.weights.shape[3]))[
                ..., channels.start : channels.stop
            ]
            for values in (bias, op.scale.multiplier, op.scale.exponent)
        ),
        join=op.join,
    )
