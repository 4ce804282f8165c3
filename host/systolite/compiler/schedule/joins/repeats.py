"""Makes one copy of several that differ only in where they start.

Four slices that are joined along the channels, as in YOLO's first layer, each write a few bytes
of every pixel. As one copy they fill whole rows, which then go to memory in long bursts.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ...nests import BURST_CYCLES
from ...operations import Copy, Operation
from ...plan import Plan, Segment
from .costs import is_large, rough_cycles, run_of


def merge_copies(plan: Plan) -> Plan:
    def merged(segment: Segment) -> Segment:
        before = segment.operations
        while len(after := tuple(_merged(before, plan.config))) < len(before):
            before = after
        return dataclasses.replace(segment, operations=before)

    return plan.with_segments(merged)


def _merged(operations: Sequence[Operation], config: Config) -> Iterator[Operation]:
    """Each stretch of evenly spaced copies to memory gains one loop, if that is no slower."""
    start = 0
    while start < len(operations):
        first, stop = operations[start], start + 1
        gaps = _gaps(*operations[start : start + 2]) if stop < len(operations) else None
        while gaps and stop < len(operations) and _gaps(*operations[stop - 1 : stop + 1]) == gaps:
            stop += 1
        some, start = operations[start:stop], stop
        if gaps and isinstance(first, Copy) and _stores_short_runs(first, config):
            whole = _repeated(first, len(some), gaps)
            some = min([whole], some, key=lambda each: round(rough_cycles(each, config)))
        yield from some


def _stores_short_runs(op: Copy, config: Config) -> bool:
    run_bytes = run_of(op.target) * op.target.value_bytes
    return is_large(op.target.tensor, config) and run_bytes < BURST_CYCLES * config.memory_rate


def _gaps(first: Operation, second: Operation) -> tuple[int, ...] | None:
    """From one copy's source and target to the other's, if they are otherwise the same."""

    def form(op: Operation) -> list[object]:
        return [type(op), op.layer, *((v.tensor, v.shape, v.strides.steps) for v in op.views)]

    if not isinstance(first, Copy) or first.source.tensor is first.target.tensor:
        return None
    pairs = zip(first.views, second.views, strict=False)
    gaps = tuple(b.strides.offset - a.strides.offset for a, b in pairs)
    return gaps if form(first) == form(second) and gaps[1] > 0 else None


def _repeated(op: Copy, count: int, gaps: tuple[int, ...]) -> Copy:
    """With its axes in the target's order."""
    source, target = (
        View(v.tensor, Strides((count, *v.shape), (gap, *v.strides.steps), v.strides.offset))
        for v, gap in zip(op.views, gaps, strict=True)
    )
    axes = sorted(range(len(target.shape)), key=lambda axis: -target.strides.steps[axis])
    return dataclasses.replace(
        op, fetched=(source.transposed(axes),), target=target.transposed(axes)
    )
