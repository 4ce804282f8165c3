"""The product of two tensors, as ``graph.MatrixProduct`` defines it."""

import numpy as np
from numpy.typing import NDArray

from systolite.ir import fixed_point


def matrix_product(
    a: NDArray,
    b: NDArray,
    *,
    transposed: bool,
    zero_points: list[int],
    bias: list[int] | int,
    scale: list[list[int] | int],
    round_once: bool,
    limits: list[int] | None,
) -> NDArray:
    """``zero_points`` are of ``a``, ``b`` and the result. With no ``limits`` it is not offset."""
    left, right = a.astype(float) - zero_points[0], b.astype(float) - zero_points[1]
    # Sums of 48 bits are exact in float64, which multiplies much faster than int64.
    sums = (left @ (right.swapaxes(-1, -2) if transposed else right)).astype(np.int64) + bias
    scaled = (fixed_point.rescale_once if round_once else fixed_point.rescale)(sums, *scale)
    return scaled if limits is None else (scaled + zero_points[2]).clip(limits[0], limits[1])


KERNELS = (matrix_product,)
