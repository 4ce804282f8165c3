"""Bilinear resizing in whole numbers: along each row first, and then between rows.

An enlarged image has runs of pixels that lie between the same two of the input. Those two are
picked once for the run and broadcast along it, so only the last passes have the output's size::

    input    a       b       c          picked   (a b) (b c) (c c)
    output   0   1   2   3   4   5      runs      0 1   2 3   4 5
"""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph
from systolite.ir.fixed_point import Integers
from systolite.ir.formula import Rounding, Term
from systolite.ir.formula.terms import narrowest
from systolite.ir.graph.sums import blend_taps
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Piece

from ..node import Node
from ..recipes import Fields, along, take, view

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

    def enlargement(self, length: int) -> tuple[int, bool] | None:
        """The power of two by which these enlarge an axis, and whether its pixels are centred."""
        places = self.low + self.weight / (1 << self.bits)
        for bits, centred in itertools.product(range(graph.Upsample.MOST_BITS), (False, True)):
            lows, weights = blend_taps(1 << bits, len(places), centred=centred)
            wanted = (lows + weights[:, 1] / weights.sum(axis=1)).clip(0, length - 1)
            if len(places) <= length << bits and np.array_equal(places, wanted):
                return 1 << bits, centred
        return None


@dataclass(frozen=True)
class _Runs:
    """The same, in runs of one length. The first and the last may overhang the output."""

    picked: NDArray[np.intp]
    near: slice
    far: slice
    """Of those pixels, the one before each run and the one after it."""
    weights: Integers
    """A row for each run."""
    bits: int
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
            return cls(low, slice(None), slice(None), weights, taps.bits, wanted)
        if ((high[:-1] == low[1:]) | ~weights[:-1].any(axis=1)).all():  # Each ends at the next.
            return cls(
                np.append(low, high[-1]), slice(runs), slice(1, None), weights, taps.bits, wanted
            )
        return cls(np.append(low, high), slice(runs), slice(runs, None), weights, taps.bits, wanted)


def rounded_blend(node: Node, x: Tensor, rows: Taps, cols: Taps, y: Tensor, ties: Rounding) -> None:
    """The same as :func:`blend`, for an output that keeps the scale. Ties go up or away."""
    if layer := _upsample(node, x, rows, cols, y):
        node.emit(dataclasses.replace(layer, ties_up=ties is Rounding.TIES_UP))
    else:
        blend(node, x, rows, cols, y, lambda total, bits: total.shifted(bits, ties))


def _upsample(node: Node, x: Tensor, rows: Taps, cols: Taps, y: Tensor) -> graph.Upsample | None:
    """The layer for the array, if these are the taps of one."""
    down, across = rows.enlargement(x.shape[_ROWS]), cols.enlargement(x.shape[_COLS])
    if not (down and across and x.dtype is DType.INT8 and rows.bits + cols.bits):
        return None
    factors, centred = (down[0], across[0]), (down[1], across[1])
    layer = graph.Upsample(factors=factors, centred=centred, **node.fields(y, x))
    return layer if layer.bits <= layer.MOST_BITS else None


def blend(node: Node, x: Tensor, rows: Taps, cols: Taps, y: Tensor, finish: Finish) -> Tensor:
    """Emits the layers that resize the NHWC image ``x`` to ``y``. Weights have 14 bits at most.

    ``finish`` gets the exact blends of the stored values. If those would pass 32 bits, it gets
    fewer, of which the last is set for any that were dropped, so that it still rounds rightly.
    """
    if not rows.bits and not cols.bits:
        nearest = picked(node, x, rows.low, cols.low)
        return node.emit(graph.Formula.of(finish(Term.of(nearest), 0), **node.fields(y)))
    if layer := _upsample(node, x, rows, cols, node.tensor(y.shape, dtype=DType.INT16)):
        result = finish(Term.of(node.prepare(layer)), layer.bits)
        return node.emit(graph.Formula.of(result, **node.fields(y)))
    down, across = _Runs.of(rows, x.shape[_ROWS]), _Runs.of(cols, x.shape[_COLS])
    corners = picked(node, x, down.picked, across.picked)

    def column(part: slice) -> Term:
        return Term.of(corners, lambda image: image[:, :, part, None])

    low, high = (limit << cols.bits for limit in x.dtype.limits)
    if cols.bits:
        lines = _between(column(across.near), column(across.far), across, x.dtype.limits, 1)
    else:
        lines = Term.of(corners, lambda image: _repeated(image, across.weights.shape[1]))
    shape = (*corners.shape[:2], across.weights.size, x.shape[3])
    wide = node.tensor(shape, dtype=narrowest((low, high)))
    wide = node.prepare(graph.Formula.of(lines, **node.fields(wide)))

    def row(part: slice) -> Term:
        return Term.of(wide, lambda image: image[:, part, None, across.wanted])

    if not rows.bits:
        run = down.weights.shape[1]
        total = Term.of(wide, lambda image: _repeated(image[:, :, across.wanted], run, _ROWS))
        result = finish(total, cols.bits)
    elif high << rows.bits < 2**30:
        total = _between(row(down.near), row(down.far), down, (low, high), 2)
        result = finish(total, cols.bits + rows.bits)
    else:
        result = finish(_with_odd_bit(row(down.near), row(down.far), down), cols.bits + 1)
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
            [periodic] = take(node.fields(y, x), {axis: indices})
            layers = periodic, _in_stretches(node.fields(y, x), axis, indices)
            x = node.prepare(min(layers, key=lambda layer: len(layer.pieces)))
    return x


def _in_stretches(fields: Fields, axis: int, indices: NDArray[np.intp]) -> graph.Rearrange:
    """With one copy for each stretch of neighbours."""
    [x], y = fields["inputs"], fields["output"]
    ends = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    pieces = (
        Piece.between(
            x, y, along(axis, slice(indices[a], indices[b - 1] + 1)), along(axis, slice(a, b))
        )
        for a, b in itertools.pairwise(ends)
    )
    return graph.Rearrange(pieces=tuple(pieces), **fields)


def _repeated(image: NDArray, run: int, axis: int = _COLS) -> NDArray:
    shape = (*image.shape[: axis + 1], run, *image.shape[axis + 1 :])
    return np.broadcast_to(np.expand_dims(image, axis + 1), shape)


def _between(near: Term, far: Term, runs: _Runs, limits: tuple[int, int], inner_axes: int) -> Term:
    """The blend of values within ``limits``. No clip changes one, but some halve their bytes."""

    def within(term: Term, low: int, high: int) -> Term:
        return term if narrowest((low, high)) is narrowest(term.bounds) else term.clip(low, high)

    rise, (low, high) = far - near, limits
    if runs.weights.shape[1] > 1:  # It then has a pass of its own.
        rise = within(rise, low - high, high - low)
    weights = runs.weights.reshape(*runs.weights.shape, *[1] * inner_axes)
    reach = low << runs.bits, high << runs.bits
    return within(rise * weights + within(near << runs.bits, *reach), *reach)


def _with_odd_bit(near: Term, far: Term, runs: _Runs) -> Term:
    """Twice the blend. It is odd where that is no whole number, as floor and ceiling differ."""
    rise, weights = far - near, runs.weights[..., None, None]
    floor, less_ceiling = (rise.scaled(w, runs.bits, Rounding.DOWN) for w in (weights, -weights))
    return floor + (near << 1) - less_ceiling
