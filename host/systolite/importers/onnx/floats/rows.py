"""Softmax, norms and division in integers, to about float32's precision.

Each divides by a number whose size is known only at run time. That is split into a mantissa and an
exponent, so that its reciprocal has 29 good bits, however small it is. A row is the last axis.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite.ir.formula import Operand, Rounding, Term
from systolite.ir.formula.steps import KNOTS, LOOKUP_ENTRIES

from ..values import Target
from .curves import curve
from .fixed import BITS, Fixed, InexactError, Whole, bounded, times

UNDERFLOW = 22
"""``exp(-UNDERFLOW)`` is 0 in 30 bits."""
_ROUNDINGS = 2**-24
"""What the roundings within one of these functions add up to, relative to its largest result."""


@dataclass(frozen=True, eq=False)
class _Factor:
    """``mantissa / 2**bits``."""

    mantissa: Term
    bits: Term

    def of(self, term: Term, gain: float, reach: float, target: Target | None) -> Whole:
        """Its product with ``term`` and ``gain``: in the target's steps, or else in full."""
        unit = target.scale if target else reach / 2**BITS or 1.0
        fraction, exponent = math.frexp(gain / unit)
        mantissa = times(self.mantissa, fraction) if fraction != 0.5 else self.mantissa
        bits = (self.bits + ((fraction == 0.5) - exponent)).clip(0, 63)
        product = term.scaled(mantissa, bits, Rounding.TIES_EVEN)
        top = math.ceil(min(reach / unit * 1.01, 2**31))
        return Whole(bounded(product, -top, top), unit)


def softmax(x: Whole, target: Target | None) -> Fixed:
    reach = min(target.reach, 1) if target else 1
    powers, sums, shift, error = _exponentials(x, target.scale / reach / 4 if target else 2**-20)
    inverse = _reciprocal(sums)
    result = _Factor(inverse.mantissa, inverse.bits + shift).of(powers, 1, 1, target)
    return result.fixed + Fixed(error=error * reach)


def log_softmax(x: Whole, target: Target | None) -> Fixed:
    return (Whole(_below_largest(x), x.unit).fixed + _log_of_sum(x, target)).scaled(-1.0)


def log_sum_exp(x: Whole, target: Target | None) -> Fixed:
    return largest(x, target) + _log_of_sum(x, target)


def _log_of_sum(x: Whole, target: Target | None) -> Fixed:
    """``log(sum(exp(x - max(x))))``."""
    _, sums, shift, error = _exponentials(x, target.scale / 64 if target else 2**-20)
    mantissa, zeros = _split(sums)
    exponent = Whole(bounded(shift - zeros, -2, 32), math.log(2), zero=-1, error=error)
    bits = 14 if target and target.scale > 2**-6 else 20
    return (curve(np.log, Whole(mantissa >> 1, 2**-29), bits) + exponent.fixed).whole().fixed


def logistic(x: Whole, _: Target | None) -> Fixed:
    """Far finer than a broken line, for a recurrence, in which errors add up."""
    power, error = _exponential(bounded(abs(x.centred), 0, x.top), x.unit)
    upper = _mantissa_reciprocal((power + 2**30 - 1).maximum(2**30)) - 2**29
    term = upper * (1 - (x.centred.less(0) << 1))
    error = (error + x.error) / 4 + _ROUNDINGS
    return Whole(bounded(term >> 1, -(2**28) - 4, 2**28 + 4), 2**-29, -(2**28), error).fixed


def normalised(x: Whole, target: Target | None, *, epsilon: float, centres: bool) -> Fixed:
    """``x / sqrt(mean(x**2) + epsilon)``. If it centres, ``x`` first loses its mean.

    An error in ``x`` matters in proportion to the row's deviation, which has no lower bound. One
    of about float32's size is not counted, as the model itself has that.
    """
    length = x.term.shape[-1]
    deviations, unit = _deviations(x, centres)
    _, inverse = _inverse_root(deviations, x, length * epsilon / unit**2)
    reach = math.sqrt(length)
    error = reach * 4 * _ROUNDINGS
    if x.error > x.reach * 2**-20:
        error += x.error / x.reach * 64
    return inverse.of(deviations, reach, reach, target).fixed + Fixed(error=error)


def length(x: Whole, target: Target | None) -> Fixed:
    """``sqrt(sum(x**2))``."""
    deviations, unit = _deviations(x, centres=False)
    square, inverse = _inverse_root(deviations, x, 0)
    root = math.sqrt(x.term.shape[-1])
    reach = min(target.reach, x.reach * root) if target else x.reach * root
    factor = _Factor(inverse.mantissa, 88 - inverse.bits)
    result = factor.of(square, unit, x.reach * root, target)
    return result.fixed + Fixed(error=x.error * root + reach * 4 * _ROUNDINGS)


