"""Puts independent work between an operation and the one that waits for its results."""

import dataclasses

from ..operations import Filter, Operation
from ..plan import Plan, Segment
from .residents import used_bytes


def fill_waits(plan: Plan) -> Plan:
    """Moves a filter between one and its reader, if it depends on neither.

    Results take some 75 cycles to come through the array, in which it can do another filter. That
    makes tensors live at other times, so it is done only where all stay in the buffer.
    """
    room = plan.config.buffer_bytes - plan.slack_bytes

    def fits(segment: Segment) -> bool:
        return used_bytes(segment.lives(), segment).max() <= room

    def reordered(segment: Segment) -> Segment:
        operations = list(segment.operations)
        for time in range(len(operations) - 2):
            first, second, third = operations[time : time + 3]
            if _can_go_between(first, second, third):
                operations[time + 1 : time + 3] = third, second
        changed = dataclasses.replace(segment, operations=tuple(operations))
        return changed if fits(changed) else segment

    return plan.with_segments(reordered)


def _can_go_between(first: Operation, second: Operation, third: Operation) -> bool:
    def touches(op: Operation, other: Operation) -> bool:
        return any(view.tensor is other.target.tensor for view in op.views)

    if not all(isinstance(op, Filter) for op in (first, second, third)):
        return False
    is_free = not (touches(third, first) or touches(third, second) or touches(second, third))
    return is_free and first.layer != second.layer and touches(second, first)
