"""Any function of one value, as a sum of broken lines. Each line is one ``interpolate``.

The first line spans all inputs. Each further one spans only those where the sum so far is too far
out, so its knots lie closer: near a kink or a pole they end up one input apart, and are exact.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from systolite.ir.formula import Term
from systolite.ir.formula.steps import KNOTS

from ..values import Target
from .fixed import Fixed, InexactError, Part, Reals, Whole

Function = Callable[[Reals], Reals]
Places = NDArray[np.int64]

_MOST_LINES = 8
_ALL = 1 << 16
"""An input with up to so many values is checked at all of them, and a wider one at a sample."""
_WIDEST = 23
"""Bits of an input that one line can span."""


@dataclass(frozen=True, eq=False)
class _Line:
    start: int
    bits: int
    """Knot ``k`` is at the input ``start + (k << bits)``."""
    stop: int
    """It is level before its start and after this."""
    knots: NDArray[np.int64]
    unit: float

    def at(self, inputs: NDArray) -> Reals:
        places = self.start + (np.arange(KNOTS) << self.bits)
        return np.interp(np.minimum(inputs, self.stop), places, self.knots * self.unit)

    def part(self, term: Term) -> Part:
        middle = self.start + (KNOTS // 2 << self.bits)
        line = (term.clip(self.start, self.stop) - middle).interpolate(self.knots, self.bits)
        return Part(line, np.array(self.unit / 2**self.bits))


@dataclass(frozen=True, eq=False)
class _Fit:
    """Some lines, and what they sum to at the inputs that are checked."""

    wanted: Function
    inputs: Places
    window: tuple[float, float]
    """Beyond this, values are not told apart."""
    seen: Reals
    middle: float
    """It is added to the lines."""
    sums: Reals
    lines: tuple[_Line, ...] = ()

    @functools.cached_property
    def errors(self) -> Reals:
        return np.abs((self.sums + self.middle).clip(*self.window) - self.seen)

    def with_line(self, span: tuple[int, int]) -> "_Fit":
        def rest(at: Reals) -> Reals:
            return self.wanted(at) - self.middle - sum(line.at(at) for line in self.lines)

        line = _line(rest, span, (int(self.inputs[0]), int(self.inputs[-1])))
        return replace(self, sums=self.sums + line.at(self.inputs), lines=(*self.lines, line))

    def refined(self, tolerance: float) -> Iterator["_Fit"]:
        """With ever more lines. If going for all the wrong inputs fails, it goes for the worst."""
        yield self
        for share in (0, 1 / 4):
            fit = self
            while len(fit.lines) < _MOST_LINES:
                levels = {tolerance, max(fit.errors.max() * share, tolerance)}
                spans = {span for level in levels for span in _spans(fit.inputs, fit.errors, level)}
                tries = map(fit.with_line, sorted(spans))
                yield (fit := min(tries, key=lambda each: (each.errors - tolerance).clip(0).sum()))


def curve(function: Function, x: Whole, aim: Target | int) -> Fixed:
    """It aims for so many good bits, or to be within a target's step, and then it may saturate."""
    target = aim if isinstance(aim, Target) else None
    low, high = target.window if target else (-math.inf, math.inf)
    margin = (high - low) / 32  # The corner where it saturates lies out of sight.

    def wanted(x: Whole, inputs: NDArray) -> Reals:
        reals = function((inputs - x.zero) * x.unit)
        return np.where(np.isnan(reals), -math.inf, reals).clip(low - margin, high + margin)

    if not np.isfinite(values := wanted(x, inputs := _sample(x))).all():
        raise InexactError
    is_wide = x.term.bounds[1] - x.term.bounds[0] > _ALL
    if isinstance(aim, Target):
        tolerance = aim.scale * (0.85 if aim.dtype.nbytes > 1 else 1 / 64 if is_wide else 1 / 4)
    else:
        tolerance = float(np.ptp(values)) * 2.0**-aim
    lost = 0.0
    if is_wide:
        x, lost = _narrowed(x, inputs, values.clip(low, high), tolerance / 64)
        values = wanted(x, inputs := _sample(x))
    seen, middle = values.clip(low, high), (values.min() + values.max()) / 2
    if np.abs(values).max() < tolerance * 2**13:  # The knots have bits to spare.
        middle = 0.0
    elif target:  # An even number of steps is added along with the zero point.
        middle = round(middle / target.scale / 2) * 2 * target.scale
    for nudge in (-x.error, x.error) if x.error else ():
        lost = max(lost, np.abs(wanted(x, inputs + nudge / x.unit).clip(low, high) - seen).max())
    tolerance = max(tolerance - lost, tolerance / 4)

    blank = _Fit(functools.partial(wanted, x), inputs, (low, high), seen, middle, 0 * seen)
    best = blank.with_line(x.term.bounds)
    for fit in best.refined(tolerance):
        if (error := fit.errors.max()) <= tolerance:
            best = fit
            break
        if error < 0.9 * best.errors.max():
            best = fit
    parts = tuple(line.part(x.term) for line in best.lines)
    return Fixed(parts, np.array(best.middle), float(best.errors.max() + lost))


