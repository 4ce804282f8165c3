"""Turns a filter into ``read_weights``, ``matmul`` and ``activate`` for each of its blocks."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from systolite_hdl import isa

from . import tiling
from .emitter import Box, Emitter, View, split
from .operations import Arithmetic, Filter, int8_parts
from .tiling import ceil_div


@dataclass(frozen=True)
class _Axis:
    """One axis of a block's convolution, in pixels."""

    start: int
    """Where the first output's first tap lies. Negative is in the padding."""
    outputs: int
    stride: int
    taps: int
    dilation: int

    def needs(self, size: int) -> range:
        """The part of an image that is read, or one pixel of it if all is padding."""
        last = self.start + (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation
        first = min(max(self.start, 0), size - 1)
        return range(first, max(min(last, size - 1), first) + 1)


def lower_filter(op: Filter, emitter: Emitter) -> None:
    passes = int8_parts(op.weights)
    plan = tiling.choose(op, emitter, passes=len(passes))
    tall, wide, depth, channels = op.weights.shape
    slices = list(
        itertools.product(
            split(range(tall), plan.kernel_rows),
            split(range(wide), plan.kernel_cols),
            split(range(depth), plan.depth),
        )
    )
    # Every block of pixels takes the same tiles, so they are laid out only once.
    fetches: dict[tuple[Box, range, int], isa.ReadWeights] = {}
    for block in itertools.product(
        split(op.rows, plan.rows), split(op.cols, plan.cols), split(range(channels), plan.channels)
    ):
        for part in slices:
            emitter.begin_block()
            operands = _walk(op, emitter, block, part, plan.downward)
            for turn, weights in enumerate(passes):
                resume = (part, turn) != (slices[0], 0)
                hold = (part, turn) != (slices[-1], len(passes) - 1)
                matmul = isa.Matmul(**operands, resume=resume, hold=hold)
                if (key := (part, block[2], turn)) not in fetches:
                    some = weights[tuple(slice(r.start, r.stop) for r in (*part, block[2]))]
                    data = _tiles(some, matmul, emitter.config.cols).tobytes()
                    fetches[key] = isa.ReadWeights(
                        memory=emitter.memory.constant(data), length=len(data), depth=matmul.depth
                    )
                emitter.emit(fetches[key])
                emitter.emit(matmul)
        box = (block[0], block[1], _moved(block[2], op.first_channels[1]))
        with emitter.write(op.target, box) as view:
            _records(op, emitter, block)
            emit_activate(op, emitter, box, view, downward=plan.downward)


def _moved(channels: range, by: int) -> range:
    return range(channels.start + by, channels.stop + by)


def _walk(op: Filter, emitter: Emitter, block: Box, part: Box, downward: bool) -> dict[str, Any]:
    """Brings a block's input into the buffer, and gives the ``matmul`` operands that walk it."""
    config, window, source = emitter.config, op.window, op.sources[0]
    axes = [
        _Axis(
            block[n].start * window.stride[n]
            - window.padding[n]
            + part[n].start * window.dilation[n],
            len(block[n]),
            window.stride[n],
            len(part[n]),
            window.dilation[n],
        )
        for n in range(2)
    ]
    channels = _moved(block[2] if op.depthwise else part[2], op.first_channels[0])
    view = emitter.read(
        source, (axes[0].needs(source.shape[0]), axes[1].needs(source.shape[1]), channels)
    )
    y, x, channel = view.offsets(axes[0].start, axes[1].start, channels.start)
    operands = {
        "address": view.address,
        "width": view.steps[0],
        "height": view.nbytes,
        "x": x + channel,
        "y": y,
        "pad": op.pad,
        "groups": ceil_div(len(block[2]), config.cols),
        "downward": downward,
        "depthwise": op.depthwise,
        "maximum": op.maximum,
    }

    # Each loop is a count and a step in pixels.
    kernel = [(axis.taps, axis.dilation) for axis in axes]
    sweep = [(axis.outputs, axis.stride) for axis in axes]
    if op.depthwise:
        inner = 0 if downward else 1
        axis = axes[inner]
        passes = ceil_div(axis.taps, tiling.filter_taps(op, config, inner))
        taps = operands["depth"] = ceil_div(axis.taps, passes)
        if taps > 1:
            kernel[inner] = (passes, taps)
            sweep[inner] = ((axis.outputs - 1) * axis.stride + taps, 1)
            operands["skip"] = axis.stride == 2
    else:
        # A kernel row is one run of bytes, so few channels still fill the array's rows.
        run = len(channels)
        if axes[1].dilation == 1 and channels == view.box[2]:
            run, kernel[1] = run * axes[1].taps, (1, 0)
        operands["chunks"] = ceil_div(run, config.rows)
        operands["depth"] = ceil_div(run, operands["chunks"])

    for prefix, loops in (("kernel_", kernel), ("", sweep)):
        for name, (count, step), pixel in zip(("row", "col"), loops, view.steps, strict=False):
            operands[f"{prefix}{name}s"] = count
            operands[f"{prefix}{name}_step"] = step * pixel if count > 1 else 0
    return operands


def _tiles(weights: NDArray[np.int8], job: isa.Matmul, cols: int) -> NDArray[np.int8]:
    """Weights in the order that ``job`` takes them: group, tile, row, column."""

    def padded(array: NDArray[np.int8], axis: int, size: int) -> NDArray[np.int8]:
        widths = [(0, size - length if n == axis else 0) for n, length in enumerate(array.shape)]
        return np.pad(array, widths)

    weights = padded(weights, 3, job.groups * cols)
    if not job.depthwise:
        runs = weights.reshape(job.kernel_rows, job.kernel_cols, -1, job.groups * cols)
        tiles = padded(runs, 2, job.chunks * job.depth).reshape(job.tiles, job.depth, -1)[:, ::-1]
    elif job.downward:
        taps = padded(weights, 0, job.kernel_rows * job.depth)
        tiles = taps.reshape(job.kernel_rows, job.depth, job.kernel_cols, -1).swapaxes(1, 2)
    else:
        tiles = padded(weights, 1, job.kernel_cols * job.depth)
    return tiles.reshape(-1, job.groups, cols).swapaxes(0, 1)


def _records(op: Filter, emitter: Emitter, block: Box) -> None:
    rows, _, channels = block
    bias = np.asarray(op.bias)[rows.start : rows.stop] if np.ndim(op.bias) == 2 else op.bias
    emitter.records(
        *(
            np.broadcast_to(values, (*np.shape(values)[:-1], op.weights.shape[3]))[
                ..., channels.start : channels.stop
            ]
            for values in (bias, op.scale.multiplier, op.scale.exponent)
        )
    )


def emit_activate(
    op: Arithmetic, emitter: Emitter, block: Box, view: View, *, downward: bool
) -> None:
    outer, inner = (1, 0) if downward else (0, 1)
    emitter.emit(
        isa.Activate(
            address=view.corner(block),
            channels=len(block[2]),
            outer=len(block[outer]),
            outer_step=view.steps[outer] if len(block[outer]) > 1 else 0,
            inner=len(block[inner]),
            inner_step=view.steps[inner] if len(block[inner]) > 1 else 0,
            zero_point=op.zero_point,
            low=op.clamp[0],
            high=op.clamp[1],
            round_once=op.scale.round_once,
            wide=op.target.value_bytes == 4,
            each_vector=np.ndim(op.bias) == 2,
        )
    )
