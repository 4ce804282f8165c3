"""The functions of ``fixed_point`` that a formula needs while the model runs, as terms."""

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
