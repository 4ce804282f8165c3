"""The product of two tensors, as ``graph.MatrixProduct`` defines it."""

import numpy as np
from numpy.typing import NDArray

from .sums import Requantiser, requantised


def matrix_product(
    a: NDArray,
    b: NDArray,
    *,
    transposed: bool,
    zero_points: list[int],
    bias: list[int] | int,
    requantiser: Requantiser,
) -> NDArray:
    left, right = a.astype(float) - zero_points[0], b.astype(float) - zero_points[1]
    # Sums of 48 bits are exact in float64, which multiplies much faster than int64.
    sums = left @ (right.swapaxes(-1, -2) if transposed else right)
    return requantised(sums.astype(np.int64) + bias, requantiser)


KERNELS = (matrix_product,)
