"""Convolutions."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.tensors import Tensor

from ..floats.expressions import Constant, Expression
from ..floats.moves import alone, reshaped
from ..node import OnnxNode, reads
from .weighted import Filter, Plane, planes, quantised, weights_of
from .windows import PADDINGS, as_image, each_axis, from_image, pair, slides, window

_LONGEST_STRIDE = 64
"""Of a transposed convolution, which makes a channel for each phase."""


def _as_kernel(weights: NDArray) -> NDArray:
    """From (inputs, spatial axes, outputs) to (height, width, inputs, outputs)."""
    shape = (len(weights), *pair(weights.shape[1:-1], 1), weights.shape[-1])
    return np.moveaxis(weights.reshape(shape), 0, 2)


def _convolved(
    node: OnnxNode,
    image: Tensor,
    weights: Sequence[Plane],
    sizes: Sequence[int],
    layers: Callable[[recipes.WeightedFields], Sequence[graph.Layer]],
) -> Expression:
    rank, channels = 2 + len(sizes), len(weights[0].scales)
    y = Filter(
        node=node,
        source=image,
        made=(image.shape[0], *pair(sizes, 1)),
        emit=lambda fields: from_image(node, node.emit(*layers(fields)), rank),
        shape=(image.shape[0], channels, *sizes),
        channel_axis=1,
    ).of(weights)
    if not node.has_operand(2):
        return y
    shape, bias = (channels, *[1] * len(sizes)), node.real(2)
    if isinstance(bias, Constant):
        return y + bias.reals.reshape(shape)
    return y + alone(node, bias, reshaped, shape)


@reads("Conv", makes=(graph.Conv, graph.Depthwise))
def _conv(node: OnnxNode) -> Expression:
    """In one or two dimensions, with any groups."""
    image = as_image(node, x := quantised(node, node.real(0)))
    w, groups = weights_of(node, node.real(1), [len(x.shape)]), node.attribute("group", 1)
    channels, depth, *kernel = w.shape
    if depth * groups != x.shape[1] or channels % groups:
        node.refuse(f"has {groups} groups and weights that do not fit an input of shape {x.shape}")
    node.attribute("kernel_shape", kernel, among=[kernel])
    axes = slides(node, x.shape[2:], kernel)
    kind, part = (graph.Depthwise, 0) if depth == 1 and groups > 1 else (graph.Conv, slice(None))
    weights = [Plane(_as_kernel(each.values)[:, :, part], each.scales) for each in planes(w, 0)]
    sizes = [each.outputs for each in axes]
    return _convolved(node, image, weights, sizes, lambda f: [kind(window=window(axes), **f)])


@reads("ConvTranspose", makes=(graph.Conv, graph.Rearrange))
def _transposed_conv(node: OnnxNode) -> Expression:
    """In one or two dimensions. Groups and dilation are filled out with zeros."""
    image = as_image(node, x := quantised(node, node.real(0)))
    w, groups = weights_of(node, node.real(1), [len(x.shape)]), node.attribute("group", 1)
    depth, _, *kernel = w.shape
    ones = [1] * len(kernel)
    strides, dilations = each_axis(node, "strides", ones), each_axis(node, "dilations", ones)
    if depth != x.shape[1] or groups < 1 or depth % groups or max(strides) > _LONGEST_STRIDE:
        node.refuse(f"has weights or strides that do not fit an input of shape {x.shape}")
    node.attribute("kernel_shape", kernel, among=[kernel])
    spans = [(n - 1) * step + 1 for n, step in zip(kernel, dilations, strict=True)]
    sizes, crops = _transposed_sizes(node, x.shape[2:], spans, strides)
    node.tensor((depth, w.shape[1] * groups, *spans))

    def filled(values: NDArray) -> NDArray:
        """From (inputs of a group, spatial axes, groups, outputs of a group)."""
        whole = np.zeros((groups, depth // groups, *spans, groups, w.shape[1]), values.dtype)
        taps = [slice(None, None, step) for step in dilations]
        for group in range(groups):
            whole[group, :, *taps, group] = values[..., group, :]
        return _as_kernel(whole.reshape(depth, *spans, -1))

    def by_output(array: NDArray) -> NDArray:
        split = np.broadcast_to(array, w.shape).reshape(groups, -1, *w.shape[1:])
        return np.moveaxis(split, (0, 2), (-2, -1)).reshape(depth // groups, *kernel, -1)

    assert w.scales is not None
    weights = [
        Plane(filled(each.values.reshape(*each.values.shape[:-1], groups, -1)), each.scales)
        for each in planes(Constant(by_output(w.values), by_output(w.scales)), -1)
    ]
    crop = pair(crops, 0)
    return _convolved(
        node, image, weights, sizes, lambda f: [*recipes.transposed_conv(f, pair(strides, 1), crop)]
    )


def _transposed_sizes(
    node: OnnxNode, lengths: Sequence[int], spans: Sequence[int], strides: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The output's lengths, and how many places are dropped before it."""
    count = len(lengths)
    extra = each_axis(node, "output_padding", [0] * count, least=0)
    pads = np.array(each_axis(node, "pads", [0] * 2 * count, least=0))
    mode = node.attribute("auto_pad", "NOTSET", among=PADDINGS)
    full = (np.array(lengths) - 1) * strides + spans + extra
    if (given := node.attribute("output_shape")) is None and not mode.startswith("SAME"):
        return (full - pads[:count] - pads[count:]).tolist(), pads[:count].tolist()
    sizes = np.multiply(lengths, strides) if given is None else np.array(given[-count:])
    if given is None:  # As in onnxruntime, it is no longer than the taps reach.
        sizes = np.minimum(sizes, full)
    total = np.maximum(full - sizes, 0)
    return sizes.tolist(), (total // 2 if mode == "SAME_UPPER" else total - total // 2).tolist()
