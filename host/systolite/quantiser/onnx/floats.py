"""Rewrites a model into plain floats, in the form that quantises best. Its function stays the same.

Weights that were quantised become floats again. Factors and offsets go into the layer before them,
so a layer with weights is a ``Conv`` with its bias, or a ``MatMul`` and perhaps an ``Add``.
"""

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from ...importers.onnx.normalise import constants
from ...importers.onnx.normalise.net import Net, attributes, operand, operator
from ...importers.onnx.normalise.weights import unpacked

_DEEPEST_MASK = np.float32(-1e30)
"""Two masks can be added without becoming infinite, and so no softmax gives NaN."""


def make_plain(net: Net) -> None:
    net.rewrite(_dequantised, _packed_products, constants.constants, constants.idle_nodes)
    net.rewrite(_finite_masks, _as_sums_and_products, constants.idle_nodes)
    fold_factors(net)


def fold_factors(net: Net) -> None:
    net.rewrite(_into_the_layer, _past_a_product, _before_a_choice, constants.constants)


def constant_operand(net: Net, node: NodeProto) -> tuple[str, NDArray] | None:
    """The two inputs of an ``Add`` or a ``Mul`` of floats, if one is a constant that broadcasts."""
    if operator(node) not in ("Add", "Mul"):
        return None
    x, other = sorted(node.input, key=lambda name: name in net.constants)
    value = net.constants.get(other)
    if value is None or value.dtype.kind != "f" or net.shape(x) != net.shape(node.output[0]):
        return None
    return x, value


def along(values: NDArray, axis: int, rank: int) -> NDArray | None:
    """A constant as one row, if it varies along no other axis of a tensor that it broadcasts to."""
    spread = np.array(values, ndmin=rank)
    return spread.ravel() if spread.shape[axis] == spread.size else None


def _dequantised(net: Net, node: NodeProto) -> str | list[str] | None:
    x = operand(node, 0)
    if operator(node) == "DynamicQuantizeLinear":  # Its codes become the values, in steps of 1.
        return [x, net.constant(np.float32(1)), net.constant(np.float32(0))]
    if operator(node) != "DequantizeLinear":
        return None
    if quantiser := net.maker(x, "QuantizeLinear"):
        return quantiser.input[0]
    if x in net.types and net.types[x].dtype.kind == "f":
        return net.make("Mul", x, node.input[1])
    if (move := net.maker(x, *constants.MOVES)) and not net.shape(node.input[1]):
        return net.remake(
            move, net.remake(node, move.input[0], *node.input[1:])[0], *move.input[1:]
        )[0]
    if {*node.input} <= net.constants.keys() and (weights := unpacked(net, node)):
        return net.constant((weights.steps * weights.scales).astype(np.float32))
    return None


def _packed_products(net: Net, node: NodeProto) -> str | None:
    """onnxruntime's products with weights of 8 bits or fewer."""

    def given(position: int, default: float) -> NDArray:
        name = operand(node, position)
        return net.constants[name] if name else np.array(default, np.float32)

    match operator(node):
        case "com.microsoft.DynamicQuantizeMatMul":
            weights, bias = (given(1, 0) - given(3, 0).astype(np.float32)) * given(2, 1), 4
        case "com.microsoft.MatMulIntegerToFloat" if not given(4, 0).any():
            scales = given(2, 1) * given(3, 1)
            weights, bias = (given(1, 0) - given(5, 0).astype(np.float32)) * scales, 6
        case "com.microsoft.MatMulNBits" if not operand(node, 4):
            settings, bias = attributes(node), 5
            bits, columns = settings.get("bits", 4), settings["N"]
            scales, zeros = given(2, 1).reshape(columns, -1, 1), given(3, 2 ** (bits - 1))
            if zeros.ndim:
                zeros = zeros.reshape(columns, -1)
                zeros = (_fields(zeros, bits) if zeros.dtype == np.uint8 else zeros)[
                    :, : scales.shape[1], None
                ]
            codes = _fields(given(1, 0).reshape(*scales.shape[:2], -1), bits)
            weights = ((codes - zeros) * scales).reshape(columns, -1)[:, : settings["K"]].T
        case _:
            return None
    y = net.make("MatMul", node.input[0], net.constant(weights.astype(np.float32)))
    return net.make("Add", y, node.input[bias]) if operand(node, bias) else y