def total(x: Whole, _: Target | None) -> Fixed:
    count = x.term.shape[-1]
    bits = max((x.top * count).bit_length() - BITS, 0)
    unit = x.unit * 2**bits
    error = count * (x.error + unit / 2 * (bits > 0))
    return Whole(x.centred.shifted(bits).sum(), unit, error=error).fixed


def largest(x: Whole, _: Target | None) -> Fixed:
    return Whole(x.term.max(), x.unit, x.zero, x.error).fixed


def quotient(a: Whole, b: Whole, target: Target | None) -> Fixed:
    """Only a target can take a quotient by 0: it saturates, and for 0 / 0 does so below."""
    low, high = b.bounds
    least = 0 if low <= 0 <= high else min(abs(low), abs(high))
    if not least and (a.error or b.error or not target):
        raise InexactError
    if high - low < LOOKUP_ENTRIES:
        fractions, exponents = np.frexp(1 / np.where(d := np.arange(low, high + 1), d, 1))
        tables = np.rint(fractions * 2**30), np.where(d, 30 - exponents, -64)
        inverse = _Factor(*(b.term.lookup(table, low + b.zero) for table in tables))
    else:
        inverse = _reciprocal(abs(b.centred).maximum(1) if low < 1 else b.centred)
        signs = 1 - (b.centred.less(0) << 1) if low < 0 else 1
        bits = inverse.bits if least else inverse.bits - (b.centred.equal(0) << 7)
        inverse = _Factor(inverse.mantissa * signs, bits)
    dividend, gain = a.centred, a.unit / b.unit
    reach = a.top * gain / least if least else math.inf
    if not least:
        dividend, gain = (dividend << 1) - b.centred.equal(0), gain / 2
    seen = min(reach, target.reach) if target else reach
    error = seen * _ROUNDINGS
    if least:
        error += (a.error + seen * b.error) / max(least * b.unit - b.error, 1e-300)
    return inverse.of(dividend, gain, reach, target).fixed + Fixed(error=error)


def quotient_by_table(a: Whole, codes: Term, divisors: NDArray, target: Target) -> Fixed:
    """By a function of an int8, such as the root of a variance, with one divisor for each code.

    Where that is 0, the dividend's sign decides, and the model too knows it only to float32.
    """
    sizes = np.abs(divisors.astype(np.float64))
    is_usual = sizes > 0  # Not a number saturates too.
    if not is_usual.any() or (not is_usual.all() and a.error > a.reach * 2**-22):
        raise InexactError
    fractions, exponents = np.frexp(1 / np.where(is_usual, divisors.astype(np.float64), 1))
    signs = np.where(np.isnan(divisors), 0, 1)
    tables = np.rint(fractions * 2**30), np.where(is_usual, 30 - exponents, -64)
    inverse = _Factor(*(codes.lookup(table, -128) for table in tables))
    dividend = a.centred * codes.lookup(signs, -128) if not signs.all() else a.centred
    dividend = (dividend << 1) - codes.lookup(~is_usual, -128)
    error = target.reach * _ROUNDINGS + a.error / sizes[is_usual].min()
    return inverse.of(dividend, a.unit / 2, math.inf, target).fixed + Fixed(error=error)


def _below_largest(x: Whole) -> Term:
    return bounded(x.term.max() - x.term, 0, x.bounds[1] - x.bounds[0])


def _exponentials(x: Whole, tolerance: float) -> tuple[Term, Term, Operand, float]:
    """``exp(x - max(x))`` in 30 bits, their sum and its shift, and a quotient's relative error."""
    powers, error = _exponential(_below_largest(x), x.unit)
    count = x.term.shape[-1]
    enough = max(math.floor(math.log2(tolerance / count)) + 31, 0)
    first = count.bit_length() - 1
    sums, shift = _fine_sum(lambda bits: powers.scaled(1, bits), first, count, enough)
    # After a second sum, the terms lose less than they do when the model adds them in float32.
    lost = count * 2.0 ** (first - 31) if first <= enough else _ROUNDINGS
    return powers, sums, shift, 2 * (error + x.error) + lost + _ROUNDINGS


