"""When each layer and each instruction ran, and how full that left the unified buffer."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite.runtime.attribution import matmul_spans
from systolite.runtime.program import Program
from systolite_hdl.spec import isa
from systolite_hdl.spec.accesses import Space
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit
from systolite_hdl.spec.registers import CYCLE_KINDS
from systolite_sim.machine import Timing

from ..blocks import Block

BUFFER_PARTS = 4096
"""Occupancy is followed in parts of the buffer this small."""


class Span(NamedTuple):
    job: isa.Instruction
    layer: int
    cycles: range


def spans(program: Program, timings: Sequence[Timing]) -> list[Span]:
    """Each instruction, in program order, until it completed.

    It starts once its unit and its tokens are free, and on the RTL once the unit moves data. A
    ``matmul`` lasts from its first vector to its last.
    """
    found, elapsed = [], 0
    for step, timing in zip(program.device_steps, timings, strict=True):
        ends = {unit: iter(cycles) for unit, cycles in timing.retired.items()}
        moves = {unit: _moves(timing, unit) for unit in QUEUED_UNITS}
        free, layer = dict.fromkeys(QUEUED_UNITS, 0), 0
        code = program.instructions(step)
        matmuls = iter(matmul_spans(code, timing))
        for job in code:
            if isinstance(job, isa.Tag):
                layer = job.value
            elif isinstance(job, isa.Sync) and job.count:
                free[job.unit] = max(free[job.unit], timing.retired[job.on][job.count - 1])
            elif (unit := job.runs_on) in ends:
                end, later = next(ends[unit]), moves[unit][moves[unit].searchsorted(free[unit]) :]
                start = min(int(later[0]) if len(later) else free[unit], end)
                at = next(matmuls) if job.vectors else range(start, end)
                found.append(Span(job, layer, range(elapsed + at.start, elapsed + at.stop)))
                free[unit] = end
        elapsed += timing.cycles
    return found


def _moves(timing: Timing, unit: Unit) -> NDArray[np.intp]:
    return np.flatnonzero([] if timing.trace is None else timing.trace["moving"] >> unit.value & 1)


def block_turns(
    blocks: Sequence[Block], turns: Iterable[tuple[int, range]]
) -> list[tuple[int, int, int]]:
    """The layers' turns, joined by block: where each starts and stops, and the block's number."""
    owners = [number for number, block in enumerate(blocks) for _ in block.layers]
    joined = []
    for number, own in groupby((each for each in turns if each[1]), lambda at: owners[at[0]]):
        cycles = [turn for _, turn in own]
        joined.append((cycles[0].start, cycles[-1].stop, number))
    return joined


def cycle_kinds(timings: Sequence[Timing]) -> NDArray[np.uint8] | None:
    """The counter that each cycle went to, if the RTL was traced."""
    kinds = [np.empty(0, np.uint8)]
    for timing in timings:
        if timing.trace is None:
            return None
        draining = np.full(timing.cycles - len(timing.trace), CYCLE_KINDS.index("non_matrix"))
        kinds += [timing.trace["kind"], draining.astype(np.uint8)]
    return np.concatenate(kinds)


def occupancy(ran: Sequence[Span], config: Config) -> list[tuple[int, int]]:
    """Each cycle at which it changes, and the bytes that are written and still to be read."""
    part = -(-config.buffer_bytes // BUFFER_PARTS)
    written, needed = np.zeros((2, BUFFER_PARTS), np.int64)
    changes = np.zeros(max((span.cycles.stop for span in ran), default=0) + 1, np.int32)

    def settle(parts: slice, now: int) -> None:
        np.add.at(changes, written[parts], 1)
        np.add.at(changes, np.clip(needed[parts], written[parts], None).clip(max=now), -1)

    for job, _, cycles in ran:
        in_buffer = (each for each in job.accesses(config) if each.space is Space.BUFFER)
        for _, span, _, writes in sorted(in_buffer, key=lambda each: each.writes):
            parts = slice(span.start // part, -(-span.stop // part))
            if writes:
                written[parts] = np.minimum(written[parts], cycles.start)
                settle(parts, cycles.start)
                written[parts], needed[parts] = cycles.start, cycles.stop
            else:
                needed[parts] = np.maximum(needed[parts], cycles.stop)
    settle(slice(None), len(changes))
    times = np.flatnonzero(changes)
    return list(zip(times.tolist(), (part * changes[times].cumsum()).tolist(), strict=True))
