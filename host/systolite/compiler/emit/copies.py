"""Turns a copy into transfers, for a core without ``data_movement``.

They go from memory straight into the buffer, or through it and back to memory.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa

from ..blocks import split
from ..nests import ONCE, Loop
from ..operations import Copy
from .emitter import Emitter

MOST_TRANSFERS = 1 << 20


def emit_copy(op: Copy, emitter: Emitter) -> None:
    config, tensor = emitter.config, op.target.tensor
    staged = emitter.segment.is_staged(op.target)
    home = emitter.memory.address(tensor) if staged else emitter.resident(tensor)
    room = emitter.segment.staging_bytes if staged else config.buffer_bytes
    origin = emitter.memory.address(op.fetched[0].tensor)
    for source, target, length, rows in _runs(op, room, config.most_turns):
        size = {"length": length, "rows": rows.turns}
        load = {"memory": origin + source, "memory_step": rows.source_step, **size}
        if not staged:
            emitter.emit(
                isa.ReadHostMemory(**load, buffer=home + target, buffer_step=rows.target_step)
            )
            continue
        stage = {"buffer": emitter.begin_block(), "buffer_step": length}
        emitter.emit(isa.ReadHostMemory(**load, **stage))
        emitter.emit(
            isa.WriteHostMemory(memory=home + target, memory_step=rows.target_step, **size, **stage)
        )


def _runs(op: Copy, room: int, most_rows: int) -> Iterator[tuple[int, int, int, Loop]]:
    """Each transfer's offsets, its bytes in a row and its one loop, within ``room`` bytes."""
    # Innermost first, and merged where they continue each other.
    loops, axes = [Loop(op.target.value_bytes, 1, 1)], [view.byte_steps for view in op.views]
    for turns, *steps in reversed(list(zip(op.target.shape, *axes, strict=True))):
        inner = loops[-1]
        if steps == [inner.turns * inner.source_step, inner.turns * inner.target_step]:
            loops[-1] = inner._replace(turns=inner.turns * turns)
        elif turns > 1:
            loops.append(Loop(turns, *steps))
    run, *loops = loops
    forward = [loop for loop in loops if min(loop) >= 0]  # The DMA cannot step back.
    rows = max(forward, default=ONCE)
    if forward:
        loops.remove(rows)
    if math.prod(loop.turns for loop in loops) > MOST_TRANSFERS:
        raise SystoliteError(f"it copies over {MOST_TRANSFERS:,} separate runs of bytes.")

    length = min(run.turns, room)
    parts = itertools.product(
        split(range(run.turns), length), split(range(rows.turns), min(room // length, most_rows))
    )
    for (columns, some), turns in itertools.product(parts, np.ndindex(*(n for n, *_ in loops))):
        source, target = (
            op.views[side].byte_offset
            + columns.start
            + sum(
                turn * loop[1 + side]
                for turn, loop in zip((some.start, *turns), (rows, *loops), strict=True)
            )
            for side in range(2)
        )
        yield source, target, len(columns), rows._replace(turns=len(some))
