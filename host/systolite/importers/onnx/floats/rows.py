"""Softmax, norms and other functions of a row, to about float32's precision.

A row is the last axis. Given a target, a function may round to its steps, which saves a pass.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from systolite.ir.formula import Operand, Term
from systolite.ir.formula.steps import KNOTS, LOOKUP_ENTRIES

from ..values import Target
from .curves import curve
from .division import (
    ROUNDINGS,
    Factor,
    inverse_root,
    mantissa_reciprocal,
    reciprocal,
    rough_reciprocal,
    split,
)
from .fixed import BITS, Fixed, InexactError, Part, Whole, bounded, times

UNDERFLOW = 22
"""``exp(-UNDERFLOW)`` is 0 in 30 bits."""
_FINEST = 2**-16
"""The error, relative to its size, of a norm's factor in the row that varies least."""


def softmax(x: Whole, target: Target | None) -> Fixed:
    reach = min(target.reach, 1) if target else 1
    powers, sums, shift, error = _exponentials(x, target.scale / reach / 4 if target else 2**-20)
    if target and target.dtype.nbytes == 1:  # A broken line alone is fine enough.
        inverse, error = rough_reciprocal(sums, shift), error + 2**-14
    else:
        inverse = reciprocal(sums, shift)
    result = inverse.of(powers, 1, 1, target)
    return result.fixed + Fixed(error=error * reach)


def over_the_largest(x: Whole, target: Target | None) -> Fixed:
    """``exp(x - max(x))``: a softmax that is yet to be divided by its sum."""
    below = _below_largest(x)
    if not target:
        powers, error = _exponential(below, x.unit)
        return Whole(powers, 2**-30, error=error + 2 * x.error + ROUNDINGS).fixed
    last = math.ceil(max(math.log(64 / target.scale), 1) / x.unit)  # From there on, it gives 0.
    sag = (below.bounds[1] * x.unit / (KNOTS - 1)) ** 2 / 16
    if below.bounds[1] >= LOOKUP_ENTRIES and (last < LOOKUP_ENTRIES or sag > target.scale / 4):
        # That takes a pass, but brings a line's knots closer. The floor lets it store few bytes.
        below = bounded(below.maximum(0).minimum(last), 0, last)
    if below.bounds[1] >= LOOKUP_ENTRIES:
        return curve(lambda at: np.exp(-at), Whole(below, x.unit, error=2 * x.error), target)
    table = np.exp(-x.unit * np.arange(LOOKUP_ENTRIES))
    return Fixed((Part(below, np.ones(()), table=table),), error=2 * x.error)


def log_softmax(x: Whole, target: Target | None) -> Fixed:
    return (Whole(_below_largest(x), x.unit).fixed + _log_of_sum(x, target)).scaled(-1.0)


def log_sum_exp(x: Whole, target: Target | None) -> Fixed:
    return largest(x, target) + _log_of_sum(x, target)


def _log_of_sum(x: Whole, target: Target | None) -> Fixed:
    """``log(sum(exp(x - max(x))))``."""
    _, sums, shift, error = _exponentials(x, target.scale / 64 if target else 2**-20)
    mantissa, zeros = split(sums)
    exponent = Whole(bounded(shift - zeros, -2, 32), math.log(2), zero=-1, error=error)
    bits = 14 if target and target.scale > 2**-6 else 20
    return (curve(np.log, Whole(mantissa >> 1, 2**-29), bits) + exponent.fixed).whole().fixed


def logistic(x: Whole, _: Target | None) -> Fixed:
    """Far finer than a broken line, for a recurrence, in which errors add up."""
    power, error = _exponential(bounded(abs(x.centred), 0, x.top), x.unit)
    upper = mantissa_reciprocal((power + 2**30 - 1).maximum(2**30)) - 2**29
    term = upper * (1 - (x.centred.less(0) << 1))
    error = (error + x.error) / 4 + ROUNDINGS
    return Whole(bounded(term >> 1, -(2**28) - 4, 2**28 + 4), 2**-29, -(2**28), error).fixed


def normalised(x: Whole, target: Target | None, *, epsilon: float, centres: bool) -> Fixed:
    """``x / sqrt(mean(x**2) + epsilon)``. If it centres, ``x`` first loses its mean.

    An error in ``x`` matters in proportion to the row's deviation, which has no lower bound. One
    of about float32's size is not counted, as the model itself has that.
    """
    length = x.term.shape[-1]
    deviations = _deviations(x, centres)
    reach = math.sqrt(length)
    precision = max(target.scale / min(target.reach, reach) if target else 0, _FINEST)
    sums, shift = _sum_of_squares(deviations, length * epsilon / deviations.unit**2, precision)
    _, inverse = inverse_root(sums.maximum(1), shift)
    error = reach * 4 * ROUNDINGS
    if x.error > x.reach * 2**-20:
        error += x.error / x.reach * 64
    return inverse.of(deviations.term, reach, reach, target).fixed + Fixed(error=error)


