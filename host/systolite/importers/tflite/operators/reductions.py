"""Operators that make one value from all those along some axes."""

import math
from collections.abc import Iterator

from systolite.importers.recipes import Fields
from systolite.ir import graph

from ..node import Node
from .registry import reads


def _gathered(node: Node) -> tuple[list[graph.Layer], Fields]:
    """What brings the axes together if they are apart, and the fields of the reduction."""
    x = node.input()
    axes = sorted({node.axis(axis, len(x.shape)) for axis in node.integers(1, "axes")})
    kept = tuple(1 if n in axes else size for n, size in enumerate(x.shape))
    others = [n for n in range(len(x.shape)) if n not in axes]
    if node.options["KeepDims"] or not axes:
        node.require_output_shape(kept)
    else:
        node.require_output_shape(tuple(x.shape[n] for n in others) or (1,))
    count = x.size // math.prod(kept)
    if not axes or axes[-1] - axes[0] < len(axes):
        inner = math.prod(x.shape[axes[-1] + 1 :]) if axes else x.size
        return [], {"count": count, "inner": inner, **node.layer_fields(x)}
    moved = node.temporary([x.shape[n] for n in axes + others], x)
    transpose = node.on_host("transpose", x, output=moved, axes=axes + others)
    return [transpose], {"count": count, "inner": x.size // count, **node.layer_fields(moved)}


@reads("MEAN", "SUM", inputs=2, options="ReducerOptions")
def _sum(node: Node) -> Iterator[graph.Layer]:
    """Axes that are not neighbours are first brought together on the host."""
    layers, fields = _gathered(node)
    scale = node.scale(node.input().scale / node.output.scale)
    if node.operator.op == "MEAN":  # The division is folded into the multiplier.
        shift = min(fields["count"].bit_length() - 1, 31 + int(scale.exponent))
        multiplier = (int(scale.multiplier) << shift) // fields["count"]
        scale = graph.Scale(multiplier=multiplier, exponent=scale.exponent - shift)
    yield from (*layers, graph.Sum(scale=scale, **fields))


@reads("REDUCE_MAX", inputs=2, options="ReducerOptions")
def _largest(node: Node) -> Iterator[graph.Layer]:
    """Keras's global max pooling. Its axes are treated as a mean's."""
    layers, fields = _gathered(node)
    node.require_output_quantisation(node.input().scale, node.input().zero_point)
    yield from (*layers, graph.Largest(**fields))
