"""Softmax with a 16-bit output, and the logarithm of softmax, over the last axis."""

import math

import numpy as np

from systolite.ir import fixed_point
from systolite.ir.fixed_point import INT32_MAX, Integers, in_fixed_point
from systolite.ir.formula import Rounding, Term, select
from systolite.ir.formula.fixed import multiply, reciprocal
from systolite.ir.graph import Scale, Softmax
from systolite.ir.tensors import DType

from .tables import Range, exp, interpolated, knots

_SUM_BITS = 12
"""Bits before the point in the sum of the exponentials of 8-bit values."""
_LOG_STEP_BITS = 4
"""Bits after the point in the output of the logarithm."""
SPAN_OF_16_BITS = 10
"""An exponential of 16 bits is tabulated from minus this to 0."""


def softmax_of_16_bits(x: Term, scale: Scale, real: type[np.floating]) -> Term:
    """In Q0.15. ``scale`` spreads a difference over the table, which is made in type ``real``."""
    low, high = DType.INT16.limits
    step = real(1) / (high - low)
    unit = Range(2 * step)
    decay = knots(exp, Range(real(SPAN_OF_16_BITS) / (high - low), high), unit)
    inverse = knots(lambda fraction: 1 / (1 + fraction), Range(step, low), unit)

    below = (x - x.max()).rescaled(scale.multiplier, scale.exponent)
    terms = interpolated((below + high).clip(low, high), decay)
    total, zeros = _normalised_sum(terms)
    fraction = (total.shifted(14, Rounding.TIES_UP) - (3 << 15)).clip(low, high)
    return terms.scaled(interpolated(fraction, inverse), 31 - zeros).clip(0, high)


def softmax_of_8_bits(x: Term, scale: Scale) -> Term:
    """In 65,536ths, from the lowest int16. ``scale`` is that of a :class:`Softmax`."""
    low, high = DType.INT16.limits
    terms = (x.max() - x).lookup(_exponentials(scale))
    total, zeros = _normalised_sum(terms.shifted(_SUM_BITS))
    shares = terms.scaled(reciprocal(total), _SUM_BITS + 15 - zeros, Rounding.TIES_AWAY, first=31)
    return (shares + low).clip(low, high)


def log_softmax(x: Term, scale: Scale) -> Term:
    """Of 8 bits, in sixteenths, with 0 at the highest int8."""
    low, high = DType.INT8.limits
    below = x.max() - x
    total, zeros = _normalised_sum(below.lookup(_exponentials(scale)).shifted(_SUM_BITS))
    arguments, in_range = _arguments(scale)
    off_scale = in_fixed_point(-17, Softmax.INPUT_BITS)
    logs = below.lookup(np.where(in_range, arguments, off_scale).clip(off_scale))
    steps = (logs - _log(total, zeros)).shifted(31 - Softmax.INPUT_BITS - _LOG_STEP_BITS)
    return (steps + high).clip(low, high)


def _arguments(scale: Scale) -> tuple[Integers, np.ndarray]:
    """For each distance below the largest value: that in Q5, and whether Q5 can hold it."""
    below = np.arange(256)
    in_range = below <= fixed_point.input_radius(Softmax.INPUT_BITS, int(scale.exponent))
    return fixed_point.rescale(-below * in_range, scale.multiplier, scale.exponent), in_range


def _exponentials(scale: Scale) -> Integers:
    arguments, in_range = _arguments(scale)
    return fixed_point.exp_of_negative(arguments, Softmax.INPUT_BITS) * in_range


def _normalised_sum(terms: Term) -> tuple[Term, Term]:
    """The sum, shifted so that bit 30 is its top one, and the zeros that it had in 32 bits.

    A long row of like values passes 31 bits, where the reference overflows. Its terms then lose
    low bits before they are summed.
    """
    total, length = terms.sum(), terms.shape[-1]
    lost = Term.constant(0)
    if spare := (terms.bounds[1] * length >> 31).bit_length():
        coarse = terms.shifted(spare + 1).sum()
        is_over = Term.constant((INT32_MAX >> spare + 1) - length).less(coarse)
        total, lost = select(is_over, coarse, total), is_over * (spare + 1)
    zeros = total.leading_zeros()
    return total << zeros - 1, zeros - lost


def _log(total: Term, zeros: Term) -> Term:
    """The logarithm in Q5 of a sum in Q12, which is given as :func:`_normalised_sum` has it.

    The sum is taken to within a quarter of an octave of 2^-1/4, where a rational function serves.
    """
    root = 2**0.25
    lowered = multiply(total, in_fixed_point(math.sqrt(0.5)))
    is_low = lowered.less(2**30)
    x = select(is_low, lowered << 1, total)
    octaves = (_SUM_BITS + 1 - zeros << 25) - (is_low << 24) - (1 << 23)

    centre = in_fixed_point(1 / root)
    mean = (x - centre).shifted(1, Rounding.TIES_UP) + centre
    gap = x - centre << 1
    square = multiply(gap, gap)
    above = multiply(multiply(gap, square), in_fixed_point(11 / 240 * root)) + multiply(gap, x)
    series = multiply(square, in_fixed_point(root / 20)) + gap + in_fixed_point(2 / root - root)
    below = multiply(mean, series) + multiply(gap, in_fixed_point(root / 4))
    ratio = multiply(above.shifted(6), reciprocal((below >> 1) + 2**30))
    return multiply(octaves, in_fixed_point(math.log(2))) + ratio << 1
