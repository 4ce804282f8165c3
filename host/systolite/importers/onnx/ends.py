"""A model's inputs and outputs, and the layers between them that are needed."""

from collections.abc import Sequence

import numpy as np
import onnx

from systolite.ir import graph
from systolite.ir.shapes import Shape
from systolite.ir.tensors import DType, Tensor

from ..recipes import QUANTISED
from ..unsigned import held_as
from .floats.expressions import Expression, Leaf
from .floats.host import as_output
from .node import OnnxNode, Operand
from .normalise.constants import RESHAPES
from .values import Value

_MOVES = (*RESHAPES, "Transpose")


def known_as(tensor: Tensor) -> Operand:
    value = Value.plain(tensor)
    return Leaf(value) if tensor.dtype in (DType.FLOAT32, DType.BOOL) else value


def model_input(
    node: OnnxNode, dtype: str, shape: Shape, nodes: Sequence[onnx.NodeProto]
) -> Tensor:
    """Integers get the scale that the model gives them, so that they can be made from reals."""
    if dtype not in list(DType):
        node.refuse(f"is {dtype}", "Export the model with inputs of float32 or integers.")
    tensor, names = node.tensor(shape, **held_as(DType(dtype))), {node.result}
    for proto in nodes if tensor.dtype in QUANTISED else ():
        if proto.op_type in _MOVES and proto.input[0] in names:
            names.add(proto.output[0])
        elif proto.op_type == "DequantizeLinear" and proto.input[0] in names:
            scale, zero = (node.scope.known.get(name) for name in [*proto.input, ""][1:3])
            if isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray) and scale.size == 1:
                target = node.target(DType(dtype), scale.item(), int(zero.flat[0]))
                tensor = node.tensor(shape, **target.fields)
            break
    node.scope.known[node.result] = known_as(tensor)
    return tensor


def model_output(node: OnnxNode) -> Tensor:
    """Integers are put in the model's order first, so that dequantising is the very last step."""
    x = node.operand(0)
    return as_output(node, x) if isinstance(x, Expression) else node.stored(node.plain(0))


def needed(layers: Sequence[graph.Layer], outputs: Sequence[Tensor]) -> list[graph.Layer]:
    """Those that the outputs need. Work on float inputs comes first, and on float outputs last."""
    wanted, kept, rounded_later = set(outputs), [], set[Tensor]()
    for layer in reversed(layers):
        if layer.output in wanted:
            wanted.update(layer.inputs)
            kept.append(layer)
            if layer.output.dtype != DType.FLOAT32 or layer.output in rounded_later:
                rounded_later.update(layer.inputs)
    turns: dict[Tensor, int] = {}
    kept.reverse()
    for layer in kept:
        varying = [x for x in layer.inputs if not x.is_constant]
        if varying and all(x.dtype == DType.FLOAT32 and not turns.get(x) for x in varying):
            turns[layer.output] = 0
        else:
            is_last = layer.output.dtype == DType.FLOAT32 and layer.output not in rounded_later
            turns[layer.output] = 1 + is_last
    return sorted(kept, key=lambda layer: turns[layer.output])
