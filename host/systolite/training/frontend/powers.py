"""Powers, logarithms and the activations that are made of them, for any float32.

The core's own ``exp`` is good everywhere, and its ``log`` except near 1. ``pow`` can use neither:
an error in the logarithm is multiplied by the exponent. So it holds each number as a *pair*, the
sum of a short float and a small one.
"""

import math

from ..kernels import Constant, Expression
from . import floats
from .alu import INFINITY, NAN, SIGN, as_float, op, power, select, word
from .floats import Pair, is_finite, nearest, polynomial, shortened, signed_like, size


def _log_near_one(x: Expression) -> Expression:
    """Of ``1 + x``, for a small ``x``. That is ``2 * atanh(x / (2 + x))``."""
    ratio = op("fmul", x, op("recip", op("fadd", x, 2.0)))
    square = op("fmul", ratio, ratio)
    tail = op("fmul", square, polynomial(square, [2 / n for n in (3, 5, 7, 9)]))
    return op("fsub", x, op("fmul", ratio, op("fsub", x, tail)))


def log(x: Expression) -> Expression:
    less = op("fsub", x, 1.0)
    return select(op("flt", size(less), 0.3), _log_near_one(less), op("log", x))


def log1p(x: Expression) -> Expression:
    small = signed_like(x, _log_near_one(x))
    return select(op("flt", size(x), 0.3), small, op("log", op("fadd", x, 1.0)))


def _is_ordinary(x: Expression) -> Expression:
    return op("and", op("flt", 0.0, x), op("flt", x, INFINITY))


def _joined(large: Expression, small: Expression) -> Pair:
    high = shortened(op("fadd", large, small))
    return high, op("fsub", small, op("fsub", high, large))


def _log2_pair(x: Expression) -> Pair:
    """Of a positive, finite number, to about 30 bits."""
    tiny = op("flt", x, 2.0**-126)
    x = select(tiny, op("fmul", x, 2.0**24), x)
    exponent = op("sra", op("sub", x, math.sqrt(0.5)), 23)
    m = op("sub", x, op("shl", exponent, 23))  # From the root of 1/2 to that of 2.
    whole = op("itof", op("sub", exponent, op("and", tiny, 24)))

    # log(m) is 2 * atanh(s), where s is (m - 1) / (m + 1).
    above, below = op("fsub", m, 1.0), op("fadd", m, 1.0)
    inverse, below = op("recip", below), shortened(below)
    high = shortened(op("fmul", above, inverse))
    low = op("fsub", above, op("fmul", high, below))
    low = op("fsub", low, op("fmul", high, op("fsub", m, op("fsub", below, 1.0))))
    low = op("fmul", low, inverse)
    s = op("fadd", high, low)
    square = op("fmul", s, s)
    tail = op("fmul", op("fmul", square, s), polynomial(square, [1 / n for n in range(3, 13, 2)]))
    high, low = floats.times_constant(*_joined(high, op("fadd", low, tail)), 2 / math.log(2))

    total = shortened(op("fadd", op("fadd", high, low), whole))
    return total, op("fsub", low, op("fsub", op("fsub", total, whole), high))


def log2(x: Expression) -> Expression:
    return select(_is_ordinary(x), op("fadd", *_log2_pair(x)), op("log", x))


def _exp2_pair(high: Expression, low: Expression, rough: Expression) -> Expression:
    """2 to the power ``high + low``. Far out of range, or for NaN, only ``rough`` counts."""
    whole = nearest(op("fadd", high, low))
    high, low = floats.times_constant(*_joined(op("fsub", high, whole), low), math.log(2))
    z = op("fadd", high, low)
    tail = op("fmul", op("fmul", z, z), polynomial(z, [1 / math.factorial(n) for n in range(2, 9)]))
    first = op("fadd", high, 1.0)
    lost = op("fsub", high, op("fsub", first, 1.0))
    result = op("fadd", first, op("fadd", op("fadd", lost, low), tail))
    # 2**whole may not be a float, but each half of it is.
    count = op("ftoi", whole)
    half = op("sra", count, 1)
    for each in (half, op("sub", count, half)):
        result = op("fmul", result, op("add", op("shl", each, 23), 1.0))
    return select(op("flt", size(rough), 160.0), result, op("exp", rough))


def exp2(x: Expression) -> Expression:
    return _exp2_pair(x, word(0.0), x)


def expm1(x: Expression) -> Expression:
    small = op("fmul", polynomial(x, [1 / math.factorial(n) for n in range(1, 8)]), x)
    return select(op("flt", size(x), 0.4), small, op("fsub", op("exp", x), 1.0))


def tanh(x: Expression) -> Expression:
    terms = [1.0, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925]
    small = op("fmul", polynomial(op("fmul", x, x), terms), x)
    share = op("recip", op("fadd", op("exp", op("fadd", size(x), size(x))), 1.0))
    large = signed_like(x, op("fsub", 1.0, op("fadd", share, share)))
    return select(op("flt", size(x), 0.4), small, large)


def logistic(x: Expression) -> Expression:
    return op("recip", op("fadd", op("exp", floats.negative(x)), 1.0))


def cbrt(x: Expression) -> Expression:
    """One Newton step makes the root of a cube exact."""
    guess = op("exp", op("fmul", op("log", size(x)), 1 / 3))
    excess = op("fsub", guess, floats.divide(size(x), op("fmul", guess, guess)))
    root = signed_like(x, op("fsub", guess, op("fmul", excess, 1 / 3)))
    return select(_is_ordinary(size(x)), root, x)


def integer_power(x: Expression, exponent: int) -> Expression:
    """By squaring, as in XLA."""
    if exponent == 0:
        return word(1.0)
    result = power(x, abs(exponent), "fmul")
    return result if exponent > 0 else floats.divide(word(1.0), result)


def real_power(x: Expression, y: Expression) -> Expression:
    """``2**(y * log2(x))``, with IEEE 754's special cases."""
    if isinstance(y, Constant) and as_float(y) in (-1, 0, 1, 2, 3, 4):
        return integer_power(x, int(as_float(y)))
    high, low = _log2_pair(size(x))
    rough = op("fmul", y, select(_is_ordinary(size(x)), high, op("log", size(x))))
    low = op("fadd", op("fmul", op("fsub", y, shortened(y)), high), op("fmul", y, low))
    result = _exp2_pair(op("fmul", shortened(y), high), low, rough)
    is_one = op("or", op("feq", y, 0.0), op("feq", size(x), 1.0))
    result = select(is_one, 1.0, result)
    whole = op("feq", nearest(y), y)
    # Every float from 2**24 up is even.
    odd = op("and", op("shl", op("ftoi", op("fmin", size(y), 2.0**24)), 31), whole)
    undefined = op("andn", op("and", op("flt", x, 0.0), is_finite(x)), whole)
    return select(undefined, NAN, op("or", result, op("and", odd, op("and", x, SIGN))))