def _fields(packed: NDArray, bits: int) -> NDArray[np.float32]:
    """The numbers in each row of bytes, from the low bits first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.reshape(*packed.shape[:-1], -1).astype(np.float32)


def _finite_masks(net: Net, node: NodeProto) -> str | list[str] | None:
    """PyTorch follows each softmax with a guard for the NaN that a row of -∞ would give."""
    if operator(node) == "Where" and (test := net.maker(node.input[0], "IsNaN")):
        if test.input[0] == node.input[2] and net.maker(node.input[2], "Softmax"):
            return node.input[2]

    def finite(name: str) -> str:
        value = net.constants.get(name)
        if value is None or value.dtype != np.float32 or not (value < _DEEPEST_MASK).any():
            return name
        return net.constant(np.maximum(value, _DEEPEST_MASK))

    if (
        operator(node) in ("Add", "Mul", "Where")
        and (new := [*map(finite, node.input)]) != node.input
    ):
        return net.remake(node, *new)
    return None


def _as_sums_and_products(net: Net, node: NodeProto) -> str | None:
    op, settings, x = operator(node), attributes(node), operand(node, 0)
    values = [net.constants.get(name) for name in node.input]
    if op in ("Sub", "Div") and (value := values[1]) is not None and value.dtype == np.float32:
        if op == "Sub":
            return net.make("Add", x, net.constant(-value))
        return net.make("Mul", x, net.constant(1 / value)) if value.all() else None
    if op == "Gemm":
        a, b = (
            _transposed(net, name) if settings.get(flag) else name
            for name, flag in zip(node.input, ("transA", "transB"), strict=False)
        )
        alpha, beta = (net.constant(np.float32(settings.get(key, 1))) for key in ("alpha", "beta"))
        y = net.make("Mul", net.make("MatMul", a, b), alpha)
        return net.make("Add", y, net.make("Mul", node.input[2], beta)) if operand(node, 2) else y
    if op == "BatchNormalization" and not settings.get("training_mode") and x in net.types:
        shape = (-1, *[1] * (len(net.types[x].shape) - 2))
        scale, bias, mean, variance = (net.constants[n].reshape(shape) for n in node.input[1:])
        gain = scale / np.sqrt(variance + np.float32(settings.get("epsilon", 1e-5)))
        y = net.make("Mul", x, net.constant(gain))
        return net.make("Add", y, net.constant(bias - mean * gain))
    if op == "Gather" and (places := values[1]) is not None and net.shape(x) == (places.size,):
        if np.array_equal(places.ravel(), np.arange(places.size)):  # PyTorch's `as_strided`.
            return net.make("Reshape", x, net.integers(places.shape)) if places.ndim else None
    return None


def _transposed(net: Net, name: str) -> str:
    return (
        net.constant(net.constants[name].T)
        if name in net.constants
        else net.make("Transpose", name)
    )


def _into_the_layer(net: Net, node: NodeProto) -> str | None:
    if not (pair := constant_operand(net, node)):
        return None
    (x, value), is_factor = pair, node.op_type == "Mul"
    rank = len(net.shape(x) or ())
    if (conv := net.sole(x, "Conv")) and (row := along(value, 1, rank)) is not None:
        if not all(name in net.constants for name in conv.input[1:]):
            return None
        weights = net.constants[conv.input[1]]
        bias = net.constants.get(operand(conv, 2), np.zeros(len(weights), np.float32))
        if is_factor:
            weights = weights * row.reshape(-1, *[1] * (rank - 1))
        bias = bias * row if is_factor else bias + row
        return net.remake(conv, conv.input[0], net.constant(weights), net.constant(bias))[0]
    if is_factor and (first := net.sole(x, "Mul")) and (inner := constant_operand(net, first)):
        return net.remake(first, inner[0], net.constant(inner[1] * value))[0]
    if not rank or (row := along(value, -1, rank)) is None:
        return None
    if is_factor and (product := net.sole(x, "MatMul")):
        if (weights := net.constants.get(product.input[1])) is not None and weights.ndim == 2:
            return net.remake(product, product.input[0], net.constant(weights * row))[0]
    if (total := net.sole(x, "Add")) and (inner := constant_operand(net, total)):
        if net.sole(inner[0], "MatMul"):
            y = net.remake(node, inner[0], net.constant(value))[0] if is_factor else inner[0]
            bias = inner[1] * value if is_factor else inner[1] + value
            return net.remake(total, y, net.constant(bias))[0]
    return None


def _past_a_product(net: Net, node: NodeProto) -> str | None:
    """Attention scales its queries and keys, which is free once they are multiplied."""
    if operator(node) != "MatMul" or any(name in net.constants for name in node.input):
        return None
    for place, name in enumerate(node.input):
        scaled = net.sole(name, "Mul")
        if scaled and (pair := constant_operand(net, scaled)) and pair[1].size == 1:
            inputs = [*node.input[:place], pair[0], *node.input[place + 1 :]]
            return net.make("Mul", net.remake(node, *inputs)[0], net.constant(pair[1].reshape(())))
    return None


def _before_a_choice(net: Net, node: NodeProto) -> str | None:
    """A positive factor for each channel may as well come before a ReLU, a max pool or a join."""
    if operator(node) != "Mul" or not (pair := constant_operand(net, node)):
        return None
    x, value = pair
    if not (maker := net.sole(x, "Relu", "MaxPool", "Concat")) or not (value > 0).all():
        return None
    rank = len(net.types[x].shape)
    if maker.op_type != "Concat":
        if maker.op_type == "MaxPool" and along(value, 1, rank) is None:
            return None
        return net.remake(maker, net.make("Mul", maker.input[0], net.constant(value)))[0]
    axis = attributes(maker)["axis"]
    if value.size == 1 or along(value, axis, rank) is None:
        return None
    edges = np.cumsum([net.types[name].shape[axis] for name in maker.input])
    parts = map(net.constant, np.split(np.array(value, ndmin=rank), edges[:-1], axis))
    scaled = (net.make("Mul", *each) for each in zip(maker.input, parts, strict=True))
    return net.remake(maker, *scaled)[0]
