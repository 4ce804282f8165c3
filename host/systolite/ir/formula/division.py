"""Exact division of int32, from a reciprocal. A divisor of 0 gives no useful result."""

from ..fixed_point import INT32_MAX
from .fixed import reciprocal
from .steps import Rounding
from .terms import Operand, Term

_MARGIN = 16
"""Taken off the reciprocal, so that it is never too large. It then has 25 good bits."""


def divided(dividend: Operand, divisor: Operand) -> tuple[Term, Term]:
    """The quotient, rounded towards zero, and the remainder, as C has them."""
    a, b = Term.constant(dividend), Term.constant(divisor)
    # Sizes are kept negative, as the lowest int32 has no positive twin.
    rest, step = a.minimum(-a), b.minimum(-b)
    size = (step * -1).clip(1, INT32_MAX)
    zeros = size.leading_zeros()
    inverse = reciprocal(size << zeros - 1) - _MARGIN
    count = Term.constant(0)
    for _ in range(1 if max(map(abs, a.bounds)) < 2**24 else 2):
        times = (rest * -1).scaled(inverse, 62 - zeros, Rounding.DOWN)
        count, rest = times + count, rest - times * step
    once_more = 1 - step.less(rest)
    count, rest = count + once_more, rest - once_more * step
    return _negated(count, (a ^ b).less(0)), _negated(rest, 1 - a.less(0))


def floor_divided(dividend: Operand, divisor: Operand) -> tuple[Term, Term]:
    """The quotient, rounded down, and the remainder, as Python has them."""
    quotient, rest = divided(dividend, divisor)
    is_over = (rest ^ divisor).less(0) & 1 - rest.equal(0)
    return quotient - is_over, is_over * divisor + rest


def _negated(value: Term, condition: Term) -> Term:
    """Where the condition is 1. It wraps, which a product with -1 would not."""
    return (value ^ -condition) + condition
