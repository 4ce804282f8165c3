"""The integer functions that the core lacks. They give what XLA gives, even for ``x / 0``."""

from ..kernels import Constant, Expression
from .alu import ONES, SIGN, Operand, invert, op, select


def negated_if(mask: Expression, x: Expression) -> Expression:
    return op("sub", op("xor", x, mask), mask)


def size(x: Expression) -> Expression:
    return op("max", x, op("sub", 0, x))


def clamp(x: Expression, low: Operand, high: Operand) -> Expression:
    return op("min", op("max", x, low), high)


def flipped(x: Expression) -> Expression:
    """Takes the order of uint32 to that of int32, and back."""
    return op("xor", x, SIGN)


def unsigned_to_float(x: Expression) -> Expression:
    high, low = op("itof", op("shr", x, 16)), op("itof", op("and", x, 0xFFFF))
    return op("fadd", op("fmul", high, 65536.0), low)


def float_to_unsigned(x: Expression) -> Expression:
    high = flipped(op("ftoi", op("fsub", x, 2.0**31)))
    return select(op("fle", 2.0**31, x), high, op("max", op("ftoi", x), 0))


def high_product(a: Expression, b: Expression) -> Expression:
    """The upper word of the product of two uint32s."""
    (a1, a0), (b1, b0) = ((op("shr", x, 16), op("and", x, 0xFFFF)) for x in (a, b))
    first = op("add", op("mul", a0, b1), op("shr", op("mul", a0, b0), 16))
    second = op("add", op("mul", a1, b0), op("and", first, 0xFFFF))
    return op("add", op("add", op("mul", a1, b1), op("shr", first, 16)), op("shr", second, 16))


def _long_division(a: Expression, b: Expression) -> tuple[Expression, Expression]:
    """The quotient and remainder of uint32s. If ``b`` is 0, only the remainder is right.

    The reciprocal is made a little low, so no guess is too high. The first guess has 19 right
    bits, and after the second the quotient is at most 1 short.
    """
    if isinstance(b, Constant) and b.bits.bit_count() == 1:
        return op("shr", a, b.bits.bit_length() - 1), op("and", a, b.bits - 1)
    inverse = op("fmul", op("recip", unsigned_to_float(b)), 1 - 2.0**-20)
    # Half of the quotient fits an int32.
    half = op("ftoi", op("fmul", unsigned_to_float(a), op("fmul", inverse, 0.5)))
    first = op("add", half, half)
    left = op("sub", a, op("mul", first, b))
    second = op("ftoi", op("fmul", unsigned_to_float(left), inverse))
    left = op("sub", left, op("mul", second, b))
    short = invert(op("lt", flipped(left), flipped(b)))
    return op("sub", op("add", first, second), short), op("sub", left, op("and", b, short))


def unsigned_divide(a: Expression, b: Expression) -> Expression:
    return op("or", _long_division(a, b)[0], op("eq", b, 0))


def unsigned_remainder(a: Expression, b: Expression) -> Expression:
    return _long_division(a, b)[1]


def divide(a: Expression, b: Expression) -> Expression:
    """Towards zero."""
    quotient = negated_if(op("sra", op("xor", a, b), 31), _long_division(size(a), size(b))[0])
    return select(op("eq", b, 0), ONES, quotient)


def remainder(a: Expression, b: Expression) -> Expression:
    """With the sign of ``a``."""
    return negated_if(op("sra", a, 31), _long_division(size(a), size(b))[1])
