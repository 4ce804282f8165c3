"""Real numbers in a formula's 32-bit integers, with a bound on the error.

Sums and constant factors are only noted down, and cost no pass until something needs the whole
number. Its unit is then as fine as the largest value that any input could give allows.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite.ir.fixed_point import INT32_MAX, INT32_MIN
from systolite.ir.formula import Operand, Rounding, Term

from ..values import Target

Reals = NDArray[np.float64]

BITS = 29
"""A number is scaled to fill so many. That leaves room to round, and to subtract two."""
_GIANT = 1e8
"""Beyond this in size, a value is a mask: models write those as -1e9, the lowest float, or -inf."""
_DEEP = 1e3


class InexactError(Exception):
    """Integers cannot hold these values."""


@dataclass(frozen=True, eq=False)
class Whole:
    """``(term - zero) * unit``, give or take ``error``. The unit is positive."""

    term: Term
    unit: float
    zero: int = 0
    error: float = 0

    @property
    def centred(self) -> Term:
        return self.term - self.zero

    @property
    def bounds(self) -> tuple[int, int]:
        """Of the centred term."""
        return self.term.bounds[0] - self.zero, self.term.bounds[1] - self.zero

    @property
    def top(self) -> int:
        return max(map(abs, self.bounds))

    @property
    def reach(self) -> float:
        return self.top * self.unit

    @property
    def fixed(self) -> "Fixed":
        return Fixed((Part(self.term, np.array(self.unit), self.zero),), error=self.error)


@dataclass(frozen=True, eq=False)
class Part:
    """``factor * (term - zero)``, or with a table ``factor * table[term - zero]``."""

    term: Term
    factor: Reals
    zero: int = 0
    table: Reals | None = None

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and highest number that the factor multiplies."""
        if self.table is not None:
            return self.table.min(), self.table.max()
        return self.term.bounds[0] - self.zero, self.term.bounds[1] - self.zero

    @property
    def reach(self) -> float:
        return float(np.abs(self.factor).max() * max(map(abs, self.span)))

    @property
    def is_plain(self) -> bool:
        """Whether a shift can put it in a finer unit."""
        return self.table is None and self.factor.size == 1


