"""Removes copies, by keeping a tensor inside the one that it is copied from or to.

A slice's readers can read the tensor that it was cut from. The maker of one input of a
concatenation can write straight into the result, where its other readers then find it. A product
reads and writes the heads of attention where they lie, and so needs no transposes around it. But
gaps can leave the array part empty, or break a transfer into short runs, so both ways are priced.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection

from systolite.ir.tensors import Tensor
from systolite.ir.views import View
from systolite_hdl.spec.config import Config

from ...operations import BufferProduct, Copy, Elementwise, Filter, IndexedCopy, Operation
from ...plan import Plan, Segment
from .costs import is_large, rough_cycles


def alias_copies(plan: Plan) -> Plan:
    pinned = plan.outlasting()
    return plan.with_segments(lambda segment: _without_copies(segment, pinned, plan.config))


def _without_copies(segment: Segment, pinned: set[Tensor], config: Config) -> Segment:
    operations = dict(enumerate(segment.operations))
    users: dict[Tensor, set[int]] = defaultdict(set)
    for number, op in operations.items():
        for view in op.views:
            users[view.tensor].add(number)

    scattered = {op.target.tensor for op in segment.operations if isinstance(op, IndexedCopy)}

    for number in range(len(operations)):
        copy = operations[number]
        if not isinstance(copy, Copy):
            continue
        [source], target = copy.fetched, copy.target
        if target.tensor.is_state or source.tensor.is_constant or source.tensor is target.tensor:
            continue
        later = (operations.get(n) for n in users[source.tensor] if n > number)
        if source.tensor.is_state and any(op and op.target.tensor is source.tensor for op in later):
            continue
        for guest, home in ((target, source), _in_order(source, target, config)):
            others = {n: operations[n] for n in users[guest.tensor] if n in operations}
            del others[number]
            can_go = guest.is_whole and guest.tensor not in pinned
            if home.tensor in scattered and guest is not target:  # Its values there may change.
                can_go &= all(op.target.tensor is guest.tensor for op in others.values())
            if can_go and _may_share(guest, copy, others.values(), config):
                moved = {
                    n: new for n, op in others.items() if (new := _moved(op, guest, home, config))
                }
                if len(moved) == len(others) and (
                    rough_cycles(moved.values(), config)
                    < rough_cycles((copy, *others.values()), config)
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


def _may_share(guest: View, copy: Copy, others: Collection[Operation], config: Config) -> bool:
    """Whether the tensor only passes between the copy and one layer, or all its users have a price.

    A transpose may also pass to several copies and products, as when one layer makes the queries,
    keys and values. Each of those can turn its own share.
    """
    writes = [op.target.tensor is guest.tensor for op in others]
    are_priced = all(isinstance(op, Filter | Elementwise | Copy) for op in others)
    if guest is copy.target:
        source = copy.source
        turns = not source.is_whole and source.strides.size == source.tensor.size
        turns &= config.data_movement and all(isinstance(r, Copy | BufferProduct) for r in others)
        return not any(writes) and (len({op.layer for op in others}) == 1 or turns or are_priced)
    reads = (view.tensor is guest.tensor for op in others for view in op.views[:-1])
    return are_priced or (all(writes) and not any(reads))


def _moved(op: Operation, guest: View, home: View, config: Config) -> Operation | None:
    """None also if it would then read and write one tensor, unless it is an add in the buffer.

    Tokens see only the ends of an access. So an ``activate`` would wait for the ``matmul`` that
    waits for it, and each load for the store before.
    """
    new = op.moved(guest.tensor, home) or _in_runs(op, home).moved(guest.tensor, home)
    if new and any(view.tensor is new.target.tensor for view in new.views[:-1]):
        return new if isinstance(op, Elementwise) and not is_large(home.tensor, config) else None
    return new


def _in_runs(op: Operation, home: View) -> Operation:
    """Values that are worked on one by one can be seen as pixels, each a run of those at home."""
    counts = [count for count, _ in reversed(home.strides.loops())]
    is_flat = all(view.strides.is_dense and view.shape == op.target.shape for view in op.views)
    if not (isinstance(op, Elementwise) and is_flat and len(counts) in (2, 3)):
        return op
    if op.target.strides.size != home.strides.size:
        return op
    shape = counts if len(counts) == 3 else (counts[0], 1, counts[1])
    *sources, target = (view.reshaped(shape) for view in op.views)
    return dataclasses.replace(op, sources=tuple(sources), target=target)
