"""Operators that compare values, choose between them, or work on truth values."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from systolite.ir import graph
from systolite.ir.formula import Term, select
from systolite.ir.graph import Function, Scale
from systolite.ir.tensors import DType, Tensor

from ..node import TfliteNode, reads
from .elementwise import TABLE_OR_FORMULA, computed, is_plain, plain, scaled

_COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "EQUAL": Term.equal,
    "NOT_EQUAL": lambda a, b: a.equal(b) * -1 + 1,
    "LESS": Term.less,
    "LESS_EQUAL": lambda a, b: b.less(a) * -1 + 1,
    "GREATER": lambda a, b: b.less(a),
    "GREATER_EQUAL": lambda a, b: a.less(b) * -1 + 1,
}
_COMPARED_BITS = 8
"""Real values are rounded to so many bits after the point before they are compared."""
_BEYOND_FORMULAS = (DType.FLOAT32, DType.INT64)


@reads(*_COMPARISONS, inputs=2, makes=(graph.Formula, graph.Arithmetic))
def _compare(node: TfliteNode) -> graph.Layer:
    """As in LiteRT, real values are compared in 256ths, but int16 is ordered by its integers."""
    node.require_type(node.output, DType.BOOL)
    a, b, compare = node.any_input(0), node.any_input(1), _COMPARISONS[node.op]
    node.require_type(b, a.model_dtype)
    if a.dtype in _BEYOND_FORMULAS:
        return plain(node, Function[node.op])
    if is_plain(node) or (a.dtype == DType.INT16 and node.op not in ("EQUAL", "NOT_EQUAL")):
        return computed(node, compare, a, b)
    node.require_scales(1)
    excess = max(math.frexp(max(a.scale, b.scale))[1], 0)  # The reference takes scales below 1.
    bits = _COMPARED_BITS + 7 * (excess > 0)

    def real(codes: Term, x: Tensor) -> Term:
        return scaled(codes - x.zero_point, Scale.of(x.scale / 2**excess), left=bits)

    return computed(node, lambda p, q: compare(real(p, a), real(q, b)), a, b, disputed=excess > 0)


@reads("LOGICAL_AND", "LOGICAL_OR", inputs=2, makes=(graph.Arithmetic,))
@reads("LOGICAL_NOT", inputs=1, makes=(graph.Arithmetic,))
def _logical(node: TfliteNode) -> graph.Layer:
    node.require_type(node.moved_input(), DType.BOOL)
    return plain(node, Function[node.op])


@reads("MAXIMUM", "MINIMUM", inputs=2, makes=(*TABLE_OR_FORMULA, graph.Arithmetic))
def _extreme(node: TfliteNode) -> graph.Layer:
    a, b = node.moved_input(0), node.moved_input(1)
    if a.dtype in _BEYOND_FORMULAS:
        return plain(node, Function[node.op])
    return computed(node, Term.maximum if node.op == "MAXIMUM" else Term.minimum, a, b)


@reads("SELECT", "SELECT_V2", inputs=3, makes=(graph.Formula,))
def _select(node: TfliteNode) -> Iterator[graph.Layer]:
    condition, a, b = node.any_input(0, "condition"), node.moved_input(1), node.moved_input(2)
    node.require_type(condition, DType.BOOL)
    node.require_type(a, *(dtype for dtype in DType if dtype != DType.FLOAT32))
    shape = condition.shape
    if node.op == "SELECT" and len(shape) == 1:  # It then picks whole slices of the first axis.
        shape += (1,) * (len(a.shape) - 1)
    node.require_broadcast(shape, a.shape, b.shape)
    if a.dtype != DType.INT64:
        chosen = Term.of(condition, lambda x: x.reshape(shape))
        yield node.formula(select(chosen, Term.of(a), Term.of(b)))
        return
    both = np.broadcast_shapes(a.shape, b.shape, (1,) * len(node.output.shape))
    ones, gap, part = (node.tensor(each, a) for each in (shape, both, node.output.shape))
    yield graph.Cast(**node.fields(ones, condition))
    yield graph.Arithmetic(function=Function.SUBTRACT, **node.fields(gap, a, b))
    yield graph.Arithmetic(function=Function.MULTIPLY, **node.fields(part, gap, ones))
    yield graph.Arithmetic(function=Function.ADD, **node.layer_fields(part, b))
