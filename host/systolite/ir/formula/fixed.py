"""Products and quotients that take several primitives, some of them from ``fixed_point``."""

from ..fixed_point import in_fixed_point
from .terms import Operand, Term


def multiply(a: Term, b: Operand) -> Term:
    """``a * b / 2**31`` to nearest, with ties up."""
    return a.scaled(b, 0, first=31)


def reciprocal(divisor: Term) -> Term:
    """``1 / (2 * divisor)`` in Q0, for a divisor in [1/2, 1) in Q0.

    That is ``reciprocal_of_one_plus(2 * divisor - 1)``: three steps of Newton's method in Q2.
    """
    estimate = multiply(divisor, in_fixed_point(-32 / 17, 2)) + in_fixed_point(48 / 17, 2)
    for _ in range(3):
        error = in_fixed_point(1, 2) - multiply(divisor, estimate)
        estimate = (multiply(error, estimate) << 2) + estimate
    return estimate * 2


def wrapping_product(a: Term, b: Term) -> Term:
    """The low 32 bits of ``a * b``, which itself would saturate."""
    if max(abs(x * y) for x in a.bounds for y in b.bounds) < 2**31:
        return a * b
    a_low, b_low = ((x << 16) >> 16 for x in (a, b))
    return (((a - a_low >> 16) * b_low + (b - b_low >> 16) * a_low) << 16) + a_low * b_low
