"""LiteRT scales a dense layer's sums in float64, and rounds them with ties away from zero."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from systolite.ir.formula import Rounding, Term
from systolite.ir.graph import Scale
from systolite.ir.tensors import DType, Tensor

_MIDDLE_BITS = 12


def scale_to_8_bits(factors: NDArray[np.float64]) -> Scale:
    """The core's ties go up, so this is a little over the factor.

    It is just over the least at which the sum that is first to reach each step of the output
    still does.
    """
    halves = np.arange(0.5, np.ptp(DType.INT8.limits))[:, None]
    firsts = np.ceil(halves / factors)
    firsts -= (firsts - 1) * factors >= halves
    firsts += firsts * factors < halves
    fraction, exponent = np.frexp((halves / firsts).max(axis=0))
    return Scale.of(np.ldexp(np.floor(fraction * 2**31) + 1, exponent - 31), round_once=True)


def coarsening(factors: NDArray[np.float64], y: Tensor) -> NDArray[np.float64]:
    """The power of two, mostly 1, by which to divide sums so that int32 has all that ``y`` has."""
    return 2 ** np.ceil(np.log2(np.maximum((_reach(y) + 1) / 2**31 / factors, 1)))


def scaled_to_16_bits(sums: Term, factors: NDArray[np.float64], y: Tensor) -> Term:
    """No multiplier of 32 bits puts all of 65,536 steps at the right sums.

    So one only finds the step below. The sum is then compared with the one that lies halfway to
    the next step, for which the factor's inverse is taken to 43 bits after the point.
    """
    rough = Scale.of(factors)
    below = sums.scaled(rough.multiplier, 31 - np.asarray(rough.exponent), Rounding.DOWN)
    below = below.clip(-_reach(y), _reach(y))
    # A little less than half a step, which takes ties away from zero.
    halves = [
        int((2**53 - 1) * Fraction(2) ** (_MIDDLE_BITS + 31 - 54) / Fraction(factor))
        for factor in np.ravel(factors).tolist()
    ]
    whole, middle, low = np.array(
        [
            (half >> _MIDDLE_BITS + 31, (half >> 31) % 2**_MIDDLE_BITS, half % 2**31)
            for half in halves
        ]
    ).T
    odd = (below << 1) + 1
    part = odd * middle + odd.scaled(low, 31, Rounding.DOWN)
    return part.less(odd * -whole + sums << _MIDDLE_BITS) + below


def _reach(y: Tensor) -> int:
    """An output this many steps from its zero point is clamped, even if it is one off."""
    return max(abs(limit - y.zero_point) for limit in y.dtype.limits) + 2
