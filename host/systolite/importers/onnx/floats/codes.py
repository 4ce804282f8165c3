"""The last pass of a formula, which rounds a real number to a target's codes."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from systolite.ir.fixed_point import INT32_MAX
from systolite.ir.formula import Rounding, Term

from ..values import Target
from .fixed import BITS, Fixed, Reals, as_multiplier, bounded
from .masks import unmasked


def codes_of(x: Fixed, target: Target) -> tuple[Term, float]:
    """The target's codes, and the error in its steps before they were rounded."""
    x, _ = unmasked(x, 2 * target.reach)
    if len(x.parts) == 1 and (part := x.parts[0]).is_plain and part.span[1] > 2**BITS:
        # Plain integers have no bounds, but beyond these they saturate.
        most = (target.reach + np.abs(x.offset).max()) / abs(part.factor.item()) + 1
        if most < 2**BITS:
            term = part.term.clip(part.zero - math.ceil(most), part.zero + math.ceil(most))
            x = replace(x, parts=(replace(part, term=term),))
    x, addend = _apart_from_an_addend(x, target)
    zero_point, steps = target.zero_point, x.offset / target.scale
    if steps.size == 1 and abs(steps.item()) < 2**17 and steps.item() % 2 == 0:
        x, zero_point = replace(x, offset=np.zeros(())), zero_point + int(steps.item())
    term, factor, error = _one_term(x, target.scale)
    ratio = np.clip(factor / target.scale, -(2**18), 2**18)  # From there, a 1 saturates.
    saturated = 2 * 256**target.dtype.nbytes + abs(zero_point)
    multiplier, bits, slip = _multiplier(ratio, max(map(abs, term.bounds)), saturated)
    if (ratio != 1).any():
        term = term.scaled(multiplier, bits, Rounding.TIES_EVEN)
    if max(map(abs, term.bounds)) > INT32_MAX - 2**18:
        term = term.clip(-(2**18), 2**18)
    offset = zero_point if addend is None else addend + (zero_point - target.zero_point)
    return (term + offset).clip(*target.clamp), error / target.scale + slip


def _apart_from_an_addend(x: Fixed, target: Target) -> tuple[Fixed, Term | None]:
    """Of two parts, one that has the target's codes is added in the pass that scales the other.

    If their units are a shift apart, they share a pass anyway.
    """
    if len(x.parts) == 2 and all(part.is_plain for part in x.parts):
        for same, other in (x.parts, x.parts[::-1]):
            has_codes = (same.factor.item(), same.zero) == (target.scale, target.zero_point)
            fits = max(map(abs, same.span)) <= 256**target.dtype.nbytes
            if has_codes and fits and math.frexp(abs(other.factor.item()) / target.scale)[0] != 0.5:
                return replace(x, parts=(other,)), same.term
    return x, None


def _multiplier(ratio: Reals, top: int, saturated: int) -> tuple[NDArray[np.int64], int, float]:
    """Also its shift, and the error in steps. One for each channel is quicker to read as int16."""

    def of_width(width: int) -> tuple[NDArray[np.int64], int, float]:
        multiplier, bits = as_multiplier(ratio, width)
        slips = np.minimum(top, saturated / np.abs(ratio)) * np.abs(multiplier / 2**bits - ratio)
        return multiplier, bits, float(np.max(slips))

    return narrow if ratio.size > 1 and (narrow := of_width(15))[2] < 1 / 8 else of_width(30)


def _one_term(x: Fixed, step: float) -> tuple[Term, Reals, float]:
    """A term, its factor and the error. One part keeps its factors, which saves a pass."""
    if len(x.parts) == 1 and (part := x.parts[0]).table is None:
        if not x.offset.any() and (not part.zero or max(map(abs, part.span)) < INT32_MAX):
            return part.term - part.zero, part.factor, x.error
        steps = x.offset / part.factor - part.zero
        top = np.abs(steps).max() + max(map(abs, part.term.bounds))
        bits = max(BITS - math.frexp(top)[1], 0)
        tolerance = step / 1024
        if steps.size > 1 and np.abs(part.factor).max() < step / 15:
            bits, tolerance = 0, step  # Its own unit is fine enough, and may be quicker to read.
        factor = np.asarray(part.factor / 2**bits)
        if top < INT32_MAX and (error := float(np.abs(factor).max()) / 2) < tolerance:
            steps = np.rint(steps * 2**bits).astype(np.int64)
            reach = math.ceil(top) << bits
            return (
                bounded((part.term << bits) + steps, -reach, reach),
                factor,
                x.error + error,
            )
    whole = x.whole()
    return whole.centred, np.array(whole.unit), whole.error