@dataclass(frozen=True, eq=False)
class Fixed:
    """The sum of its parts and ``offset``, give or take ``error``. They all broadcast."""

    parts: tuple[Part, ...] = ()
    offset: Reals = field(default_factory=lambda: np.zeros(()))
    error: float = 0

    @classmethod
    def constant(cls, reals: Reals) -> "Fixed":
        """Infinity becomes the largest float, which can be multiplied by 0."""
        most = float(np.finfo(np.float32).max)
        return cls(offset=np.asarray(np.clip(reals, -most, most)))

    @classmethod
    def tabled(cls, term: Term, reals: NDArray) -> "Fixed":
        """One for each value of an int8. A mask's are 0 and one other, which makes it exact."""
        table = cls.constant(reals.astype(np.float64)).offset
        if len(levels := np.unique(table[table != 0])) == 1:
            return cls((Part(term.lookup(table != 0, -128), levels.reshape(())),))
        return cls((Part(term, np.ones(()), -128, table),))

    @property
    def reach(self) -> float:
        return sum(part.reach for part in self.parts) + float(np.abs(self.offset).max())

    @property
    def bounds(self) -> tuple[float, float]:
        ends = [np.sort([part.factor * end for end in part.span], axis=0) for part in self.parts]
        low, high = (sum((each[n] for each in ends), self.offset) for n in range(2))
        return float(low.min()), float(high.max())

    def __add__(self, other: "Fixed") -> "Fixed":
        parts, offset = self.parts + other.parts, np.asarray(self.offset + other.offset)
        if len(parts) == 1 and parts[0].is_plain and offset.size == 1:
            steps = np.asarray(offset / parts[0].factor).item()
            if abs(steps) < 2**16 and steps == round(steps):  # It only moves the zero.
                parts, offset = (replace(parts[0], zero=parts[0].zero - round(steps)),), 0 * offset
        return Fixed(parts, np.asarray(offset), self.error + other.error)

    def __sub__(self, other: "Fixed") -> "Fixed":
        return self + other.scaled(-1.0)

    def __mul__(self, other: "Fixed") -> "Fixed":
        if not other.parts and not other.error:
            return self.scaled(other.offset)
        if not self.parts and not self.error:
            return other.scaled(self.offset)
        a = self.whole()
        b = a if other is self else other.whole()
        bits = max((a.top * b.top).bit_length() - BITS, 0)
        first, unit = a.centred, a.unit * b.unit * 2**bits
        error = a.reach * b.error + (b.reach + b.error) * a.error + unit / 2 * (bits > 0)
        return Whole(first.scaled(first if b is a else b.centred, bits), unit, error=error).fixed

    def __abs__(self) -> "Fixed":
        x = self.whole()
        return Whole(bounded(abs(x.centred), 0, x.top), x.unit, error=x.error).fixed

    def scaled(self, factor: ArrayLike) -> "Fixed":
        parts = tuple(replace(part, factor=np.asarray(part.factor * factor)) for part in self.parts)
        parts = tuple(part for part in parts if part.factor.any())
        error = self.error and self.error * float(np.abs(factor).max())
        return Fixed(parts, np.asarray(self.offset * factor), error)

    def maximum(self, other: "Fixed") -> "Fixed":
        if self.bounds[0] >= other.bounds[1] or other.bounds[0] >= self.bounds[1]:
            larger = max(self, other, key=lambda x: x.bounds)
            return replace(larger, error=max(self.error, other.error))
        if other.parts and not self.parts:
            return other.maximum(self)
        if len(self.parts) == 1 and self.parts[0].is_plain and not other.parts:
            difference = self - other
            if not difference.offset.any():  # The limit is one of the term's own values.
                [part] = difference.parts
                extreme = part.term.maximum if part.factor.item() > 0 else part.term.minimum
                clipped = replace(self.parts[0], term=extreme(part.zero))
                return replace(self, parts=(clipped,))
        unit = _unit((self, other), max(self.reach, other.reach))
        a, b = self.in_units(unit), other.in_units(unit)
        return Whole(a.term.maximum(b.term), unit, error=max(a.error, b.error)).fixed

    def minimum(self, other: "Fixed") -> "Fixed":
        return self.scaled(-1.0).maximum(other.scaled(-1.0)).scaled(-1.0)

    def whole(self) -> Whole:
        if len(self.parts) == 1 and (part := self.parts[0]).is_plain and not self.offset.any():
            unit, fits = part.factor.item(), max(map(abs, part.span)) < 2 << BITS
            if fits and 0 < unit < math.inf:
                return Whole(part.term, unit, part.zero, self.error)
            if fits and 0 < -unit < math.inf:
                return Whole(~part.term, -unit, ~part.zero, self.error)
        return self.in_units(_unit((self,), self.reach))

    def in_units(self, unit: float) -> Whole:
        """The unit must be coarse enough. Parts that only shift come last, to share a pass."""
        shifts = [(part, bits) for part in self.parts if (bits := _shift(part, unit)) is not None]
        steps = self.offset / unit
        roundings = float((steps != np.rint(steps)).any()) / 2
        for part, _ in shifts:
            steps = steps - part.zero * part.factor / unit
        total: Operand = np.rint(steps).astype(np.int64).astype(np.int32)  # Sums wrap alike.
        total = int(total) if np.ndim(total) == 0 else total
        for part in self.parts:
            if _shift(part, unit) is None:
                total = _in_units(part, unit) + total
                roundings += 1.5
        for part, bits in shifts:
            shifted = part.term << bits
            total = shifted + total if part.factor.item() > 0 else total - shifted
        low, high = (end / unit for end in self.bounds)
        term = bounded(Term.constant(total), round(low - roundings), round(high + roundings))
        return Whole(term, unit, error=self.error + roundings * unit)

    def unmasked(self, margin: float) -> tuple["Fixed", float | None]:
        """With each giant cut down to what takes the sum ``margin`` beyond all other values.

        Also gives that distance from 0, if there are any giants.
        """
        rest = self._with_giants(0)
        if rest.reach == self.reach:
            return self, None
        return self._with_giants(2 * rest.reach + margin), rest.reach + margin

    def with_a_shallower_mask(self, margin: float) -> "Fixed | None":
        """The same for masks such as -10,000, if there are any, and all have one depth."""
        depths = [self.offset.ravel()]
        for part in self.parts:
            low, high = part.span
            is_mask = high - low <= 1 or high - low >= INT32_MAX  # Or one of any integers.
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
        return self._with_giants(2 * self._with_giants(0, _DEEP).reach + margin, _DEEP)

    def _with_giants(self, size: float, giant: float = _GIANT) -> "Fixed":
        def cut(reals: ArrayLike) -> Reals:
            return np.where(np.abs(reals) < max(giant, size), reals, np.sign(reals) * size)

        parts = []
        for part in self.parts:
            if part.table is not None and part.factor.size == 1:
                part = replace(part, table=cut(part.table * part.factor.item()), factor=np.ones(()))
            elif part.table is None and np.abs(part.factor).min() >= max(giant, size):
                term = part.term.clip(part.zero - 1, part.zero + 1)
                part = replace(part, term=term, factor=cut(part.factor))
            parts.append(part)
        return Fixed(tuple(parts), cut(self.offset), self.error)

    def rounded(self, target: Target) -> tuple[Term, float]:
        """The target's codes, and the error in its steps before they were rounded."""
        x, _ = self.unmasked(2 * target.reach)
        if len(x.parts) == 1 and (part := x.parts[0]).is_plain and part.span[1] > 2**BITS:
            # Plain integers have no bounds, but beyond these they saturate.
            most = (target.reach + np.abs(x.offset).max()) / abs(part.factor.item()) + 1
            if most < 2**BITS:
                term = part.term.clip(part.zero - math.ceil(most), part.zero + math.ceil(most))
                x = replace(x, parts=(replace(part, term=term),))
        zero_point, steps = target.zero_point, x.offset / target.scale
        if steps.size == 1 and abs(steps.item()) < 2**17 and steps.item() % 2 == 0:
            x, zero_point = replace(x, offset=np.zeros(())), zero_point + int(steps.item())
        term, factor, error = x._one_term(target.scale / 1024)
        ratio = np.clip(factor / target.scale, -(2**18), 2**18)  # From there, a 1 saturates.
        multiplier, bits = _multiplier(ratio)
        top = np.minimum(max(map(abs, term.bounds)), 2**18 / np.abs(ratio))
        error = error / target.scale + np.max(top * np.abs(multiplier / 2**bits - ratio))
        if (ratio != 1).any():
            term = term.scaled(multiplier, bits, Rounding.TIES_EVEN)
        if max(map(abs, term.bounds)) > INT32_MAX - 2**18:
            term = term.clip(-(2**18), 2**18)
        return (term + zero_point).clip(*target.clamp), float(error)

    def _one_term(self, tolerance: float) -> tuple[Term, Reals, float]:
        """A term, its factor and the error. One part keeps its factors, which saves a pass."""
        if len(self.parts) == 1 and (part := self.parts[0]).table is None:
            if not self.offset.any() and (not part.zero or max(map(abs, part.span)) < INT32_MAX):
                return part.term - part.zero, part.factor, self.error
            steps = self.offset / part.factor - part.zero
            top = np.abs(steps).max() + max(map(abs, part.term.bounds))
            bits = max(BITS - math.frexp(top)[1], 0)
            factor = np.asarray(part.factor / 2**bits)
            if top < INT32_MAX and (error := float(np.abs(factor).max()) / 2) < tolerance:
                steps = np.rint(steps * 2**bits).astype(np.int64)
                reach = math.ceil(top) << bits
                return (
                    bounded((part.term << bits) + steps, -reach, reach),
                    factor,
                    self.error + error,
                )
        whole = self.whole()
        return whole.centred, np.array(whole.unit), whole.error


