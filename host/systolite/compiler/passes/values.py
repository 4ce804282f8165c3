"""What layers make of given integers, for the passes that work out results beforehand."""

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.fixed_point import Integers, rescale, rescale_once
from systolite.ir.tensors import DType

from ..operations import ADD_SHIFT


def is_eight_bits(layer: ir.Layer) -> bool:
    return all(tensor.dtype is DType.INT8 for tensor in (*layer.inputs, layer.output))


def pairwise_sums(layer: ir.Add | ir.Multiply, a: NDArray, b: NDArray) -> Integers:
    """What the layer's ``scale`` applies to, for those codes of its two inputs."""
    p, q = (x.astype(np.int64) - t.zero_point for x, t in zip((a, b), layer.inputs, strict=True))
    if isinstance(layer, ir.Multiply):
        return p * q
    p, q = (-x if n == layer.negate else x for n, x in enumerate((p, q)))
    second = layer.second_scale
    return (p << ADD_SHIFT) + rescale(q << ADD_SHIFT + 1, second.multiplier, second.exponent)


def requantised(layer: ir.Add | ir.Multiply | ir.Weighted | ir.Sum, sums: Integers) -> Integers:
    """The layer's output for sums that fit 32 bits."""
    scale = layer.scale
    steps = (rescale_once if scale.round_once else rescale)(sums, scale.multiplier, scale.exponent)
    return (steps + layer.output.zero_point).clip(*layer.limits)


def may_overflow(scale: ir.Scale, sums: Integers) -> NDArray[np.bool_]:
    """Whether each sum passes 32 bits, before or after the scale's shift to the left."""
    return np.abs(sums) >= 1 << np.maximum(31 - np.maximum(scale.exponent, 0), 0)


def folded(layer: ir.Layer) -> ir.Folded:
    """What keeps the layer's number and name in reports, once another does its job."""
    return ir.Folded(name=layer.name, op=layer.op, inputs=(), output=layer.output)
