"""Adds the ``sync`` instructions that make overlapped units give a serial program's result."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec import isa
from systolite_hdl.spec.accesses import Space
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit

from .plan import Plan, Segment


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
    sizes = {Space.BUFFER: config.buffer_bytes, Space.MEMORY: writable_memory}
    # For each byte, the count of the last instruction of each unit that read it, and that wrote it.
    latest: dict[Space, dict[tuple[Unit, bool], NDArray[np.int32]]] = {space: {} for space in sizes}
    dealt: Counter[Unit] = Counter()
    awaited = {unit: Counter[Unit]() for unit in Unit}
    for instruction in instructions:
        if isinstance(instruction, isa.Sync):  # One that is there for speed.
            yield instruction
            continue
        unit = instruction.runs_on
        touched = instruction.accesses(config)
        needs: Counter[Unit] = Counter()
        for access in touched:
            for (other, wrote), counts in latest[access.space].items():
                # A unit keeps its own accesses in order, except a read after a write.
                # The vector unit does that too, as it holds one instruction at a time.
                in_order = other is unit and (access.writes or unit is Unit.VECTOR)
                if (
                    (wrote or access.writes)
                    and not in_order
                    and dealt[other] > awaited[unit][other]
                ):
                    needs[other] = max(needs[other], int(counts[access.span].max(initial=0)))
        for other, count in needs.items():
            if count > awaited[unit][other]:
                awaited[unit][other] = count
                yield isa.Sync(unit=unit, on=other, count=count)
        yield instruction

        dealt[unit] += 1
        for space, span, _, writes in touched:
            if (unit, writes) not in latest[space]:
                latest[space][unit, writes] = np.zeros(sizes[space], np.int32)
            latest[space][unit, writes][span] = dealt[unit]
