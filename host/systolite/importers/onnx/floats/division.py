"""Division by a number whose size is known only at run time.

That number is split into a mantissa and an exponent, so that its reciprocal has 29 good bits,
however small it is.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from systolite.ir.formula import Operand, Rounding, Term
from systolite.ir.formula.steps import KNOTS, LOOKUP_ENTRIES

from ..values import Target
from .fixed import BITS, Fixed, InexactError, Reals, Whole, bounded, times

ROUNDINGS = 2**-24
"""What the roundings within a quotient add up to, relative to its largest result."""


@dataclass(frozen=True, eq=False)
class Factor:
    """``mantissa / 2**(bits + more_bits)``."""

    mantissa: Term
    bits: Term
    more_bits: int = 0

    def of(self, term: Term, gain: float, reach: float, target: Target | None) -> Whole:
        """Its product with ``term`` and ``gain``: in the target's steps, or else in full."""
        unit = target.scale if target else reach / 2**BITS or 1.0
        fraction, exponent = math.frexp(gain / unit)
        mantissa = times(self.mantissa, fraction) if fraction != 0.5 else self.mantissa
        bits = (self.bits + (self.more_bits + (fraction == 0.5) - exponent)).clip(0, 63)
        product = term.scaled(mantissa, bits, Rounding.TIES_EVEN)
        top = math.ceil(min(reach / unit * 1.01, 2**31))
        return Whole(bounded(product, -top, top), unit)


@dataclass(frozen=True, eq=False, kw_only=True)
class Divisor:
    """A real number, by its reciprocal, which is ``inverse`` times ``gain``."""

    inverse: Factor
    gain: float = 1
    least: float
    """In size, of those that are not 0."""
    error: float = 0
    """Relative to its size."""
    is_zero: Term | None = None
    is_number: Term | None = None
    """Where it is NaN, it also counts as 0."""

    @classmethod
    def tabled(cls, term: Term, reals: Reals, first: int) -> "Divisor":
        """One for each value of the term, from ``first``."""
        is_zero = ~(np.abs(reals) > 0)
        fractions, exponents = np.frexp(1 / np.where(is_zero, 1, reals))
        mantissa, bits = (term.lookup(t, first) for t in (np.rint(fractions * 2**30), -exponents))
        return cls(
            inverse=Factor(mantissa, bits, 30),
            least=float(np.abs(reals[~is_zero]).min(initial=math.inf)),
            is_zero=term.lookup(is_zero, first) if is_zero.any() else None,
            is_number=term.lookup(~np.isnan(reals), first) if np.isnan(reals).any() else None,
        )

    @classmethod
    def of(cls, x: Whole) -> "Divisor":
        low, high = x.bounds
        if high - low < LOOKUP_ENTRIES and not x.error:
            return cls.tabled(x.term, np.arange(low, high + 1) * x.unit, low + x.zero)
        inverse = reciprocal(abs(x.centred).maximum(1) if low < 1 else x.centred)
        if low < 0:
            signs = 1 - (x.centred.less(0) << 1)
            inverse = replace(inverse, mantissa=inverse.mantissa * signs)
        least = max(low, -high, 1) * x.unit
        is_zero = x.centred.equal(0) if low <= 0 <= high else None
        error = x.error / least
        return cls(inverse=inverse, gain=1 / x.unit, least=least, error=error, is_zero=is_zero)

    @classmethod
    def root_of(cls, x: Whole) -> "Divisor":
        least = max(x.bounds[0], 1) * x.unit
        return cls(
            inverse=inverse_root(x.centred.maximum(1))[1],
            gain=x.unit**-0.5,
            least=least**0.5,
            error=x.error / least / 2,
            is_zero=x.centred.less(1) if x.bounds[0] < 1 else None,
            is_number=(~x.centred).less(0) if x.bounds[0] < 0 else None,
        )

    def into(self, a: Whole, target: Target | None) -> Fixed:
        """Only a target can take a quotient by 0. It saturates, and NaN does so below."""
        dividend, gain, inverse = a.centred, a.unit * self.gain, self.inverse
        reach = a.reach / self.least
        seen = min(reach, target.reach) if target else reach
        if self.error > 1 / 64 or (self.is_zero and (not target or a.error > a.reach * 2**-22)):
            raise InexactError
        if self.is_number:
            dividend = dividend * self.is_number
        if self.is_zero:
            dividend, gain, reach = (dividend << 1) - self.is_zero, gain / 2, math.inf
            inverse = replace(inverse, bits=inverse.bits - (self.is_zero << 10))
        error = a.error / self.least + seen * (self.error + ROUNDINGS)
        return inverse.of(dividend, gain, reach, target).fixed + Fixed(error=error * 1.02)


