"""The operators that a converter may leave in float32, for the host.

One of these reads an operator that makes float32. The usual readers take the others, and those
that only move floats or do plain arithmetic on them.
"""

import math
from collections.abc import Iterable

import numpy as np

from systolite.importers.registry import Registry
from systolite.ir import graph
from systolite.ir.graph import Across, Along, Curve
from systolite.ir.tensors import DType, Tensor

from ..node import TfliteNode

FLOAT_READERS: "Registry[TfliteNode, graph.Layer | Iterable[graph.Layer]]" = Registry()
reads = FLOAT_READERS.reads

_LARGEST = float(np.finfo(np.float32).max)
"""A program file cannot hold infinity."""
_RELUS = {"RELU": (0, _LARGEST), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_UNARY = ("HARD_SWISH", "RSQRT", "SIGN", "EXP", "LOG", "SIN", "COS", "TANH", "LOGISTIC", "ELU")
_BINARY = ("SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "POW", "ATAN2")
_REDUCTIONS = {
    "SUM": Across.SUM,
    "MEAN": Across.MEAN,
    "REDUCE_PROD": Across.PRODUCT,
    "REDUCE_MAX": Across.LARGEST,
    "REDUCE_MIN": Across.SMALLEST,
}
_POOLS = {
    "AVERAGE_POOL_2D": Across.MEAN,
    "MAX_POOL_2D": Across.LARGEST,
    "L2_POOL_2D": Across.ROOT_MEAN_SQUARE,
}
_FUNCTION = (graph.FloatFunction,)


def _floats(node: TfliteNode, position: int = 0) -> Tensor:
    x = node.any_input(position)
    for tensor in (x, node.output):
        node.require_type(tensor, DType.FLOAT32)
    return x


def _function(
    node: TfliteNode, function: Curve, *inputs: Tensor, bounds: tuple[float, float] | None = None
) -> graph.Layer:
    node.require_broadcast(*(x.shape for x in inputs))
    return graph.FloatFunction(function=function, bounds=bounds, **node.layer_fields(*inputs))


@reads(*_UNARY, inputs=1, makes=_FUNCTION)
def _unary(node: TfliteNode) -> graph.Layer:
    return _function(node, Curve[node.op], _floats(node))


@reads("PRELU", *_BINARY, inputs=2, makes=_FUNCTION)
def _binary(node: TfliteNode) -> graph.Layer:
    function = Curve.LEAKY_RELU if node.op == "PRELU" else Curve[node.op]
    return _function(node, function, _floats(node, 0), _floats(node, 1))


@reads("ADD_N", makes=_FUNCTION)
def _add_all(node: TfliteNode) -> graph.Layer:
    terms = [_floats(node, position) for position in range(max(len(node.operands), 1))]
    return _function(node, Curve.ADD_N, *terms)


@reads(*_RELUS, inputs=1, makes=_FUNCTION)
def _relu(node: TfliteNode) -> graph.Layer:
    return _function(node, Curve.RELU, _floats(node), bounds=_RELUS[node.op])


@reads("LEAKY_RELU", inputs=1, options="LeakyReluOptions", makes=_FUNCTION)
def _leaky_relu(node: TfliteNode) -> graph.Layer:
    x, slope = _floats(node), np.array(node.options["Alpha"], np.float32)
    return _function(node, Curve.LEAKY_RELU, x, node.tensor((), x, data=slope))


@reads("GELU", inputs=1, options="GeluOptions", makes=_FUNCTION)
def _gelu(node: TfliteNode) -> graph.Layer:
    function = Curve.GELU_BY_TANH if node.options["Approximate"] else Curve.GELU
    return _function(node, function, _floats(node))


@reads("SELECT", "SELECT_V2", inputs=3, makes=_FUNCTION)
def _select(node: TfliteNode) -> graph.Layer:
    condition, chosen = node.any_input(0, "condition"), _floats(node, 1)
    node.require_type(condition, DType.BOOL)
    if node.op == "SELECT" and len(condition.shape) == 1:  # It lies along the first axis.
        column = node.tensor((condition.size, *[1] * (len(chosen.shape) - 1)), condition)
        condition = node.prepare(graph.Reshape(**node.fields(column, condition)))
    return _function(node, Curve.SELECT, condition, chosen, _floats(node, 2))


def _rows(
    node: TfliteNode, function: Along, axis: int = -1, *, backwards: bool = False, gain: float = 1
) -> graph.Layer:
    x = _floats(node)
    node.require_output_shape(x.shape)
    axis, fields = node.axis(axis, len(x.shape)), node.layer_fields(x)
    return graph.FloatRows(function=function, axis=axis, backwards=backwards, gain=gain, **fields)


@reads("SOFTMAX", inputs=1, options="SoftmaxOptions", makes=(graph.FloatRows,))
def _softmax(node: TfliteNode) -> graph.Layer:
    if not math.isfinite(beta := node.options["Beta"]):
        node.refuse(f"has beta {beta}")
    return _rows(node, Along.SOFTMAX, gain=beta)


@reads("LOG_SOFTMAX", inputs=1, makes=(graph.FloatRows,))
@reads("L2_NORMALIZATION", inputs=1, options="L2NormOptions", makes=(graph.FloatRows,))
def _normalise(node: TfliteNode) -> graph.Layer:
    return _rows(node, Along.LOG_SOFTMAX if node.op == "LOG_SOFTMAX" else Along.L2_NORMALISE)


@reads("CUMSUM", inputs=2, options="CumsumOptions", makes=(graph.FloatRows,))
def _running_sum(node: TfliteNode) -> graph.Layer:
    function = Along.SUM_BEFORE if node.options["Exclusive"] else Along.RUNNING_SUM
    return _rows(node, function, *node.integers(1, "axes", 1), backwards=node.options["Reverse"])


@reads(*_REDUCTIONS, inputs=2, options="ReducerOptions", makes=(graph.FloatReduction,))
def _reduce(node: TfliteNode) -> graph.Layer:
    x, keeps = _floats(node), node.options["KeepDims"]
    axes = sorted({node.axis(axis, len(x.shape)) for axis in node.integers(1, "axes")})
    node.require_output_shape(
        tuple(1 if n in axes else size for n, size in enumerate(x.shape) if keeps or n not in axes)
    )
    function = _REDUCTIONS[node.op]
    return graph.FloatReduction(function=function, axes=tuple(axes), **node.layer_fields(x))


@reads(*_POOLS, inputs=1, options="Pool2DOptions", makes=(graph.FloatPool,))
def _pool(node: TfliteNode) -> graph.Layer:
    x, (low, high) = _floats(node), node.limits()
    if len(x.shape) != 4:
        node.refuse(f"has an input of shape {x.shape}, where NHWC is needed")
    kernel = node.options["FilterHeight"], node.options["FilterWidth"]
    return graph.FloatPool(
        function=_POOLS[node.op],
        window=node.window(x, kernel, x.shape[3]),
        bounds=(max(low, -_LARGEST), min(high, _LARGEST)),
        **node.layer_fields(x),
    )
