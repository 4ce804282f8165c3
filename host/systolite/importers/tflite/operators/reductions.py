"""Operators that make one value from all those along some axes."""

import math

from systolite.importers.recipes import Fields
from systolite.ir import graph
from systolite.ir.tensors import DType

from ..node import TfliteNode, reads


class _Reduced(Fields):
    count: int
    inner: int


def _gathered(node: TfliteNode) -> _Reduced:
    """The fields of the reduction. Axes that are apart are first brought together."""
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
        return {"count": count, "inner": inner, **node.layer_fields(x)}
    moved = node.transposed(x, axes + others)
    return {"count": count, "inner": x.size // count, **node.layer_fields(moved)}


@reads("MEAN", "SUM", inputs=2, options="ReducerOptions", makes=(graph.Sum,))
def _sum(node: TfliteNode) -> graph.Layer:
    """Axes that are not neighbours take a TRANSPOSE first."""
    fields = _gathered(node)
    scale = node.scale(node.input().scale / node.output.scale)
    if node.op == "MEAN":  # The division is folded into the multiplier.
        shift = min(fields["count"].bit_length() - 1, 31 + int(scale.exponent))
        multiplier = (int(scale.multiplier) << shift) // fields["count"]
        scale = graph.Scale(multiplier=multiplier, exponent=scale.exponent - shift)
    return graph.Sum(scale=scale, **fields)


@reads("REDUCE_MAX", inputs=2, options="ReducerOptions", makes=(graph.Largest,))
def _largest(node: TfliteNode) -> graph.Layer:
    """Keras's global max pooling. Its axes are treated as a mean's."""
    fields = _gathered(node)
    node.require_output_quantisation(node.input().scale, node.input().zero_point)
    return graph.Largest(**fields)


@reads(
    "ARG_MAX", inputs=2, options="ArgMaxOptions", ignores=("OutputType",), makes=(graph.ArgExtreme,)
)
@reads(
    "ARG_MIN", inputs=2, options="ArgMinOptions", ignores=("OutputType",), makes=(graph.ArgExtreme,)
)
def _arg_extreme(node: TfliteNode) -> graph.Layer:
    x = node.any_input()
    axis = node.axis(node.integers(1, "axes", 1)[0], len(x.shape))
    node.require_type(node.output, DType.INT32, DType.INT64)
    node.require_output_shape((*x.shape[:axis], *x.shape[axis + 1 :]))
    return graph.ArgExtreme(axis=axis, largest=node.op == "ARG_MAX", **node.layer_fields(x))
