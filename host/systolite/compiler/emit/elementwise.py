"""Turns an elementwise operation into an ``add`` or a ``multiply`` for each of its blocks."""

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
    emitter.load_table(op)
    form, own_operands = _instruction(op)
    for block in blocks(box_of(op.target.shape), tiling.rows, tiling.cols, tiling.channels):
        emitter.begin_block()
        walks = []
        for source in op.sources:
            rows, cols, channels = (
                part if size > 1 else range(1)
                for part, size in zip(block, source.shape, strict=True)
            )
            box = rows, cols, channels
            walks.append(_walk(source, emitter.read(source, box), box))
        (a, a_outer_step, a_inner_step), (b, b_outer_step, b_inner_step) = walks[0], walks[-1]

        emitter.records(
            np.full(emitter.config.cols, op.bias), op.scale.multiplier, op.scale.exponent
        )
        with emitter.write(op.target, block) as target:
            address, outer_step, inner_step = _walk(op.target, target, block)
            emitter.emit(
                form(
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
                    **own_operands,
                )
            )


def _instruction(op: Elementwise) -> tuple[type[isa.Add | isa.Multiply], dict[str, int]]:
    """Its kind, and the operands that only that kind has."""
    a, b = (op.sources[n].shape[2] < op.target.shape[2] for n in (0, -1))
    if op.multiplies:
        flags = {"b_repeats": b, "round_once": op.scale.round_once}
        return isa.Multiply, {"a_zero_point": op.first_zero_point, **flags}
    second = op.second_scale or _LEFT_OUT
    scale = {"b_multiplier": int(second.multiplier), "b_shift": -int(second.exponent)}
    if a or b:
        return isa.AddRepeating, {**scale, "a_repeats": a, "b_repeats": b}
    return isa.Add, scale


def _walk(image: View, placed: Placed, box: Box) -> tuple[int, int, int]:
    """A box's address, and its steps down and across. An axis of length 1 stands still."""
    tall, wide = (size > 1 for size in image.shape[:2])
    return placed.corner(box), placed.steps[0] * tall, placed.steps[1] * wide
