"""Quantising, functions of one value, and arithmetic on two tensors."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from systolite.importers.recipes import QUANTISED, every_step, lookup, multiply
from systolite.ir import graph
from systolite.ir.tensors import DType, Tensor

from ..node import QUANTISE, OnnxNode, Quantisation, Value, Weights, reads

Function = Callable[[NDArray], NDArray]
_FLOAT32 = (0, TensorProto.FLOAT)
"""0 stands for the type of the scale."""


def _logistic(x: NDArray) -> NDArray:
    return 1 / (1 + np.exp(-x))


def _function(node: OnnxNode) -> Function:
    match node.op.removeprefix("QLinear"):
        case "Relu" | "Clip":
            low, high = node.limits()
            return lambda x: x.clip(low, high)
        case "LeakyRelu":
            slope = node.attribute("alpha", 0.01)
            return lambda x: np.where(x < 0, slope * x, x)
        case "Elu":
            depth = node.attribute("alpha", 1)
            return lambda x: np.where(x < 0, depth * np.expm1(x), x)
        case "HardSigmoid":
            alpha, beta = node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
            return lambda x: (alpha * x + beta).clip(0, 1)
        case "HardSwish":
            return lambda x: x * (x / 6 + 0.5).clip(0, 1)
        case other:
            return {
                "Sigmoid": _logistic,
                "Tanh": np.tanh,
                "Abs": np.abs,
                "Exp": np.exp,
                "Neg": np.negative,
            }[other]


def tabled(
    node: OnnxNode,
    x: Tensor,
    function: Function,
    quantisation: Quantisation,
    clamp: tuple[int, int] | None = None,
) -> Tensor:
    """``function`` of every value that ``x`` can have, in float32 as onnxruntime computes it."""
    y = node.tensor(x.shape, **quantisation)
    with np.errstate(all="ignore"):
        real = function(every_step(x).astype(np.float32) * np.float32(x.scale))
        table = np.nan_to_num(np.rint(real / np.float32(y.scale))) + y.zero_point
    table = table.clip(*clamp or y.dtype.limits)
    if not x.is_constant and np.array_equal(table, y.dtype.codes()):
        return node.relabel(x, **quantisation)
    return node.prepare(lookup(node.fields(y, x), table))


def real(node: OnnxNode, x: Value) -> Value:
    """In float32, if it is quantised."""
    if x.tensor.dtype not in QUANTISED:
        return x
    y = node.tensor(x.tensor.shape, dtype=DType.FLOAT32)
    return replace(x, tensor=node.prepare(graph.Dequantise(**node.fields(y, x.tensor))))


def requantised(node: OnnxNode, x: Value, quantisation: Quantisation) -> Value:
    """With that scale and zero point, from 8 bits or from float32."""
    if x.tensor.dtype in QUANTISED:
        return replace(x, tensor=tabled(node, x.tensor, lambda values: values, quantisation))
    y = node.tensor(x.tensor.shape, **quantisation)
    return replace(x, tensor=node.prepare(graph.Quantise(ties="even", **node.fields(y, x.tensor))))


# One scale has no axis, and only float8 can fail to saturate.
@reads("QuantizeLinear", ignores=("axis", "saturate"), makes=(graph.Lookup, graph.Quantise))
def _quantize(node: OnnxNode) -> Value:
    """The host takes float32."""
    node.attribute("block_size", 0, among=[0])
    node.attribute("precision", 0, among=_FLOAT32)
    return requantised(node, node.value(node.operand(0)), node.quantisation(1))


@reads("DequantizeLinear", makes=(graph.Dequantise,))
def _dequantize(node: OnnxNode) -> Value | Weights:
    """Takes no step, unless an output or a float layer needs the floats."""
    node.attribute("block_size", 0, among=[0])
    node.attribute("output_dtype", 0, among=_FLOAT32)
    return node.dequantised(0, node.attribute("axis", 1))


@reads(
    "Relu",
    "Clip",
    "LeakyRelu",
    "Elu",
    "HardSigmoid",
    "HardSwish",
    "Sigmoid",
    "Tanh",
    "Abs",
    "Exp",
    "Neg",
    "QLinearSigmoid",
    "QLinearLeakyRelu",
    makes=(graph.Lookup,),
)
def _activation(node: OnnxNode) -> Value:
    """By table, or fused into the layer before."""
    explicit = node.has_own_scales
    x = node.quantised(node.dequantised(0) if explicit else node.operand(0))
    return replace(
        x, tensor=tabled(node, x.tensor, _function(node), *node.target(3 if explicit else None))
    )


def aligned(node: OnnxNode, values: list[Value]) -> tuple[list[Tensor], tuple[int, ...]]:
    """The values with equal ranks, all stored in the order of the largest, and that order."""
    rank = max(len(x.shape) for x in values)
    for n, x in enumerate(values):
        if missing := rank - len(x.shape):
            values[n] = Value.plain(node.relabel(node.stored(x), shape=(1,) * missing + x.shape))
    axes = max(values, key=lambda x: (x.tensor.data is None, x.tensor.size)).axes
    return [node.stored(x, axes) for x in values], axes


_BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@reads(
    "Add",
    "Sub",
    "Mul",
    "Div",
    "QLinearAdd",
    "QLinearMul",
    makes=(graph.Add, graph.Multiply, graph.Lookup, graph.Arithmetic),
)
def _binary(node: OnnxNode) -> Value:
    """With broadcasting. A quantised Div needs a scalar constant. The host takes floats."""
    explicit, function = node.has_own_scales, _BINARY[node.op.removeprefix("QLinear")]
    operands = (
        [node.dequantised(0), node.dequantised(3)]
        if explicit
        else [node.operand(0), node.operand(1)]
    )
    values = [node.value(x) for x in operands]
    if not explicit and any(
        x.tensor.dtype in QUANTISED and not node.is_real(n) for n, x in enumerate(values)
    ):
        node.refuse("works on plain integers of 8 bits", "Dequantise its inputs first.")
    if not explicit and not (
        node.following("QuantizeLinear", "Relu", "Clip")
        and all(x.tensor.dtype in QUANTISED or x.tensor.size == 1 for x in values)
    ):
        (a, b), axes = aligned(node, [real(node, x) for x in values])
        y = node.tensor(np.broadcast_shapes(a.shape, b.shape), dtype=a.dtype)
        plain = graph.Arithmetic(function=graph.Function(function.__name__), **node.fields(y, a, b))
        return Value(node.emit(plain), axes)

    (a, b), axes = aligned(node, values)
    quantisation, clamp = node.target(6 if explicit else None)
    for constant, other, apply in ((b, a, function), (a, b, lambda x, c: function(c, x))):
        if constant.data is not None and constant.size == 1 and other.dtype in QUANTISED:
            c = np.float32((constant.data.item() - constant.zero_point) * constant.scale)
            return Value(
                tabled(node, other, lambda x, f=apply, c=c: f(x, c), quantisation, clamp), axes
            )
    if function is np.divide or not {a.dtype, b.dtype} <= set(QUANTISED):
        node.refuse("is not supported on these quantised inputs", "Leave it out when quantising.")
    y = node.tensor(np.broadcast_shapes(a.shape, b.shape), **quantisation)
    if function is np.multiply:
        scale = node.scale(a.scale * b.scale / y.scale)
        return Value(node.emit(*multiply(node.fields(y, a, b), scale, clamp)), axes)
    return Value(node.emit(replace(_add(node, a, b, y), clamp=clamp)), axes)


def _add(node: OnnxNode, a: Tensor, b: Tensor, y: Tensor) -> graph.Layer:
    swapped = a.scale < b.scale
    a, b = (b, a) if swapped else (a, b)
    if (factor := a.scale / (2**19 * y.scale)) >= 1:
        node.refuse(f"has output scale {y.scale:g}, too fine for input scale {a.scale:g}", QUANTISE)
    second, scale = map(graph.Scale.of, (b.scale / (2 * a.scale), factor))
    negate = int(not swapped) if node.op == "Sub" else None
    return graph.Add(second_scale=second, scale=scale, negate=negate, **node.fields(y, a, b))


@reads("Softmax", "QLinearSoftmax", makes=(graph.FloatSoftmax,))
def _softmax(node: OnnxNode) -> Value:
    explicit = node.has_own_scales
    x = real(node, node.value(node.dequantised(0) if explicit else node.operand(0)))
    flattens = node.attribute("opset", node.scope.opset) < 13
    axis = node.axis(node.attribute("axis", 1 if flattens and not explicit else -1), len(x.shape))
    source = node.stored(x)
    if flattens:
        source = node.relabel(source, shape=(*x.shape[:axis], math.prod(x.shape[axis:])))
    fields = node.fields(node.tensor(x.shape, source), source)
    y = Value.plain(node.emit(graph.FloatSoftmax(axis=axis, **fields)))
    return requantised(node, y, node.quantisation(3)) if explicit else y


@reads("LRN", makes=(graph.LocalResponse,))
def _local_response(node: OnnxNode) -> Value:
    x, size = real(node, node.value(node.operand(0))), node.attribute("size", 0)
    if size < 1 or len(x.shape) < 2:
        node.refuse(f"has size {size} for shape {x.shape}")
    source = node.stored(x, axes := (0, *range(2, len(x.shape)), 1))
    layer = graph.LocalResponse(
        before=(size - 1) // 2,
        after=size // 2,
        bias=node.attribute("bias", 1),
        alpha=node.attribute("alpha", 1e-4) / size,
        beta=node.attribute("beta", 0.75),
        **node.fields(node.tensor(source.shape, source), source),
    )
    return Value(node.emit(layer), axes)


@reads("ArgMax", "ArgMin", makes=(graph.ArgExtreme,))
def _arg_extreme(node: OnnxNode) -> Value:
    x = node.stored(node.value(node.operand(0)))
    node.attribute("select_last_index", 0, among=[0])
    axis = node.axis(node.attribute("axis", 0), len(x.shape))
    y = node.tensor(
        (*x.shape[:axis], *[1] * node.attribute("keepdims", 1), *x.shape[axis + 1 :]),
        dtype=DType.INT64,
    )
    layer = graph.ArgExtreme(axis=axis, largest=node.op == "ArgMax", **node.fields(y, x))
    return Value.plain(node.emit(layer))
