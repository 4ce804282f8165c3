"""What the readers of elementwise operators share. Each writes its arithmetic once, as terms."""

import dataclasses
from collections.abc import Callable

from systolite.importers.recipes import lookup
from systolite.ir import graph
from systolite.ir.fixed_point import INT32_MAX, INT32_MIN
from systolite.ir.formula import Term
from systolite.ir.graph import Function, Scale
from systolite.ir.tensors import DType, Tensor

from ..node import TfliteNode

TABLE_OR_FORMULA = (graph.Lookup, graph.Formula)


def computed(
    node: TfliteNode, function: Callable[..., Term], *inputs: Tensor, disputed: bool = False
) -> graph.Layer:
    """The layer that gives ``function`` of the inputs' integers, which broadcast.

    That is a table if only one of them varies, and both it and the output have 8 bits.
    """
    node.require_broadcast(*(x.shape for x in inputs))
    x, *others = {x for x in inputs if not x.is_constant or x.size > 1} or inputs[:1]
    if others or not x.dtype == node.output.dtype == DType.INT8:
        layer = node.formula(function(*map(Term.of, inputs)))
    else:
        codes = Term.constant(x.dtype.codes())
        table = function(*(codes if each is x else Term.of(each) for each in inputs))
        layer = lookup(node.layer_fields(x), table.values.ravel().astype(x.dtype))
    return dataclasses.replace(layer, disputed=disputed)


def scaled(values: Term, scale: Scale, *, left: int = 0) -> Term:
    return values.rescaled(scale.multiplier, scale.exponent, left=left)


def as_output(node: TfliteNode, steps: Term, limits: tuple[int, int] | None = None) -> Term:
    """Adds the output's zero point, and clamps to those limits or to its type."""
    zero_point, (low, high) = node.output.zero_point, limits or node.output.dtype.limits
    if steps.bounds[0] + zero_point < INT32_MIN or steps.bounds[1] + zero_point > INT32_MAX:
        steps = steps.clip(max(low - zero_point, INT32_MIN), min(high - zero_point, INT32_MAX))
    return (steps + zero_point).clip(low, high)


def ratio(node: TfliteNode, x: Tensor, gain: float = 1) -> Scale:
    """From the steps of ``x``, times ``gain``, to those of the output."""
    return node.scale(x.scale * gain / node.output.scale)


def is_plain(node: TfliteNode) -> bool:
    """Whether the first input holds plain numbers, with no scale."""
    return not node.operand(0, "input").is_quantised


def plain(node: TfliteNode, function: Function) -> graph.Layer:
    """A function of plain numbers of one type."""
    inputs = [node.any_input(position) for position in range(function.arity)]
    node.require_broadcast(*(tensor.shape for tensor in inputs))
    for tensor in inputs:
        node.require_type(tensor, inputs[0].model_dtype)
    for tensor in (*inputs, node.output):
        node.require_type(tensor, DType.FLOAT32, DType.INT32, DType.INT64, DType.INT16, DType.BOOL)
    bounds = None
    if node.options.get("FusedActivationFunction"):
        low, high = node.limits()
        bounds = max(low, -3e38), min(high, 3e38)  # A program file cannot hold infinity.
    return graph.Arithmetic(function=function, bounds=bounds, **node.layer_fields(*inputs))
