"""Softmax, in the fixed point of TensorFlow Lite."""

import numpy as np
from numpy.typing import NDArray

from systolite.ir import fixed_point

SOFTMAX_INPUT_BITS = 5
"""Bits before the point in the argument of softmax's exponential."""
_SUM_BITS = 12
"""Bits before the point in the sum of the exponentials."""


def softmax(x: NDArray[np.int8], *, multiplier: int, exponent: int) -> NDArray[np.int8]:
    """Softmax over the last axis, with output scale 1/256 and zero point -128.

    ``multiplier`` and ``exponent`` turn a difference of two inputs into Q5.
    """
    below_largest = x.astype(np.int64) - x.max(axis=-1, keepdims=True)
    in_range = below_largest >= -fixed_point.input_radius(SOFTMAX_INPUT_BITS, exponent)
    scaled = fixed_point.rescale(np.where(in_range, below_largest, 0), multiplier, exponent)
    terms = np.where(in_range, fixed_point.exp_of_negative(scaled, SOFTMAX_INPUT_BITS), 0)
    total = fixed_point.shift_right(terms, _SUM_BITS).sum(axis=-1, keepdims=True)

    # Write the total as (1 + fraction) * 2**doublings, to divide by each factor in turn.
    top_bit = np.frexp(total)[1].astype(np.int64) - 1
    fraction = np.where(top_bit <= 31, total << (31 - top_bit), total >> (top_bit - 31)) - 2**31
    doublings = top_bit - (31 - _SUM_BITS)
    shares = fixed_point.multiply(terms, fixed_point.reciprocal_of_one_plus(fraction))
    in_256ths = fixed_point.shift_right(shares, doublings + 31 - 8)
    return np.clip(in_256ths - 128, -128, 127).astype(np.int8)
