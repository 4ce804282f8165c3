"""The layer normalisation inside LiteRT's LSTM, whose variance takes 64 bits."""

from numpy.typing import NDArray

from systolite.ir.formula import Operand, Rounding, Term, select
from systolite.ir.formula.division import divided
from systolite.ir.graph import Scale
from systolite.ir.tensors import DType

from .quotients import inverse_root

_MEAN_BITS = 10
"""After the point. So the variance has 20."""
_PART = (1 << _MEAN_BITS) - 1
_FRACTION = (1 << 2 * _MEAN_BITS) - 1


def layer_normalised(
    x: Term, *, weights: NDArray, bias: NDArray, scale: Scale, least_variance: NDArray
) -> Term:
    """Of rows of int16. ``least_variance`` stands in for one below 1."""
    count = x.shape[-1]
    whole, rest = divided(x.sum(), count)
    mean = (whole << _MEAN_BITS) + divided(rest << _MEAN_BITS, count)[0]

    # Each square is summed in two halves. The reference multiplies by this rounded reciprocal.
    squares, share = x.squared(), (1 << 2 * _MEAN_BITS) // count
    high = _split_product((squares >> 15).sum(), share, left=15)
    low = _split_product((squares & 2**15 - 1).sum(), share)
    centre = _split_product(mean, mean)
    variance = high[0] + low[0] - centre[0] + (high[1] + low[1] - centre[1] >> 2 * _MEAN_BITS)

    multiplier, right = inverse_root(select(variance.less(1), least_variance, variance))
    normal = ((x << _MEAN_BITS) - mean).scaled(multiplier, right, Rounding.TIES_AWAY, first=31)
    weighted = (normal * weights + bias).shifted(_MEAN_BITS)
    return weighted.rescaled(scale.multiplier, scale.exponent).clip(*DType.INT16.limits)


def _split_product(a: Term, b: Operand, left: int = 0) -> tuple[Term, Term]:
    """``a * b * 2**left`` over ``2**20``, and the remainder."""
    low_bits = (a & _FRACTION) * (b & _PART) + (
        (a & _PART) * (b >> _MEAN_BITS & _PART) << _MEAN_BITS
    )
    return a.scaled(b, 2 * _MEAN_BITS - left, Rounding.DOWN), low_bits << left & _FRACTION
