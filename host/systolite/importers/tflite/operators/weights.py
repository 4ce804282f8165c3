"""The weights, bias and scale of a filter or a dense layer."""

import dataclasses

import numpy as np
from numpy.typing import NDArray
from tflite.TensorType import TensorType

from systolite.importers import sums
from systolite.importers.recipes import WeightedFields
from systolite.ir.graph import Scale
from systolite.ir.tensors import DType, Tensor

from ..node import TfliteNode
from ..survey import QUANTISE_FULLY


def weights_of(
    node: TfliteNode, *, axes: int, channel_axis: int
) -> tuple[NDArray, NDArray[np.float64]]:
    """Less their zero point, and their scales."""
    operand = node.settled(1, "weight tensor")
    dtype = "int4" if _has_int4_weights(node) else DType.INT8
    dtype = DType.UINT8 if node.output.unsigned else dtype
    may_offset = node.op == "FULLY_CONNECTED"  # The reference's filters ignore a zero point.
    return operand.as_weights(
        axes=axes, channel_axis=channel_axis, dtype=dtype, may_offset=may_offset
    )


def _has_int4_weights(node: TfliteNode) -> bool:
    """Neither reference runtime takes them in a transposed convolution, so nor do we."""
    dtype = node.operand(1, "weight tensor").tensor.dtype
    return dtype == "int4" and node.op != "TRANSPOSE_CONV"


def weighted_fields(
    node: TfliteNode,
    x: Tensor,
    weights: NDArray[np.signedinteger],
    scales: NDArray[np.float64],
    bias: int = 2,
) -> WeightedFields:
    """``bias`` is the position of that operand."""
    factors, is_int4 = x.scale * scales / node.output.scale, _has_int4_weights(node)
    biases = node.bias(weights.shape[-1], bias, wide=x.dtype == DType.INT16)
    fitted = sums.fit(x, node.output, weights, biases, factors, node.refuse)
    # LiteRT takes such weights for int8, without unpacking them.
    is_misread = is_int4 and x.dtype == DType.INT16 and node.op == "DEPTHWISE_CONV_2D"
    return {
        "weights": fitted.weights,
        "int4": is_int4,
        "bias": fitted.bias,
        "scale": scale_of_sums(
            node, x, factors * fitted.gains if fitted.changed else factors, bias
        ),
        "clamp": node.clamp(),
        "disputed": fitted.changed or is_misread,
        **node.layer_fields(x),
    }


def scale_of_sums(node: TfliteNode, x: Tensor, factors: NDArray, bias: int = 2) -> Scale:
    """Sums of int16 have 64 bits in the reference, unless the bias has 32."""
    asked = node.options["QuantizedBiasType"] if "QuantizedBiasType" in node.options else 0
    allowed = [0, TensorType.INT32]  # The schema's default, 0, means that the option is not set.
    if asked not in allowed + [TensorType.INT64] * (x.dtype == DType.INT16):
        node.refuse(f"asks for accumulators of a type that sums of {x.dtype} lack", QUANTISE_FULLY)
    if node.has_operand(bias):
        is_narrow = node.operand(bias, "bias").tensor.dtype == DType.INT32
    else:
        is_narrow = asked == TensorType.INT32 and (node.op != "TRANSPOSE_CONV" or node.scope.litert)
    return node.scale(factors) if x.dtype == DType.INT8 or is_narrow else of_64_bits(node, factors)


def of_64_bits(node: TfliteNode, factors: NDArray | float) -> Scale:
    """The reference scales such sums by a multiplier of 16 bits, and rounds once."""
    scale = node.scale(factors)
    multiplier = np.minimum(scale.multiplier + 2**15 >> 16, 2**15 - 1) << 16
    return dataclasses.replace(scale, multiplier=multiplier, round_once=True)
