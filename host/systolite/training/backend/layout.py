"""Puts a copy in front of each kernel for any operand whose words lie along the wrong axis.

Every kernel is right with any strides. It is fast only if its lanes take neighbouring words.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from systolite_hdl.spec.training.config import TrainingConfig

from ..kernels import (
    Contract,
    Exchange,
    Index,
    Kernel,
    Loop,
    Map,
    Step,
    View,
    temporary,
    views_read,
)
from .axes import simplified, transposed_axes, unit_axis, with_views


def lay_out(steps: Sequence[Step], config: TrainingConfig) -> tuple[Step, ...]:
    found: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            found.append(replace(step, body=lay_out(step.body, config)))
        elif isinstance(step, Exchange):
            found.append(step)
        elif isinstance(step := simplified(step), Contract):
            found += _contraction(step, config)
        else:
            found += _elementwise(step, config)
    return tuple(found)


def _copy(kernel: Kernel, view: View, last: Sequence[int], lanes: int) -> tuple[Map, View]:
    """A copy of what ``kernel`` sees through ``view``, which has the ``last`` axes innermost."""
    strides = view.at.strides
    others = [axis for axis, stride in enumerate(strides) if stride and axis not in last]
    order = [*sorted(others, key=lambda axis: -abs(strides[axis])), *last]
    shape = tuple(kernel.shape[axis] for axis in order)
    target = temporary(shape, lanes)
    source = replace(view, at=replace(view.at, strides=tuple(strides[axis] for axis in order)))
    placed = dict(zip(order, target.at.strides, strict=True))
    return (
        simplified(Map(shape=shape, stores=((target, source),), name=f"layout for {kernel.name}")),
        replace(target, at=Index(tuple(placed.get(axis, 0) for axis in range(len(strides))))),
    )


def _elementwise(kernel: Kernel, config: TrainingConfig) -> Iterator[Kernel]:
    def words(view: View) -> int:
        return math.prod(n for n, s in zip(kernel.shape, view.at.strides, strict=True) if s)

    views = views_read(kernel)
    leader = kernel.stores[0][0] if isinstance(kernel, Map) else max(views, key=words, default=None)
    across = leader and unit_axis(leader)
    copies: dict[View, View] = {}
    for view in views if across is not None and not transposed_axes(kernel) else ():
        along = unit_axis(view)
        if across is not None and along is not None and abs(view.at.strides[across]) > 2:
            copy, copies[view] = _copy(kernel, view, (along, across), config.lanes)
            yield copy
    yield with_views(kernel, lambda view: copies.get(view, view), lambda view: view)


def _contraction(kernel: Contract, config: TrainingConfig) -> Iterator[Kernel]:
    """The left's lanes must run along a summed axis, and the right's along the target's."""
    kept = [axis for axis in range(len(kernel.shape)) if axis not in kernel.axes]
    across = unit_axis(kernel.target, kept)
    has_columns = any(not kernel.left.at.strides[axis] for axis in kept)
    if across is not None and has_columns and not kernel.right.at.strides[across]:
        if kernel.left.at.strides[across]:
            kernel = replace(kernel, left=kernel.right, right=kernel.left)

    left, right = kernel.left, kernel.right
    inner = max(
        kernel.axes, key=lambda axis: (left.at.strides[axis] == 1, kernel.shape[axis]), default=None
    )
    # With four sublanes or more, there is time to transpose operands on their way to the array.
    in_passing = config.sublanes >= 4 and inner is not None
    rows = [axis for axis in kept if left.at.strides[axis] and not right.at.strides[axis]]
    if inner is not None and left.at.strides[inner] != 1:
        if not in_passing or unit_axis(left, rows) is None:
            last = sorted(rows, key=kernel.shape.__getitem__)[-1:]
            copy, left = _copy(kernel, left, (*last, inner), config.lanes)
            yield copy
    if across is not None and not left.at.strides[across] and right.at.strides[across] != 1:
        if not in_passing or inner is None or right.at.strides[inner] != 1:
            last = (across,) if inner is None else (inner, across)
            copy, right = _copy(kernel, right, last, config.lanes)
            yield copy
    yield replace(kernel, left=left, right=right)
