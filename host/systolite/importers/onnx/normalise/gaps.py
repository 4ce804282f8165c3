"""Quantises a product's input where the exporter left a pool, a sum or a gate of 8 bits in float.

The array takes only integers. Such a value has a range that is known without calibration, so 16
bits hold it to within 1/128 of a step of what it was made from, or better.
"""

import itertools
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from .constants import MOVES
from .net import Net, attributes, operand, operator
from .weights import is_constant, real, scalar

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_CHOICES = (*MOVES, "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Relu")
_MEANS = ("AveragePool", "GlobalAveragePool", "ReduceMean")
_GATES = ("Sigmoid", "HardSigmoid", "Softmax", "Tanh")
_DEEPEST = 8
"""Nodes that are looked back through."""


class Range(NamedTuple):
    """It always holds 0."""

    low: float
    high: float
    step: float | None
    """If every value is a whole number of these, it needs no rounding."""


def unquantised_inputs(net: Net, node: NodeProto) -> list[str] | None:
    if operator(node) not in _PRODUCTS:
        return None
    inputs = list(node.input)
    for place, other in ((0, 1), (1, 0)):
        if is_constant(net, inputs[place]) or inputs[other] in net.constants:
            continue
        if (
            (known := _range(net, inputs[place], _DEEPEST))
            and not known.step
            and known.low < known.high
        ):
            scale = np.float32((known.high - known.low) / (2**16 - 2))
            zero = np.int16(np.ceil(-known.low / scale) - 2**15)
            fields = net.constant(scale), net.constant(zero)
            codes = net.make("QuantizeLinear", inputs[place], *fields)
            inputs[place] = net.make("DequantizeLinear", codes, *fields)
    return net.remake(node, *inputs) if inputs != node.input else None


def _range(net: Net, name: str, depth: int) -> Range | None:
    if is_constant(net, name):
        values = real(net, name)
        if values is None or not np.isfinite(values).all():
            return None
        return Range(float(values.min(initial=0)), float(values.max(initial=0)), None)
    if node := net.maker(name, "DequantizeLinear"):
        scale, zero = (net.constants.get(operand(node, n)) for n in (1, 2))
        if scale is None or zero is None or zero.dtype not in (np.int8, np.uint8):
            return None  # With 16 bits, there is none to spare.
        limits = np.iinfo(zero.dtype)
        low, high = (np.float64(end - zero.astype(int)) * scale for end in (limits.min, limits.max))
        return Range(low.min(), high.max(), scale.item() if scale.size == 1 else None)
    if node := net.maker(name, *_GATES):
        return Range(-(node.op_type == "Tanh"), 1, None)
    node = net.maker(name, *_CHOICES, *_MEANS, "Resize", "Clip", "Concat", "Add", "Sub", "Mul")
    if not node or not depth:
        return None
    count = len(node.input) if node.op_type in ("Concat", "Add", "Sub", "Mul") else 1
    parts = [each for x in node.input[:count] if (each := _range(net, x, depth - 1))]
    return _made_of(net, node, parts) if len(parts) == count else None


def _made_of(net: Net, node: NodeProto, parts: list[Range]) -> Range | None:
    first, last = parts[0], parts[-1]
    step = first.step if all(part.step == first.step for part in parts) else None
    match node.op_type:
        case "Concat":
            return Range(min(x.low for x in parts), max(x.high for x in parts), step)
        case "Add":
            return Range(first.low + last.low, first.high + last.high, step)
        case "Sub":
            return Range(first.low - last.high, first.high - last.low, step)
        case "Mul":
            ends = [a * b for a, b in itertools.product(first[:2], last[:2])]
            factor = abs(scalar(net, node.input[0]) or scalar(net, node.input[1]) or 0)
            return Range(min(ends), max(ends), factor * (first.step or last.step or 0))
        case "Clip":
            low, high = (
                scalar(net, x) if (x := operand(node, 1 + n)) else first[n] for n in (0, 1)
            )
            if low is None or high is None or not low <= 0 <= high:
                return None
            inside = [end for end in (low, high) if first.low < end < first.high]
            is_whole = step and not np.mod(inside, step).any()
            return Range(max(low, first.low), min(high, first.high), step if is_whole else None)
        case "Resize":
            mode = attributes(node).get("mode", b"nearest")
            return {b"nearest": first, b"linear": first._replace(step=None)}.get(mode)
        case op:
            return first._replace(step=None) if op in _MEANS else first
