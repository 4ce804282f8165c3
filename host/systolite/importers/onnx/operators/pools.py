"""Pools. The array takes quantised images, and any other input is pooled an axis at a time."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from systolite.importers import recipes
from systolite.ir import graph

from ..floats.expressions import Affine, Expression, Layered, Leaf
from ..floats.moves import alone, picked, resampled
from ..floats.rounding import rounded
from ..node import OnnxNode, Operand, reads
from ..values import Target, Value
from .windows import Slide, as_image, each_axis, from_image, pair, slides, window

_MOST_GAIN = 2**8


def _slides(node: OnnxNode, shape: Sequence[int]) -> list[Slide]:
    axes = slides(node, shape[2:], each_axis(node, "kernel_shape", [0] * len(shape[2:])))
    if not axes or not all(each.is_real.any(axis=1).all() for each in axes):
        node.refuse("has a window that sees only padding")
    # For SAME, onnxruntime ignores the dilation, and lets the padding be negative.
    is_same = node.attribute("auto_pad", "").startswith("SAME")
    node.is_disputed = is_same and any(n.dilation > 1 or n.stride > n.kernel for n in axes)
    return axes


# The order concerns only the output of indices, which is refused.
@reads("MaxPool", ignores=("storage_order",), makes=(graph.MaxPool,))
def _max_pool(node: OnnxNode) -> Operand:
    """In any dimensions, with no output of indices."""
    axes = _slides(node, shape := node.operand(0).shape)
    sizes = [each.outputs for each in axes]

    def pooled(x: Value) -> Value:
        image = as_image(node, x)
        y = node.tensor((shape[0], *pair(sizes, 1), shape[1]), image)
        layer = graph.MaxPool(window=window(axes), **node.fields(y, image))
        return from_image(node, node.emit(layer), len(shape))

    if node.is_plain(0):
        return pooled(node.plain(0))
    x = node.real(0)

    def spelt_out() -> Expression:
        y = x
        for axis, slide in enumerate(axes, start=2):
            inside = np.where(slide.is_real, slide.places, -1).max(axis=1, keepdims=True)
            places = np.where(slide.is_real, slide.places, inside)
            taps = (alone(node, y, picked, axis, each) for each in places.T)
            y = functools.reduce(Expression.maximum, taps)
        return y

    if len(axes) > 2:
        return spelt_out()
    if isinstance(x, Leaf) and x.is_quantised:
        return replace(x, value=pooled(x.value))
    return Layered((*shape[:2], *sizes), lambda to, _: pooled(rounded(node, x, to)), spelt_out)


@reads("AveragePool", makes=(graph.AveragePool,))
def _average_pool(node: OnnxNode) -> Expression:
    """In any dimensions."""
    x, counts_padding = node.real(0), bool(node.attribute("count_include_pad", 0))
    axes = _slides(node, x.shape)
    sizes = [each.outputs for each in axes]

    def by_the_array(target: Target, _: Affine) -> Value | None:
        if not isinstance(x, Leaf) or x.dtype != target.dtype or x.error or len(axes) > 2:
            return None
        image, slid, counts = as_image(node, x.value), window(axes), counts_padding
        if not 1 / _MOST_GAIN <= (gain := image.scale / target.scale) <= _MOST_GAIN:
            return None
        if counts and any(each.places.max() >= each.length + each.after for each in axes):
            # In ceil mode a window passes the padding, and what lies beyond does not count.
            before, after = (pair([getattr(a, n) for a in axes], 0) for n in ("before", "after"))
            widths = [(0, 0), *zip(before, after, strict=True), (0, 0)]
            padded = node.tensor(np.sum(widths, axis=1) + image.shape, image)
            image = node.prepare(recipes.pad(node.fields(padded, image), widths, image.zero_point))
            slid, counts = replace(slid, padding=(0, 0)), False
        y = node.tensor((x.shape[0], *pair(sizes, 1), x.shape[1]), **target.fields)
        layer = graph.AveragePool(
            window=slid,
            clamp=target.clamp,
            counts_padding=counts,
            gain=gain,
            **node.fields(y, image),
        )
        return from_image(node, node.emit(layer), len(x.shape))

    def spelt_out() -> Expression:
        y = x
        for axis, slide in enumerate(axes, start=2):
            counted = slide.places < slide.length + slide.after if counts_padding else slide.is_real
            weights = slide.is_real / counted.sum(axis=1, keepdims=True)
            y = resampled(node, y, axis, slide.places.clip(0, slide.length - 1), weights)
        return y

    return Layered((*x.shape[:2], *sizes), by_the_array, spelt_out)