def _sample(x: Whole) -> Places:
    """Evenly spread, and ever closer towards zero, where most functions bend."""
    low, high = x.term.bounds
    if high - low <= _ALL:
        return np.arange(low, high + 1)
    sizes = np.geomspace(1, max(x.top, 2), _ALL // 8)
    places = np.concatenate(
        [np.linspace(low, high, _ALL), x.zero + sizes, x.zero - sizes, [x.zero]]
    )
    return np.unique(np.rint(places).clip(low, high).astype(np.int64))


def _narrowed(x: Whole, inputs: Places, values: Reals, level: float) -> tuple[Whole, float]:
    """Without the ends where the function is level, and in few enough bits. Also the error."""
    first = max(int(np.argmax(np.abs(values - values[0]) > level)) - 1, 0)
    last = max(int(np.argmax(np.abs(values - values[-1])[::-1] > level)) - 1, 0)
    low, high = sorted((int(inputs[first]) - x.zero, int(inputs[-1 - last]) - x.zero))
    bits = max((high - low).bit_length() - _WIDEST, 0)
    term = x.centred.shifted(bits).clip(low >> bits, -(-high >> bits))
    unit = x.unit * 2**bits
    return Whole(term, unit, error=x.error + unit / 2 * (bits > 0)), 2 * level


def _spans(inputs: Places, errors: Reals, tolerance: float) -> set[tuple[int, int]]:
    """All the inputs that are too far out, and the cluster of them around the worst."""
    wrong, worst = inputs[errors > tolerance], inputs[errors.argmax()]
    gaps = np.flatnonzero(np.diff(wrong) > np.ptp(wrong) / 16) + 1
    cluster = next(each for each in np.split(wrong, gaps) if each[-1] >= worst)
    return {(int(each[0]), int(each[-1])) for each in (wrong, cluster)}


def _line(wanted: Function, span: tuple[int, int], bounds: tuple[int, int]) -> _Line:
    """One that follows ``wanted`` over the span, and is 0 at the other inputs within bounds."""
    bits = ((bounds[1] - bounds[0]) // (KNOTS - 1)).bit_length()
    start, stop = bounds
    if (finer := ((span[1] - span[0]) // (KNOTS - 8)).bit_length()) < bits:
        bits, start = finer, max(span[0] - (2 << finer), start)
        stop = min(start + (KNOTS - 2 << bits), stop)
    places = start + np.arange(KNOTS) * 2.0**bits
    values = wanted(places)
    used = (stop - start >> bits) + 2
    values[used:] = values[:used][-1]
    if bits:  # Half of each chord's sag is taken up by its ends.
        sags = (wanted(places[:-1] + 2 ** (bits - 1)) - (values[:-1] + values[1:]) / 2)[: used - 1]
        before, after = np.append(sags[0], sags), np.append(sags, sags[-1])
        values[:used] += np.where(np.abs(before) < np.abs(after), before, after) / 2
    values[0] *= start == bounds[0]
    if stop < bounds[1]:
        values[KNOTS - 2 :] = 0
    if not np.isfinite(values).all():
        raise InexactError
    unit = float(np.abs(values).max()) / (2**15 - 1) or 2.0**-100
    return _Line(start, bits, stop, np.rint(values / unit).astype(np.int64), unit)
