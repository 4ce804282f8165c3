"""Writes the QOperator form, and onnxruntime's own operators, as the nodes that they stand for."""

import numpy as np
from onnx import NodeProto, TensorProto, helper

from .net import Net, attributes, operand, operator
from .versions import over_later_axes

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_MICROSOFT = "com.microsoft."
_QUANTISED_INPUTS = {
    "QLinearAdd": 2,
    "QLinearMul": 2,
    "QLinearSigmoid": 1,
    "QLinearLeakyRelu": 1,
    "QLinearSoftmax": 1,
    "QLinearAveragePool": 1,
    "QLinearGlobalAveragePool": 1,
    "QLinearReduceMean": 1,
}
"""Each is followed by its scale and zero point, and those of the output come last."""
_PLAIN_SETTINGS = {"block_size": 0, "output_dtype": 0, "precision": 0, "saturate": 1}

QOPERATORS = (
    *_QUANTISED_INPUTS,
    *("QLinearConcat", "QLinearWhere", "QLinearConv", "QLinearMatMul", "QGemm"),
)


def plain_quantisers(net: Net, node: NodeProto) -> list[str] | None:
    """Gives Q and DQ one spelling: ONNX's domain, a zero point, and one scale if all are equal."""
    if operator(node).removeprefix(_MICROSOFT) not in (_Q, _DQ):
        return None
    x, scale, zero = (operand(node, n) for n in range(3))
    settings = attributes(node)
    idle = {key for key in settings if settings[key] == _PLAIN_SETTINGS.get(key)}
    if scale in net.constants and not zero and (dtype := _integer_type(net, node)):
        zero = net.constant(np.zeros(net.constants[scale].shape, dtype))
    if zero in net.constants and scale in net.constants:
        scales, zeros = net.constants[scale], net.constants[zero]
        if (scales == scales.flat[0]).all() and (zeros == zeros.flat[0]).all():
            scale, zero = (net.constant(each.flat[0]) for each in (scales, zeros))
            idle |= {"axis", "block_size"}
        idle |= {"output_dtype"} if node.op_type == _Q else set()
    if (
        not node.domain
        and not idle & settings.keys()
        and [*filter(None, [x, scale, zero])] == node.input
    ):
        return None
    return net.remake(node, x, scale, zero, **dict.fromkeys(idle))


def _integer_type(net: Net, node: NodeProto) -> np.dtype | None:
    if node.op_type == _Q:
        kind = attributes(node).get("output_dtype") or TensorProto.UINT8
        return helper.tensor_dtype_to_np_dtype(kind)
    return net.types[node.input[0]].dtype if node.input[0] in net.types else None


def qoperators(net: Net, node: NodeProto) -> str | None:
    """Each is defined to equal DequantizeLinear, an operator on floats, and QuantizeLinear."""
    op, settings = operator(node).removeprefix(_MICROSOFT), attributes(node)
    if op not in QOPERATORS:
        return None
    given = [*node.input, *[""] * 9]

    def real(place: int, axis: int | None = None) -> str:
        return net.make(_DQ, *given[place : place + 3], axis=axis)

    def bias(place: int) -> str:
        if not given[place]:
            return ""
        return net.make(_DQ, given[place], net.make("Mul", given[1], given[4]), axis=-1)

    plain, first, target = op.removeprefix("QLinear"), 0, 6
    if op == "QLinearConv":
        y = net.make(plain, real(0), real(3, 0), bias(8), **settings)
    elif op == "QLinearMatMul":
        y = net.make(plain, real(0), real(3, -1))
    elif op == "QGemm":  # Its bias is added to the sum, so alpha scales that too.
        weights, target = real(3, 0 if settings.get("transB") else -1), 7
        y = net.make("Gemm", real(0), weights, bias(6), beta=settings.get("alpha"), **settings)
    elif op == "QLinearConcat":
        y = net.make(plain, *map(real, range(2, len(node.input), 3)), **settings)
        first, target = 2, 0
    elif op == "QLinearWhere":
        y, first, target = net.make(plain, given[0], real(1), real(4)), 1, 7
    else:
        target = 3 * _QUANTISED_INPUTS[op]
        y = _on_floats(net, plain, [*map(real, range(0, target, 3))], settings)
    scale, zero = given[target : target + 2]
    if scale and not zero and given[first] in net.types:
        zero = net.constant(np.zeros((), net.types[given[first]].dtype))
    return net.make(_Q, y, scale, zero) if scale else y


def _on_floats(net: Net, op: str, inputs: list[str], settings: dict[str, int]) -> str:
    if op == "Softmax":
        if settings.pop("opset", 13) < 13:
            return over_later_axes(net, op, inputs[0], settings.get("axis", -1))
    elif op == "ReduceMean":
        inputs.append(net.integers(settings.pop("axes", [])))
    elif settings.pop("channels_last", 0):
        order = [0, *range(2, len(net.types[inputs[0]].shape)), 1]
        x = net.make("Transpose", inputs[0], perm=np.argsort(order).tolist())
        return net.make("Transpose", net.make(op, x, **settings), perm=order)
    return net.make(op, *inputs, **settings)


