"""Sines, cosines and tangents, of any float32.

An angle is first cut into whole quarter turns and a rest of at most an eighth of a turn. For a
large angle that needs many more bits of pi than a float has, so it is done in integers (Payne and
Hanek, "Radian reduction for trigonometric functions", 1983).
"""

import math
from typing import NamedTuple

from ..kernels import Expression
from . import floats, integers
from .alu import NAN, SIGN, op, select, word
from .floats import polynomial, size

_TURNS_IN_A_RADIAN = (
    0x00000000, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA,
)  # fmt: skip
"""The words of 1 / (2 * pi). The point follows the first."""


class Angle(NamedTuple):
    """``quarters * pi / 2 + rest``, negated if ``sign`` has its top bit set."""

    quarters: Expression
    rest: Expression
    sign: Expression


def in_radians(x: Expression) -> Angle:
    significand, exponent = floats.unpacked(x)
    # The size of x is significand * 2**(exponent - 150). Earlier bits only add whole turns.
    first, second, third = _bits_from(op("sub", exponent, 150 - 32))
    # What is left of a turn, in 64 bits. No float is within 2**-32 of a whole quarter turn.
    least = op("fmul", op("itof", significand), op("itof", op("shr", third, 1)))
    least = op("ftoi", op("fmul", least, 2.0**-31))
    low = op("add", op("mul", significand, second), least)
    carry = op("lt", integers.flipped(low), integers.flipped(least))
    high = op("add", op("mul", significand, first), integers.high_product(significand, second))
    # The low word is taken as signed, and so are the 30 bits below the quarters.
    high = op("sub", op("sub", high, carry), op("sra", low, 31))
    quarters = op("shr", op("add", high, 2**29), 30)
    rest = _radians(op("sub", high, op("shl", quarters, 30)), low)
    small = op("flt", size(x), math.pi / 4)
    rest = select(small, size(x), select(floats.is_finite(x), rest, NAN))
    return Angle(op("andn", quarters, small), rest, op("and", x, SIGN))


def _bits_from(place: Expression) -> list[Expression]:
    """Three words of ``_TURNS_IN_A_RADIAN``, starting at any bit."""
    table, words = _TURNS_IN_A_RADIAN, []
    for first in range(4):
        chosen = word(table[first])
        for n in range(1, len(table) - 3):
            change = table[first + n] ^ table[first + n - 1]
            chosen = op("xor", chosen, op("andn", change, op("lt", place, 32 * n)))
        words.append(chosen)
    up = op("and", place, 31)
    down = op("sub", 32, up)
    return [op("or", op("shl", words[n], up), op("shr", words[n + 1], down)) for n in range(3)]


def _radians(high: Expression, low: Expression) -> Expression:
    """Of ``high / 2**32 + low / 2**64`` turns. The largest term is exact."""
    top = floats.shortened(op("itof", high))
    rest = op("itof", op("sub", high, op("ftoi", top)))
    rest = op("fadd", rest, op("fmul", op("itof", low), 2.0**-32))
    return op("fadd", *floats.times_constant(top, rest, 2 * math.pi / 2**32))


def _in_half_turns(x: Expression) -> Angle:
    # Every float from 2**24 up is a whole number of turns.
    turned = op("fmin", size(x), 2.0**24)
    quarters = floats.nearest(op("fadd", turned, turned))
    rest = op("fmul", op("fsub", turned, op("fmul", quarters, 0.5)), math.pi)
    return Angle(op("ftoi", quarters), select(floats.is_finite(x), rest, NAN), op("and", x, SIGN))


def _sine_and_cosine(x: Expression) -> tuple[Expression, Expression]:
    """Taylor's series, for up to an eighth of a turn."""
    square = op("fmul", x, x)
    odd = polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 5)])
    even = polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    return op("fadd", x, op("fmul", op("fmul", square, odd), x)), even


def _is_odd(quarters: Expression) -> Expression:
    return op("sra", op("shl", quarters, 31), 31)


def _sine(quarters: Expression, rest: Expression) -> Expression:
    of_rest, of_complement = _sine_and_cosine(rest)
    second_half = op("and", op("shl", quarters, 30), SIGN)
    return op("xor", select(_is_odd(quarters), of_complement, of_rest), second_half)


def sine(angle: Angle) -> Expression:
    return op("xor", _sine(angle.quarters, angle.rest), angle.sign)


def cosine(angle: Angle) -> Expression:
    return _sine(op("add", angle.quarters, 1), angle.rest)


def tangent(angle: Angle) -> Expression:
    (above, below), odd = _sine_and_cosine(angle.rest), _is_odd(angle.quarters)
    ratio = floats.divide(select(odd, floats.negative(below), above), select(odd, above, below))
    return op("xor", ratio, angle.sign)


def _positive_if_zero(x: Expression) -> Expression:
    return op("andn", x, op("feq", x, 0.0))


def sinpi(x: Expression) -> Expression:
    """Of ``pi * x``. As in IEEE 754, a zero has the sign of ``x``."""
    angle = _in_half_turns(x)
    return op("xor", _positive_if_zero(_sine(angle.quarters, angle.rest)), angle.sign)


def cospi(x: Expression) -> Expression:
    return _positive_if_zero(cosine(_in_half_turns(x)))
