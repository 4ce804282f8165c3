"""Computes what depends on no input's values, and drops the nodes that change nothing."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from systolite.files import MOST_FILE_BYTES

from .net import Net, attributes, operand, operator
from .weights import Stored, dequantised, is_constant, real, stored, unpacked

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
MOVES = (
    *RESHAPES,
    *("Transpose", "Slice", "Split", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"),
    *("Gather", "GatherElements", "GatherND"),
)
"""Each value of their outputs is one of those of their first input."""
_NOT_FOLDED = ("DequantizeLinear", "If", "Loop", "Scan", "Dropout", "Bernoulli", "Multinomial")


def evaluate(net: Net, node: NodeProto, inputs: Sequence[NDArray | None]) -> list[NDArray]:
    """By onnx's own evaluator, which takes long to import."""
    from onnx.reference import ReferenceEvaluator

    for dtype, shape in filter(None, map(net.types.get, node.output)):
        if math.prod(shape) * dtype.itemsize > MOST_FILE_BYTES:
            raise ValueError(f"it makes a constant of over {MOST_FILE_BYTES >> 20} MiB")
    # Given a bare node, the evaluator would ignore the operator set.
    evaluator = ReferenceEvaluator(onnx.GraphProto(node=[node]), opsets={"": net.opset})
    feed = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    try:
        return [np.asarray(value) for value in evaluator.run(list(node.output), feed)]
    except (AssertionError, ImportError) as error:
        raise ValueError(error) from None


def shapes(net: Net, node: NodeProto) -> str | None:
    """Operators that look at an input's shape or type, and not at its values."""
    op, settings, shape = operator(node), attributes(node), net.shape(operand(node, 0))
    if op == "Shape" and shape is not None:
        return net.constant(np.array(shape[settings.get("start") : settings.get("end")], np.int64))
    if op == "Size" and shape is not None:
        return net.constant(np.int64(math.prod(shape)))
    if op == "EyeLike" and shape and node.input[0] not in net.constants:
        return net.remake(node, net.constant(np.zeros(shape, net.types[node.input[0]].dtype)))[0]
    if op == "CastLike" and (like := net.types.get(node.input[1])):
        return net.make("Cast", node.input[0], to=helper.np_dtype_to_tensor_dtype(like.dtype))
    return None


def constants(net: Net, node: NodeProto) -> list[str] | None:
    op, names = operator(node), [name for name in node.input if name]
    if op == "Constant" and "value" in (settings := attributes(node)):
        return [net.constant(onnx.numpy_helper.to_array(settings["value"]))]
    if op in _NOT_FOLDED or "Random" in op or "Sequence" in op or "Optional" in op:
        return None
    if node.output[0] in net.faults or not onnx.defs.has(op, net.opset):
        return None
    if not all(is_constant(net, name) for name in names):
        return None
    if made := _on_weights(net, node):
        return made
    values = [real(net, name) for name in node.input]
    if any(value is None for name, value in zip(node.input, values, strict=True) if name):
        return None
    return [net.constant(value) for value in evaluate(net, node, values)]


def _on_weights(net: Net, node: NodeProto) -> list[str] | None:
    """Weights that are moved, joined, shifted or scaled once dequantised stay integers."""
    results: list[Stored] = []
    if node.op_type in (*MOVES, "Concat"):
        count = len(node.input) if node.op_type == "Concat" else 1
        parts = [part for name in node.input[:count] if (part := stored(net, name))]
        if len(parts) < count:
            return None
        rest = [real(net, name) for name in node.input[count:]]
        steps = evaluate(net, node, [*(part.steps.astype(np.int64) for part in parts), *rest])
        if count == 1 and not parts[0].scales.ndim:
            scales = [parts[0].scales] * len(steps)
        else:
            spread = (np.broadcast_to(part.scales, part.steps.shape) for part in parts)
            scales = evaluate(net, node, [*spread, *rest])
        results = [Stored(*pair) for pair in zip(steps, scales, strict=True)]
    elif node.op_type in ("Mul", "Div"):
        orders = [node.input, node.input[::-1]] if node.op_type == "Mul" else [node.input]
        for first, second in orders:
            weights, factors = stored(net, first), net.constants.get(second)
            if weights and factors is not None and net.shape(node.output[0]) == net.shape(first):
                results = [weights.times(factors if node.op_type == "Mul" else 1 / factors)]
    elif node.op_type == "Sub" and (weights := stored(net, node.input[0])):
        zeros = net.constants.get(node.input[1], np.nan) / weights.scales
        if (np.abs(zeros) < 2**15).all() and not np.mod(zeros, 1).any():
            results = [Stored(weights.steps - zeros.astype(np.int32), weights.scales)]
    made = [name for result in results if (name := dequantised(net, result))]
    return made if len(made) == len(node.output) else None


