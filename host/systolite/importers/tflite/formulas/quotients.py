"""Quotients and inverse square roots of integers, by Newton's method."""

from systolite.ir.fixed_point import INT32_MAX, in_fixed_point
from systolite.ir.formula import Rounding, Term, select
from systolite.ir.formula.fixed import multiply, reciprocal
from systolite.ir.graph import Scale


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

    It takes five steps in Q3. A value below 1 counts as 1.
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
