"""Real numbers in a formula's 32-bit integers, with a bound on the error.

Sums and constant factors are only noted down, and cost no pass until something needs the whole
number. Its unit is then as fine as the largest value that any input could give allows.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite.ir.fixed_point import INT32_MAX, INT32_MIN
from systolite.ir.formula import Operand, Term

Reals = NDArray[np.floating]

BITS = 29
"""A number is scaled to fill so many. That leaves room to round, and to subtract two."""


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

    def scaled(self, factor: Reals | float) -> "Fixed":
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

    def as_one_part(self) -> "Fixed":
        """A factor for each channel then takes one pass, and not one for each part."""
        return self.whole().fixed if len(self.parts) > 1 else self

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


def bounded(term: Term, low: int, high: int) -> Term:
    """The same term, known to lie within tighter bounds than its steps show."""
    return replace(term, bounds=(max(low, INT32_MIN), min(high, INT32_MAX)))


def times(term: Term, factor: ArrayLike) -> Term:
    """To nearest, with 31 bits of the largest factor."""
    return term.scaled(*as_multiplier(np.asarray(factor, np.float64)))


def common_unit(numbers: tuple[Fixed, ...]) -> float:
    return _unit(numbers, max(x.reach for x in numbers))


def as_multiplier(factor: Reals, width: int = 30) -> tuple[NDArray[np.int64], int]:
    if not np.isfinite(factor).all():
        raise InexactError
    bits = min(max(width - math.frexp(np.abs(factor).max())[1], 0), 62)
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
