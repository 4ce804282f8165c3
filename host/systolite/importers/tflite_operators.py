"""One reader for each supported TFLite operator. To add an operator, add a function here."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite.AddOptions import AddOptions
from tflite.Conv2DOptions import Conv2DOptions
from tflite.DepthwiseConv2DOptions import DepthwiseConv2DOptions
from tflite.FullyConnectedOptions import FullyConnectedOptions
from tflite.FullyConnectedOptionsWeightsFormat import FullyConnectedOptionsWeightsFormat
from tflite.Pool2DOptions import Pool2DOptions
from tflite.SoftmaxOptions import SoftmaxOptions
from tflite.TensorType import TensorType

from systolite import fixed_point, graph
from systolite.host_kernels import SOFTMAX_INPUT_BITS
from systolite.importers.tflite_node import QUANTISE_AGAIN, Node, Options
from systolite.importers.tflite_survey import QUANTISE_FULLY

Reader = Callable[[Node], graph.Layer]

READERS: dict[str, Reader] = {}

_ADD_SHIFT = 20
_TABLE_INPUT_BITS = 4
"""Bits before the point in the argument of logistic and tanh."""


def _reads(op: str, *, inputs: int) -> Callable[[Reader], Reader]:
    """Registers the reader of ``op``, an operator with at most ``inputs`` inputs."""

    def register(reader: Reader) -> Reader:
        def checked(node: Node) -> graph.Layer:
            node.require_inputs(inputs)
            return reader(node)

        READERS[op] = checked
        return reader

    return register


@_reads("CONV_2D", inputs=3)
def _conv(node: Node) -> graph.Layer:
    options, image = node.options(Conv2DOptions), node.image()
    weights, scales = node.operand(1, "weight tensor").as_weights(axes=4, channel_axis=0)
    channels, height, width, depth = weights.shape
    groups, rest = divmod(image.shape[3], depth)
    if rest:
        node.refuse(f"has weights for {depth} input channels, but an input of shape {image.shape}")
    if groups > 1:
        node.refuse(
            f"is a convolution in {groups} groups, which is not supported",
            "Use a plain or a depthwise convolution.",
        )
    return graph.Conv(
        window=node.window(options, image, (height, width), channels),
        **_weighted_fields(node, options, image, weights.transpose(1, 2, 3, 0), scales),
    )


@_reads("DEPTHWISE_CONV_2D", inputs=3)
def _depthwise(node: Node) -> graph.Layer:
    options, image = node.options(DepthwiseConv2DOptions), node.image()
    weights, scales = node.operand(1, "weight tensor").as_weights(axes=4, channel_axis=3)
    leading, height, width, channels = weights.shape
    multiplier, rest = divmod(channels, image.shape[3])
    # The option repeats what the shapes say, so a file may leave it at 0.
    if leading != 1 or rest or options["DepthMultiplier"] not in (0, multiplier):
        node.refuse(
            f"has weights of shape {weights.shape} and depth multiplier "
            f"{options['DepthMultiplier']}, which do not fit an input of shape {image.shape}"
        )
    return graph.Depthwise(
        window=node.window(options, image, (height, width), channels),
        **_weighted_fields(node, options, image, weights[0], scales),
    )


@_reads("FULLY_CONNECTED", inputs=3)
def _dense(node: Node) -> graph.Layer:
    options, x = node.options(FullyConnectedOptions), node.input()
    if options["WeightsFormat"] != FullyConnectedOptionsWeightsFormat.DEFAULT:
        node.refuse(f"has weights in shuffled format {options['WeightsFormat']}", QUANTISE_FULLY)
    weights, scales = node.operand(1, "weight tensor").as_weights(axes=2, channel_axis=0)
    channels, depth = weights.shape
    rows, rest = divmod(x.size, depth)
    if rest or (options["KeepNumDims"] and x.shape[-1:] != (depth,)):
        node.refuse(f"has weights for rows of {depth} values, but an input of shape {x.shape}")
    if options["KeepNumDims"]:
        node.require_output_shape((*x.shape[:-1], channels))
    elif node.output.shape[-1] != channels or node.output.size != rows * channels:
        # Older converters spread the rows over several axes without setting the option.
        node.require_output_shape((rows, channels))
    return graph.Dense(**_weighted_fields(node, options, x, weights.T, scales))


@_reads("ADD", inputs=2)
def _add(node: Node) -> graph.Layer:
    options = node.options(AddOptions)
    a, b = sorted((node.input(0), node.input(1)), key=lambda tensor: -tensor.scale)
    try:
        node.require_output_shape(np.broadcast_shapes(a.shape, b.shape))
    except ValueError:
        node.refuse(f"has inputs of shapes {a.shape} and {b.shape}, which do not broadcast")
    factor = 2 * a.scale / (2**_ADD_SHIFT * node.output.scale)
    if factor >= 1:
        node.refuse(
            f"has output scale {node.output.scale:g}, too fine for input scale {a.scale:g}",
            QUANTISE_AGAIN,
        )
    return graph.Add(
        second_scale=node.scale(b.scale / (2 * a.scale)),
        scale=node.scale(factor),
        clamp=node.clamp(options),
        **node.layer_fields(a, b),
    )


@_reads("AVERAGE_POOL_2D", inputs=1)
def _average_pool(node: Node) -> graph.Layer:
    return graph.AveragePool(**_pool_fields(node))


@_reads("MAX_POOL_2D", inputs=1)
def _max_pool(node: Node) -> graph.Layer:
    return graph.MaxPool(**_pool_fields(node))


@_reads("LOGISTIC", inputs=1)
def _logistic(node: Node) -> graph.Layer:
    return _lookup(node, fixed_point.logistic, fraction_bits=8, zero_point=-128)


@_reads("TANH", inputs=1)
def _tanh(node: Node) -> graph.Layer:
    return _lookup(node, fixed_point.tanh, fraction_bits=7, zero_point=0)


@_reads("RESHAPE", inputs=2)
def _reshape(node: Node) -> graph.Layer:
    """The second input repeats the output's shape, which is the one that counts."""
    x = node.input()
    if x.size != node.output.size:
        node.refuse(f"cannot turn shape {x.shape} into {node.output.shape}")
    return graph.Reshape(**node.layer_fields(x))