def bounded(term: Term, low: int, high: int) -> Term:
    """The same term, known to lie within tighter bounds than its steps show."""
    return replace(term, bounds=(max(low, INT32_MIN), min(high, INT32_MAX)))


def times(term: Term, factor: ArrayLike) -> Term:
    """To nearest, with 31 bits of the largest factor."""
    return term.scaled(*_multiplier(np.asarray(factor, np.float64)))


def common_unit(numbers: tuple[Fixed, ...]) -> float:
    return _unit(numbers, max(x.reach for x in numbers))


def _multiplier(factor: Reals) -> tuple[NDArray[np.int64], int]:
    if not np.isfinite(factor).all():
        raise InexactError
    bits = min(max(30 - math.frexp(np.abs(factor).max())[1], 0), 62)
    return np.rint(factor * 2**bits).clip(INT32_MIN, INT32_MAX).astype(np.int64), bits


def _unit(numbers: tuple[Fixed, ...], reach: float) -> float:
    """One in which ``reach`` fits, and in which as much as can be is exact."""
    if not math.isfinite(reach):
        raise InexactError
    finest = reach / 2**BITS or 1.0
    parts = [part for x in numbers for part in x.parts]
    plain = [part for part in parts if part.is_plain and abs(part.factor.item()) >= finest]
    if not plain:
        return finest
    coarsest = min(abs(part.factor.item()) for part in plain)
    is_exact = all(_shift(part, coarsest) is not None for part in parts)
    if is_exact and not any((x.offset % coarsest).any() for x in numbers):
        return coarsest
    unit = abs(max(plain, key=lambda part: part.reach).factor.item())
    return unit / 2 ** math.floor(math.log2(unit / finest))


def _shift(part: Part, unit: float) -> int | None:
    """The bits to the left that put a part in that unit, if any do."""
    if not part.is_plain:
        return None
    fraction, exponent = math.frexp(abs(part.factor.item()) / unit)
    return exponent - 1 if fraction == 0.5 and 0 < exponent <= 31 else None


def _in_units(part: Part, unit: float) -> Term:
    if part.table is None:
        return times(part.term - part.zero, part.factor / unit)
    if part.factor.size == 1:
        return part.term.lookup(np.rint(part.table * part.factor.item() / unit), part.zero)
    step = np.abs(part.table).max() / 2**30 or 1.0
    return times(part.term.lookup(np.rint(part.table / step), part.zero), part.factor * step / unit)
