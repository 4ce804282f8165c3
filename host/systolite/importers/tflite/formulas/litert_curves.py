"""The logistic function and tanh that LiteRT's LSTM has: gemmlowp's method, in 16 bits.

They are ``ir.fixed_point``'s functions with 15 bits where those have 31, and take some 30 passes.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from systolite.ir.fixed_point import round_half_away
from systolite.ir.formula import Operand, Term

ALMOST_ONE = 2**15 - 1
_MOST_QUARTERS = 128
"""The exponential of less than -32 is 0."""


def s_curve(x: Term, integer_bits: int, is_tanh: ArrayLike) -> Term:
    """In Q0.15, of a number with so many bits before the point. ``is_tanh`` broadcasts."""
    is_tanh = np.asarray(is_tanh, int)
    # The same bits, read with one more before the point, are twice the value.
    decay = _exp_of_negative(x.minimum(-x), integer_bits + is_tanh)
    ratio = _two_over_one_plus(decay) - is_tanh * _fixed(1, 2)
    upper = (ratio << 1 + is_tanh).clip(-ALMOST_ONE - 1, ALMOST_ONE)
    # Below zero the curve is mirrored: about 0 for tanh, and about a half for the other.
    base = (x.clip(-1, 1) + 1).lookup([ALMOST_ONE, _fixed(0.5), 0])
    return upper * x.clip(-1, 1) + base * (1 - is_tanh)


def _fixed(value: float, integer_bits: int = 0) -> int:
    return int(round_half_away(value * 2 ** (15 - integer_bits)))


def _times(a: Term, b: Operand) -> Term:
    return a.scaled(b, 0, first=15)


def _exp_of_negative(x: Term, integer_bits: np.ndarray) -> Term:
    """Of what is below 0. A polynomial covers the last quarter, and a factor each set bit above."""
    quarter_bits = 13 - integer_bits
    d = ((x & (1 << quarter_bits) - 1) << integer_bits) - _fixed(1 / 8)
    d2 = _times(d, d)
    tail = _times(_times(d2, d2).shifted(2) + _times(d2, d), _fixed(1 / 3)) + d2
    centre = _fixed(math.exp(-1 / 8))
    result = (_times(tail.shifted(1) + d, centre) + centre).clip(0, ALMOST_ONE)
    quarters, counts = (~x >> quarter_bits).clip(0, _MOST_QUARTERS), np.arange(_MOST_QUARTERS + 1)
    for bit in range(min(int(integer_bits.max()) + 2, _MOST_QUARTERS.bit_length())):
        factors = np.where(counts >> bit & 1, _fixed(math.exp(-(2**bit) / 4)), 1 << 15)
        result = _times(quarters.lookup(factors), result)
    return result


def _two_over_one_plus(x: Term) -> Term:
    """In Q2, by three steps of Newton's method."""
    divisor = (x + ALMOST_ONE).shifted(1)
    estimate = _times(divisor, _fixed(-32 / 17, 2)) + _fixed(48 / 17, 2)
    for _ in range(3):
        error = _fixed(1, 2) - _times(divisor, estimate)
        estimate = (_times(error, estimate) << 2) + estimate
    return estimate
