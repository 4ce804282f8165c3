"""Filters whose weights are computed, as a tracker's are from the thing that it follows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from systolite.importers.recipes import pad, view
from systolite.ir import graph
from systolite.ir.fixed_point import INT32_MAX, INT32_MIN
from systolite.ir.formula import Term
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Take

from ..node import TfliteNode
from .elementwise import as_output, scaled
from .weights import scale_of_sums


def convolution(node: TfliteNode, image: Tensor) -> graph.Layer:
    """A product with a copy of what lies under the window at each place."""
    weights = _weights(node)
    channels, height, width, depth = weights.shape
    if depth != image.shape[3]:
        node.refuse(
            f"has computed weights for {depth} of an input's {image.shape[3]} channels",
            "Write each group as a convolution of its own.",
        )
    padded, windows = _windows(node, image, node.window(image, (height, width), channels))
    rows = node.tensor((*node.output.shape[:3], height * width * depth), image)
    rows = node.prepare(view(node.fields(rows, padded), windows))
    flat = node.tensor((channels, rows.shape[3]), weights)
    return graph.MatrixProduct(
        transposed=True,
        bias=node.bias(channels, wide=image.dtype == DType.INT16),
        scale=scale_of_sums(node, image, np.array(image.scale * weights.scale / node.output.scale)),
        clamp=node.clamp(),
        **node.layer_fields(rows, node.prepare(graph.Reshape(**node.fields(flat, weights)))),
    )


def depthwise(node: TfliteNode, image: Tensor) -> graph.Layer:
    weights, depth = _weights(node), image.shape[3]
    leading, height, width, channels = weights.shape
    multiplier, rest = divmod(channels, depth)
    if leading != 1 or rest or node.options["DepthMultiplier"] not in (0, multiplier):
        node.refuse(f"has weights of shape {weights.shape}, but an input of shape {image.shape}")
    padded, windows = _windows(node, image, node.window(image, (height, width), channels))
    rows = node.tensor((node.output.size // channels, depth, 1, height * width), image)
    rows = node.prepare(view(node.fields(rows, padded), lambda x: np.moveaxis(windows(x), -1, 3)))
    taps = Term.of(weights, lambda w: w.reshape(-1, depth, multiplier).transpose(1, 2, 0))
    sums, bias = (
        (Term.centred(rows) * taps).sum(),
        node.bias(channels, wide=image.dtype == DType.INT16),
    )
    if (
        sums.bounds[0] + int(bias.min()) <= INT32_MIN
        or sums.bounds[1] + int(bias.max()) >= INT32_MAX
    ):
        node.refuse("has computed weights, and sums that can pass 32 bits", "Use a smaller kernel.")
    sums += bias.reshape(depth, multiplier, 1)
    scale = scale_of_sums(node, image, np.array(image.scale * weights.scale / node.output.scale))
    steps = (
        sums.scaled(scale.multiplier, 31 - scale.exponent)
        if scale.round_once
        else scaled(sums, scale)
    )
    return node.formula(as_output(node, steps, node.clamp()))


def _weights(node: TfliteNode) -> Tensor:
    """With one scale. The reference takes no notice of their zero point, so it must be 0."""
    weights = node.quantised_input(1)
    node.require_type(weights, DType.INT8)
    node.require_type(node.output, DType.INT8, DType.INT16)
    if len(weights.shape) != 4 or weights.zero_point:
        node.refuse(
            f"has computed weights of shape {weights.shape} and zero point {weights.zero_point}",
            "Give them four axes, and quantise them symmetrically.",
        )
    return weights


def _windows(node: TfliteNode, image: Tensor, window: graph.Window) -> tuple[Tensor, Take]:
    """The padded image, and its view as (batch, y, x, tap y, tap x, channel)."""
    places, widths, spans = node.output.shape[1:3], [(0, 0)] * 4, []
    for n in range(2):
        spans.append((window.kernel[n] - 1) * window.dilation[n] + 1)
        reach = (places[n] - 1) * window.stride[n] + spans[n]
        widths[1 + n] = window.padding[n], max(reach - window.padding[n] - image.shape[1 + n], 0)
    if any(map(any, widths)):
        padded = node.tensor(np.add(image.shape, np.sum(widths, axis=1)), image)
        image = node.prepare(pad(node.fields(padded, image), widths, image.zero_point))

    def take(x: NDArray) -> NDArray:
        every = np.moveaxis(sliding_window_view(x, spans, axis=(1, 2)), 3, -1)
        return every[:, *(slice(None, None, step) for step in (*window.stride, *window.dilation))]

    return image, take