def integer_products(net: Net, node: NodeProto) -> str | None:
    """MatMulInteger and ConvInteger, perhaps with a bias, where their sums become floats."""
    op, x, settings = operator(node), operand(node, 0), attributes(node)
    if op == "Cast" and settings["to"] == TensorProto.FLOAT:
        return _sums_as_floats(net, x)
    if op != _DQ or net.shape(node.input[1]) is None or not (sums := _sums_as_floats(net, x)):
        return None
    scale, rank = node.input[1], len(net.types[x].shape)
    if net.shape(scale):
        later = rank - 1 - settings.get("axis", 1) % rank
        scale = net.make("Reshape", scale, net.integers([-1, *[1] * later]))
    return net.make("Mul", sums, scale)  # ONNX allows int32 no zero point.


def _sums_as_floats(net: Net, name: str) -> str | None:
    if total := net.maker(name, "Add"):
        x, bias = sorted(total.input, key=lambda each: each in net.constants)
        sums = _sums_as_floats(net, x) if bias in net.constants else None
        return sums and net.make("Add", sums, net.constant(np.float32(net.constants[bias])))
    if not (product := net.maker(name, "MatMulInteger", "ConvInteger")):
        return None
    op, operands = product.op_type.removesuffix("Integer"), []
    for place, axis in enumerate([0, 0 if op == "Conv" else -1]):
        zero = operand(product, place + 2)
        ones = net.constant(np.ones(net.shape(zero) or (), np.float32))
        operands.append(net.make(_DQ, product.input[place], ones, zero, axis=axis))
    node = helper.make_node(op, operands, [net.fresh()], product.name, **attributes(product))
    return net.add(node)[0]


def fused_operators(net: Net, node: NodeProto) -> str | list[str] | None:
    """Those that onnxruntime's optimiser leaves in a file."""
    settings, x = attributes(node), operand(node, 0)

    def plus(name: str, place: int) -> str:
        return net.make("Add", name, node.input[place]) if operand(node, place) else name

    is_plain = not any(node.output[1:3])  # The mean and the deviation are for training.
    match operator(node):
        case "com.microsoft.Gelu" | "com.microsoft.BiasGelu":
            return net.make("Gelu", plus(x, 1))
        case "com.microsoft.FastGelu":
            return net.make("Gelu", plus(x, 1), approximate="tanh")
        case "com.microsoft.QuickGelu":
            return net.make("Swish", x, alpha=settings.get("alpha", 1.702))
        case "SimplifiedLayerNormalization" if is_plain:
            return net.make("RMSNormalization", *node.input, **settings)
        case "com.microsoft.SkipLayerNormalization" if is_plain:
            total, epsilon = plus(plus(x, 1), 4), settings.get("epsilon", 1e-12)
            y = net.make("LayerNormalization", total, *node.input[2:4], epsilon=epsilon)
            return [y, "", "", total]
        case "com.microsoft.SkipSimplifiedLayerNormalization" if is_plain:
            total, epsilon = plus(plus(x, 1), 3), settings.get("epsilon", 1e-12)
            return [
                net.make("RMSNormalization", total, node.input[2], epsilon=epsilon),
                "",
                "",
                total,
            ]
        case _:
            return None


def clipped_integers(net: Net, node: NodeProto) -> str | None:
    """Brevitas and PyTorch clip after a Q, for a range of under 8 bits. It is the same before."""
    if operator(node) != "Clip" or not (quantiser := net.maker(node.input[0], _Q)):
        return None
    x, *fields = quantiser.input
    limits = node.input[1:]
    if not all(name in net.constants and not net.shape(name) for name in fields) or len(fields) < 2:
        return None
    if not all(name in net.constants for name in limits if name):
        return None
    scale, zero = (net.constants[name] for name in fields)
    ends = (
        name and net.constant(scale.dtype.type(net.constants[name].item() - zero.item()) * scale)
        for name in limits
    )
    return net.remake(quantiser, net.make("Clip", x, *ends), *fields)[0]


def blended_integers(net: Net, node: NodeProto) -> str | None:
    """The QOperator form resizes its integers as they are, and onnxruntime drops the fraction."""
    settings, kind = attributes(node), net.types.get(operand(node, 0))
    if operator(node) != "Resize" or settings.get("mode", b"nearest") == b"nearest":
        return None
    if not kind or kind.dtype not in (np.int8, np.uint8):
        return None
    fields = net.constant(np.float32(1)), net.constant(np.zeros((), kind.dtype))
    y = net.remake(node, net.make(_DQ, node.input[0], *fields), *node.input[1:])[0]
    if not settings.get("antialias"):
        low, high = (net.constant(np.float32(sign * (0.5 - 2**-12))) for sign in (-1, 1))
        y = net.make("Sub", y, high if kind.dtype == np.uint8 else net.make("Clip", y, low, high))
    return net.make(_Q, y, *fields)
