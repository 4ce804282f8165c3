"""Softmax and normalisation. On integers they are in the fixed point of TensorFlow Lite."""

import math

import numpy as np
from numpy.typing import NDArray

from systolite.ir import fixed_point
from systolite.ir.graph import Softmax
from systolite.ir.tensors import DType

_SUM_BITS = 12
"""Bits before the point in the sum of the exponentials."""


def softmax(x: NDArray[np.int8], *, multiplier: int, exponent: int) -> NDArray[np.int8]:
    """Softmax over the last axis, with output scale 1/256 and zero point -128.

    ``multiplier`` and ``exponent`` turn a difference of two inputs into Q5.
    """
    below_largest = x.astype(np.int64) - x.max(axis=-1, keepdims=True)
    in_range = below_largest >= -fixed_point.input_radius(Softmax.INPUT_BITS, exponent)
    scaled = fixed_point.rescale(np.where(in_range, below_largest, 0), multiplier, exponent)
    terms = np.where(in_range, fixed_point.exp_of_negative(scaled, Softmax.INPUT_BITS), 0)
    total = fixed_point.shift_right(terms, _SUM_BITS).sum(axis=-1, keepdims=True)

    # Write the total as (1 + fraction) * 2**doublings, to divide by each factor in turn.
    top_bit = np.frexp(total)[1].astype(np.int64) - 1
    fraction = np.where(top_bit <= 31, total << (31 - top_bit), total >> (top_bit - 31)) - 2**31
    doublings = top_bit - (31 - _SUM_BITS)
    shares = fixed_point.multiply(terms, fixed_point.reciprocal_of_one_plus(fraction))
    in_256ths = fixed_point.shift_right(shares, doublings + 31 - 8)
    low, high = DType.INT8.limits
    return np.clip(in_256ths + low, low, high).astype(np.int8)


def float_softmax(x: NDArray, *, axis: int) -> NDArray:
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def l2_normalize(x: NDArray, *, zero_point: int, early: int) -> NDArray:
    """Over the last axis, to scale 1/128. ``early`` of those 7 bits come before the roundings.

    Only stored programs name this kernel. The importer makes a formula of the operator.
    """
    centred = x.astype(np.int64) - zero_point
    squares = (centred**2).sum(axis=-1, keepdims=True)
    pairs = np.array([_inverse_root(total) for total in squares.ravel().tolist()])
    multiplier, exponent = pairs.T.reshape(2, *squares.shape)
    shares = fixed_point.rescale(centred << early, multiplier, exponent + 7 - early)
    return shares.clip(*DType.INT8.limits)


def _inverse_root(value: int) -> tuple[int, int]:
    """``1 / sqrt(value)`` as a multiplier and an exponent, by five Newton steps in Q3."""
    if value <= 1:
        return fixed_point.INT32_MAX, 0
    pairs = math.ceil((value.bit_length() - 29) / 2)  # Brings it to 28 or 29 bits.
    half = fixed_point.shift_right(
        (value >> 2 * pairs if pairs > 0 else value << -2 * pairs) >> 1, 1
    )
    root, times = 1 << 28, fixed_point.multiply
    for _ in range(5):
        cube = np.clip(times(times(root, root), root) << 6, None, fixed_point.INT32_MAX)
        root = int(times(3 << 27, root) - times(half, cube)) << 3
    root, right = int(times(root, round(2**30.5))), 11 + pairs
    return (root << -right, 0) if right < 0 else (root, -right)


def local_response(
    x: NDArray, *, before: int, after: int, bias: float, alpha: float, beta: float
) -> NDArray:
    """The window takes in that many channels ``before`` and ``after`` each one."""
    channels = x.shape[-1]
    total = np.zeros_like(x)
    for offset in range(-min(before, channels - 1), min(after, channels - 1) + 1):
        near = x[..., max(offset, 0) : channels + min(offset, 0)]
        total[..., max(-offset, 0) : channels - max(offset, 0)] += near * near
    return x * ((bias + alpha * total.astype(np.float64)) ** -beta).astype(np.float32)


KERNELS = (softmax, float_softmax, l2_normalize, local_response)
