"""Writes a function's outputs or a loop's carries, in as few kernels as it can."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from systolite.training import kernels
from systolite.training.kernels import (
    Buffer,
    Constant,
    Exchange,
    Expression,
    Index,
    Kernel,
    Loop,
    Map,
    Step,
    View,
)

from .. import costs
from ..builder import Builder
from ..values import Value


class Store(NamedTuple):
    target: Value
    value: Value
    name: str


def write_together(builder: Builder, stores: Sequence[Store]) -> None:
    """Every value is that from before any of the stores, even if it reads their targets."""
    pending = _grouped([each for each in stores if each.target.size and each.target != each.value])
    while pending:
        ready = [group for group in pending if _is_safe(group, pending)]
        if not ready:
            # Such as a swap. Copying values ends the cycle, since copies read no target.
            group = next(group for group in pending if _reads(group) & _writes(*pending))
            builder.name = group[0].name
            group[:] = [each._replace(value=builder.copy(each.value)) for each in group]
        for group in ready:
            pairs = tuple((each.target.view, each.value.expression) for each in group)
            builder.steps.append(Map(shape=group[0].target.shape, stores=pairs, name=group[0].name))
            pending.remove(group)


def _parts(group: Sequence[Store]) -> set[Expression]:
    found = kernels.nodes(*(each.value.expression for each in group))
    return {node for node in found if not isinstance(node, Constant)}


def _grouped(stores: Sequence[Store]) -> list[list[Store]]:
    """Joins stores of one shape whose values have parts in common."""

    def is_whole(part: Expression, value: Value) -> bool:
        """A broadcast part, such as a learning rate, is no reason to share a kernel."""
        indices = [kernels.index_of(leaf) for leaf in kernels.leaves(part)]
        long = [axis for axis, size in enumerate(value.shape) if size > 1]
        return all(any(at.strides[axis] for at in indices) for axis in long)

    groups: list[list[Store]] = []
    for store in stores:
        joined = [store]
        for group in [each for each in groups if each[0].target.shape == store.target.shape]:
            common = _parts(group) & _parts(joined)
            values = [each.value.expression for each in group + joined]
            if any(is_whole(part, store.value) for part in common) and len(values) <= 8:
                if costs.fits(*values):
                    groups.remove(group)
                    joined = group + joined
        groups.append(joined)
    return groups


def _reads(group: list[Store]) -> set[Buffer]:
    return {part.buffer for part in _parts(group) if isinstance(part, View)}


def _writes(*groups: list[Store]) -> set[Buffer]:
    return {each.target.view.buffer for group in groups for each in group}


def _is_safe(group: list[Store], pending: list[list[Store]]) -> bool:
    """Whether it overwrites nothing that is still to be read."""
    written, own = _writes(group), {each.target.view for each in group}
    elsewhere = [part for part in _parts(group) if isinstance(part, View) and part not in own]
    if any(part.buffer in written for part in elsewhere):
        return False
    return not any(written & _reads(other) for other in pending if other is not group)


def without_dead_kernels(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Folding can leave a temporary that nothing reads."""

    def pruned(steps: Sequence[Step], read: set[Buffer]) -> tuple[Step, ...]:
        kept: list[Step] = []
        for step in steps:
            if isinstance(step, Loop):
                if body := pruned(step.body, read):
                    kept.append(replace(step, body=body))
            elif any(view.buffer.external or view.buffer in read for view in kernels.targets(step)):
                kept.append(step)
        return tuple(kept)

    left = pruned(steps, kernels.buffers_read(steps))
    return left if left == tuple(steps) else without_dead_kernels(left)


def without_last_copies(steps: Sequence[Step]) -> tuple[Step, ...]:
    """A result that is only copied, to an output or for an exchange, goes straight there."""
    readers: dict[Buffer, list[Kernel | Exchange]] = {}
    writers: dict[Buffer, list[Kernel | Exchange]] = {}
    for kernel in kernels.kernels(steps):
        for buffer in kernels.buffers_read([kernel]):
            readers.setdefault(buffer, []).append(kernel)
        for view in kernels.targets(kernel):
            writers.setdefault(view.buffer, []).append(kernel)

    left = list(steps)
    sent = kernels.buffers_read([each for each in steps if isinstance(each, Exchange)])
    for step in steps:
        match step:
            case Map(stores=[(target, View(buffer) as source)]) if (
                target.buffer.external or target.buffer in sent
            ):
                if len(readers[buffer]) == len(writers.get(buffer, ())) == 1:
                    (writer,) = writers[buffer]
                    direct = _redirected(writer, step, source.at, target)
                    if direct and writer in left:
                        left[left.index(writer)] = direct
                        left.remove(step)
    return tuple(left)


def _redirected(writer: Kernel | Exchange, copy: Map, source: Index, target: View) -> Step | None:
    """None unless the copy takes every word, with axes that are at most reordered."""
    written, *more = kernels.targets(writer)
    if more or written.at.offset != source.offset:
        return None
    if isinstance(writer, Exchange):
        if copy.size != writer.size or source.strides != target.at.strides:
            return None
        return replace(
            writer, parts=(writer.parts[0]._replace(target=View(target.buffer, written.at)),)
        )
    moves = {
        (size, stride): new
        for size, stride, new in zip(copy.shape, source.strides, target.at.strides, strict=True)
        if size > 1
    }
    axes = list(zip(writer.shape, written.at.strides, strict=True))
    copied = [pair for pair in zip(copy.shape, source.strides, strict=True) if pair[0] > 1]
    if sorted(copied) != sorted(pair for pair in axes if pair[1]):
        return None
    view = View(target.buffer, Index(tuple(moves.get(pair, 0) for pair in axes)))
    if isinstance(writer, Map):
        return replace(writer, stores=((view, writer.stores[0][1]),))
    return replace(writer, target=view)