def product(a: Whole, b: Whole, target: Target) -> Fixed:
    """In the target's steps. The scale goes into the smaller, so the larger takes one pass."""
    a, b = sorted((a, b), key=lambda x: -math.prod(x.term.shape))
    bits, reach = max(BITS - b.top.bit_length(), 0), a.reach * b.reach
    gain, slip = a.unit * b.unit, reach * 2.0**-BITS
    fraction, exponent = math.frexp(gain / target.scale)
    if fraction == 0.5 and exponent <= bits:  # Then a shift is all that it needs.
        bits, slip = max(exponent - 1, 0), 0
    slip = min(slip, target.reach * 2.0**-bits)  # A larger result saturates.
    factor = Factor((b.term << bits) - (b.zero << bits), Term.constant(0), bits)
    error = a.reach * b.error + (b.reach + b.error) * a.error + slip
    return factor.of(a.centred, gain, reach, target).fixed + Fixed(error=error)


def inverse_root(x: Term, shift: Operand = 0) -> tuple[Term, Factor]:
    """``1 / sqrt(x << shift)``, and the mantissa whose root it took. ``x`` is positive."""
    half = ((shift - x.leading_zeros()) >> 1) + 1
    mantissa = bounded(x.scaled(2**30, (half << 1) - shift + 30, Rounding.DOWN), 2**29, 2**31 - 1)
    knots = -(2**29) / np.sqrt(np.linspace(0, 2**31, KNOTS).clip(2**29))
    negated = ((mantissa >> 7) - 2**23).interpolate(np.rint(knots), 15)
    root = (mantissa.scaled(negated.squared(29), 30) - 3 * 2**29).scaled(negated, 30)  # Newton.
    return mantissa, Factor(root, half, 44)


def split(x: Term) -> tuple[Term, Term]:
    """A positive number as ``mantissa * 2**(1 - zeros)``, where the mantissa has 31 bits."""
    zeros = x.leading_zeros()
    return bounded(x << zeros - 1, 2**30, 2**31 - 1), zeros


def reciprocal(x: Term, shift: Operand = 0) -> Factor:
    """Of ``x << shift``."""
    mantissa, zeros = split(x)
    return Factor(mantissa_reciprocal(mantissa), shift - zeros, 61)


def rough_reciprocal(x: Term, shift: Operand) -> Factor:
    """The same to 14 bits, in half the passes."""
    zeros = x.leading_zeros()
    place = ((x << zeros) >> 7) + 2**23  # The top bit has become the sign.
    return Factor(_guess(place), shift - zeros, 61)


def mantissa_reciprocal(mantissa: Term) -> Term:
    """``2**60 / mantissa``: a broken line, and one step of Newton's method."""
    guess = _guess((mantissa >> 6) - 3 * 2**23)
    return (2**30 - mantissa.scaled(guess, 31)).scaled(guess, 29)


def _guess(place: Term) -> Term:
    """The same to 14 bits, from the 24 bits of the mantissa after its first, less their middle."""
    knots = np.rint(2**45 / np.linspace(2**30, 2**31, KNOTS)).clip(0, 2**15 - 1)
    return place.interpolate(knots, 15)
