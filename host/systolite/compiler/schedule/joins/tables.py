"""Lets an operation look its results up as it makes them, so that a table takes no pass."""

import dataclasses
from collections import defaultdict
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from systolite.ir.tensors import Tensor
from systolite.ir.views import View

from ...operations import (
    ADD_SHIFT,
    UNITY,
    Arithmetic,
    BufferProduct,
    Copy,
    Elementwise,
    Filter,
    Operation,
    users_of,
)
from ...plan import Plan, Segment

_CODES = np.arange(-128, 128)


def fuse_tables(plan: Plan) -> Plan:
    """Moves each table into the operation that makes its input.

    It is done where only tables read a tensor, and one's results tell those of the others.
    """
    pinned = plan.outlasting()
    return plan.with_segments(lambda segment: _fused(_hoisted(segment, pinned), pinned))


def _hoisted(segment: Segment, pinned: set[Tensor]) -> Segment:
    """Looks values up before they are copied, where fewer of them then need a pass for it.

    That is so for an upsampling, and for a concatenation of what filters make.
    """
    operations = list(segment.operations)
    users = users_of(operations)
    pending = [op for op in operations if only_looks_up(op)]
    while pending:
        table = pending.pop()
        between = table.sources[0].tensor
        copies = [
            op for op in users[between] if isinstance(op, Copy) and op.target.tensor is between
        ]
        if between in pinned or not 0 < len(copies) == len(users[between]) - 1:
            continue
        sources = list(dict.fromkeys(op.source.tensor for op in copies))
        if any(x is between or x.is_state for x in sources):
            continue
        left = (x.size for x in sources if not _is_free(x, users[x], copies, pinned))
        if sum(left) >= between.size:
            continue
        changes = _ahead_of(copies, table)
        operations = [new for op in operations for new in changes.get(op, [op])]
        users = users_of(operations)
        pending += [op for some in changes.values() for op in some if only_looks_up(op)]
    return dataclasses.replace(segment, operations=tuple(operations))


def _is_free(x: Tensor, users: list[Operation], copies: list[Copy], pinned: set[Tensor]) -> bool:
    """Whether a table on it would take no pass, were it to go before those copies."""
    others = (op for op in users if op not in copies)
    is_fused = x not in pinned and all(op.target.tensor is x and _can_look_up(op) for op in others)
    return x.is_constant or is_fused


def _ahead_of(copies: list[Copy], table: Elementwise) -> dict[Operation, list[Operation]]:
    """What replaces each of these, if every tensor that is copied is looked up first."""
    assert table.table is not None
    result, looked_up = table.target.tensor, {}
    changes: dict[Operation, list[Operation]] = {table: []}
    for op in copies:
        x, changes[op] = op.source.tensor, []
        if x not in looked_up:
            data = None if x.data is None else _entries(table.table, x.data).view(result.dtype)
            looked_up[x] = dataclasses.replace(result, shape=x.shape, data=data)
            whole = (View.of(each, (1, 1, x.size)) for each in (x, looked_up[x]))
            first = dataclasses.replace(table, sources=(next(whole),), target=next(whole))
            changes[op] += [first] * (data is None)
        source, target = View(looked_up[x], op.source.strides), View(result, op.target.strides)
        changes[op].append(dataclasses.replace(op, fetched=(source,), target=target))
    return changes


def _entries(table: NDArray[np.int8], codes: NDArray) -> NDArray[np.int8]:
    """The core takes every byte as signed."""
    return np.asarray(table[codes.astype(np.int8).astype(int) - _CODES[0]])


def _fused(segment: Segment, pinned: set[Tensor]) -> Segment:
    operations = dict(enumerate(segment.operations))
    makers: dict[Tensor, list[int]] = defaultdict(list)
    readers: dict[Tensor, list[int]] = defaultdict(list)
    for number, op in operations.items():
        makers[op.target.tensor].append(number)
        for view in op.views[:-1]:
            readers[view.tensor].append(number)

    for tensor in [each for each in makers if each in readers and each not in pinned]:
        before = [op for n in makers[tensor] if _can_look_up(op := operations[n])]
        tables = {n: op for n in readers[tensor] if only_looks_up(op := operations[n])}
        if len(before) < len(makers[tensor]) or len(tables) < len(readers[tensor]):
            continue
        for number, table in tables.items():
            others = {n: _after(table, op) for n, op in tables.items() if n != number}
            if all(others.values()):
                result = table.target.tensor
                operations.update({n: op for n, op in others.items() if op})
                for n, op in zip(makers[tensor], before, strict=True):
                    operations[n] = _looking_up(op, table)
                del operations[number]
                makers[result], readers[result] = makers[tensor], [*readers[result], *others]
                break
    return dataclasses.replace(segment, operations=tuple(operations.values()))


def _can_look_up(op: Operation) -> TypeGuard[Arithmetic]:
    """``activate16`` has no table."""
    is_joined = isinstance(op, Filter | BufferProduct) and op.join is not None
    return isinstance(op, Arithmetic) and not is_joined


def only_looks_up(op: Operation) -> TypeGuard[Elementwise]:
    """Whether it passes one whole tensor through its table, with no arithmetic first."""
    return (
        isinstance(op, Elementwise)
        and op.table is not None
        and all(view.is_whole and not view.tensor.is_state for view in op.views)
        and (len(op.sources), op.sources[0].shape) == (1, op.target.shape)
        and (op.bias, op.zero_point, op.clamp) == (0, 0, None)
        and (op.scale.multiplier, op.scale.exponent) == (UNITY.multiplier, -ADD_SHIFT)
    )


def _looking_up(op: Arithmetic, then: Elementwise) -> Arithmetic:
    """One operation for both."""
    assert then.table is not None
    table = then.table if op.table is None else _entries(then.table, op.table)
    return dataclasses.replace(op, target=View(then.target.tensor, op.target.strides), table=table)


def _after(first: Elementwise, second: Elementwise) -> Elementwise | None:
    """The second table, as one that reads the first's results. None if those lose too much."""
    assert first.table is not None
    assert second.table is not None
    table, places = np.zeros_like(second.table), first.table.astype(int) - _CODES[0]
    table[places] = second.table
    if not np.array_equal(table[places], second.table):
        return None
    source = View(first.target.tensor, second.sources[0].strides)
    return dataclasses.replace(second, sources=(source,), table=table)