def _exponential(x: Term, unit: float) -> tuple[Term, float]:
    """``exp(-x * unit)`` in 30 bits, as the product of a table's entries for each byte of ``x``.

    Also gives the error that is made in that argument.
    """
    top = min(x.bounds[1], math.ceil(UNDERFLOW / unit))
    dropped = max(top.bit_length() - 24, 0)
    count = max(math.ceil((top >> dropped).bit_length() / 8), 1)
    x, unit = (x >> dropped).clip(0, 256**count - 1), unit * 2**dropped
    tables = np.rint(np.exp(-np.outer(256.0 ** np.arange(count), np.arange(256)) * unit) * 2**30)
    power = x.lookup(tables[0])
    for n in range(1, count):
        power = (x >> 8 * n).lookup(tables[n]).scaled(power, 30)
    return bounded(power, 0, 2**30), unit * (dropped > 0)


def _fine_sum(
    values: Callable[[Operand], Term], first: int, count: int, enough: int, least: int = 0
) -> tuple[Term, Operand]:
    """A row's sum of ``values(shift)``, which have lost so many bits, and that shift.

    With the ``first``, no sum can overflow. Each sum shows how many bits the next can keep, down to
    ``least``. They go on until the shift could have come down to ``enough``.
    """
    shift = lowest = max(first, least)
    sums = values(shift).sum()
    while lowest > max(enough, least):
        spare = ((sums >> 1) + count).leading_zeros() - 3
        shift = bounded((shift - spare).maximum(least), least, max(first, least) + 2)
        sums = values(shift).sum()
        lowest -= max(28 - count.bit_length(), 1)
    return sums, shift


def _deviations(x: Whole, centres: bool) -> tuple[Term, float]:
    """From the mean or else from zero, scaled to fill their bits, and their unit."""
    top, count = max(x.top, *map(abs, x.term.bounds)), x.term.shape[-1]
    bits = max(BITS - top.bit_length(), 0)
    if not centres:
        return (x.term << bits) - (x.zero << bits), x.unit / 2**bits
    dropped = max((top * count).bit_length() - 31, 0)
    mean = times(x.term.shifted(dropped).sum(), 2 ** (bits + dropped) / count)
    if dropped and count << bits + dropped < 2**31:  # The true sum is small, so it may wrap.
        mean = times(((x.term << bits) - mean).sum(), 1 / count) + mean
    span = x.bounds[1] - x.bounds[0] + 1 << bits
    return bounded((x.term << bits) - mean, -span, span), x.unit / 2**bits


def _inverse_root(deviations: Term, x: Whole, floor: float) -> tuple[Term, _Factor]:
    """``1 / sqrt(sum(deviations**2) + floor)``, and the mantissa whose root it took.

    A row that deviates by one step of ``x``, or by 2**-16 of its range, still has 12 good bits.
    """
    if not 0 <= floor < 2.0**90:
        raise InexactError
    count, top = x.term.shape[-1], max(map(abs, deviations.bounds))
    least = max(int(floor).bit_length() - BITS, 0)
    enough = 2 * (top.bit_length() - min(x.top.bit_length(), 16)) - 12
    first = (top**2 * count).bit_length() - 30
    sums, shift = _fine_sum(deviations.squared, first, count, enough, least)
    sums = sums + Term.constant(round(floor / 2**least)).scaled(1, shift - least)
    mantissa, zeros = _split(sums.maximum(1))
    exponent = shift - zeros + 1
    mantissa = mantissa >> (exponent & 1)
    knots = 2**29 / np.sqrt(np.linspace(0, 2**31, KNOTS).clip(2**29))
    root = ((mantissa >> 7) - 2**23).interpolate(np.rint(knots), 15)
    root = (3 * 2**29 - mantissa.scaled(root.squared(29), 30)).scaled(root, 30)  # Newton's step.
    return mantissa, _Factor(root, ((exponent + 1) >> 1) + 44)


def _split(x: Term) -> tuple[Term, Term]:
    """A positive number as ``mantissa * 2**(1 - zeros)``, where the mantissa has 31 bits."""
    zeros = x.leading_zeros()
    return bounded(x << zeros - 1, 2**30, 2**31 - 1), zeros


def _reciprocal(x: Term) -> _Factor:
    mantissa, zeros = _split(x)
    return _Factor(_mantissa_reciprocal(mantissa), 61 - zeros)


def _mantissa_reciprocal(mantissa: Term) -> Term:
    """``2**60 / mantissa``: a broken line, and one step of Newton's method."""
    knots = np.rint(2**45 / np.linspace(2**30, 2**31, KNOTS)).clip(0, 2**15 - 1)
    guess = ((mantissa >> 6) - 3 * 2**23).interpolate(knots, 15)
    return (2**30 - mantissa.scaled(guess, 31)).scaled(guess, 29)
