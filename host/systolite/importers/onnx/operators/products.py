"""Dense layers, and products of two computed matrices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from systolite.ir import graph
from systolite.ir.tensors import DType, Tensor

from ..floats.expressions import Affine, Constant, Expression, Layered
from ..floats.moves import alone, reshaped, transposed
from ..node import QUANTISE, OnnxNode, reads
from ..values import Target, Value
from .weighted import Filter, Plane, in_full, planes, quantised, top_of, weights_of


def dense(node: OnnxNode, x: Value, weights: Sequence[Plane]) -> Expression:
    """The rows may be stored in any order, as long as each one's values are together."""
    inner, channels = weights[0].values.shape
    if x.shape[-1:] != (inner,):
        node.refuse(f"has weights for rows of {inner} values, but an input of shape {x.shape}")
    if (places := x.places) is not None:  # Moving the weights spares moving the values.
        x = Value.plain(x.tensor)
        weights = [Plane(each.values[np.argsort(places)], each.scales) for each in weights]
    last = len(x.shape) - 1
    axes = (*(axis for axis in x.axes if axis != last), last)
    source = node.stored(x, axes)
    return Filter(
        node=node,
        source=source,
        made=source.shape[:-1],
        emit=lambda fields: Value(node.emit(graph.Dense(**fields)), axes),
        shape=(*x.shape[:-1], channels),
        channel_axis=last,
    ).of(weights)


def _swapped(node: OnnxNode, x: Expression) -> Expression:
    """With its last two axes the other way round."""
    if isinstance(x, Constant):
        scales = x.scales
        if scales is not None and scales.size > 1:
            scales = np.broadcast_to(scales, x.shape).swapaxes(-1, -2)
        return Constant(x.values.swapaxes(-1, -2), scales)
    *stack, rows, columns = range(len(x.shape))
    return alone(node, x, transposed, (*stack, columns, rows))


def _in_shape(node: OnnxNode, x: Expression, shape: Sequence[int]) -> Expression:
    if not isinstance(x, Constant):
        return alone(node, x, reshaped, shape)
    scales = x.scales
    if scales is not None and scales.size > 1:
        scales = np.broadcast_to(scales, x.shape).reshape(shape)
    return Constant(x.values.reshape(shape), scales)


def _product(node: OnnxNode, a: Expression, b: Expression) -> Expression:
    """By numpy's rules."""
    if len(b.shape) == 1:
        column = _product(node, a, _in_shape(node, b, (*b.shape, 1)))
        return _in_shape(node, column, a.shape[:-1])
    if isinstance(b, Constant) and len(b.shape) == 2:
        return dense(node, quantised(node, a), planes(weights_of(node, b, [2]), -1))
    if len(a.shape) == 1:
        row = _product(node, _in_shape(node, a, (1, *a.shape)), b)
        return _in_shape(node, row, (*b.shape[:-2], b.shape[-1]))
    if isinstance(a, Constant) and len(a.shape) == 2 and a.scales is not None and a.scales.size > 1:
        return _swapped(node, _product(node, _swapped(node, b), _swapped(node, a)))
    if a.shape[-1] != b.shape[-2]:
        node.refuse(f"cannot multiply shapes {a.shape} and {b.shape}")
    if any(isinstance(x, Constant) and x.scales is None for x in (a, b)):
        node.refuse("has weights that are not quantised constants", QUANTISE)
    if isinstance(b, Constant) and b.scales is not None and b.scales.size > 1:
        scales = np.broadcast_to(b.scales, b.shape)
        if (scales == scales[..., :1, :]).all():
            return _product(node, a, Constant(b.values, np.ones(()))) * scales[..., :1, :]
    return _matrix_product(node, quantised(node, a), quantised(node, b))


def _matrix_product(node: OnnxNode, left: Value, right: Value) -> Expression:
    *stack, inner, columns = range(len(right.shape))
    is_transposed = right.axes.index(columns) < right.axes.index(inner)
    a, b = (
        node.stored(left),
        node.stored(right, (*stack, columns, inner) if is_transposed else None),
    )
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], right.shape[-1])
    top = top_of(a) * top_of(b) * a.shape[-1]

    def layer(y: Tensor, factor: ArrayLike) -> graph.MatrixProduct:
        fields = node.fields(y, a, b)
        return graph.MatrixProduct(scale=node.scale(factor), transposed=is_transposed, **fields)

    def rounded(target: Target, then: Affine) -> Value | None:
        steps = a.scale * b.scale * then.gain
        bias = np.rint(exact := then.offset / steps)
        is_held = np.abs(bias - exact) * steps <= target.scale / 16
        if not ((steps > 0) & is_held & (np.abs(bias) < 2**29)).all():
            return None
        made = layer(node.tensor(shape, **target.fields), steps / target.scale)
        made = replace(made, bias=bias.astype(np.int32) if bias.any() else 0, clamp=target.clamp)
        return Value.plain(node.emit(made))

    def unrounded() -> Expression:
        y = node.tensor(shape, dtype=DType.INT32)
        sums = in_full(top, lambda factor: Value.plain(node.emit(layer(y, factor))))
        return sums * (a.scale * b.scale)

    return Layered(shape, rounded, unrounded, len(shape) - 1)


@reads("MatMul", "Gemm", makes=(graph.Dense, graph.MatrixProduct))
def _matrices(node: OnnxNode) -> Expression:
    """Either input may be computed, and so may the bias."""
    a, b = (
        _swapped(node, node.real(n)) if node.attribute(name, 0) else node.real(n)
        for n, name in enumerate(("transA", "transB"))
    )
    y, alpha, beta = _product(node, a, b), node.attribute("alpha", 1), node.attribute("beta", 1)
    y = y if alpha == 1 else y * alpha
    if not node.has_operand(2):
        return y
    bias = node.real(2)
    return y + (bias.reals * beta if isinstance(bias, Constant) else bias * beta)