def plain_weights(net: Net, node: NodeProto) -> str | None:
    """Makes ordinary weights of those with under 8 bits, blocks, or scales that are not positive.

    8-bit weights that are cast to floats, to be scaled by other nodes, become such weights too.
    """
    op, settings = operator(node), attributes(node)
    if op not in ("DequantizeLinear", "Cast") or not set(node.input) <= net.constants.keys():
        return None
    codes = net.constants[node.input[0]]
    if op == "Cast":
        is_weights = codes.dtype in (np.int8, np.uint8) and codes.ndim > 1
        if is_weights and settings["to"] == onnx.TensorProto.FLOAT:
            return dequantised(net, Stored(codes.astype(np.int16), np.ones((), np.float32)))
        return None
    is_odd = codes.dtype.name in ("int4", "uint4", "int2", "uint2") or settings.get("block_size")
    if not (is_odd or (net.constants[node.input[1]] <= 0).any()):
        return None
    weights = unpacked(net, node)
    return weights and dequantised(net, Stored(weights.steps, np.ones(())).times(weights.scales))


def idle_nodes(net: Net, node: NodeProto) -> str | list[str] | None:
    op, x = operator(node), operand(node, 0)
    kind = net.types.get(node.output[0])

    def is_like_output(name: str) -> bool:
        return kind is not None and net.types.get(name) == kind

    def is_all(name: str, value: int) -> bool:
        return name in net.constants and bool((net.constants[name] == value).all())

    match op:
        case "Identity":
            return x
        case "Dropout" if not operand(node, 2) or is_all(node.input[2], 0):
            return [x, net.constant(np.broadcast_to(True, net.shape(x) or ()))]
        case "Cast" if (before := net.maker(x, "Cast")) and _loses_nothing(net, before):
            return net.remake(node, before.input[0])
        case "Concat" if any(0 in (net.shape(name) or ()) for name in node.input):
            parts = [name for name in node.input if 0 not in (net.shape(name) or ())]
            return net.remake(node, *parts) if parts else None
        case "Where":
            chosen = [node.input[2 - value] for value in (1, 0) if is_all(x, value)]
            return next(filter(is_like_output, chosen), None)
        case "Add" | "Mul" if is_like_output(node.input[1]) and is_all(x, int(op == "Mul")):
            return node.input[1]
        case "Add" | "Sub" | "Pad":
            is_idle = is_all(node.input[1], 0)
        case "Mul" | "Div" | "Pow":
            is_idle = is_all(node.input[1], 1)
        case "Slice":
            is_idle = not operand(node, 4) or is_all(node.input[4], 1)
        case "Transpose":
            is_idle = attributes(node).get("perm") == list(range(len(net.shape(x) or ())))
        case _:
            is_idle = op in (*RESHAPES, "Cast", "Concat", "Expand", "Tile")
    return x if is_idle and is_like_output(x) else None


def _loses_nothing(net: Net, cast: NodeProto) -> bool:
    old, new = net.types.get(cast.input[0]), net.types.get(cast.output[0])
    is_rounded = old and new and old.dtype.kind in "iu" and old.dtype.itemsize >= new.dtype.itemsize
    return bool(old and new and not is_rounded and np.can_cast(old.dtype, new.dtype))
