"""Turns a product of two computed tensors into passes through the array.

With zero points ``u`` and ``v``, ``(a - u)(b - v)`` is ``ab - ub - av + uv``. The second term
streams padding past the same weights, the third uses constant weights, and the last is the bias.
"""

import numpy as np

from systolite_hdl.spec import isa

from ..blocks import blocks, box_of, ceil_div
from ..operations import Product
from ..plan import Tiling
from ..schedule.wide_weights import int8_parts
from .emitter import Emitter


def emit_product(op: Product, tiling: Tiling, emitter: Emitter) -> None:
    config, [source], [tiles] = emitter.config, op.sources, op.fetched
    chunks, depth = op.tiles(config)
    group_bytes = chunks * depth * config.cols
    pads, constants = ([int(part) for part in int8_parts(-z) if part] for z in op.zero_points)
    weights = emitter.memory.address(tiles.tensor) + tiles.byte_offset

    emitter.load_table(op)
    for block in blocks(box_of(op.target.shape), tiling.rows, tiling.cols, tiling.channels):
        emitter.begin_block()
        rows, _, part = block
        read = block if op.depthwise else (rows, range(1), range(source.shape[2]))
        view = emitter.read(source, read)
        y, _, x = view.offsets(*(axis.start for axis in read))
        groups = ceil_div(len(part), config.cols)
        length = groups * group_bytes
        computed = weights + part.start // config.cols * group_bytes

        real = {"x": x, "y": y, "row_step": view.steps[0] * (len(rows) > 1)}
        passes = [(computed, real), *((computed, {"y": -1, "pad": pad}) for pad in pads)]
        passes += [
            (emitter.constant(np.full(length, v, np.int8).tobytes()), real) for v in constants
        ]
        for turn, (memory, walk) in enumerate(passes):
            emitter.emit(isa.ReadWeights(memory=memory, length=length, depth=depth))
            emitter.emit(
                isa.Matmul(
                    address=view.address,
                    width=view.row_bytes,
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
            emitter.records(*op.per_channel(part))
            emitter.activate(op, block, view, downward=False)
