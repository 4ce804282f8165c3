"""Operators that slide weights over an image, or pool it."""

import math
from collections.abc import Iterator

from tflite.Padding import Padding

from systolite.importers.recipes import Fields, transposed_conv
from systolite.ir import graph
from systolite.ir.formula import Term, select
from systolite.ir.formula.division import divided
from systolite.ir.tensors import DType

from ..node import TfliteNode, reads, slide
from . import correlations
from .weights import weighted_fields, weights_of

_LONG_AVERAGES = range(2**14 + 1, 2**16)
"""The array's reciprocal may not be exact for so many int16, and their sum fits in int32."""


@reads("CONV_2D", inputs=3, options="Conv2DOptions", makes=(graph.Conv, graph.MatrixProduct))
def _conv(node: TfliteNode) -> graph.Layer:
    """Any kernel, stride, dilation and number of groups. One group's weights may be computed."""
    image = node.image()
    if not node.settled(1, "weight tensor").tensor.is_constant:
        return correlations.convolution(node, image)
    weights, scales = weights_of(node, axes=4, channel_axis=0)
    channels, height, width, depth = weights.shape
    groups, rest = divmod(image.shape[3], depth)
    if rest or channels % groups:
        node.refuse(f"has weights for {depth} input channels, but an input of shape {image.shape}")
    return graph.Conv(
        window=node.window(image, (height, width), channels),
        **weighted_fields(node, image, weights.transpose(1, 2, 3, 0), scales),
    )


@reads(
    "DEPTHWISE_CONV_2D",
    inputs=3,
    options="DepthwiseConv2DOptions",
    makes=(graph.Depthwise, graph.Formula),
)
def _depthwise(node: TfliteNode) -> graph.Layer:
    """Any depth multiplier too. The weights may be computed."""
    options, image = node.options, node.image()
    if not node.settled(1, "weight tensor").tensor.is_constant:
        return correlations.depthwise(node, image)
    weights, scales = weights_of(node, axes=4, channel_axis=3)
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
        **weighted_fields(node, image, weights[0], scales),
    )


@reads("AVERAGE_POOL_2D", inputs=1, options="Pool2DOptions", makes=(graph.AveragePool,))
def _average_pool(node: TfliteNode) -> Iterator[graph.Layer]:
    pool = graph.AveragePool(**_pool_fields(node))
    [x], y = pool.inputs, pool.output
    count = math.prod(pool.window.kernel)
    is_whole = pool.window.kernel == x.shape[1:3] and y.shape[1:3] == (1, 1)
    if x.dtype != DType.INT16 or x.zero_point or not is_whole or count not in _LONG_AVERAGES:
        yield pool
        return
    sums, unity = node.tensor(y.shape, dtype=DType.INT32), graph.Scale.of(1, round_once=True)
    yield graph.Sum(count=count, inner=x.shape[3], scale=unity, **node.fields(sums, x))
    total = Term.of(sums)
    mean, _ = divided(total + select(total.less(0), -(count // 2), count // 2), count)
    yield graph.Formula.of(mean.clip(*pool.limits), **node.fields(y))


@reads("MAX_POOL_2D", inputs=1, options="Pool2DOptions", makes=(graph.MaxPool,))
def _max_pool(node: TfliteNode) -> graph.Layer:
    return graph.MaxPool(**_pool_fields(node))


@reads(
    "TRANSPOSE_CONV", inputs=4, options="TransposeConvOptions", makes=(graph.Conv, graph.Rearrange)
)
def _transposed_conv(node: TfliteNode) -> Iterator[graph.Layer]:
    """A convolution that makes every phase of the stride at once, and then a shuffle."""
    image, options = node.image(2), node.options
    weights, scales = weights_of(node, axes=4, channel_axis=0)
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
    fields = weighted_fields(node, image, weights.transpose(1, 2, 3, 0), scales, bias=3)
    yield from transposed_conv(fields, stride, crop)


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
