"""Lets a filter look its results up as it makes them, so that a table takes no pass of its own."""

import dataclasses
from collections import defaultdict

from systolite.ir.tensors import Tensor
from systolite.ir.views import View

from ..operations import ADD_SHIFT, UNITY, Elementwise, Filter, Operation
from ..plan import Plan, Segment


def fuse_tables(plan: Plan) -> Plan:
    """It is done where nothing but the table reads what the filter makes."""
    users: dict[Tensor, list[Operation]] = defaultdict(list)
    for op in (op for segment in plan.segments for op in segment.operations):
        for view in op.views:
            users[view.tensor].append(op)
    pinned = plan.seen_by_host()

    def fused(segment: Segment) -> Segment:
        operations = {op: op for op in segment.operations}
        for op in segment.operations:
            if not isinstance(op, Elementwise) or not _only_looks_up(op):
                continue
            *makers, last = users[between := op.sources[0].tensor]
            filters = [each for each in makers if isinstance(each, Filter) and each in operations]
            is_alone = last is op and between not in pinned and 0 < len(filters) == len(makers)
            if is_alone and all(f.target.tensor is between and f.join is None for f in filters):
                for each in filters:
                    target = View(op.target.tensor, each.target.strides)
                    operations[each] = dataclasses.replace(each, target=target, table=op.table)
                del operations[op]
        return dataclasses.replace(segment, operations=tuple(operations.values()))

    return plan.with_segments(fused)


def _only_looks_up(op: Elementwise) -> bool:
    """Whether it passes one whole tensor through its table, with no arithmetic first."""
    return (
        op.table is not None
        and all(view.is_whole and not view.tensor.is_state for view in op.views)
        and (len(op.sources), op.sources[0].shape) == (1, op.target.shape)
        and (op.bias, op.zero_point, op.clamp) == (0, 0, None)
        and (op.scale.multiplier, op.scale.exponent) == (UNITY.multiplier, -ADD_SHIFT)
    )
