"""The logistic function and tanh of 16-bit values, bit for bit as TensorFlow Lite has them.

Both take ``x * multiplier / 2**right`` to be their argument, in steps of 1/12,288. So the
defaults suit Q3.12. Both give Q0.15, and interpolate in one table, as tanh is a stretched logistic.
"""

import numpy as np
from numpy.typing import NDArray

from systolite.ir.fixed_point import logistic_knots
from systolite.ir.formula import Term

_LAST = 255
_UPPER = np.pad(logistic_knots() - 2**15, (0, 1), mode="edge")
_KNOTS = np.concatenate([-_UPPER[:0:-1], _UPPER])
"""Less a half, which makes the curve antisymmetric."""


def logistic16(x: Term, multiplier: int = 3, right: int = 0) -> Term:
    reach = (_LAST << 9) - 1  # The last knot itself would round to 1, which Q0.15 lacks.
    argument = x.scaled(multiplier, right).clip(-reach, reach)
    return argument.interpolate(_KNOTS, 9).shifted(10) + 2**14


def tanh16(x: Term, multiplier: int = 3, right: int = 0) -> Term:
    reach = _LAST << 8
    return x.scaled(multiplier, right).clip(-reach, reach).interpolate(_KNOTS, 8).shifted(8)


def gates16(x: Term, is_tanh: NDArray[np.bool_]) -> Term:
    """Either function of int16 in Q3.12, in the same passes. ``is_tanh`` broadcasts."""
    argument = (x * (3 << is_tanh)).clip(-_LAST << 9, _LAST << 9)
    return argument.interpolate(_KNOTS, 9).shifted(10 - is_tanh) + 2**14 * ~is_tanh
