"""Turns copies and indexed copies into the instructions of a core with ``data_movement``."""

import itertools

import numpy as np

from systolite.ir.views import View
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import movement

from ..blocks import blocks, box_of, split
from ..nests import Loop, Nest, move
from ..operations import Assembly, Copy, IndexedCopy
from ..plan import Tiling
from ..schedule.copies import legs_of
from .copies import MOST_TRANSFERS
from .emitter import Emitter


def emit_moves(op: Copy, emitter: Emitter) -> None:
    config, segment, nest = emitter.config, emitter.segment, Nest.between(op.source, op.target)
    source, target = op.source.tensor, op.target.tensor
    if op.fetched:
        origin = emitter.memory.address(source)
    else:
        whole = View.of(source, (1, 1, source.size))
        origin = emitter.read(whole, box_of(whole.shape)).address
    staged = segment.is_staged(op.target)
    home = emitter.memory.address(target) if staged else emitter.resident(target)

    for part, route, sizes, _ in legs_of(op, segment, segment.staging_bytes, config):
        part = part._replace(
            source=origin + nest.source + part.source, target=home + nest.target + part.target
        )
        for block in part.parts(sizes):
            area = emitter.begin_block() if route.stops else 0
            for walk in route.walks(block, sizes, area, config)[0]:
                if walk.instruction_count * part.nbytes // block.nbytes > MOST_TRANSFERS:
                    raise SystoliteError(
                        f"it copies over {MOST_TRANSFERS:,} separate runs of bytes."
                    )
                emitter.instructions += walk.instructions()


def emit_assembly(op: Assembly, tiling: Tiling, emitter: Emitter) -> None:
    for block in blocks(box_of(op.target.shape), tiling.rows, tiling.cols, tiling.channels):
        emitter.begin_block()
        starts = []
        for view in op.sources:
            box = (block[0] if view.shape[0] > 1 else range(1), *box_of(view.shape)[1:])
            placed = emitter.read(view, box)
            starts.append((placed.corner(box), placed.steps[0] * (view.shape[0] > 1)))
        with emitter.write(op.target, block) as target:
            for run in op.runs:
                (start, step), put = starts[run.source], target.corner(block) + run.put_at
                pixels = Loop(len(block[0]), step, target.steps[0])
                nest = Nest.of(start + run.taken_at, put, run.length, [pixels])
                emitter.instructions += move(nest, emitter.config).instructions()


def emit_indexed_copy(op: IndexedCopy, tiling: Tiling, emitter: Emitter) -> None:
    table, indices, rows = op.table, op.sources[0], op.rows
    batches, outer, count, inner = table.shape
    listed, one = indices.shape[0] // batches, range(1)
    first = emitter.memory.address(table.tensor) + table.byte_offset
    if not emitter.segment.is_staged(indices):  # One wait for all of them, and not one a block.
        emitter.read(indices, box_of(indices.shape))
    parts = split(range(listed), tiling.rows), split(range(inner), tiling.channels)
    for (batch, item), part, cols in itertools.product(np.ndindex(batches, outer), *parts):
        emitter.begin_block()
        index_box = (range(batch * listed, (batch + 1) * listed)[part.start : part.stop], one, one)
        start = (batch * outer + item) * listed + part.start
        box = (range(start, start + len(part)), one, cols)
        operands = {
            "memory": first + int(np.dot((batch, item, 0, cols.start), table.byte_steps)),
            "length": len(cols) * table.value_bytes,
            "rows": len(part),
            "memory_step": table.byte_steps[2],
            "indices": emitter.read(indices, index_box).corner(index_box),
            "count": count,
            "wide": indices.value_bytes == 8,
            "from_end": op.from_end,
        }
        if op.fetched:
            with emitter.write(rows, box) as placed:
                place = {"buffer": placed.corner(box), "buffer_step": placed.steps[0]}
                emitter.emit(movement.Gather(**operands, **place))
        else:
            placed = emitter.read(rows, box)
            place = {"buffer": placed.corner(box), "buffer_step": placed.steps[0]}
            emitter.emit(movement.Scatter(**operands, **place))
