"""The elementary functions of one value."""

import math

import numpy as np

from systolite.importers.recipes import every_step, lookup
from systolite.ir import graph
from systolite.ir.formula import Rounding, Term, select
from systolite.ir.graph import Function
from systolite.ir.tensors import DType

from ..formulas import tables
from ..formulas.quotients import inverse_root, square_root
from ..formulas.tables import Range, Reals
from ..node import TfliteNode, reads
from .elementwise import TABLE_OR_FORMULA, as_output, computed, is_plain, plain, ratio, scaled

_ROOT_BITS = 20
"""After the point, in an inverse square root that is yet to be scaled."""
_ON_FLOATS = {"ROUND": Function.RINT} | {op: Function[op] for op in ("SQUARE", "FLOOR", "CEIL")}


def tabulated(node: TfliteNode, function: tables.Function) -> graph.Layer:
    """A real function of the quantised input."""
    x, y = node.input(), node.output
    node.require_output_shape(x.shape)
    if x.dtype == DType.INT8:
        return lookup(node.layer_fields(x), tables.entries(function, x, y))
    with np.errstate(all="ignore"):
        ends = np.float32(x.scale) * every_step(x)[[0, -1]].astype(np.float32)
        reach = np.abs(function(ends)).max() / np.float32(y.scale)
    line = tables.knots(function, *(Range(np.float32(t.scale), t.zero_point) for t in (x, y)))
    # LiteRT's slopes have 16 bits, and its knots are float32.
    overflows = np.abs(np.diff(line)).max() > x.dtype.limits[1] or reach >= 2.0**127
    return computed(
        node, lambda codes: tables.interpolated(codes, line), x, disputed=bool(overflows)
    )


@reads(*_ON_FLOATS, inputs=1, makes=(graph.Arithmetic,))
def _on_floats(node: TfliteNode) -> graph.Layer:
    """Not on quantised values."""
    return plain(node, _ON_FLOATS[node.op])


@reads("NEG", inputs=1, makes=(*TABLE_OR_FORMULA, graph.Arithmetic))
def _negate(node: TfliteNode) -> graph.Layer:
    """Of the integers themselves, as in LiteRT, whatever their scales."""
    x = node.moved_input()
    if x.model_dtype in (DType.INT8, DType.INT16):
        return computed(node, Term.__neg__, x)
    return plain(node, Function.NEGATIVE)


@reads("ABS", inputs=1, makes=(*TABLE_OR_FORMULA, graph.Arithmetic))
def _absolute(node: TfliteNode) -> graph.Layer:
    if is_plain(node):
        return plain(node, Function.ABSOLUTE)
    x = node.input()
    scale = ratio(node, x)
    return computed(
        node, lambda codes: as_output(node, scaled(abs(codes - x.zero_point), scale)), x
    )


@reads("EXP", inputs=1, makes=TABLE_OR_FORMULA)
def _exp(node: TfliteNode) -> graph.Layer:
    return tabulated(node, tables.exp)


@reads("LOG", inputs=1, makes=TABLE_OR_FORMULA)
def _log(node: TfliteNode) -> graph.Layer:
    """Of 0 or less, it is the lowest output."""
    node.input()
    y = node.output
    lowest = np.float32(y.dtype.limits[0] - y.zero_point) * np.float32(y.scale)
    return tabulated(node, lambda real: np.where(real > 0, tables.log(real), lowest))


@reads("SQRT", inputs=1, makes=(*TABLE_OR_FORMULA, graph.Arithmetic))
def _root(node: TfliteNode) -> graph.Layer:
    """Of less than 0, it is 0."""
    if is_plain(node):
        return plain(node, Function.SQRT)
    x, y = node.input(), node.output
    node.require_output_shape(x.shape)
    with np.errstate(over="ignore"):
        real = np.float32(x.scale) * every_step(x).clip(0).astype(np.float32)
        steps = np.floor(np.sqrt(real) / np.float32(y.scale))
    steps = steps.clip(0, y.dtype.limits[1] - y.zero_point).astype(np.int64)
    if x.dtype == DType.INT8:
        return lookup(node.layer_fields(x), steps + y.zero_point)
    gain, wanted = math.sqrt(x.scale) / y.scale, steps[x.zero_point - x.dtype.limits[0] :]
    return node.formula(square_root(Term.centred(x).maximum(0), gain, wanted) + y.zero_point)


@reads("RSQRT", inputs=1, makes=TABLE_OR_FORMULA)
def _inverse_root(node: TfliteNode) -> graph.Layer:
    """Of 0 or less, it is the highest output."""
    x, y = node.input(), node.output
    highest = y.dtype.limits[1]

    def in_float(real: Reals) -> Reals:
        return np.where(real > 0, 1 / np.sqrt(real), np.float32(highest) * np.float32(y.scale))

    if node.scope.litert and x.dtype == DType.INT16:
        return tabulated(node, in_float)
    scale = node.scale(2.0**-_ROOT_BITS / (math.sqrt(x.scale) * y.scale))

    def function(codes: Term) -> Term:
        multiplier, right = inverse_root(codes - x.zero_point)
        root = multiplier.shifted(right + (31 - _ROOT_BITS), Rounding.TIES_UP)
        return select(codes.less(x.zero_point + 1), highest, as_output(node, scaled(root, scale)))

    return computed(node, function, x)
