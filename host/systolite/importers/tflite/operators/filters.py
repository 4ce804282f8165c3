"""Operators that slide weights over an image, or pool it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from tflite.FullyConnectedOptionsWeightsFormat import FullyConnectedOptionsWeightsFormat
from tflite.Padding import Padding
from tflite.TensorType import TensorType

from systolite.importers import sums
from systolite.importers.recipes import Fields, WeightedFields, transposed_conv
from systolite.ir import graph
from systolite.ir.tensors import DType, Tensor

from ..node import QUANTISE_AGAIN, TfliteNode, reads, slide
from ..survey import QUANTISE_FULLY


@reads("CONV_2D", inputs=3, options="Conv2DOptions", makes=(graph.Conv,))
def _conv(node: TfliteNode) -> graph.Layer:
    """Any kernel, stride, dilation and number of groups."""
    image = node.image()
    weights, scales = _weights(node, axes=4, channel_axis=0)
    channels, height, width, depth = weights.shape
    groups, rest = divmod(image.shape[3], depth)
    if rest or channels % groups:
        node.refuse(f"has weights for {depth} input channels, but an input of shape {image.shape}")
    return graph.Conv(
        window=node.window(image, (height, width), channels),
        **_weighted_fields(node, image, weights.transpose(1, 2, 3, 0), scales),
    )


@reads("DEPTHWISE_CONV_2D", inputs=3, options="DepthwiseConv2DOptions", makes=(graph.Depthwise,))
def _depthwise(node: TfliteNode) -> graph.Layer:
    """Any depth multiplier too."""
    options, image = node.options, node.image()
    weights, scales = _weights(node, axes=4, channel_axis=3)
    leading, height, width, channels = weights.shape
    multiplier, rest = divmod(channels, image.shape[3])
    # The option repeats what the shapes say, so a file may leave it at 0.
    if leading != 1 or rest or options["DepthMultiplier"] not in (0, multiplier):
        node.refuse(
            f"has weights of shape {weights.shape} and depth multiplier "
            f"{options['DepthMultiplier']}, which do not fit an input of shape {image.shape}"
        )
    return graph.Depthwise(
        window=node.window(image, (height, width), channels),
        **_weighted_fields(node, image, weights[0], scales),
    )


@reads(
    "FULLY_CONNECTED",
    inputs=3,
    options="FullyConnectedOptions",
    ignores=("AsymmetricQuantizeInputs",),
    makes=(graph.Dense,),
)
def _dense(node: TfliteNode) -> graph.Layer:
    options, x = node.options, node.input()
    if options["WeightsFormat"] != FullyConnectedOptionsWeightsFormat.DEFAULT:
        node.refuse(f"has weights in shuffled format {options['WeightsFormat']}", QUANTISE_FULLY)
    weights, scales = _weights(node, axes=2, channel_axis=0)
    channels, depth = weights.shape
    rows, rest = divmod(x.size, depth)
    if rest or (options["KeepNumDims"] and x.shape[-1:] != (depth,)):
        node.refuse(f"has weights for rows of {depth} values, but an input of shape {x.shape}")
    if options["KeepNumDims"]:
        node.require_output_shape((*x.shape[:-1], channels))
    elif node.output.shape[-1] != channels or node.output.size != rows * channels:
        # Older converters spread the rows over several axes without setting the option.
        node.require_output_shape((rows, channels))
    return graph.Dense(**_weighted_fields(node, x, weights.T, scales))


@reads("AVERAGE_POOL_2D", inputs=1, options="Pool2DOptions", makes=(graph.AveragePool,))
def _average_pool(node: TfliteNode) -> graph.Layer:
    return graph.AveragePool(**_pool_fields(node))


@reads("MAX_POOL_2D", inputs=1, options="Pool2DOptions", makes=(graph.MaxPool,))
def _max_pool(node: TfliteNode) -> graph.Layer:
    return graph.MaxPool(**_pool_fields(node))


@reads(
    "TRANSPOSE_CONV", inputs=4, options="TransposeConvOptions", makes=(graph.Conv, graph.Rearrange)
)
def _transposed_conv(node: TfliteNode) -> Iterator[graph.Layer]:
    """A convolution that makes every phase of the stride at once, and then a shuffle."""
    image, options = node.image(2), node.options
    weights, scales = _weights(node, axes=4, channel_axis=0)
    stride, channels = (options["StrideH"], options["StrideW"]), len(weights)
    shape = tuple(node.integers(0, "output's sizes", 4))
    node.require_output_shape(shape)
    if options["Padding"] not in (Padding.SAME, Padding.VALID) or not all(
        0 < s <= 64 for s in stride
    ):
        node.refuse(f"has stride {stride[0]}×{stride[1]} and padding mode {options['Padding']}")
    same = options["Padding"] == Padding.SAME
    sizes, crop = zip(
        *(slide(shape[1 + n], weights.shape[1 + n], stride[n], same=same) for n in range(2)),
        strict=True,
    )
    if image.shape != (shape[0], *sizes, weights.shape[3]) or shape[3] != channels:
        node.refuse(f"cannot make {shape} from {image.shape} with weights of shape {weights.shape}")
    fields = _weighted_fields(node, image, weights.transpose(1, 2, 3, 0), scales, bias=3)
    yield from transposed_conv(fields, stride, crop)


def _weights(
    node: TfliteNode, *, axes: int, channel_axis: int
) -> tuple[NDArray, NDArray[np.float64]]:
    operand = node.operand(1, "weight tensor")
    dtype = "int4" if _has_int4_weights(node) else DType.INT8
    dtype = DType.UINT8 if node.output.unsigned else dtype
    return operand.as_weights(axes=axes, channel_axis=channel_axis, dtype=dtype)


def _has_int4_weights(node: TfliteNode) -> bool:
    """Neither reference runtime takes them in a transposed convolution, so nor do we."""
    dtype = node.operand(1, "weight tensor").tensor.dtype
    return dtype == "int4" and node.op != "TRANSPOSE_CONV"


def _weighted_fields(
    node: TfliteNode,
    x: Tensor,
    weights: NDArray[np.signedinteger],
    scales: NDArray[np.float64],
    bias: int = 2,
) -> WeightedFields:
    # The schema's default, 0, means that the option is not set.
    if "QuantizedBiasType" in node.options and node.options["QuantizedBiasType"] not in (
        0,
        TensorType.INT32,
    ):
        node.refuse("asks for accumulators other than int32", QUANTISE_FULLY)
    factors = x.scale * scales / node.output.scale
    biases = node.bias(weights.shape[-1], bias)
    fitted = sums.fit(x, node.output, weights, biases, factors, node.refuse)
    if fitted.changed:
        factors = factors * fitted.gains
    fields: WeightedFields = {
        "weights": fitted.weights,
        "int4": _has_int4_weights(node),
        "bias": fitted.bias,
        "scale": node.scale(factors),
        "clamp": node.clamp(),
        "disputed": fitted.changed,
        **node.layer_fields(x),
    }
    if node.scope.litert and node.op == "FULLY_CONNECTED":
        if sums.shift_wraps(graph.Dense(**fields), fields["scale"]):  # As LiteRT's result would.
            node.refuse(f"rescales by {factors.max():g}, which overflows 32 bits", QUANTISE_AGAIN)
        fields["scale"] = _as_in_float64(factors, node.output.dtype)
    return fields


def _as_in_float64(factors: NDArray[np.float64], dtype: DType) -> graph.Scale:
    """LiteRT scales a dense layer's sums in float64, and rounds with ties away from zero.

    The core's ties go up. So this is a little over the least factor at which the sum that is first
    to reach each step of the output still does.
    """
    halves = np.arange(0.5, np.ptp(dtype.limits))[:, None]
    firsts = np.ceil(halves / factors)
    firsts -= (firsts - 1) * factors >= halves
    firsts += firsts * factors < halves
    fraction, exponent = np.frexp((halves / firsts).max(axis=0))
    return graph.Scale.of(np.ldexp(np.floor(fraction * 2**31) + 1, exponent - 31), round_once=True)


class _PoolFields(Fields):
    window: graph.Window
    clamp: tuple[int, int]


def _pool_fields(node: TfliteNode) -> _PoolFields:
    options, image = node.options, node.image()
    node.require_output_quantisation(image.scale, image.zero_point)
    kernel = options["FilterHeight"], options["FilterWidth"]
    return {
        "window": node.window(image, kernel, image.shape[3]),
        "clamp": node.clamp(),
        **node.layer_fields(image),
    }
