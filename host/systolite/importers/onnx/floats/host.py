"""Computes an expression in float32 on the host, after whatever the core can do of it."""

import contextlib
from dataclasses import replace

import numpy as np

from systolite.importers.recipes import QUANTISED
from systolite.ir import graph
from systolite.ir.graph import Curve, Function
from systolite.ir.tensors import DType, Tensor

from ..node import OnnxNode
from ..values import Value
from .expressions import Constant, Expression, Layered, Leaf, Moved, Pointwise, Rowwise, within
from .fixed import InexactError
from .integers import rows_last, stored

_CURVES = {"where": Curve.SELECT, "power": Curve.POW, "arctan2": Curve.ATAN2}
"""Those whose names are not numpy's."""


def computed(node: OnnxNode, x: Expression) -> Value:
    """As float32 or bool. The core does what it can to float32's precision.

    That is tried for truth values, and where the array's sums are involved. Other floats are a few
    operations on dequantised tensors, which the host gets to the last bit.
    """
    return floats(node, _on_the_core(node, x))


def as_output(node: OnnxNode, x: Expression) -> Tensor:
    """The same in the model's order, which the core gives it if it is only to be dequantised."""
    if isinstance(made := _on_the_core(node, x), Leaf):
        made = replace(made, value=Value.plain(node.stored(made.value)))
    return node.stored(floats(node.maker(x), made))


def _on_the_core(node: OnnxNode, x: Expression) -> Expression:
    if x.is_truth or has_sums(x):
        with contextlib.suppress(InexactError):
            if is_fine(leaf := stored(node, x)):
                return leaf
    return x


def settled(node: OnnxNode, x: Expression) -> Leaf:
    """Computed now, in integers if they serve, so that a long chain is not formed."""
    try:
        return stored(node, x)
    except InexactError:
        return Leaf(floats(node, x))


def floats(node: OnnxNode, x: Expression) -> Value:
    if x not in node.scope.in_floats:
        node.scope.in_floats[x] = _new(node.maker(x), x)
    return node.scope.in_floats[x]


def _new(node: OnnxNode, x: Expression) -> Value:
    is_exact = isinstance(x, Leaf | Constant)
    if not is_exact and (leaf := node.scope.in_integers.get(x)) and is_fine(leaf):
        x = leaf
    match x:
        case Constant():
            return node.holding(x.values if x.is_truth else x.reals.astype(np.float32))
        case Leaf(value=value) if x.dtype in (DType.FLOAT32, DType.BOOL):
            return value
        case Leaf(value=value):
            y = node.tensor(value.tensor.shape, dtype=DType.FLOAT32)
            is_plain = (value.tensor.scale, value.tensor.zero_point) == (1, 0)
            kind = graph.Cast if is_plain and x.dtype not in QUANTISED else graph.Dequantise
            op = "Cast" if kind is graph.Cast else "DequantizeLinear"
            return replace(value, tensor=node.prepare(kind(**node.fields(y, value.tensor, op=op))))
        case Layered():
            return computed(node, x.unrounded)
        case Moved():
            return x.move([floats(node, operand) for operand in x.operands])
        case Rowwise():
            value = floats(node, x.operand)
            axes = rows_last(value, x.axes)
            return floats(node, x.in_floats(Value(node.stored(value, axes), axes)))
    assert isinstance(x, Pointwise)
    return _pointwise(node, x)


def _pointwise(node: OnnxNode, x: Pointwise) -> Value:
    tensors, axes = node.aligned([floats(node, operand) for operand in x.operands])
    dtype = DType.BOOL if x.is_truth else DType.FLOAT32
    fields = node.fields(node.tensor([x.shape[axis] for axis in axes], dtype=dtype), *tensors)
    if x.function in list(Function):
        layer = graph.Arithmetic(function=Function(x.function), **fields)
    else:
        layer = graph.FloatFunction(function=_CURVES.get(x.function) or Curve(x.function), **fields)
    return Value(node.prepare(layer), axes)


def is_fine(leaf: Leaf) -> bool:
    """Whether it is as good as float32 is at the ends of its range."""
    top = max(map(abs, leaf.bounds or (0,))) * leaf.value.tensor.scale
    return leaf.error <= top * 2**-24


def has_sums(x: Expression) -> bool:
    """Whether it is made from a layer's result that is not rounded."""
    return any(
        isinstance(part, Layered) or (isinstance(part, Leaf) and part.dtype == DType.INT32)
        for part in within(x, Pointwise | Moved)
    )
