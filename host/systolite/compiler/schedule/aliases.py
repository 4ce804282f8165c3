"""Removes copies, by keeping a tensor inside the one that it is copied from or to.

A slice's reader can read the tensor that it was cut from. The maker of one input of a concatenation
can write straight into the result. A product reads and writes the heads of attention where they
lie, and so needs no transposes around it. Each is done only if the copy is all that stands between
two layers: with more readers, one dense copy may cost less than their strided reads. Gaps can also
leave the array part empty, or break another copy into short runs, so both ways are priced.
"""

import dataclasses
from collections import defaultdict

from systolite.ir.tensors import Tensor
from systolite.ir.views import View
from systolite_hdl.spec.config import Config

from ..operations import BufferProduct, Copy, Filter, Operation
from ..plan import Plan, Segment
from .copies import cycles_from_memory
from .pricing import RUN_CYCLES
from .tiles import cheapest_mapping


def alias_copies(plan: Plan) -> Plan:
    segments_of: dict[Tensor, set[int]] = defaultdict(set)
    for number, segment in enumerate(plan.segments):
        for view in (view for op in segment.operations for view in op.views):
            segments_of[view.tensor].add(number)
    pinned = plan.seen_by_host() | {t for t, found in segments_of.items() if len(found) > 1}
    return plan.with_segments(lambda segment: _without_copies(segment, pinned, plan.config))


def _without_copies(segment: Segment, pinned: set[Tensor], config: Config) -> Segment:
    operations = dict(enumerate(segment.operations))
    users: dict[Tensor, set[int]] = defaultdict(set)
    for number, op in operations.items():
        for view in op.views:
            users[view.tensor].add(number)

    for number in range(len(operations)):
        copy = operations[number]
        if not isinstance(copy, Copy):
            continue
        [source], target = copy.fetched, copy.target
        if target.tensor.is_state or source.tensor.is_constant:
            continue
        later = (operations.get(n) for n in users[source.tensor] if n > number)
        if source.tensor.is_state and any(op and op.target.tensor is source.tensor for op in later):
            continue
        for guest, home in ((target, source), _in_order(source, target, config)):
            others = {n: operations[n] for n in users[guest.tensor] if n in operations}
            del others[number]
            can_go = guest.is_whole and guest.tensor not in pinned and not guest.tensor.is_state
            if can_go and _is_link(guest, copy, others, config):
                moved = {
                    n: new for n, op in others.items() if (new := op.moved(guest.tensor, home))
                }
                if len(moved) == len(others) and (
                    sum(_cycles(op, config) for op in moved.values())
                    < sum(_cycles(op, config) for op in (copy, *others.values()))
                ):
                    operations.update(moved)
                    users[home.tensor] |= set(moved)
                    del operations[number]
                    break
    return dataclasses.replace(segment, operations=tuple(operations.values()))


def _in_order(source: View, target: View, config: Config) -> tuple[View, View]:
    """The same copy with its axes in the source's order, which shows if a transpose takes all."""
    if source.is_whole or not config.data_movement:
        return source, target
    axes = sorted(range(len(source.shape)), key=lambda axis: -source.strides.steps[axis])
    return source.transposed(axes), target.transposed(axes)


def _cycles(op: Operation, config: Config) -> float:
    """Roughly those that depend on its views' strides, if its tensors are in the buffer."""
    if isinstance(op, Copy):
        innermost = (view.strides.loops()[0] for view in op.views)
        run = min(count if step == 1 else 1 for count, step in innermost)
        by_runs = op.target.strides.size * (
            op.target.value_bytes / config.bus_bytes + RUN_CYCLES / run
        )
        return min(by_runs, cycles_from_memory(op, config)) if config.data_movement else by_runs
    if isinstance(op, Filter):
        alone = Segment(operations=(op,), residents=frozenset(view.tensor for view in op.views))
        return sum(tiling.cycles for _, tiling in cheapest_mapping(op, alone, config))
    return 0


def _is_link(guest: View, copy: Copy, others: dict[int, Operation], config: Config) -> bool:
    """Whether the tensor only passes from the copy to one layer, or from its makers to the copy.

    A transpose may also pass to several copies and products, as when one layer makes the queries,
    keys and values. Each of those can turn its own share.
    """
    writes = [op.target.tensor is guest.tensor for op in others.values()]
    if guest is copy.target:
        source, readers = copy.source, others.values()
        turns = not source.is_whole and source.strides.size == source.tensor.size
        turns &= config.data_movement and all(isinstance(r, Copy | BufferProduct) for r in readers)
        return not any(writes) and (len({op.layer for op in readers}) == 1 or turns)
    reads = (view.tensor is guest.tensor for op in others.values() for view in op.views[:-1])
    return all(writes) and not any(reads)
