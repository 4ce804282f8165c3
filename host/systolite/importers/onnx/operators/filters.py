"""Convolutions, dense layers and pools. A name with a Q has its scales among its inputs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from systolite.importers import recipes, sums
from systolite.ir import graph
from systolite.ir.graph import Window
from systolite.ir.tensors import Tensor

from ..node import QUANTISE, OnnxNode, Operand, Value, Weights, reads

_FINE = 2**-8
"""Of a step of the output."""


def _channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _image(node: OnnxNode, x: Value) -> Tensor:
    """As NHWC. A sequence is an image of one row."""
    if len(x.shape) not in (3, 4):
        node.refuse(f"has an input of shape {x.shape}, where one or two spatial axes are needed")
    tensor = node.stored(x, _channels_last(len(x.shape)))
    return node.relabel(tensor, shape=(tensor.shape[0], *(1, *tensor.shape[1:])[-3:]))


def _result(node: OnnxNode, x: Value, image: Tensor) -> Value:
    rank = len(x.shape)
    return Value(
        node.relabel(image, shape=(image.shape[0], *image.shape[1 - rank :])), _channels_last(rank)
    )


def _pair(node: OnnxNode, name: str, default: Sequence[int] = (1, 1)) -> tuple[int, int]:
    pair = (1, *node.attribute(name, default))[-2:]
    if not all(0 < value < 2**15 for value in pair):
        node.refuse(f"has {name} {pair}")
    return pair[0], pair[1]


def _pads(node: OnnxNode) -> tuple[list[int], list[int]]:
    """Before and after, for height and width."""
    pads = node.attribute("pads", [0] * 4)
    if len(pads) not in (2, 4) or not all(0 <= pad < 2**15 for pad in pads):
        node.refuse(f"has pads {pads}")
    return [0, *pads[: len(pads) // 2]][-2:], [0, *pads[len(pads) // 2 :]][-2:]


def _window(node: OnnxNode, image: Tensor, kernel: tuple[int, int]) -> tuple[Window, list[int]]:
    """The window, and the output's height and width."""
    stride, dilation, (before, after) = (
        _pair(node, "strides"),
        _pair(node, "dilations"),
        _pads(node),
    )
    mode = node.attribute(
        "auto_pad", "NOTSET", among=("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    )
    ceil, sizes = node.attribute("ceil_mode", 0), []
    for n, length in enumerate(image.shape[1:3]):
        span = (kernel[n] - 1) * dilation[n] + 1
        if mode.startswith("SAME"):
            total = max((length - 1) // stride[n] * stride[n] + span - length, 0)
            before[n] = (total + (mode == "SAME_LOWER")) // 2
            after[n] = total - before[n]
        size = (length + before[n] + after[n] - span + ceil * (stride[n] - 1)) // stride[n] + 1
        sizes.append(size - (ceil and (size - 1) * stride[n] >= length + before[n]))
    return Window(
        kernel=kernel, stride=stride, dilation=dilation, padding=(before[0], before[1])
    ), sizes


def _weights(
    node: OnnxNode, w: Operand, channel_axis: int, ranks: tuple[int, ...]
) -> tuple[NDArray, NDArray]:
    """The values with their output channels last, and a scale for each of those."""
    if not isinstance(w, Weights) or w.values.ndim not in ranks or np.abs(w.values).max() > 255:
        node.refuse("has weights that are not constant 8-bit integers", QUANTISE)
    scales = np.moveaxis(np.broadcast_to(w.scales, w.values.shape), channel_axis, -1)
    scales = scales.reshape(-1, scales.shape[-1])
    if (scales != scales[0]).any():
        node.refuse("has weight scales that vary within an output channel", QUANTISE)
    return np.moveaxis(w.values, channel_axis, -1).astype(np.int16), scales[0]


def _weighted(
    node: OnnxNode,
    x: Tensor,
    weights: NDArray,
    scales: NDArray,
    bias: Operand,
    shape: list[int],
    position: int | None,
) -> recipes.WeightedFields:
    """A weighted layer's fields. An integer bias is in the steps of the sum."""
    quantisation, clamp = node.target(position)
    if isinstance(bias, Value):
        node.refuse("has a bias that is not a constant")
    if isinstance(bias, Weights):
        bias = bias.values * bias.scales
    if math.prod(bias.shape[:-1]) > 1:
        node.refuse("has a bias that differs from row to row", "Use an Add after it.")
    y = node.tensor([*shape, len(scales)], **quantisation)
    steps, bias = x.scale * scales, np.broadcast_to(bias.ravel(), scales.shape)
    if bias.dtype.kind == "f":
        if np.isnan(bias).any():
            node.refuse("has a bias that is not a number")
        # A pruned channel's scale is arbitrary, and may be too coarse for its bias.
        pruned = ~weights.reshape(-1, len(scales)).any(axis=0)
        steps = np.where(pruned, np.minimum(steps, y.scale * _FINE), steps)
        bias = bias / steps
        if (np.abs(bias - np.rint(bias)) * steps > y.scale / 2).any():
            node.refuse("has a bias that is finer than its sums can hold", QUANTISE)
    fitted = sums.fit(x, y, weights, bias, steps / y.scale, node.refuse)
    scale = node.scale((steps * fitted.gains).astype(np.float32) / np.float32(y.scale))
    return recipes.WeightedFields(
        weights=fitted.weights,
        bias=fitted.bias,
        scale=scale,
        clamp=clamp,
        int4=False,
        disputed=False,
        **node.fields(y, x),
    )


def _bias(node: OnnxNode, position: int) -> Operand:
    return node.operand(position) if node.has_operand(position) else np.zeros(1, np.int32)


@reads("Conv", "QLinearConv", makes=(graph.Conv, graph.Depthwise))
def _conv(node: OnnxNode) -> Value:
    """In one or two dimensions, with any groups."""
    explicit = node.has_own_scales
    x, w = (node.dequantised(0), node.dequantised(3)) if explicit else map(node.operand, (0, 1))
    image = _image(node, x := node.quantised(x))
    weights, scales = _weights(node, w, 0, (len(x.shape),))
    weights = np.moveaxis(weights.reshape(len(weights), *(1, *weights.shape[1:])[-3:]), 0, 2)
    kernel, depth, groups = weights.shape[:2], weights.shape[2], node.attribute("group", 1)
    if (
        depth * groups != image.shape[3]
        or len(scales) % groups
        or _pair(node, "kernel_shape", kernel) != kernel
    ):
        node.refuse(f"has {groups} groups and weights that do not fit an input of shape {x.shape}")
    window, sizes = _window(node, image, kernel)
    bias, position = (_bias(node, 8), 6) if explicit else (_bias(node, 2), None)
    kind = graph.Conv
    if depth == 1 and groups > 1:
        kind, weights = graph.Depthwise, weights[:, :, 0]
    fields = _weighted(node, image, weights, scales, bias, [image.shape[0], *sizes], position)
    return _result(node, x, node.emit(kind(window=window, **fields)))


@reads("ConvTranspose", makes=(graph.Conv, graph.Rearrange))
def _transposed_conv(node: OnnxNode) -> Value:
    """With one group, no dilation and explicit pads."""
    image = _image(node, x := node.quantised(node.operand(0)))
    weights, scales = _weights(node, node.operand(1), 1, (len(x.shape),))
    weights = np.moveaxis(weights.reshape(len(weights), *(1, *weights.shape[1:])[-3:]), 0, 2)
    node.attribute("group", 1, among=[1])
    node.attribute("auto_pad", "NOTSET", among=["NOTSET"])
    node.attribute("dilations", [1], among=[[1], [1, 1]])
    kernel, stride, (before, after) = weights.shape[:2], _pair(node, "strides"), _pads(node)
    if (
        weights.shape[2] != image.shape[3]
        or _pair(node, "kernel_shape", kernel) != kernel
        or max(stride) > 64
    ):
        node.refuse(f"has weights or strides that do not fit an input of shape {x.shape}")
    extra = [0, *node.attribute("output_padding", [0, 0])][-2:]
    sizes = [
        (image.shape[1 + n] - 1) * stride[n] + kernel[n] + extra[n] - before[n] - after[n]
        for n in range(2)
    ]
    fields = _weighted(node, image, weights, scales, _bias(node, 2), [image.shape[0], *sizes], None)
    layers = recipes.transposed_conv(fields, stride, before)
    return _result(node, x, node.emit(*layers))


@reads("Gemm", "MatMul", "QGemm", "QLinearMatMul", makes=(graph.Dense, graph.MatrixProduct))
def _dense(node: OnnxNode) -> Value:
    """MatMul's second input may be computed."""
    node.attribute("transA", 0, among=[0])
    for name in ("alpha", "beta"):
        node.attribute(name, 1, among=[1])
    axis = 0 if node.attribute("transB", 0) else -1
    explicit = node.has_own_scales
    x, w = (
        (node.dequantised(0), node.dequantised(3, axis)) if explicit else map(node.operand, (0, 1))
    )
    x, position = node.quantised(x), {"QGemm": 7, "QLinearMatMul": 6}.get(node.op)
    if isinstance(w, Value) and node.op.endswith("MatMul"):
        return _matrix_product(node, node.stored(x), node.stored(node.quantised(w)), position)
    weights, scales = _weights(node, w, axis, (2,))
    if x.shape[-1:] != weights.shape[:1]:
        node.refuse(
            f"has weights for rows of {len(weights)} values, but an input of shape {x.shape}"
        )
    if x.places is not None:  # Moving the weights spares moving the values.
        x, weights = Value.plain(x.tensor), weights[np.argsort(x.places)]
    bias = _bias(node, {"Gemm": 2, "QGemm": 6}.get(node.op, len(node.proto.input)))
    fields = _weighted(node, node.stored(x), weights, scales, bias, list(x.shape[:-1]), position)
    return Value.plain(node.emit(graph.Dense(**fields)))


def _matrix_product(node: OnnxNode, a: Tensor, b: Tensor, position: int | None) -> Value:
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        node.refuse(f"cannot multiply shapes {a.shape} and {b.shape}")
    quantisation, clamp = node.target(position)
    y = node.tensor(
        (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), **quantisation
    )
    scale = node.scale(a.scale * b.scale / y.scale)
    return Value.plain(
        node.emit(graph.MatrixProduct(scale=scale, clamp=clamp, **node.fields(y, a, b)))
    )


def _pool_window(node: OnnxNode, image: Tensor) -> tuple[Window, list[int], bool]:
    """The window, the output's height and width, and whether onnxruntime gets those wrong."""
    same = node.options.get("auto_pad", b"").startswith(b"SAME")
    window, sizes = _window(node, image, _pair(node, "kernel_shape", (0, 0)))
    for n, size in enumerate(sizes):
        last = (size - 1) * window.stride[n] - window.padding[n]
        if window.padding[n] >= window.kernel[n] or last >= image.shape[1 + n]:
            node.refuse("has a window that sees only padding")
    # For SAME, onnxruntime ignores the dilation, and lets the padding be negative.
    odd = window.dilation != (1, 1) or np.greater(window.stride, window.kernel).any()
    return window, sizes, bool(same and odd)


# The order concerns only the output of indices, which is refused.
@reads("MaxPool", ignores=("storage_order",), makes=(graph.MaxPool,))
def _max_pool(node: OnnxNode) -> Value:
    image = _image(node, x := node.quantised(node.operand(0)))
    window, sizes, disputed = _pool_window(node, image)
    y = node.tensor((image.shape[0], *sizes, image.shape[3]), image)
    layer = graph.MaxPool(window=window, disputed=disputed, **node.fields(y, image))
    return _result(node, x, node.emit(layer))


def _pool_input(node: OnnxNode) -> tuple[Value, int | None]:
    if not node.has_own_scales:
        return node.quantised(node.operand(0)), None
    node.attribute("channels_last", 0, among=[0])
    return node.quantised(node.dequantised(0)), 3


@reads("AveragePool", "QLinearAveragePool", makes=(graph.AveragePool,))
def _average_pool(node: OnnxNode) -> Value:
    x, position = _pool_input(node)
    image = _image(node, x)
    counts_padding = node.attribute("count_include_pad", 0)
    if counts_padding:
        node.attribute("ceil_mode", 0, among=[0])
    node.attribute("dilations", [1], among=[[1], [1, 1]])
    window, sizes, disputed = _pool_window(node, image)
    quantisation, clamp = node.target(position)
    y = node.tensor((image.shape[0], *sizes, image.shape[3]), **quantisation)
    if not 2**-8 <= (gain := image.scale / y.scale) <= 2**8:
        node.refuse(f"rescales by {gain:g}", QUANTISE)
    layer = graph.AveragePool(
        window=window,
        disputed=disputed,
        clamp=clamp,
        counts_padding=counts_padding,
        gain=gain,
        **node.fields(y, image),
    )
    return _result(node, x, node.emit(layer))


@reads("GlobalAveragePool", "QLinearGlobalAveragePool", "ReduceMean", makes=(graph.Sum,))
@reads("GlobalMaxPool", "ReduceMax", makes=(graph.Largest,))
def _reduce(node: OnnxNode) -> Value:
    x, position = _pool_input(node)
    rank, keep = len(x.shape), node.attribute("keepdims", 1)
    axes = node.integers(1, "axes") if node.op.startswith("Reduce") else range(2, rank)
    if node.attribute("noop_with_empty_axes", 0) and not axes:
        return x
    axes = {node.axis(axis, rank) for axis in axes or range(rank)}
    first = min(map(x.axes.index, axes))  # The axes to reduce are stored together from there.
    order = [*x.axes[:first], *sorted(x.axes[first:], key=lambda axis: axis not in axes)]
    source, count = node.stored(x, order), math.prod(x.shape[axis] for axis in axes)
    kept = [axis for axis in order if keep or axis not in axes]
    shape = [1 if axis in axes else x.shape[axis] for axis in kept]
    inner = math.prod(source.shape[first + len(axes) :])
    if "Max" in node.op:
        y = node.tensor(shape, source)
        layer = graph.Largest(count=count, inner=inner, **node.fields(y, source))
    else:
        quantisation, clamp = node.target(position)
        y = node.tensor(shape, **quantisation)
        scale = node.scale(source.scale / (count * y.scale))
        layer = graph.Sum(
            count=count, inner=inner, scale=scale, clamp=clamp, **node.fields(y, source)
        )
    return Value(node.emit(layer), tuple(sorted(kept).index(axis) for axis in kept))
