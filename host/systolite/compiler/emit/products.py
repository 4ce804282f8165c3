"""Turns a product of two computed tensors into passes through the array.

With zero points ``u`` and ``v``, ``(a - u)(b - v)`` is ``ab - ub - av + uv``. The second term
streams padding past the same weights, the third uses constant weights, and the last is the bias.
"""

import itertools

import numpy as np

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa

from ..operations import Product
from ..schedule.tiling import ceil_div
from ..schedule.wide_weights import int8_parts
from .emitter import Emitter, split
from .filters import emit_activate


def lower_product(op: Product, emitter: Emitter) -> None:
    config, source = emitter.config, op.sources[0]
    pixels, _, channels = op.target.shape
    inner = 1 if op.depthwise else source.shape[2]
    depth = min(inner, config.rows)
    chunks = ceil_div(inner, depth)
    group_bytes = chunks * depth * config.cols
    most_pixels, most_groups = _block_size(op, emitter, chunks)
    pads, constants = ([int(part) for part in int8_parts(-z) if part] for z in op.zero_points)
    weights = emitter.memory.address(op.from_memory[0]) + op.offset

    for rows, part in itertools.product(
        split(range(pixels), most_pixels), split(range(channels), most_groups * config.cols)
    ):
        emitter.begin_block()
        block = (rows, range(1), part)
        read = block if op.depthwise else (rows, range(1), range(inner))
        view = emitter.read(source, read)
        y, _, x = view.offsets(*(axis.start for axis in read))
        groups = ceil_div(len(part), config.cols)
        length = groups * group_bytes
        computed = weights + part.start // config.cols * group_bytes

        real = {"x": x, "y": y, "row_step": view.steps[0] * (len(rows) > 1)}
        passes = [(computed, real), *((computed, {"y": -1, "pad": pad}) for pad in pads)]
        passes += [
            (emitter.memory.constant(np.full(length, v, np.int8).tobytes()), real)
            for v in constants
        ]
        for turn, (memory, walk) in enumerate(passes):
            emitter.emit(isa.ReadWeights(memory=memory, length=length, depth=depth))
            emitter.emit(
                isa.Matmul(
                    address=view.address,
                    width=view.steps[0],
                    height=view.nbytes,
                    depth=depth,
                    groups=groups,
                    chunks=chunks,
                    rows=len(rows),
                    depthwise=op.depthwise,
                    resume=turn > 0,
                    hold=turn < len(passes) - 1,
                    **walk,
                )
            )
        with emitter.write(op.target, block) as view:
            emitter.records(np.full(len(part), op.bias), op.scale.multiplier, op.scale.exponent)
            emit_activate(op, emitter, block, view, downward=False)


def _block_size(op: Product, emitter: Emitter, chunks: int) -> tuple[int, int]:
    """As many pixels as fit, and then as many column groups."""
    config, source = emitter.config, op.sources[0]
    reads, writes = emitter.is_staged(source), emitter.is_staged(op.target)
    fixed = 0 if op.depthwise else reads * source.shape[2]  # Staged bytes for a pixel,
    each = (writes + (reads and op.depthwise)) * config.cols  # and for each of its groups.
    room = emitter.staging_bytes
    pixels = min(op.target.shape[0], config.accumulator_rows, config.most_turns)
    if fixed + each:
        pixels = min(pixels, room // (fixed + each))
    if not pixels or chunks > config.most_turns:
        raise SystoliteError(
            "its rows are too long for this core. Raise buffer_bytes or count_bits."
        )
    groups = min(config.accumulator_rows // pixels, config.most_turns)
    return pixels, min(groups, (room // pixels - fixed) // each) if each else groups
