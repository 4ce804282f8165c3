"""Recognises activation functions and norms that are written out in float."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from .net import Net, attributes, operand, operator
from .weights import real, scalar


def _logistic(x: NDArray) -> NDArray:
    return 0.5 + 0.5 * np.tanh(x / 2)


_erf = np.vectorize(math.erf)
_FUNCTIONS: dict[str, Callable[..., NDArray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Max": np.maximum,
    "Min": np.minimum,
    "Neg": np.negative,
    "Exp": np.exp,
    "Erf": _erf,
    "Tanh": np.tanh,
    "Sigmoid": _logistic,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: x.clip(0, None),
    "Clip": lambda x, low=None, high=None: np.clip(x, low, high),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clip(0, 1),
}
_LONGEST = 12
"""Nodes in a function that is written out."""
_FAR = np.geomspace(8, 1e9, 20)
_PROBES = np.concatenate([[1], np.linspace(-8, 8, 161), _FAR, -_FAR])
_GELU = _PROBES / 2 * (1 + _erf(_PROBES / math.sqrt(2)))
_TANH_GELU = _PROBES * _logistic(math.sqrt(8 / math.pi) * (_PROBES + 0.044715 * _PROBES**3))


def activations(net: Net, node: NodeProto) -> str | None:
    """By the values that the nodes give, so the order in which they are written is no matter."""
    if operator(node) not in ("Mul", "Div", "Add"):
        return None
    for x, values in _as_function_of_one_value(net, node):
        if net.types.get(x) != net.types.get(node.output[0], ()) or net.types[x].dtype.kind != "f":
            return None
        slope = math.log(values[0] / (1 - values[0])) if 0.6 < values[0] < 0.95 else 1.0
        for op, settings, wanted in (
            ("Gelu", {}, _GELU),
            ("Gelu", {"approximate": "tanh"}, _TANH_GELU),
            ("HardSwish", {}, _PROBES * (_PROBES / 6 + 0.5).clip(0, 1)),
            ("Swish", {"alpha": slope}, _PROBES * _logistic(slope * _PROBES)),
        ):
            if np.allclose(values, wanted, rtol=1e-6, atol=1e-5):
                return net.make(op, x, **settings)
    return None


def _as_function_of_one_value(net: Net, last: NodeProto) -> Iterator[tuple[str, NDArray]]:
    """Each earlier value that alone decides the node's result, and the results at the probes."""

    def result(name: str, x: str, budget: Iterator[int]) -> NDArray | float | None:
        if name == x:
            return _PROBES
        if not (node := net.maker(name, *_FUNCTIONS)):
            return scalar(net, name)
        return of_node(node, x, budget) if next(budget, 0) else None

    def of_node(node: NodeProto, x: str, budget: Iterator[int]) -> NDArray | None:
        inputs = [result(name, x, budget) for name in node.input]
        is_odd = node.op_type in ("Max", "Min") and len(inputs) != 2
        if is_odd or node.output[0] in net.faults:
            return None
        if any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
            return None
        return _FUNCTIONS[node.op_type](*inputs, **attributes(node))

    node = last
    for _ in range(_LONGEST):  # Such a value lies on every way back, so any one way will do.
        if not (x := next((name for name in node.input if scalar(net, name) is None), "")):
            return
        if (values := of_node(last, x, iter(range(1, _LONGEST)))) is not None:
            yield x, values
        if not (node := net.maker(x, *_FUNCTIONS)):
            return


def _both_ways(node: NodeProto | None) -> list[tuple[str, str]]:
    return [(node.input[0], node.input[1]), (node.input[1], node.input[0])] if node else []


def _power(net: Net, name: str) -> tuple[str, float]:
    """The value as another one to a power, by looking through roots, squares and reciprocals."""
    if node := net.maker(name, "Sqrt", "Reciprocal"):
        base, power = node.input[0], 0.5 if node.op_type == "Sqrt" else -1
    elif (node := net.maker(name, "Pow")) and (exponent := scalar(net, node.input[1])):
        base, power = node.input[0], exponent
    elif (node := net.maker(name, "Div")) and scalar(net, node.input[0]) == 1:
        base, power = node.input[1], -1
    elif (node := net.maker(name, "Mul")) and node.input[0] == node.input[1]:
        base, power = node.input[0], 2
    else:
        return name, 1
    if power % 2 == 0:  # A square loses the sign, so what lies before it is not looked through.
        return base, power
    base, inner = _power(net, base)
    return base, inner * power


