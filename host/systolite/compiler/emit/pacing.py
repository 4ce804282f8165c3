"""Spreads the many short loads of an interleaved image among the array's instructions.

The sequencer deals instructions in order. If such loads all came together, it would stand at the
load unit's full queue, and the array would run out of work meanwhile.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator

from systolite_hdl.spec import isa, movement
from systolite_hdl.spec.accesses import Access
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit

from ..plan import Plan, Segment


def pace_loads(plan: Plan) -> Plan:
    def paced(segment: Segment) -> Segment:
        instructions = tuple(_paced(segment.instructions, plan.config))
        return dataclasses.replace(segment, instructions=instructions)

    return plan.with_segments(paced)


def _paced(instructions: Iterable[isa.Instruction], config: Config) -> Iterator[isa.Instruction]:
    """After each ``matmul`` come as many as its results leave the buffer's write port time for."""
    held: deque[movement.ReadTransposed] = deque()
    for job in instructions:
        if isinstance(job, movement.ReadTransposed) and job.rows << job.size < config.word_bytes:
            held.append(job)
            continue
        while held and _must_follow(job, held, config):
            yield held.popleft()
        yield job
        spare = job.vectors - job.groups * job.sums if isinstance(job, isa.Matmul) else 0
        while held and spare > 0:
            spare -= held[0].length >> held[0].size
            yield held.popleft()


def _must_follow(job: isa.Instruction, loads: Iterable[isa.Instruction], config: Config) -> bool:
    if job.runs_on is Unit.LOAD or isinstance(job, isa.Sync | isa.Halt):
        return True
    own = job.accesses(config)
    return any(_clash(a, b) for load in loads for a in load.accesses(config) for b in own)


def _clash(a: Access, b: Access) -> bool:
    meet = a.space is b.space and a.span.start < b.span.stop and b.span.start < a.span.stop
    return meet and (a.writes or b.writes)
