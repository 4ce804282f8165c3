"""Turns an elementwise operation into an ``add`` for each of its blocks."""

import numpy as np

from systolite.ir.graph import Scale
from systolite.ir.views import View
from systolite_hdl.spec import isa

from ..blocks import Box, blocks, box_of
from ..operations import Elementwise
from ..plan import Tiling
from .emitter import Emitter, Placed

_LEFT_OUT = Scale(multiplier=0, exponent=0)


def emit_elementwise(op: Elementwise, tiling: Tiling, emitter: Emitter) -> None:
    if op.table is not None:
        emitter.parameters(op.table.tobytes())
        emitter.emit(isa.LoadTable())

    second = op.second_scale or _LEFT_OUT
    for block in blocks(box_of(op.target.shape), tiling.rows, tiling.cols, tiling.channels):
        emitter.begin_block()
        walks = []
        for source in op.sources:
            tall, wide = (size > 1 for size in source.shape[:2])
            box = (block[0] if tall else range(1), block[1] if wide else range(1), block[2])
            walks.append(_walk(source, emitter.read(source, box), box))
        (a, a_outer_step, a_inner_step), (b, b_outer_step, b_inner_step) = walks[0], walks[-1]

        emitter.records(
            np.full(emitter.config.cols, op.bias), op.scale.multiplier, op.scale.exponent
        )
        with emitter.write(op.target, block) as target:
            address, outer_step, inner_step = _walk(op.target, target, block)
            emitter.emit(
                isa.Add(
                    address=address,
                    channels=len(block[2]),
                    outer=len(block[0]),
                    outer_step=outer_step,
                    inner=len(block[1]),
                    inner_step=inner_step,
                    zero_point=op.zero_point,
                    low=op.limits[0],
                    high=op.limits[1],
                    table=op.table is not None,
                    a=a,
                    a_outer_step=a_outer_step,
                    a_inner_step=a_inner_step,
                    b=b,
                    b_outer_step=b_outer_step,
                    b_inner_step=b_inner_step,
                    b_zero_point=op.second_zero_point,
                    b_multiplier=int(second.multiplier),
                    b_shift=-int(second.exponent),
                )
            )


def _walk(image: View, placed: Placed, box: Box) -> tuple[int, int, int]:
    """A box's address, and its steps down and across. An axis of length 1 stands still."""
    tall, wide = (size > 1 for size in image.shape[:2])
    return placed.corner(box), placed.steps[0] * tall, placed.steps[1] * wide
