"""Quantising, functions of one value, and arithmetic on two tensors."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from systolite.importers.recipes import EVERY_INT8, lookup, multiply
from systolite.ir import graph
from systolite.ir.graph import Tensor

from ..node import QUANTISE, Node, Value, Weights
from .registry import reads

Function = Callable[[NDArray], NDArray]
_FLOAT32 = (0, TensorProto.FLOAT)
"""0 stands for the type of the scale."""


def _logistic(x: NDArray) -> NDArray:
    return 1 / (1 + np.exp(-x))


def _function(node: Node) -> Function:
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
    node: Node,
    x: Tensor,
    function: Function,
    quantisation: dict[str, Any],
    clamp: tuple[int, int] = (-128, 127),
) -> Tensor:
    """``function`` of every value that ``x`` can have, in float32 as onnxruntime computes it."""
    y = node.tensor(x.shape, **quantisation)
    with np.errstate(all="ignore"):
        real = function((EVERY_INT8 - x.zero_point).astype(np.float32) * np.float32(x.scale))
        table = (np.nan_to_num(np.rint(real / np.float32(y.scale))) + y.zero_point).clip(*clamp)
    if x.data is not None:
        return replace(y, data=table[x.data.astype(int) + 128].astype(np.int8))
    if np.array_equal(table, EVERY_INT8):
        return node.relabel(x, **quantisation)
    return node.emit(lookup(node.fields(y, x), table))


def real(node: Node, x: Value) -> Value:
    """In float32, on the host."""
    if (tensor := x.tensor).dtype != "int8":
        return x
    y = node.tensor(tensor.shape, dtype="float32")
    return replace(
        x,
        tensor=node.on_host(
            "dequantize", y, tensor, scale=tensor.scale, zero_point=tensor.zero_point
        ),
    )


def requantised(node: Node, x: Value, quantisation: dict[str, Any]) -> Value:
    """With that scale and zero point, from 8 bits or from float32."""
    if x.tensor.dtype == "int8":
        return replace(x, tensor=tabled(node, x.tensor, lambda values: values, quantisation))
    y = node.tensor(x.tensor.shape, **quantisation)
    node.on_host("quantize", y, x.tensor, scale=y.scale, zero_point=y.zero_point, ties="even")
    return replace(x, tensor=y)


@reads("QuantizeLinear", where="core, or host from float32")
def _quantize(node: Node) -> Value:
    node.attribute("axis")  # One scale has no axis.
    node.attribute("saturate")  # That is for float8.
    node.attribute("block_size", 0, among=[0])
    node.attribute("precision", 0, among=_FLOAT32)
    return requantised(node, node.value(node.operand(0)), node.quantisation(1))


@reads("DequantizeLinear", where="compiler, or host at an output")
def _dequantize(node: Node) -> Value | Weights:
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
)
def _activation(node: Node) -> Value:
    """By table, or fused into the layer before."""
    explicit = node.has_own_scales
    x = node.quantised(node.dequantised(0) if explicit else node.operand(0))
    return replace(
        x, tensor=tabled(node, x.tensor, _function(node), *node.target(3 if explicit else None))
    )


def aligned(node: Node, values: list[Value]) -> tuple[list[Tensor], tuple[int, ...]]:
    """The values with equal ranks, all stored in the order of the largest, and that order."""
    rank = max(len(x.shape) for x in values)
    for n, x in enumerate(values):
        if missing := rank - len(x.shape):
            values[n] = Value.plain(node.relabel(node.stored(x), shape=(1,) * missing + x.shape))
    axes = max(values, key=lambda x: (x.tensor.data is None, x.tensor.size)).axes
    return [node.stored(x, axes) for x in values], axes


_BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@reads("Add", "Sub", "Mul", "Div", "QLinearAdd", "QLinearMul", where="core, or host if not 8-bit")
def _binary(node: Node) -> Value:
    """With broadcasting. A quantised Div needs a scalar constant."""
    explicit, function = node.has_own_scales, _BINARY[node.op.removeprefix("QLinear")]
    operands = (
        [node.dequantised(0), node.dequantised(3)]
        if explicit
        else [node.operand(0), node.operand(1)]
    )
    values = [node.value(x) for x in operands]
    if not explicit and any(
        x.tensor.dtype == "int8" and not node.is_real(n) for n, x in enumerate(values)
    ):
        node.refuse("works on plain integers of 8 bits", "Dequantise its inputs first.")
    if not explicit and not (
        node.following("QuantizeLinear", "Relu", "Clip")
        and all(x.tensor.dtype == "int8" or x.tensor.size == 1 for x in values)
    ):
        (a, b), axes = aligned(node, [real(node, x) for x in values])
        y = node.tensor(np.broadcast_shapes(a.shape, b.shape), dtype=a.dtype)
        return Value(node.on_host("elementwise", y, a, b, function=function.__name__), axes)

    (a, b), axes = aligned(node, values)
    quantisation, clamp = node.target(6 if explicit else None)
    for constant, other, apply in ((b, a, function), (a, b, lambda x, c: function(c, x))):
        if constant.data is not None and constant.size == 1 and other.dtype == "int8":
            c = np.float32((constant.data.item() - constant.zero_point) * constant.scale)
            return Value(
                tabled(node, other, lambda x, f=apply, c=c: f(x, c), quantisation, clamp), axes
            )
    if function is np.divide or {a.dtype, b.dtype} != {"int8"}:
        node.refuse("is not supported on these quantised inputs", "Leave it out when quantising.")
    y = node.tensor(np.broadcast_shapes(a.shape, b.shape), **quantisation)
    if function is np.multiply:
        fields = node.fields(y, a, b) | {"clamp": clamp}
        return Value(node.emit(*multiply(fields, node.scale(a.scale * b.scale / y.scale))), axes)
    return Value(node.emit(replace(_add(node, a, b, y), clamp=clamp)), axes)


def _add(node: Node, a: Tensor, b: Tensor, y: Tensor) -> graph.Layer:
    swapped = a.scale < b.scale
    a, b = (b, a) if swapped else (a, b)
    if (factor := a.scale / (2**19 * y.scale)) >= 1:
        node.refuse(f"has output scale {y.scale:g}, too fine for input scale {a.scale:g}", QUANTISE)
    second, scale = (node.scale(f, round_once=False) for f in (b.scale / (2 * a.scale), factor))
    negate = int(not swapped) if node.op == "Sub" else None
    return graph.Add(second_scale=second, scale=scale, negate=negate, **node.fields(y, a, b))


@reads("Softmax", "QLinearSoftmax", where="host")
def _softmax(node: Node) -> Value:
    explicit = node.has_own_scales
    x = real(node, node.value(node.dequantised(0) if explicit else node.operand(0)))
    flattens = node.attribute("opset", node.scope.opset) < 13
    axis = range(len(x.shape))[node.attribute("axis", 1 if flattens and not explicit else -1)]
    source = node.stored(x)
    if flattens:
        source = node.relabel(source, shape=(*x.shape[:axis], math.prod(x.shape[axis:])))
    y = Value.plain(node.on_host("float_softmax", node.tensor(x.shape, source), source, axis=axis))
    return requantised(node, y, node.quantisation(3)) if explicit else y


@reads("LRN", where="host")
def _local_response(node: Node) -> Value:
    x, size = real(node, node.value(node.operand(0))), node.attribute("size", 0)
    if size < 1 or len(x.shape) < 2:
        node.refuse(f"has size {size} for shape {x.shape}")
    source = node.stored(x, axes := (0, *range(2, len(x.shape)), 1))
    y = node.on_host(
        "local_response",
        node.tensor(source.shape, source),
        source,
        before=(size - 1) // 2,
        after=size // 2,
        bias=node.attribute("bias", 1),
        alpha=node.attribute("alpha", 1e-4) / size,
        beta=node.attribute("beta", 0.75),
    )
    return Value(y, axes)


@reads("ArgMax", "ArgMin", where="host")
def _arg_extreme(node: Node) -> Value:
    x = node.stored(node.value(node.operand(0)))
    node.attribute("select_last_index", 0, among=[0])
    axis = range(len(x.shape))[node.attribute("axis", 0)]
    y = node.tensor(
        (*x.shape[:axis], *[1] * node.attribute("keepdims", 1), *x.shape[axis + 1 :]), dtype="int64"
    )
    return Value.plain(node.on_host("arg_extreme", y, x, axis=axis, largest=node.op == "ArgMax"))
