"""Which of a model's int64 arithmetic fits in the core's 32 bits.

Each value's lowest and highest are worked out from the inputs'. An int64 input may hold anything,
so it gets a limit, and samples beyond that are refused. What may still pass 32 bits is wide.
"""

import math
import operator
from dataclasses import dataclass

import numpy as np
import onnx

from systolite.ir.fixed_point import INT32_MAX, INT32_MIN

from .file import NONSENSE
from .normalise import Net
from .normalise.constants import MOVES

Range = tuple[float, float]

LEAST_INPUT_BITS = 18
"""No input is limited to fewer, so that the ids of a large vocabulary fit."""
_ANY: Range = (-math.inf, math.inf)
_INDEXED = ("GatherElements", "GatherND", "ScatterElements", "ScatterND")
_EXACT = {*MOVES, "Concat", "Pad"} - {*_INDEXED}
"""These keep all 64 bits, wherever they run."""
_RISING = {"Add": operator.add, "Sum": operator.add, "Max": max, "Min": min}
"""No result falls when an operand rises."""
ON_THE_HOST = (
    *(*_RISING, "Sub", "Mul", "Div", "Mod", "Pow", "Clip", "CumSum", "Cast", "ArgMax", "ArgMin"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
"""The operators that may be wide."""


@dataclass(frozen=True)
class Widths:
    wide: set[str]
    """The first output of each node that needs 64 bits."""
    limits: dict[str, int]
    """The largest size of a value, for each input that the other nodes rely on."""


def widths(net: Net, inputs: list[str]) -> Widths:
    """With the loosest limit that leaves the fewest nodes wide."""
    limited = [name for name in inputs if _type(net, name) == "int64"]
    choices = range(31, LEAST_INPUT_BITS - 1, -1) if limited else [31]
    nodes = _leading_to_int64(net)
    trials = (_within(net, nodes, limited, 2**bits - 1) for bits in choices)
    return min(trials, key=lambda each: len(each.wide))


def _type(net: Net, name: str) -> str | None:
    kind = net.constants[name] if name in net.constants else net.types.get(name)
    return None if kind is None else kind.dtype.name


def _read_in_32_bits(net: Net, node: onnx.NodeProto) -> list[str]:
    names = node.input[1:2] if node.op_type in _INDEXED else [*node.input, *node.output[:1]]
    names = [name for name in names if _type(net, name) == "int64"]
    are_sizes = all(name in net.constants for name in names)
    return [] if node.op_type in _EXACT or are_sizes else names


def _leading_to_int64(net: Net) -> list[onnx.NodeProto]:
    wanted, kept = set[str](), []
    for node in reversed(net.nodes):
        if _read_in_32_bits(net, node) or wanted & {*node.output}:
            wanted.update(node.input[node.op_type == "DequantizeLinear" :])
            kept.append(node)
    return kept[::-1]


def _within(net: Net, nodes: list[onnx.NodeProto], inputs: list[str], limit: int) -> Widths:
    found = Widths(set(), {})
    ranges: dict[str, Range] = dict.fromkeys(inputs, (-limit, limit))
    sources = {name: {name} for name in inputs}

    def range_of(name: str) -> Range:
        if name not in ranges and (values := net.constants.get(name)) is not None and values.size:
            ranges[name] = float(values.min()), float(values.max())
        return ranges.get(name) or _held_in(_type(net, name), _ANY)

    for node in nodes:
        try:
            made = _result(net, node, [range_of(name) if name else _ANY for name in node.input])
        except NONSENSE:  # Its reader says what is wrong with it.
            made = _ANY
        used = set[str]().union(*(sources.get(name, ()) for name in node.input))
        for name in node.output:
            ranges[name], sources[name] = _held_in(_type(net, name), made), used
        ends = [end for name in _read_in_32_bits(net, node) for end in range_of(name)]
        if not all(INT32_MIN <= end <= INT32_MAX for end in ends):
            found.wide.add(node.output[0])
        elif ends:
            found.limits.update(dict.fromkeys(used, limit))
    return found


def _held_in(dtype: str | None, exact: Range) -> Range:
    """Integers that pass their type's limits wrap, and may then be anything within them."""
    if dtype == "bool":
        return 0, 1
    if dtype is None or not dtype.startswith(("int", "uint")) or dtype.endswith("t4"):
        return exact if all(map(math.isfinite, exact)) else _ANY
    room = np.iinfo(dtype)
    if room.min <= exact[0] and exact[1] <= room.max:
        return math.floor(exact[0]), math.ceil(exact[1])
    return room.min, room.max


def _result(net: Net, node: onnx.NodeProto, x: list[Range]) -> Range:
    """Floats count too, as they may be cast. Their roundings are allowed for there."""
    op, (low, high) = node.op_type, x[0] if x else _ANY
    size, kind = max(-low, high), net.types.get(node.input[0]) if x else None
    count = math.prod(kind.shape) if kind else math.inf
    if op in (*MOVES, "ReduceMax", "ReduceMin"):
        return low, high
    if op in _RISING:
        for other_low, other_high in x[1:]:
            low, high = _RISING[op](low, other_low), _RISING[op](high, other_high)
        return low, high
    match op:
        case "Cast" if _type(net, node.input[0]) == "float32":
            return -size * 1.001, size * 1.001
        case "Cast":
            return low, high
        case "Concat":
            return _spanning(*x)
        case "Where":
            return _spanning(*x[1:])
        case "Pad" | "Trilu" | "Relu" | "ScatterElements" | "ScatterND":
            return _spanning(x[0], (0, 0), *(x[2:3] if any(node.input[2:3]) else ()))
        case "Clip":
            floor, ceiling = (*x[1:], _ANY, _ANY)[:2]
            top = max(high, floor[1]) if any(node.input[1:2]) else high
            bottom = max(low, floor[0])
            return min(bottom, ceiling[0]) if any(node.input[2:]) else bottom, min(top, ceiling[1])
        case "Sub":
            return low - x[1][1], high - x[1][0]
        case "Mul":
            size *= max(map(abs, x[1]))
        case "Div":
            is_whole = _type(net, node.input[1]) != "float32"
            least = max(x[1][0], -x[1][1], is_whole)
            size = size / least if least else math.inf
        case "Mod":
            size = max(map(abs, x[1]))
        case "Pow" if x[1][0] >= 1 and x[1][1] <= 4:
            size = max(size, 1) ** x[1][1]
        case "CumSum" | "ReduceSum":
            size *= count
        case "ArgMax" | "ArgMin":
            return 0, count
        case "Abs" | "Neg":
            pass
        case "Floor" | "Ceil" | "Round":
            size += 1
        case "Sign" | "Sigmoid" | "Tanh" | "Softmax":
            size = 1
        case "DequantizeLinear" if _type(net, node.input[0]) != "int32":
            size = 2**16 * x[1][1]
        case _:
            return _ANY
    return -size, size


def _spanning(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
