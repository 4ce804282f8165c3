"""Turns an elementwise operation into an ``add`` for each of its blocks."""

import itertools
from typing import Any

import numpy as np

from systolite_hdl.spec import isa

from ..operations import Elementwise
from .emitter import Emitter, split


def lower_elementwise(op: Elementwise, emitter: Emitter) -> None:
    if op.table is not None:
        emitter.parameters(op.table.tobytes())
        emitter.emit(isa.LoadTable())

    staged = sum(map(emitter.is_staged, (*op.sources, op.target)))
    room = emitter.staging_bytes // staged if staged else emitter.config.buffer_bytes
    height, width, channels = op.target.shape
    run = min(channels, room)
    cols = min(width, room // run, emitter.config.most_turns)
    rows = min(height, room // (run * cols), emitter.config.most_turns)

    for block in itertools.product(
        split(range(height), rows), split(range(width), cols), split(range(channels), run)
    ):
        emitter.begin_block()
        walks = []
        for source in op.sources:
            tall, wide = (size > 1 for size in source.shape[:2])
            box = (block[0] if tall else range(1), block[1] if wide else range(1), block[2])
            view = emitter.read(source, box)
            walks.append((view.corner(box), view.steps[0] * tall, view.steps[1] * wide))
        operands: dict[str, Any] = {}
        for name, walk in (("a", walks[0]), ("b", walks[-1])):
            operands |= zip((name, f"{name}_outer_step", f"{name}_inner_step"), walk, strict=True)
        if op.second_scale is not None:
            operands["b_zero_point"] = op.second_zero_point
            operands["b_multiplier"] = int(op.second_scale.multiplier)
            operands["b_shift"] = -int(op.second_scale.exponent)

        emitter.records(
            np.full(emitter.config.cols, op.bias), op.scale.multiplier, op.scale.exponent
        )
        with emitter.write(op.target, block) as view:
            emitter.emit(
                isa.Add(
                    address=view.corner(block),
                    channels=len(block[2]),
                    outer=len(block[0]),
                    outer_step=view.steps[0] * (height > 1),
                    inner=len(block[1]),
                    inner_step=view.steps[1] * (width > 1),
                    zero_point=op.zero_point,
                    low=op.clamp[0],
                    high=op.clamp[1],
                    table=op.table is not None,
                    **operands,
                )
            )