def _mean(net: Net, name: str) -> tuple[str, tuple[int, ...]] | None:
    """What the value is the mean of, and over which axes, which it keeps."""
    node = net.maker(name, "ReduceMean")
    if not node or not attributes(node).get("keepdims", 1):
        return None
    shape, axes = net.shape(node.input[0]), net.constants.get(operand(node, 1))
    if not shape or axes is None or not axes.size:
        return None
    return node.input[0], tuple(sorted(set((axes % len(shape)).tolist())))


def _centred(net: Net, name: str, axes: tuple[int, ...]) -> str | None:
    """``x``, if the value is ``x`` less its mean over those axes."""
    node = net.maker(name, "Sub")
    return node.input[0] if node and _mean(net, node.input[1]) == (node.input[0], axes) else None


def _mean_square(net: Net, name: str, x: str) -> tuple[int, ...] | None:
    """The axes, if the value is the mean of the squares of ``x``, or a variance that equals it."""
    if (mean := _mean(net, name)) and _power(net, mean[0]) == (x, 2):
        return mean[1]
    if (node := net.maker(name, "Sub")) and (mean := _mean(net, node.input[0])):
        whole, axes = _centred(net, x, mean[1]), mean[1]
        base, power = _power(net, node.input[1])
        if _power(net, mean[0]) == (whole, 2) and power == 2 and _mean(net, base) == (whole, axes):
            return axes
    return None


def norms(net: Net, node: NodeProto) -> str | None:
    """``x / sqrt(mean(x²) + epsilon)``, where ``x`` may have had its mean taken off."""
    if (op := operator(node)) not in ("Mul", "Div"):
        return None
    for x, other in _both_ways(node)[: 2 if op == "Mul" else 1]:
        base, power = _power(net, other)
        if power != (-0.5 if op == "Mul" else 0.5):
            continue
        terms = [(a, scalar(net, b)) for a, b in _both_ways(net.maker(base, "Add"))]
        for square, epsilon in terms:
            is_plain = epsilon is not None and net.shape(x) == net.shape(node.output[0])
            if is_plain and (axes := _mean_square(net, square, x)):
                return _norm(net, x, axes, epsilon)
    return None


def _norm(net: Net, x: str, axes: tuple[int, ...], epsilon: float | None) -> str:
    """ONNX's norms work on the last axes, so others are moved there and back."""
    dtype, shape = net.types[x]
    order = [*(n for n in range(len(shape)) if n not in axes), *axes]
    whole = _centred(net, x, axes)
    y = net.make(
        "LayerNormalization" if whole else "RMSNormalization",
        _transposed(net, whole or x, order),
        net.constant(np.ones([shape[n] for n in axes], dtype)),
        axis=-len(axes),
        epsilon=epsilon,
    )
    return _transposed(net, y, np.argsort(order).tolist())


def _transposed(net: Net, x: str, order: list[int]) -> str:
    return x if order == sorted(order) else net.make("Transpose", x, perm=order)


def norm_weights(net: Net, node: NodeProto) -> str | None:
    """A factor or an offset after a norm, for each of the values that it takes together."""
    if (op := operator(node)) not in ("Mul", "Add"):
        return None
    for x, other in _both_ways(node):
        turn = net.sole(x, "Transpose")
        kinds = ["LayerNormalization", *["RMSNormalization"] * (op == "Mul")]
        norm, shape = net.sole(turn.input[0] if turn else x, *kinds), net.shape(x)
        if not norm or any(norm.output[1:]) or not shape or shape != net.shape(node.output[0]):
            continue
        order = attributes(turn).get("perm", range(len(shape))[::-1]) if turn else range(len(shape))
        value, factors = real(net, other), real(net, norm.input[1])
        offsets = real(net, norm.input[2]) if operand(norm, 2) else np.float32(0)
        if value is None or factors is None or offsets is None:
            continue
        value = np.array(value, ndmin=len(shape)).transpose(np.argsort(order))
        axis = attributes(norm).get("axis", -1)
        if math.prod(value.shape[:axis]) > 1:
            continue
        value, row = value.reshape(value.shape[axis:]), net.types[norm.input[0]].shape[axis:]
        parts = [factors * value, offsets * value] if op == "Mul" else [factors, offsets + value]
        kept = parts[: 2 if op == "Add" or operand(norm, 2) else 1]
        spread = (
            net.constant(np.broadcast_to(part, np.broadcast_shapes(part.shape, row)))
            for part in kept
        )
        y = net.remake(norm, norm.input[0], *spread)[0]
        return _transposed(net, y, list(order))
    return None
