"""The fixed-point arithmetic of int8 TFLite models, bit for bit as tflite-micro does it.

A number in format Qn is a signed 32-bit integer with ``n`` bits before the binary point, so the
integer ``x`` stands for ``x / 2**(31 - n)``. The product of a Qm and a Qn is a Q(m+n). Values are
held in int64 arrays, where a product fits before it is rounded.

The elementary functions follow the method of gemmlowp, because a better approximation would give
different bits.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Integers = NDArray[np.int64]

INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1
ALMOST_ONE = INT32_MAX
"""Q0 cannot hold 1, so its largest value stands in."""


def round_half_away(value: ArrayLike) -> NDArray:
    """The nearest whole number, with ties away from zero. ``np.rint`` takes them to even."""
    whole = np.trunc(value)
    return whole + np.trunc(2 * (value - whole))


def split_multiplier(factor: float) -> tuple[int, int]:
    """``(multiplier, exponent)`` such that ``factor`` is ``multiplier * 2**(exponent - 31)``.

    The multiplier lies in [2**30, 2**31). A factor that needs an exponent below -31 is zero.
    """
    fraction, exponent = math.frexp(factor)
    multiplier = int(round_half_away(fraction * 2**31))
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return (0, 0) if exponent < -31 else (multiplier, exponent)


def multiply(a: ArrayLike, b: ArrayLike) -> Integers:
    """The first rounding: ``a * b / 2**31`` to nearest, with ties up."""
    # Only (-1) * (-1) overflows.
    return np.minimum((_integers(a) * _integers(b) + 2**30) >> 31, INT32_MAX)


def shift_right(value: ArrayLike, bits: ArrayLike) -> Integers:
    """The second rounding: ``value / 2**bits`` to nearest, with ties away from zero."""
    value, bits = _integers(value), _integers(bits)
    half = (1 << bits) >> 1
    return np.sign(value) * ((np.abs(value) + half) >> bits)


def rescale(value: ArrayLike, multiplier: ArrayLike, exponent: ArrayLike) -> Integers:
    """``value * multiplier * 2**(exponent - 31)``, rounded twice.

    A positive exponent shifts left first, and that shift wraps at 32 bits.
    """
    exponent = _integers(exponent)
    shifted = (_integers(value) << np.maximum(exponent, 0)).astype(np.int32)
    return shift_right(multiply(shifted, multiplier), np.maximum(-exponent, 0))


def rescale_once(value: ArrayLike, multiplier: ArrayLike, exponent: ArrayLike) -> Integers:
    """``value * multiplier * 2**(exponent - 31)`` for a value of 48 bits: exact, with ties up.

    The product has 80 bits, so it is taken in two parts. A result beyond 2**37 is only as large.
    """
    value, multiplier, shift = _integers(value), _integers(multiplier), 31 - _integers(exponent)
    carried, low = np.divmod(value % 2**24 * multiplier + (1 << shift >> 1), 2**24)
    high = (value >> 24) * multiplier + carried
    whole = high.clip(-(2**38), 2**38) << 24 | low
    return np.where(shift < 24, whole >> shift, high >> np.maximum(shift - 24, 0))


def input_radius(integer_bits: int, exponent: int) -> int:
    """How large an integer can be and still fit Q``integer_bits`` once rescaled by ``exponent``."""
    return math.floor(math.ldexp(2**integer_bits - 1, 31 - integer_bits - exponent))


def exp_of_negative(x: ArrayLike, integer_bits: int) -> Integers:
    """``exp(x)`` in Q0, for ``x <= 0`` in Q``integer_bits`` (5 at most).

    ``x`` is split into a remainder in [-1/4, 0) and a whole number of quarters. A polynomial
    covers the remainder, and each set bit of the quarters multiplies it by a constant.
    """
    x = _integers(x)
    quarter = 1 << (29 - integer_bits)
    remainder = x % quarter - quarter
    quarters = (remainder - x) // quarter
    result = _exp_of_remainder(remainder << integer_bits)
    for bit in range(integer_bits + 2):
        factor = in_fixed_point(math.exp(-(2**bit) / 4))
        result = np.where((quarters >> bit) & 1, multiply(result, factor), result)
    return np.where(x == 0, ALMOST_ONE, result)


def reciprocal_of_one_plus(x: ArrayLike) -> Integers:
    """``1 / (1 + x)`` in Q0, for ``x`` in [0, 1) in Q0."""
    return _shift_left(_two_over_one_plus(x), 1)


def logistic(x: ArrayLike, integer_bits: int) -> Integers:
    """``1 / (1 + exp(-x))`` in Q0, for ``x`` in Q``integer_bits``."""
    x = _integers(x)
    upper_half = reciprocal_of_one_plus(exp_of_negative(-np.abs(x), integer_bits))
    return np.select([x > 0, x < 0], [upper_half, ALMOST_ONE - upper_half], in_fixed_point(0.5))


def tanh(x: ArrayLike, integer_bits: int) -> Integers:
    """``2 / (1 + exp(-2x)) - 1`` in Q0, for ``x`` in Q``integer_bits``."""
    x = _integers(x)
    # The same bits, read with one more before the point, are twice the value.
    decay = exp_of_negative(-np.abs(x), integer_bits + 1)
    return np.sign(x) * _shift_left(_two_over_one_plus(decay) - in_fixed_point(1, 2), 2)


def logistic_knots() -> Integers:
    """The logistic function times 65,536 at 256 steps of 1/24, as the 16-bit kernels have it."""
    knots = np.round(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
    # The reference's are one higher here, as its outputs for every int16 show.
    knots[[4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37]] += 1
    knots[[39, 40, 41, 43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103]] += 1
    knots[[112, 116, 135, 255]] += 1
    return knots


def _exp_of_remainder(x: Integers) -> Integers:
    """``exp(x)`` for ``x`` in [-1/4, 0), all in Q0: five terms of the series about -1/8."""
    d = x + in_fixed_point(1 / 8)
    d2 = multiply(d, d)
    d3 = multiply(d2, d)
    d4 = multiply(d2, d2)
    # d²/2 + d³/6 + d⁴/24, as ((d⁴/4 + d³)/3 + d²)/2
    tail = shift_right(multiply(shift_right(d4, 2) + d3, in_fixed_point(1 / 3)) + d2, 1)
    centre = in_fixed_point(math.exp(-1 / 8))
    return centre + multiply(centre, d + tail)


def _two_over_one_plus(x: ArrayLike) -> Integers:
    """``2 / (1 + x)`` in Q2, for ``x`` in [0, 1) in Q0, by three steps of Newton's method."""
    divisor = shift_right(_integers(x) + ALMOST_ONE, 1)
    # The straight line that is closest to 1/divisor between 1/2 and 1.
    estimate = in_fixed_point(48 / 17, 2) + multiply(divisor, in_fixed_point(-32 / 17, 2))
    for _ in range(3):
        error = in_fixed_point(1, 2) - multiply(divisor, estimate)
        estimate = estimate + _shift_left(multiply(estimate, error), 2)
    return estimate


def _shift_left(value: Integers, bits: int) -> Integers:
    return np.clip(value << bits, INT32_MIN, INT32_MAX)


def in_fixed_point(value: float, integer_bits: int = 0) -> int:
    """The nearest number in Q``integer_bits``."""
    return int(round_half_away(value * 2 ** (31 - integer_bits)))


def _integers(value: ArrayLike) -> Integers:
    return np.asarray(value, dtype=np.int64)
