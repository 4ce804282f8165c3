"""Operators that make one value from all those along some axes, or from all so far."""

import dataclasses
import math
from collections.abc import Iterator

from systolite.importers.recipes import Fields, along, pad
from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.formula.division import divided
from systolite.ir.tensors import DType, Tensor

from ..node import TfliteNode, reads
from .arithmetic import is_too_fine, running_sum
from .elementwise import is_plain

_IN_A_WORD = (DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.INT32)


class _Reduced(Fields):
    count: int
    inner: int


def _gathered(node: TfliteNode, x: Tensor) -> _Reduced:
    """The fields of the reduction. Axes that are apart are first brought together."""
    axes = sorted({node.axis(axis, len(x.shape)) for axis in node.integers(1, "axes")})
    kept = tuple(1 if n in axes else size for n, size in enumerate(x.shape))
    others = [n for n in range(len(x.shape)) if n not in axes]
    if node.options["KeepDims"] or not axes:
        node.require_output_shape(kept)
    else:
        node.require_output_shape(tuple(x.shape[n] for n in others))
    count = x.size // math.prod(kept)
    if not axes or axes[-1] - axes[0] < len(axes):
        inner = math.prod(x.shape[axes[-1] + 1 :]) if axes else x.size
        return {"count": count, "inner": inner, **node.layer_fields(x)}
    moved = node.transposed(x, axes + others)
    return {"count": count, "inner": x.size // count, **node.layer_fields(moved)}


def _rows(node: TfliteNode, *types: DType) -> Term:
    """An input of those types, with the values to reduce along the last axis."""
    node.require_type(x := node.moved_input(), *types)
    fields = _gathered(node, x)
    shape = (-1, fields["count"], fields["inner"])
    return Term.of(fields["inputs"][0], lambda x: x.reshape(shape).swapaxes(1, 2))


@reads("MEAN", "SUM", inputs=2, options="ReducerOptions", makes=(graph.Sum, graph.Formula))
def _sum(node: TfliteNode) -> graph.Layer:
    """Axes that are not neighbours take a TRANSPOSE first."""
    if is_plain(node):
        rows = _rows(node, DType.INT32)
        return node.formula(rows.sum() if node.op == "SUM" else _mean(rows))
    fields = _gathered(node, x := node.input())
    scale = node.scale(x.scale / node.output.scale)
    if node.op == "MEAN":  # The division is folded into the multiplier.
        shift = min(fields["count"].bit_length() - 1, 31 + int(scale.exponent))
        multiplier = (int(scale.multiplier) << shift) // fields["count"]
        scale = graph.Scale(multiplier=multiplier, exponent=scale.exponent - shift)
    return graph.Sum(scale=scale, **fields)


def _mean(rows: Term) -> Term:
    """Rounded towards zero. Each value is divided first, as their sum may pass 32 bits."""
    count = rows.shape[-1]
    wholes, rests = divided(rows, count)
    carried, rest = divided(rests.sum(), count)
    whole = wholes.sum() + carried
    return whole + (whole.less(0) & (-rest).less(0)) - (rest.less(0) & Term.constant(0).less(whole))


@reads(
    "REDUCE_MAX", "REDUCE_MIN", inputs=2, options="ReducerOptions",
    makes=(graph.Largest, graph.Formula),
)  # fmt: skip
def _extreme(node: TfliteNode) -> graph.Layer:
    """Its axes are treated as a mean's."""
    if not is_plain(node):
        x = node.input()
        node.require_output_quantisation(x.scale, x.zero_point)
        if node.op == "REDUCE_MAX":
            return graph.Largest(**_gathered(node, x))
    rows = _rows(node, *_IN_A_WORD)
    return node.formula(rows.max() if node.op == "REDUCE_MAX" else rows.min())


@reads("REDUCE_ANY", "REDUCE_ALL", inputs=2, options="ReducerOptions", makes=(graph.Formula,))
def _any_or_all(node: TfliteNode) -> graph.Layer:
    rows = _rows(node, DType.BOOL)
    return node.formula(rows.max() if node.op == "REDUCE_ANY" else rows.min())


@reads("CUMSUM", inputs=2, options="CumsumOptions", makes=(graph.Formula, graph.Rearrange))
def _cumulative_sum(node: TfliteNode) -> Iterator[graph.Layer]:
    """Each step doubles the run that is summed. A quantised one starts as ADD_N does."""
    x = node.moved_input() if is_plain(node) else node.input()
    if is_plain(node):
        node.require_type(x, DType.INT32)
    node.require_output_shape(x.shape)
    axis = node.axis(node.integers(1, "axes", 1)[0], len(x.shape))
    length, backwards = x.shape[axis], node.options["Reverse"]
    totals = Term.centred(x)
    for gap in (2**n for n in range((length - 1).bit_length())):
        sums = node.tensor(x.shape, dtype=DType.INT32)
        yield graph.Formula.of(totals, **node.fields(sums))
        widths = [(0, 0)] * len(x.shape)
        widths[axis] = (0, gap) if backwards else (gap, 0)
        padded = node.tensor((n + sum(w) for n, w in zip(x.shape, widths, strict=True)), sums)
        yield pad(node.fields(padded, sums), widths, 0)
        earlier = along(axis, slice(gap, None) if backwards else slice(length))
        totals = Term.of(sums) + Term.of(padded, earlier)
    if node.options["Exclusive"]:
        totals = totals - Term.centred(x)
    if is_plain(node):
        yield node.formula(totals)
    else:
        layer = node.formula(running_sum(node, totals, x, 0))
        yield dataclasses.replace(layer, disputed=is_too_fine(node, x))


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
