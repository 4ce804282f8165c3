"""Changing the axes of a kernel, or its views, without changing what it means."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from ..kernels import Contract, Index, Kernel, Map, View, index_of, sources, targets, with_leaves

K = TypeVar("K", bound=Kernel)


def reduced_axes(kernel: Kernel) -> tuple[int, ...]:
    return () if isinstance(kernel, Map) else kernel.axes


def with_views(
    kernel: K,
    source: Callable[[View], View],
    target: Callable[[View], View],
    index: Callable[[Index], Index] = lambda same: same,
) -> K:
    """Replaces each view that is read, each that is written, and each bare index."""

    def read(leaf: Index | View) -> Index | View:
        return source(leaf) if isinstance(leaf, View) else index(leaf)

    if isinstance(kernel, Map):
        stores = tuple((target(view), with_leaves(value, read)) for view, value in kernel.stores)
        return replace(kernel, stores=stores)
    changes = {"target": target(kernel.target), "addend": kernel.addend and source(kernel.addend)}
    if isinstance(kernel, Contract):
        return replace(kernel, left=source(kernel.left), right=source(kernel.right), **changes)
    return replace(kernel, value=with_leaves(kernel.value, read), **changes)


def with_indices(kernel: K, change: Callable[[Index], Index], **fields: tuple[int, ...]) -> K:
    """Replaces every index. ``fields`` are the new ``shape`` and ``axes``."""

    def changed(view: View) -> View:
        return replace(view, at=change(view.at))

    return replace(with_views(kernel, changed, changed, change), **fields)


def simplified(kernel: K) -> K:
    """Without axes of length 1, and with each run of axes that every leaf walks as one made one."""
    leaves = [index_of(leaf).strides for leaf in (*targets(kernel), *sources(kernel))]
    reduced = reduced_axes(kernel)
    runs = {axis: size for axis, size in enumerate(kernel.shape) if size > 1}
    for inner in sorted(runs, key=lambda axis: [abs(each[axis]) for each in leaves]):
        for _ in range(len(runs)):
            for outer in list(runs) if inner in runs else ():
                alike = outer != inner and (outer in reduced) == (inner in reduced)
                if alike and all(each[outer] == each[inner] * runs[inner] for each in leaves):
                    runs[inner] *= runs.pop(outer)
    kept = (
        {}
        if isinstance(kernel, Map)
        else {"axes": tuple(n for n, a in enumerate(runs) if a in reduced)}
    )
    return with_indices(
        kernel,
        lambda at: replace(at, strides=tuple(at.strides[axis] for axis in runs)),
        shape=tuple(runs.values()),
        **kept,
    )


def unit_axis(view: View, among: Sequence[int] | None = None) -> int | None:
    """The last axis along which a view's words are neighbours."""
    axes = range(len(view.at.strides)) if among is None else among
    return next((axis for axis in reversed(axes) if view.at.strides[axis] == 1), None)


def transposed_axes(kernel: Kernel) -> tuple[int, int] | None:
    """For a plain copy that must cross the lanes: the target's unit axis, and the source's."""
    if isinstance(kernel, Map) and len(kernel.stores) == 1:
        target, source = kernel.stores[0]
        if isinstance(source, View):
            across, along = unit_axis(target), unit_axis(source)
            if across is not None and along is not None and abs(source.at.strides[across]) > 1:
                return across, along
    return None