def length(x: Whole, target: Target | None) -> Fixed:
    """``sqrt(sum(x**2))``."""
    deviations = _deviations(x, centres=False)
    sums, shift = _sum_of_squares(deviations, 0, _FINEST)
    square, inverse = inverse_root(sums.maximum(1), shift)
    square *= sums.minimum(1)  # A row of zeros has no inverse root, and its length is 0.
    root = math.sqrt(x.term.shape[-1])
    reach = min(target.reach, x.reach * root) if target else x.reach * root
    factor = Factor(inverse.mantissa, -inverse.bits, inverse.more_bits)
    result = factor.of(square, deviations.unit, x.reach * root, target)
    return result.fixed + Fixed(error=x.error * root + reach * 4 * ROUNDINGS)


def mean_square(x: Whole, target: Target | None) -> Fixed:
    """``mean(x**2)``. A variance is so far below the largest square that it needs a fine sum."""
    (deviations, unit, _, most_squares), count = _deviations(x, centres=False), x.term.shape[-1]
    reach = min(target.reach, x.reach**2) if target else x.reach**2
    tolerance = target.scale / 16 if target else reach / 2**BITS
    enough = max(math.frexp(tolerance / unit**2)[1] - 1, 0)
    first = most_squares.bit_length() - 30
    sums, shift = _fine_sum(deviations.squared, first, count, enough)
    factor = Factor(Term.constant(2**30), -Term.constant(shift), 30)
    error = (2 * math.sqrt(reach) + x.error) * x.error + tolerance + reach * 4 * ROUNDINGS
    return factor.of(sums, unit**2 / count, x.reach**2, target).fixed + Fixed(error=error)


def total(x: Whole, _: Target | None) -> Fixed:
    count = x.term.shape[-1]
    bits = max((x.top * count).bit_length() - BITS, 0)
    unit = x.unit * 2**bits
    error = count * (x.error + unit / 2 * (bits > 0))
    return Whole(x.centred.shifted(bits).sum(), unit, error=error).fixed


def largest(x: Whole, _: Target | None) -> Fixed:
    return Whole(x.term.max(), x.unit, x.zero, x.error).fixed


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
    lost = count * 2.0 ** (first - 31) if first <= enough else ROUNDINGS
    return powers, sums, shift, 2 * (error + x.error) + lost + ROUNDINGS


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
        fewer = ((sums >> 1) + count).leading_zeros() * -1 + (shift + 3)
        shift = bounded(fewer.maximum(least), least, max(first, least) + 2)
        sums = values(shift).sum()
        lowest -= max(29 - count.bit_length(), 1)
    return sums, shift


class _Deviations(NamedTuple):
    """From the mean or else from zero, scaled to fill their bits."""

    term: Term
    unit: float
    step: int
    """The least that matters: one of the input's, or 2**-16 of its range."""
    most_squares: int
    """What the squares of a row can add up to."""


def _deviations(x: Whole, centres: bool) -> _Deviations:
    top, count = max(x.top, *map(abs, x.term.bounds)), x.term.shape[-1]
    bits = max(BITS - top.bit_length(), 0)
    unit, step = x.unit / 2**bits, max(x.top >> 16, 1) << bits
    if not centres:
        term = (x.term << bits) - (x.zero << bits)
        return _Deviations(term, unit, step, (x.top << bits) ** 2 * count)
    dropped = max((top * count).bit_length() - 31, 0)
    mean = times(x.term.shifted(dropped).sum(), 2 ** (bits + dropped) / count)
    if dropped and count << bits + dropped < 2**31:  # The true sum is small, so it may wrap.
        mean = times(((x.term << bits) - mean).sum(), 1 / count) + mean
    span = x.bounds[1] - x.bounds[0] + 1 << bits
    term = bounded((x.term << bits) - mean, -span, span)
    return _Deviations(term, unit, step, (span // 2 + 1) ** 2 * count)  # Half are at each end.


def _sum_of_squares(
    deviations: _Deviations, floor: float, precision: float
) -> tuple[Term, Operand]:
    """``sum(deviations**2) + floor``, and the bits that it has lost.

    Its root has that relative precision even in a row that hardly varies.
    """
    if not 0 <= floor < 2.0**90:
        raise InexactError
    count, least = deviations.term.shape[-1], max(int(floor).bit_length() - BITS, 0)
    enough = math.floor(math.log2(4 * precision * (floor + deviations.step**2) / count))
    first = deviations.most_squares.bit_length() - 30
    sums, shift = _fine_sum(deviations.term.squared, first, count, enough, least)
    return sums + Term.constant(round(floor / 2**least)).scaled(1, shift - least), shift
