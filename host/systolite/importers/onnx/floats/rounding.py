"""Gives an expression the codes that a QuantizeLinear would, by the quickest means that serves.

=========================================  =====================================================
A function of one 8-bit tensor             A table
A product or a pool, and an affine chain   That layer's own scale, bias and clamp
A sum or a product of two 8-bit tensors    The activation unit's add or multiply
Anything else that stays within a step     A formula
A function of one 16-bit tensor            A table of all 65,536 values
Anything else                              float32 on the host
=========================================  =====================================================
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from systolite.importers.recipes import lookup, multiply
from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.tensors import DType, Tensor

from ..node import OnnxNode
from ..values import Target, Value
from .codes import codes_of
from .expressions import (
    Affine,
    Constant,
    Expression,
    Layered,
    Leaf,
    Moved,
    Pointwise,
    evaluated,
    number,
    peeled,
)
from .fixed import InexactError
from .host import computed, has_sums
from .integers import Formulation, level_beyond_int8, stored

_MOST_ERROR = 0.95
"""In steps, before rounding. Two values that are less than a step apart round to neighbours."""


def rounded(node: OnnxNode, x: Expression, target: Target) -> Value:
    if (x, target) not in node.scope.rounded:
        node.scope.rounded[x, target] = _new(node, x, target)
    return node.scope.rounded[x, target]


def _new(node: OnnxNode, x: Expression, target: Target) -> Value:
    if isinstance(x, Constant):
        return node.holding(target.codes(x.reals).astype(target.dtype), **target.fields)
    if isinstance(x, Leaf) and x.is_quantised and Target.of(x.value.tensor) == target:
        return x.value
    maker = node if isinstance(x, Leaf) else node.maker(x)
    base = x.base if isinstance(x.base, Leaf) and x.base.is_quantised else None
    if base and base.dtype == DType.INT8:
        return _tabled(maker, x, base, target)
    if isinstance(x.base, Leaf) and x.shape == x.base.shape:
        if (table := level_beyond_int8(x, x.base, target)) is not None:
            source = node.unflattened(x.base.value)
            term = Term.of(source.tensor).clip(*DType.INT8.limits).lookup(table, -128)
            y = maker.tensor(source.tensor.shape, **target.fields)
            return replace(source, tensor=maker.formula(term, y))
    inner, clamped = _unclamped(x, target)
    if isinstance(inner, Moved) and not _is_a_share(inner):
        return inner.move([rounded(node, operand, clamped) for operand in inner.operands])
    attempts: tuple[Callable[[OnnxNode, Expression, Target], Value | None], ...]
    attempts = (_by_its_layer, _by_the_activation_unit, _by_formula)
    for attempt in attempts:
        with contextlib.suppress(InexactError):
            if value := attempt(maker.maker(inner) if inner is not x else maker, inner, clamped):
                return value
    return _tabled(maker, x, base, target) if base else _on_host(node, inner, clamped)


def _is_a_share(x: Moved) -> bool:
    """Whether it is a small part of a layer's result, whose others may be rounded otherwise."""
    return 2 * math.prod(x.shape) <= math.prod(x.operands[0].shape) and has_sums(x)


def _unclamped(x: Expression, target: Target) -> tuple[Expression, Target]:
    """Without the limits at its end, which the target takes over."""
    while isinstance(x, Pointwise) and x.function in ("maximum", "minimum"):
        inner, limit = sorted(x.operands, key=lambda operand: isinstance(operand, Constant))
        if (real := number(limit)) is None or inner.shape != x.shape:
            break
        x, target = inner, (target.at_least if x.function == "maximum" else target.at_most)(real)
    return x, target


def _tabled(node: OnnxNode, x: Expression, base: Leaf, target: Target) -> Value:
    """In float32, as onnxruntime computes it."""
    value = base.value
    if len(x.shape) > len(base.shape):
        value = Value.plain(node.stored(value, range(len(x.shape))))
    source, table = value.tensor, target.codes(evaluated(x, base.every_real()))
    y = node.tensor(source.shape, **target.fields)
    if source.dtype == y.dtype and np.array_equal(table, y.dtype.codes()):
        return replace(value, tensor=node.relabel(source, **target.fields))
    if source.dtype.nbytes < y.dtype.nbytes:
        return replace(value, tensor=node.formula(Term.of(source).lookup(table, -128), y))
    return replace(value, tensor=node.prepare(lookup(node.fields(y, source), table)))


def _by_its_layer(_: OnnxNode, x: Expression, target: Target) -> Value | None:
    shape, (x, then) = x.shape, peeled(x)
    gain, offset = then.gain, then.offset
    if not isinstance(x, Layered) or x.shape != shape or not np.isfinite(gain).all():
        return None
    if x.channel_axis is None:
        is_idle = (gain == 1).all() and not offset.any()
        return x.rounded(target, then) if is_idle else None
    after = len(shape) - 1 - x.channel_axis
    if any(
        c.size > 1 and (c.ndim <= after or c.shape[-1 - after] < c.size) for c in (gain, offset)
    ):
        return None
    return x.rounded(target, Affine(gain.ravel(), offset.ravel()))


def _by_the_activation_unit(node: OnnxNode, x: Expression, target: Target) -> Value | None:
    if not isinstance(x, Pointwise) or x.function not in ("add", "subtract", "multiply"):
        return None
    if target.dtype != DType.INT8 or not all(
        isinstance(each, Leaf) or (isinstance(each, Constant) and each.scales is not None)
        for each in x.operands
    ):
        return None
    leaves = [stored(node, operand) for operand in x.operands]
    if not all(leaf.is_quantised and leaf.dtype == DType.INT8 for leaf in leaves):
        return None
    (a, b), axes = node.aligned([leaf.value for leaf in leaves])
    y = node.tensor(np.broadcast_shapes(a.shape, b.shape), **target.fields)
    if x.function == "multiply":
        scale = node.scale(a.scale * b.scale / y.scale)
        return Value(node.emit(*multiply(node.fields(y, a, b), scale, target.clamp)), axes)
    swapped = a.scale < b.scale
    a, b = (b, a) if swapped else (a, b)
    if (factor := a.scale / (2**19 * y.scale)) >= 1 / 4:  # The sum's last bit would show.
        return None
    layer = graph.Add(
        second_scale=graph.Scale.of(b.scale / (2 * a.scale)),
        scale=graph.Scale.of(factor),
        negate=int(not swapped) if x.function == "subtract" else None,
        clamp=target.clamp,
        **node.fields(y, a, b),
    )
    return Value(node.emit(layer), axes)


def _by_formula(node: OnnxNode, x: Expression, target: Target) -> Value | None:
    formulation = Formulation(node, x, target)
    term, error = codes_of(formulation.fixed, target)
    if not error <= _MOST_ERROR:
        return None
    return formulation.emit(term, Tensor(name="", shape=(), **target.fields))


def _on_host(node: OnnxNode, x: Expression, target: Target) -> Value:
    """The core does the clamping, so that a float input needs no more than its conversion."""
    if target.clamp != target.dtype.limits:
        unclamped = rounded(node, x, replace(target, clamp=target.dtype.limits))
        return rounded(node, Leaf(unclamped), target)
    value = computed(node, x)
    y = node.tensor(value.tensor.shape, **target.fields)
    layer = graph.Quantise(ties="even", **node.fields(y, value.tensor))
    return replace(value, tensor=node.prepare(layer))
