"""Quotients, square roots and inverse square roots of integers."""

import numpy as np

from systolite.ir.fixed_point import INT32_MAX, Integers, in_fixed_point
from systolite.ir.formula import Rounding, Term, select
from systolite.ir.formula.fixed import multiply, reciprocal
from systolite.ir.graph import Scale

_ROOT_KNOTS = np.rint((np.sqrt(np.arange(513).clip(128) * 128) - 192) * 510)
"""Square roots from 2^14 to 2^16, spread over int16."""


def quotient(a: Term, b: Term, scale: Scale) -> Term:
    """``scale * a / b``. Where ``b`` is 0, it is larger than any 16-bit output, unless ``a`` is."""
    size = abs(b)
    zeros = size.maximum(1).leading_zeros()
    inverse = reciprocal(size.maximum(1) << zeros - 1)
    a = a * (1 - (b.less(0) << 1))
    room = (a.maximum(~a).leading_zeros() - 1).minimum(30)
    bits = (room + (31 - int(scale.exponent) - zeros)) * size.minimum(1)
    shares = multiply(a << room, inverse)
    return shares.scaled(scale.multiplier, bits.clip(1, 32), Rounding.TIES_AWAY, first=31)


def inverse_root(value: Term) -> tuple[Term, Term]:
    """``1 / sqrt(value)`` as a multiplier in Q0, and the bits by which to shift its product right.

    It takes five steps of Newton's method in Q3. A value below 1 counts as 1.
    """
    is_one, value = value.less(2), value.maximum(2)
    pairs = 4 - value.leading_zeros() >> 1  # Of bits, that bring it to 28 or 29.
    normal = (value >> (pairs << 1).clip(0, 2)) << (pairs * -2).clip(0, 28)
    half = (normal >> 1).shifted(1)
    root = Term.constant(in_fixed_point(1, 3))
    for _ in range(5):
        cube = multiply(multiply(root, root), root) * 2**6
        root = multiply(root, in_fixed_point(1.5, 3)) - multiply(half, cube) << 3
    root, right = multiply(root, in_fixed_point(0.5**0.5)), pairs + 11
    root = root << (-right).clip(0, 2)
    return select(is_one, INT32_MAX, root), right.clip(0, 12)


def square_root(value: Term, gain: float, wanted: Integers) -> Term:
    """``wanted[value]``, where that is ``gain * sqrt(value)`` rounded down, give or take a step.

    The reference's roundings in float32 have no pattern, and a whole table would take 128 KiB.
    So this estimates the root a little too low, and one bit for each value says whether to add 1.
    """

    def estimate(value: Term) -> Term:
        pairs = (value.maximum(1).leading_zeros() - 16 >> 1).clip(0, 7)
        normal = (value << (pairs << 1)) - 2**15
        root = normal.interpolate(_ROOT_KNOTS, 7) + (192 * 510 << 7)
        scale = Scale.of(min(gain, 2**16) / (510 << 7))
        steps = root.scaled(scale.multiplier, (pairs + (31 - int(scale.exponent))).minimum(63))
        return ((steps - 1) * value.minimum(1)).clip(0, int(wanted[-1]))

    short = wanted - estimate(Term.constant(np.arange(len(wanted)))).values
    bits = np.pad(short, (0, -len(short) % 2**13)).reshape(-1, 32, 256)
    word = Term.constant(0)
    for number, words in enumerate((bits << np.arange(32)[:, None]).sum(axis=1)):
        word = value.lookup(words) * (value >> 13).equal(number) + word
    return (word >> (value >> 8 & 31) & 1) + estimate(value)
