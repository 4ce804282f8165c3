"""Turns a chain into ``vector`` instructions: each of its passes, for each of its blocks."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from systolite.ir.views import Strides, View
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Alu, Reduce, Stored
from systolite_hdl.spec.vector_isa import Source

from ..blocks import Box, blocks, box_of, broadcast_box, split
from ..chains import Chain, Input, Output, Pass, Slot, extents
from ..plan import Tiling
from .emitter import Emitter, Placed


class _Place(NamedTuple):
    """A block of values in the buffer."""

    address: int
    stored: Stored
    steps: tuple[int, ...]
    """In bytes, and 0 along an axis that broadcasts."""


class _Loop(NamedTuple):
    turns: int
    steps: tuple[int, ...]
    """For the target, and then each source."""


def emit_chain(op: Chain, tiling: Tiling, emitter: Emitter) -> None:
    scratch = emitter.resident(op.scratch) if op.residents else 0
    for block in blocks(box_of(op.shape), tiling.rows, tiling.cols, tiling.channels):
        emitter.begin_block()
        sizes, free = [len(axis) for axis in block], scratch + op.table_bytes
        places: dict[Input | Slot | Output, _Place] = {}
        for slot in op.slots:
            shape = extents(slot.axes, sizes)
            steps = [step * slot.stored.nbytes for step in Strides.dense(shape).steps]
            places[slot] = _Place(free, slot.stored, _moving(steps, shape))
            free += slot.nbytes(sizes)
        # The first table goes ahead of the sources, as it takes the unit longest to be ready with.
        first_table = next((each.table for each in op.passes if each.table), b"")
        _load_table(first_table, scratch, op.table_bytes, emitter)
        for number, source in enumerate(op.sources):
            box = broadcast_box(source.shape, block)
            places[Input(number)] = _place(source, emitter.read(source, box), box)
        box = broadcast_box(op.target.shape, block)
        with emitter.write(op.target, box) as placed:
            target = _place(op.target, placed, box)
            for each in op.passes:
                _load_table(each.table, scratch, op.table_bytes, emitter)
                if isinstance(each.target, Output):
                    places[each.target] = target._replace(
                        address=target.address + each.target.offset
                    )
                for job in _instructions(each, places, extents(each.axes, sizes), emitter.config):
                    emitter.emit(_by_halves(job, emitter.config))


def _moving(steps: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(step * (length > 1) for step, length in zip(steps, shape, strict=True))


def _place(image: View, placed: Placed, box: Box) -> _Place:
    stored = next(each for each in Stored if each.nbytes == min(image.value_bytes, 4))
    return _Place(placed.corner(box), stored, _moving(placed.steps, [len(axis) for axis in box]))


def _load_table(table: bytes, address: int, room: int, emitter: Emitter) -> None:
    if table and table != emitter.vector_table:
        emitter.vector_table, memory = table, emitter.constant(table)
        for part in split(range(len(table)), room):
            load = isa.ReadHostMemory(memory=memory + part.start, buffer=address, length=len(part))
            emitter.emit(load)
            emitter.emit(
                isa.LoadVectorTable(address=address, first=part.start // 4, words=len(part) // 4)
            )


def _instructions(
    job: Pass, places: dict[Input | Slot | Output, _Place], shape: list[int], config: Config
) -> Iterator[isa.Vector]:
    """An instruction has a row of neighbours and one loop around it. Any other loop is unrolled."""
    numbers = {name: each for name, each in job.sources.items() if isinstance(each, int)}
    numbers |= {"shift": numbers["shift"] % 64} if "shift" in numbers else {}
    tensors = {
        name: places[each] for name, each in job.sources.items() if not isinstance(each, int)
    }
    walked = [places[job.target], *tensors.values()]
    row, *loops = _loops(shape, walked, reduces="reduce" in job.settings)
    loops = sorted(loops) or [_Loop(1, (0,) * len(walked))]
    *outer, rows = loops
    turns = [range(loop.turns) for loop in outer]
    parts = split(range(rows.turns), config.most_turns)
    for index, some in itertools.product(itertools.product(*turns), parts):
        target, *addresses = (
            place.address
            + sum(
                turn * loop.steps[n] for turn, loop in zip((*index, some.start), loops, strict=True)
            )
            for n, place in enumerate(walked)
        )
        operands = {**numbers, **job.settings}
        for n, (name, address) in enumerate(zip(tensors, addresses, strict=True), start=1):
            repeats = row.steps[n] == 0 and row.turns > 1
            operands |= Source(address, walked[n].stored, rows.steps[n], repeats).operands(name)
        plain = isa.Vector(
            address=target,
            stored=walked[0].stored,
            step=rows.steps[0],
            length=row.turns,
            rows=len(some),
        )
        yield dataclasses.replace(plain, **operands)


def _loops(shape: list[int], walked: list[_Place], *, reduces: bool) -> list[_Loop]:
    """The row first, and then the others, merged where they continue each other."""
    axes = [
        _Loop(n, tuple(steps)) for n, *steps in zip(shape, *(p.steps for p in walked), strict=True)
    ]
    row = [axes.pop()] if reduces else []
    loops: list[_Loop] = []
    for turns, steps in reversed(axes):
        if loops and list(steps) == [loops[-1].turns * step for step in loops[-1].steps]:
            loops[-1] = loops[-1]._replace(turns=loops[-1].turns * turns)
        elif turns > 1:
            loops.append(_Loop(turns, steps))
    has_row = bool(loops) and all(
        step in (0, place.stored.nbytes) for step, place in zip(loops[0].steps, walked, strict=True)
    )
    return row + loops if reduces or has_row else [_Loop(1, (0,) * len(walked)), *loops]


def _by_halves(job: isa.Vector, config: Config) -> isa.Vector:
    """The largest of a row of int8 takes half the steps, if the ALU compares its two halves."""
    loops = {name: getattr(job, name) for name in ("address", "stored", "step", "length", "rows")}
    plain = isa.Vector(**loops, a=job.a, a_stored=Stored.INT8, a_step=job.a_step)
    if (
        job != dataclasses.replace(plain, reduce=Reduce.LARGEST)
        or job.length <= config.vector_lanes
    ):
        return job
    second = job.sources[0]._replace(value=job.a + job.length // 2).operands("b")
    return dataclasses.replace(job, length=(job.length + 1) // 2, alu=Alu.MAXIMUM, **second)
