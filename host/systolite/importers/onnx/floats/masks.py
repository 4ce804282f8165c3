"""Attention masks, which add values that are too large for any fixed point."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from systolite.ir.fixed_point import INT32_MAX

from .fixed import Fixed, Reals, Whole

_GIANT = 1e8
"""Beyond this in size, a value is a mask: models write those as -1e9, the lowest float, or -inf."""
_DEEP = 1e3


def for_a_softmax(x: Fixed, margin: float) -> Whole | None:
    """If it has masks: the same, with those places only ``margin`` or more below all others."""
    if shallower := _with_a_shallower_mask(x, margin):
        return shallower.whole()
    cut, limit = unmasked(x, margin)
    if limit is None:
        return None
    whole = cut.whole()  # In float32 too, a giant swallows the value that it is added to.
    steps = math.ceil(limit / whole.unit)
    return replace(whole, term=whole.centred.clip(-steps, steps), zero=0)


def unmasked(x: Fixed, margin: float) -> tuple[Fixed, float | None]:
    """With each giant cut down to what takes the sum ``margin`` beyond all other values.

    Also gives that distance from 0, if there are any giants.
    """
    rest = _with_giants(x, 0)
    if rest.reach == x.reach:
        return x, None
    return _with_giants(x, _depth(rest, margin)), rest.reach + margin


def _with_a_shallower_mask(x: Fixed, margin: float) -> Fixed | None:
    """The same for masks such as -10,000, if there are any, and all have one depth."""
    depths = [x.offset.ravel()]
    for part in x.parts:
        low, high = part.span
        is_mask = high - low <= 1 or high - low >= INT32_MAX  # Or one of any integers.
        is_mask |= len(x.parts) > 1 and bool(np.abs(part.factor).min() >= _DEEP)  # Or their codes.
        if part.table is not None and part.factor.size == 1:
            depths.append(part.table * part.factor.item())
        elif part.table is None and part.factor.size == 1 and is_mask:
            depths.append(-np.abs(part.factor).ravel())
        elif part.reach >= _DEEP:
            return None
    levels = np.concatenate(depths)
    deep = np.unique(levels[np.abs(levels) >= _DEEP].astype(np.float32))
    if len(deep) != 1 or not -_GIANT < deep[0] < 0:
        return None
    return _with_giants(x, _depth(_with_giants(x, 0, _DEEP), margin), _DEEP)


def _depth(rest: Fixed, margin: float) -> float:
    """A power of two times the scores' unit, so that their sum with a mask can keep that unit."""
    units = [abs(part.factor.item()) for part in rest.parts if part.is_plain and part.reach]
    unit = min(units, default=1)
    return unit * 2 ** math.ceil(math.log2((2 * rest.reach + margin) / unit))


def _with_giants(x: Fixed, size: float, giant: float = _GIANT) -> Fixed:
    def cut(reals: ArrayLike) -> Reals:
        return np.where(np.abs(reals) < max(giant, size), reals, np.sign(reals) * size)

    parts = []
    for part in x.parts:
        if part.table is not None and part.factor.size == 1:
            part = replace(part, table=cut(part.table * part.factor.item()), factor=np.ones(()))
        elif part.table is None and np.abs(part.factor).min() >= max(giant, size):
            term = part.term.clip(part.zero - 1, part.zero + 1)
            part = replace(part, term=term, factor=cut(part.factor))
        parts.append(part)
    return Fixed(tuple(parts), cut(x.offset), x.error)
