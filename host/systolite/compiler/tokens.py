"""Adds the ``sync`` instructions that make overlapped units give a serial program's result."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit

from .plan import Plan, Segment


class Access(NamedTuple):
    space: str
    span: slice
    """From the first byte touched to the last, gaps and all."""
    writes: bool


def synchronise(plan: Plan) -> Plan:
    assert plan.memory is not None
    writable = plan.memory.start + plan.memory.state_bytes

    def with_tokens(segment: Segment) -> Segment:
        instructions = tuple(add_tokens(segment.instructions, plan.config, writable))
        return dataclasses.replace(segment, instructions=instructions)

    return plan.with_segments(with_tokens)


def add_tokens(
    instructions: Iterable[isa.Instruction], config: Config, writable_memory: int
) -> Iterator[isa.Instruction]:
    """Makes each instruction wait for the latest one of each unit that it conflicts with.

    Memory from ``writable_memory`` up holds constants, and so needs no tokens.
    """
    sizes = {"buffer": config.buffer_bytes, "memory": writable_memory}
    latest: dict[tuple[str, Unit, bool], NDArray[np.int32]] = {}  # For each byte.
    dealt: Counter[Unit] = Counter()
    awaited: Counter[tuple[Unit, Unit]] = Counter()
    for instruction in instructions:
        unit = instruction.runs_on
        touched = accesses(instruction, config)
        needs: Counter[Unit] = Counter()
        for access in touched:
            for (space, other, wrote), counts in latest.items():
                # A unit keeps its own accesses in order, except a read after a write.
                in_order = other is unit and access.writes
                if space == access.space and (wrote or access.writes) and not in_order:
                    needs[other] = max(needs[other], int(counts[access.span].max(initial=0)))
        for other, count in needs.items():
            if count > awaited[unit, other]:
                awaited[unit, other] = count
                yield isa.Sync(unit=unit, on=other, count=count)
        yield instruction

        dealt[unit] += 1
        for space, span, writes in touched:
            if (space, unit, writes) not in latest:
                latest[space, unit, writes] = np.zeros(sizes[space], np.int32)
            latest[space, unit, writes][span] = dealt[unit]


def _span(start: int, length: int, *loops: tuple[int, int]) -> slice:
    return slice(start, start + length + sum((count - 1) * step for count, step in loops))


def accesses(job: isa.Instruction, config: Config) -> list[Access]:
    match job:
        case isa.Transfer():
            stores = isinstance(job, isa.WriteHostMemory)
            return [
                Access(
                    "memory", _span(job.memory, job.length, (job.rows, job.memory_step)), stores
                ),
                Access(
                    "buffer", _span(job.buffer, job.length, (job.rows, job.buffer_step)), not stores
                ),
            ]
        case isa.Fetch():
            return [Access("memory", _span(job.memory, job.length), False)]
        case isa.WriteSums():
            return [Access("memory", _span(job.memory, job.length), True)]
        case isa.Mma():
            length = job.chunks * config.vector_bytes
            return [Access("buffer", _span(job.address, length, (job.rows, job.row_step)), False)]
        case isa.Matmul():
            return [Access("buffer", _matmul_span(job, config), False)]
        case isa.Requantize():

            def tensor(start: int, outer_step: int, inner_step: int, size: int = 1) -> slice:
                loops = (job.outer, outer_step), (job.inner, inner_step)
                return _span(start, size * job.channels, *loops)

            size = 4 if isinstance(job, isa.Activate) and job.wide else 1
            target = tensor(job.address, job.outer_step, job.inner_step, size)
            sources = []
            if isinstance(job, isa.Add):
                sources.append(tensor(job.a, job.a_outer_step, job.a_inner_step))
                sources.append(tensor(job.b, job.b_outer_step, job.b_inner_step))
            return [Access("buffer", target, True), *(Access("buffer", s, False) for s in sources)]
        case _:
            return []


def _matmul_span(job: isa.Matmul, config: Config) -> slice:
    y = _span(job.y, 1, (job.kernel_rows, job.kernel_row_step), (job.rows, job.row_step))
    x = _span(
        job.x,
        job.groups * config.cols if job.depthwise else job.depth,
        (job.kernel_cols, job.kernel_col_step),
        (job.chunks, job.depth),
        (job.cols, job.col_step),
    )
    if y.stop <= 0 or x.stop <= 0 or y.start >= job.height or x.start >= job.width:
        return slice(0, 0)
    # The last row inside the image lies a whole number of steps from the first.
    pitch = int(np.gcd(job.kernel_row_step, job.row_step)) or 1
    last_row = min(y.stop - 1, job.height - 1 - (job.height - 1 - job.y) % pitch)
    first = max(y.start, 0) + max(x.start, 0)
    return slice(job.address + first, max(job.address + last_row + min(x.stop, job.width), 0))
