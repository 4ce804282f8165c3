"""The float32 arithmetic that the core lacks, made from the operations that it has."""

import math
from collections.abc import Sequence

from ..kernels import Constant, Expression
from .alu import INFINITY, NAN, SIGN, Operand, as_float, invert, op, select, word

Pair = tuple[Expression, Expression]
"""Two floats whose sum stands for one number, with more bits than a float has."""


def negative(x: Expression) -> Expression:
    return op("xor", x, SIGN)


def size(x: Expression) -> Expression:
    return op("andn", x, SIGN)


def signed_like(x: Expression, magnitude: Operand) -> Expression:
    return op("or", magnitude, op("and", x, SIGN))


def is_nan(x: Expression) -> Expression:
    return invert(op("feq", x, x))


def is_finite(x: Expression) -> Expression:
    return op("flt", size(x), INFINITY)


def sign(x: Expression) -> Expression:
    return select(op("flt", 0.0, size(x)), signed_like(x, 1.0), x)


def nearest(x: Expression) -> Expression:
    """Ties go to even. From 2**23 up a float has no fraction, so adding that much rounds."""
    shift = op("and", op("flt", size(x), 2.0**23), 2.0**23)
    return signed_like(x, op("fsub", op("fadd", size(x), shift), shift))


def floor(x: Expression) -> Expression:
    return op("fsub", nearest(x), op("and", op("flt", x, nearest(x)), 1.0))


def ceil(x: Expression) -> Expression:
    return negative(floor(negative(x)))


def nearest_away(x: Expression) -> Expression:
    return signed_like(x, floor(op("fadd", size(x), 0.5 - 2.0**-25)))


def shortened(x: Operand) -> Expression:
    """Its first 12 bits. The product of two such numbers is exact."""
    return op("and", x, -(2**12))


def times_constant(high: Expression, low: Expression, factor: float) -> Pair:
    """Of ``high + low``, where ``high`` is short. The first of the two terms is exact."""
    short = shortened(factor)
    assert isinstance(short, Constant)
    rest = op("fadd", op("fmul", high, factor - as_float(short)), op("fmul", low, factor))
    return op("fmul", high, short), rest


def divide(a: Expression, b: Expression) -> Expression:
    """Within a last place, and exact where the quotient is a float.

    The first guess and ``b`` are shortened, so the residual is right without a fused multiply-add.
    """
    if isinstance(b, Constant) and abs(math.frexp(as_float(b))[0]) == 0.5:
        if abs(as_float(b)) >= 2.0**-126:
            return op("fmul", a, op("recip", b))
    # A small divisor is brought near 1, or its reciprocal and the residual could leave the range.
    scale = op("max", op("sub", 2.0**126, op("and", b, INFINITY)), 1.0)
    a, b = op("fmul", a, scale), op("fmul", b, scale)
    inverse = op("recip", b)
    rough = op("fmul", a, inverse)
    guess, high = shortened(rough), shortened(b)
    excess = op("fsub", op("fmul", guess, high), a)
    excess = op("fadd", excess, op("fmul", guess, op("fsub", b, high)))
    step = op("fmul", excess, inverse)
    # A quotient of 0, infinity or NaN is already right.
    ordinary = op("flt", size(step), op("fmul", size(rough), 2.0))
    return op("fsub", guess, op("and", step, ordinary))


def remainder(a: Expression, b: Expression) -> Expression:
    """Exact, with the sign of ``a``: a long division of the significands, 20 bits at a time.

    Each digit is only a guess, so what is left stays within twice the divisor, on either side of 0.
    It is small, so products that wrap still give it exactly.
    """
    (left, above), (divisor, exponent) = unpacked(a), unpacked(b)
    inverse = op("recip", op("itof", divisor))
    places, shift = op("sub", above, exponent), word(0)
    for _ in range(1 + math.ceil(253 / 20)):
        digit = op("ftoi", op("fmul", op("itof", left), op("add", inverse, op("shl", shift, 23))))
        left = op("sub", op("shl", left, shift), op("mul", digit, divisor))
        shift = op("min", places, 20)
        places = op("sub", places, shift)
    left = op("sub", left, divisor)
    for _ in range(3):
        left = op("add", left, op("and", divisor, op("sra", left, 31)))
    result = op("fmul", op("fmul", op("itof", left), 2.0**-23), op("shl", exponent, 23))
    result = select(op("flt", size(a), size(b)), a, signed_like(a, result))
    return select(op("and", is_finite(a), op("flt", 0.0, size(b))), result, NAN)


def unpacked(x: Expression) -> tuple[Expression, Expression]:
    """Integers ``m`` and ``e``, for which the size of ``x`` is ``m * 2**(e - 150)``."""
    exponent = op("max", op("shr", size(x), 23), 1)
    return op("sub", size(x), op("shl", op("sub", exponent, 1), 23)), exponent


def sqrt(x: Expression) -> Expression:
    """One Newton step makes the root of a square exact."""
    inverse = op("rsqrt", x)
    guess = op("fmul", x, inverse)
    step = op("fmul", op("fsub", x, op("fmul", guess, guess)), op("fmul", inverse, 0.5))
    zero_or_infinite = op("feq", op("fmul", x, 0.5), size(x))
    return select(zero_or_infinite, x, op("fadd", guess, step))


def polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    """``c0 + c1 * x + c2 * x**2 + ...``"""
    total = word(coefficients[-1])
    for each in reversed(coefficients[:-1]):
        total = op("fadd", op("fmul", total, x), each)
    return total


def one_minus_square(x: Expression) -> Expression:
    return op("fmul", op("fadd", x, 1.0), op("fsub", 1.0, x))
