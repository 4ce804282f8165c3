"""Bilinear resizing in whole numbers: along each row first, and then between rows.

An enlarged image has runs of pixels that lie between the same two of the input. Those two are
picked once for the run and broadcast along it, so only the last passes have the output's size::

    input    a       b       c          picked   (a b) (b c) (c c)
    output   0   1   2   3   4   5      runs      0 1   2 3   4 5
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph
from systolite.ir.fixed_point import Integers
from systolite.ir.formula import Rounding, Term
from systolite.ir.formula.terms import narrowest
from systolite.ir.tensors import Tensor

from ..node import Node
from ..recipes import along, take, view

Finish = Callable[[Term, int], Term]
"""Makes the output's values from the blends, which have so many bits after the point."""

_ROWS, _COLS = 1, 2


@dataclass(frozen=True)
class Taps:
    """Where each output lies along one axis: ``weight / 2**bits`` past the input's ``low``."""

    low: NDArray[np.intp]
    weight: Integers
    """Zero where ``low`` is the last pixel."""
    bits: int

    @classmethod
    def at(cls, places: Integers, bits: int, length: int) -> "Taps":
        """From places with ``bits`` after the point. One beyond an end takes the pixel there."""
        low, weight = np.divmod(places.clip(0, length - 1 << bits), 1 << bits)
        while bits and not (weight & 1).any():
            weight, bits = weight >> 1, bits - 1
        return cls(low.astype(np.intp), weight, bits)


@dataclass(frozen=True)
class _Runs:
    """The same, in runs of one length. The first and the last may overhang the output."""

    picked: NDArray[np.intp]
    near: slice
    far: slice
    """Of those pixels, the one before each run and the one after it."""
    weights: Integers
    """A row for each run."""
    wanted: slice
    """The places in the runs that the output has."""

    @classmethod
    def of(cls, taps: Taps, length: int) -> "_Runs":
        count = len(taps.low)
        starts = np.flatnonzero(np.diff(taps.low)) + 1
        first = int(starts.min(initial=count))
        run = int(np.gcd.reduce(np.diff(starts))) or first
        before = -first % run
        overhang = (before, -(before + count) % run)
        low = np.pad(taps.low, overhang, mode="edge")[::run]
        weights = np.pad(taps.weight, overhang).reshape(-1, run)
        high, runs = np.minimum(low + 1, length - 1), len(low)
        wanted = slice(before, before + count)
        if not taps.bits:
            return cls(low, slice(None), slice(None), weights, wanted)
        if ((high[:-1] == low[1:]) | ~weights[:-1].any(axis=1)).all():  # Each ends at the next.
            return cls(np.append(low, high[-1]), slice(runs), slice(1, None), weights, wanted)
        return cls(np.append(low, high), slice(runs), slice(runs, None), weights, wanted)


def blend(node: Node, x: Tensor, rows: Taps, cols: Taps, y: Tensor, finish: Finish) -> Tensor:
    """Emits the layers that resize the NHWC image ``x`` to ``y``. Weights have 14 bits at most.

    ``finish`` gets the exact blends of the stored values. If those would pass 32 bits, it gets
    fewer, of which the last is set for any that were dropped, so that it still rounds rightly.
    """
    if not rows.bits and not cols.bits:
        nearest = picked(node, x, rows.low, cols.low)
        return node.emit(graph.Formula.of(finish(Term.of(nearest), 0), **node.fields(y)))
    down, across = _Runs.of(rows, x.shape[_ROWS]), _Runs.of(cols, x.shape[_COLS])
    corners = picked(node, x, down.picked, across.picked)

    def column(part: slice) -> Term:
        return Term.of(corners, lambda image: image[:, :, part, None])

    if cols.bits:
        left = column(across.near)
        lines = (column(across.far) - left) * across.weights[..., None] + (left << cols.bits)
    else:
        lines = Term.of(corners, lambda image: _repeated(image, across.weights.shape[1]))
    shape = (*corners.shape[:2], across.weights.size, x.shape[3])
    reach = [limit << cols.bits for limit in x.dtype.limits]
    wide = node.tensor(shape, dtype=narrowest((reach[0], reach[1])))
    wide = node.prepare(graph.Formula.of(lines, **node.fields(wide)))

    def row(part: slice) -> Term:
        return Term.of(wide, lambda image: image[:, part, None, across.wanted])

    near, weights = row(down.near), down.weights[..., None, None]
    if not rows.bits:
        run = down.weights.shape[1]
        total = Term.of(wide, lambda image: _repeated(image[:, :, across.wanted], run, _ROWS))
        result = finish(total, cols.bits)
    elif reach[1] << rows.bits < 2**30:
        total = (row(down.far) - near) * weights + (near << rows.bits)
        result = finish(total, cols.bits + rows.bits)
    else:
        result = finish(_with_odd_bit(near, row(down.far), weights, rows.bits), cols.bits + 1)
    if down.weights.size == y.shape[_ROWS]:
        return node.emit(graph.Formula.of(result, **node.fields(y)))
    tall = node.tensor((y.shape[0], down.weights.size, *y.shape[2:]), y)
    tall = node.prepare(graph.Formula.of(result, **node.fields(tall)))
    return node.emit(view(node.fields(y, tall), along(_ROWS, down.wanted)))


def picked(node: Node, x: Tensor, rows: NDArray[np.intp], cols: NDArray[np.intp]) -> Tensor:
    """Those rows and columns of an image."""
    for axis, indices in ((_COLS, cols), (_ROWS, rows)):
        if not np.array_equal(indices, np.arange(x.shape[axis])):
            y = node.tensor((*x.shape[:axis], len(indices), *x.shape[axis + 1 :]), x)
            [x] = map(node.prepare, take(node.fields(y, x), {axis: indices}))
    return x


def _repeated(image: NDArray, run: int, axis: int = _COLS) -> NDArray:
    shape = (*image.shape[: axis + 1], run, *image.shape[axis + 1 :])
    return np.broadcast_to(np.expand_dims(image, axis + 1), shape)


def _with_odd_bit(near: Term, far: Term, weights: Integers, bits: int) -> Term:
    """Twice the blend. It is odd where that is no whole number, as floor and ceiling differ."""
    rise = far - near
    floor, less_ceiling = (rise.scaled(each, bits, Rounding.DOWN) for each in (weights, -weights))
    return floor + (near << 1) - less_ceiling
