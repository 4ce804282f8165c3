"""The last pass of a formula, which rounds a real number to a target's codes."""

import math
from dataclasses import replace

import numpy as np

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
    zero_point, steps = target.zero_point, x.offset / target.scale
    if steps.size == 1 and abs(steps.item()) < 2**17 and steps.item() % 2 == 0:
        x, zero_point = replace(x, offset=np.zeros(())), zero_point + int(steps.item())
    term, factor, error = _one_term(x, target.scale / 1024)
    ratio = np.clip(factor / target.scale, -(2**18), 2**18)  # From there, a 1 saturates.
    multiplier, bits = as_multiplier(ratio)
    top = np.minimum(max(map(abs, term.bounds)), 2**18 / np.abs(ratio))
    error = error / target.scale + np.max(top * np.abs(multiplier / 2**bits - ratio))
    if (ratio != 1).any():
        term = term.scaled(multiplier, bits, Rounding.TIES_EVEN)
    if max(map(abs, term.bounds)) > INT32_MAX - 2**18:
        term = term.clip(-(2**18), 2**18)
    return (term + zero_point).clip(*target.clamp), float(error)


def _one_term(x: Fixed, tolerance: float) -> tuple[Term, Reals, float]:
    """A term, its factor and the error. One part keeps its factors, which saves a pass."""
    if len(x.parts) == 1 and (part := x.parts[0]).table is None:
        if not x.offset.any() and (not part.zero or max(map(abs, part.span)) < INT32_MAX):
            return part.term - part.zero, part.factor, x.error
        steps = x.offset / part.factor - part.zero
        top = np.abs(steps).max() + max(map(abs, part.term.bounds))
        bits = max(BITS - math.frexp(top)[1], 0)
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