@_reads("SOFTMAX", inputs=1)
def _softmax(node: Node) -> graph.Layer:
    beta, x = node.options(SoftmaxOptions)["Beta"], node.input()
    if not 0 < beta < math.inf:
        node.refuse(f"has beta {beta:g}, which is not a positive finite number")
    node.require_output_shape(x.shape)
    node.require_output_quantisation(1 / 256, -128)
    factor = min(beta * x.scale * 2 ** (31 - SOFTMAX_INPUT_BITS), fixed_point.INT32_MAX)
    multiplier, exponent = fixed_point.split_multiplier(factor)
    arguments = {"multiplier": multiplier, "exponent": exponent}
    return graph.HostLayer(arguments=arguments, **node.layer_fields(x))


def _weighted_fields(
    node: Node,
    options: Options,
    x: graph.Tensor,
    weights: NDArray[np.int8],
    scales: NDArray[np.float64],
) -> dict[str, Any]:
    # The schema's default, 0, means that the option is not set.
    if options.get("QuantizedBiasType", 0) not in (0, TensorType.INT32):
        node.refuse("asks for accumulators other than int32", QUANTISE_FULLY)
    return {
        "weights": weights,
        "bias": node.bias(weights.shape[-1]),
        "scale": node.scale(x.scale * scales / node.output.scale),
        "clamp": node.clamp(options),
        **node.layer_fields(x),
    }


def _pool_fields(node: Node) -> dict[str, Any]:
    options, image = node.options(Pool2DOptions), node.image()
    node.require_output_quantisation(image.scale, image.zero_point)
    kernel = options["FilterHeight"], options["FilterWidth"]
    return {
        "window": node.window(options, image, kernel, image.shape[3]),
        "clamp": node.clamp(options),
        **node.layer_fields(image),
    }


def _lookup(
    node: Node,
    function: Callable[[fixed_point.Integers, int], fixed_point.Integers],
    *,
    fraction_bits: int,
    zero_point: int,
) -> graph.Layer:
    """An S-shaped ``function``, evaluated at every int8. It saturates beyond Q4's range."""
    x = node.input()
    node.require_output_shape(x.shape)
    node.require_output_quantisation(2.0**-fraction_bits, zero_point)
    multiplier, exponent = fixed_point.split_multiplier(x.scale * 2 ** (31 - _TABLE_INPUT_BITS))
    # tflite-micro shifts a 64-bit integer left by this exponent, so others have no defined result.
    if multiplier == 0 or not 0 <= exponent <= 62:
        node.refuse(f"has input scale {x.scale:g}, outside 2^-28 to 2^35", QUANTISE_AGAIN)
    radius = fixed_point.input_radius(_TABLE_INPUT_BITS, exponent)
    steps = np.arange(-128, 128) - x.zero_point
    values = function(fixed_point.rescale(steps, multiplier, exponent), _TABLE_INPUT_BITS)
    table = fixed_point.shift_right(values, 31 - fraction_bits) + zero_point
    table = np.select([steps <= -radius, steps >= radius], [-128, 127], table.clip(-128, 127))
    return graph.Lookup(table=table.astype(np.int8), **node.layer_fields(x))
