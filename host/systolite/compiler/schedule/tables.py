"""Lets an operation look its results up as it makes them, so that a table takes no pass."""

import dataclasses
from collections import defaultdict
from typing import TypeGuard

import numpy as np

from systolite.ir.tensors import Tensor
from systolite.ir.views import View

from ..operations import ADD_SHIFT, UNITY, Arithmetic, BufferProduct, Elementwise, Filter, Operation
from ..plan import Plan, Segment

_CODES = np.arange(-128, 128)


def fuse_tables(plan: Plan) -> Plan:
    """It is done where only tables read a tensor, and one's results tell those of the others."""
    pinned = plan.outlasting()
    return plan.with_segments(lambda segment: _fused(segment, pinned))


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
    table = then.table if op.table is None else then.table[op.table.astype(int) - _CODES[0]]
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
