"""Real functions of a quantised value: a table for 8 bits, and a broken line for 16."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite.ir.fixed_point import Integers, round_half_away
from systolite.ir.formula import Rounding, Term
from systolite.ir.formula.steps import KNOTS
from systolite.ir.tensors import DType, Tensor

Reals = NDArray[np.floating]
Function = Callable[[Reals], Reals]
"""It computes in the type of its argument, as the reference's roundings decide some entries."""

_KNOT_BITS = 7


class Range(NamedTuple):
    """The real values that the 65,536 codes stand for."""

    scale: np.floating
    zero_point: int = 0

    def ends(self) -> Reals:
        return self.scale * np.subtract(DType.INT16.limits, self.zero_point, dtype=self.scale.dtype)


def rounded(function: Function) -> Function:
    """To the nearest value of the argument's type, whatever the processor and its library."""
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


exp, expm1, log, tanh = map(rounded, (np.exp, np.expm1, np.log, np.tanh))
erfc = rounded(np.vectorize(math.erfc))


def entries(function: Function, x: Tensor, y: Tensor) -> Integers:
    """The output for each code of an 8-bit input."""
    with np.errstate(all="ignore"):
        real = function(np.float32(x.scale) * (x.dtype.codes() - x.zero_point).astype(np.float32))
        steps = np.nan_to_num(real * (1 / np.float32(y.scale))).clip(-(2**16), 2**16)
    return (round_half_away(steps).astype(np.int64) + y.zero_point).clip(*y.dtype.limits)


def knots(function: Function, x: Range, y: Range) -> Integers:
    """Each is moved by half of the error that the line would have in the middle of its piece."""
    (first, last), gain = x.ends(), 2**16 / np.ptp(y.ends())
    step = (last - first) / (KNOTS - 1)
    places = first + np.arange(KNOTS, dtype=step.dtype) * step

    def sampled(at: Reals) -> Reals:
        with np.errstate(all="ignore"):
            return np.nan_to_num(function(at) * gain).clip(-(2**40), 2**40)

    values = sampled(places)
    starts, middles = round_half_away(values[:-1]), sampled(places[:-1] + step / 2)
    errors = round_half_away((values[1:] + starts) / 2) - round_half_away(middles)
    line = np.append(starts - round_half_away(errors / 2), round_half_away(sampled(x.ends()[1:])))
    return (line + y.zero_point).clip(*DType.INT16.limits).astype(np.int64)


def interpolated(x: Term, line: Integers) -> Term:
    return x.interpolate(line, _KNOT_BITS).shifted(_KNOT_BITS, Rounding.TIES_UP)
