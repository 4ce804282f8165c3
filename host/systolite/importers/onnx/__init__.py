"""Reads a quantised ONNX model, in QDQ or QOperator form, into a graph."""

import math
from collections import defaultdict

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx.numpy_helper import to_array
from onnx.reference import ReferenceEvaluator

from systolite.ir.graph import Graph, Source
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from systolite_hdl.errors import SystoliteError

from ..recipes import QUANTISED
from ..unsigned import with_unsigned_boundaries
from .forks import one_for_each_quantisation
from .node import EXPORT_AGAIN, MOVES, QUANTISE, OnnxNode, Scope, Value
from .operators import READERS
from .operators.elementwise import real

FOLDED = (
    "Constant",
    "Cast",
    "Gather",
    "Concat",
    "Slice",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Floor",
    "QuantizeLinear",
)
"""What onnx's own evaluator computes if every input is a plain array, as in arithmetic on shapes.

Such arrays may be empty or of any type, so they are no tensors, and no layer works on them.
"""
_MOST_FOLDED_VALUES = 1 << 26
_INPUT_TYPES: dict[int, DType] = {
    onnx.TensorProto.FLOAT: DType.FLOAT32,
    onnx.TensorProto.INT8: DType.INT8,
    onnx.TensorProto.UINT8: DType.UINT8,
}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""How numpy and onnx meet an attribute or a constant that makes no sense."""


def parse(data: bytes, name: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
        constants = (attribute.t for node in model.graph.node for attribute in node.attribute)
        if any(tensor.external_data for tensor in (*model.graph.initializer, *constants)):
            raise SystoliteError(
                f"{name} keeps its weights in another file.\n"
                "Save it as one: onnx.save(onnx.load(MODEL), NEW_MODEL)"
            )
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError, *_MALFORMED) as error:
        cause = ascii(str(error).partition("\n")[0][:200])
        raise SystoliteError(
            f"{name} is no ONNX model, or is cut short: {cause}.\n{EXPORT_AGAIN}"
        ) from None
    return model


def read_onnx(data: bytes, name: str) -> Graph:
    """A first axis with no fixed length is the batch, and becomes 1."""
    model = parse(data, name)
    try:
        with np.errstate(all="ignore"):
            return _read(model, name)
    except _MALFORMED as error:
        raise SystoliteError(f"{name} is malformed: {error!a}.\n{EXPORT_AGAIN}") from None


def _read(model: onnx.ModelProto, name: str) -> Graph:
    ops = {node.op_type for node in model.graph.node}
    if not any("Linear" in op or op == "QGemm" for op in ops) or "DynamicQuantizeLinear" in ops:
        raise SystoliteError(f"{name} has float activations, and the core runs 8 bits.\n{QUANTISE}")
    ops = {
        n.op_type if n.domain in ("", "ai.onnx", "com.microsoft") else f"{n.domain}.{n.op_type}"
        for n in model.graph.node
    }
    if unsupported := sorted(ops - {*READERS, *FOLDED}):
        raise SystoliteError(
            f"{name} uses operators that are not supported: {', '.join(map(ascii, unsupported))}.\n"
            f"Build the model from these: {', '.join(sorted(READERS))}."
        )
    nodes = one_for_each_quantisation(model.graph)
    readers = defaultdict(list)
    for proto in nodes:
        for operand in set(proto.input):
            readers[operand].append(proto)
    opset = next(
        each.version
        for each in (*model.opset_import, onnx.helper.make_opsetid("", 1))
        if each.domain in ("", "ai.onnx")
    )
    scope = Scope(
        name=name, opset=opset, readers=readers, outputs=[each.name for each in model.graph.output]
    )
    scope.known |= {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    # Constants go first, since a reader looks ahead to the scales and limits of later nodes.
    for proto in nodes:
        if proto.op_type in (*FOLDED, "DequantizeLinear", "Identity") and _constants(scope, proto):
            _read_node(OnnxNode(scope, proto))
    inputs = [_input(scope, given) for given in model.graph.input if given.name not in scope.known]
    if not inputs or not scope.outputs:
        raise SystoliteError(f"{name} has no inputs or no outputs.\n{EXPORT_AGAIN}")
    for proto in nodes:
        if proto.output[0] not in scope.known and proto.output[0] not in scope.fused:
            _read_node(OnnxNode(scope, proto))
    outputs = [_output(scope, key) for key in scope.outputs]
    if not scope.layers:
        raise SystoliteError(f"{name} computes nothing from its inputs.\n{EXPORT_AGAIN}")
    has_none = not any(layer.output in scope.sources for layer in scope.layers)
    for key, tensor in zip(scope.outputs, outputs, strict=True):
        if tensor.dtype in QUANTISED or has_none:  # Integers can also be moved after they are made.
            scope.sources.setdefault(tensor, Source(key))
    graph = Graph(
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        layers=tuple(scope.layers),
        sources=scope.sources,
    )
    return with_unsigned_boundaries(graph)


def fixed_shape(given: onnx.ValueInfoProto) -> list[int]:
    """A batch axis with no fixed length is 1, and any other such axis is 0."""
    axes = given.type.tensor_type.shape.dim
    return [axis.dim_value if axis.dim_value > 0 else int(n == 0) for n, axis in enumerate(axes)]


def _boundary(scope: Scope, kind: str, name: str) -> OnnxNode:
    return OnnxNode(scope, onnx.helper.make_node(kind, [name], [name]))


def _input(scope: Scope, given: onnx.ValueInfoProto) -> Tensor:
    node, kind = _boundary(scope, "input", given.name), given.type.tensor_type
    shape = fixed_shape(given)
    if not shape or not all(shape):
        node.refuse("has no fixed shape", "Export it with every axis but the batch fixed.")
    if (dtype := _INPUT_TYPES.get(kind.elem_type)) is None:
        node.refuse("is not float32, int8 or uint8", QUANTISE)
    tensor = node.tensor(shape, dtype=dtype)
    if dtype == DType.UINT8:
        tensor = node.tensor(shape, unsigned=True, zero_point=-UNSIGNED_OFFSET)
    if dtype != DType.FLOAT32 and (reader := _scaling_reader(scope, given.name)):
        tensor = node.tensor(shape, **reader.quantisation(1, like=tensor))
    scope.known[given.name] = Value.plain(tensor)
    return tensor


def _scaling_reader(scope: Scope, name: str) -> OnnxNode | None:
    """The first node that says what these integers stand for, perhaps after they are moved."""
    for proto in scope.readers[name]:
        node = OnnxNode(scope, proto)
        if proto.input[0] != name:
            continue
        if node.op in MOVES and (later := _scaling_reader(scope, node.result)):
            return later
        if node.op == "DequantizeLinear" or node.has_own_scales:
            return node if _constants(scope, proto, slice(1, 3)) else None
    return None


def _output(scope: Scope, name: str) -> Tensor:
    node = _boundary(scope, "output", name)
    value = node.value(node.operand(0))
    return node.stored(real(node, value) if name in scope.real else value)


def _constants(scope: Scope, proto: onnx.NodeProto, part: slice = slice(None)) -> bool:
    """Whether those inputs are plain arrays, or left out."""
    return all(isinstance(scope.known.get(name), np.ndarray) for name in proto.input[part] if name)


def _evaluated(node: OnnxNode) -> NDArray:
    operands = {name: node.constant(n) for n, name in enumerate(node.proto.input) if name}
    size = math.prod(value.size for value in operands.values())
    if node.op != "QuantizeLinear" and size > _MOST_FOLDED_VALUES:
        node.refuse("works on large constants alone", "Export the model with constants folded.")
    # Given a bare node, the evaluator would ignore the operator set.
    graph = onnx.GraphProto(node=[node.proto])
    evaluator = ReferenceEvaluator(graph, opsets={"": node.scope.opset})
    [value] = evaluator.run([node.result], operands)
    return np.asarray(value)


def _read_node(node: OnnxNode) -> None:
    scope, proto = node.scope, node.proto
    if node.op in FOLDED and _constants(scope, proto):
        scope.known[node.result] = _evaluated(node)
        return
    if node.op not in READERS:
        node.refuse("is supported only on constants", "Export the model with fixed shapes.")
    reader = READERS[node.op]
    with reader.checking(node):
        made = reader.function(node)
    names = [node.result, *filter(None, proto.output[1:])]
    values = made if isinstance(made, list) else [made]
    if len(values) != len(names):
        node.refuse(f"has {len(names)} outputs, of which only {len(values)} can be made")
    scope.known.update(zip(names, values, strict=True))
    if node.op == "QuantizeLinear" or node.has_own_scales:
        if isinstance(made, Value):
            places = () if made.places is None else tuple(made.places.tolist())
            scope.sources.setdefault(made.tensor, Source(node.result, made.axes, places))
    elif node.op == "DequantizeLinear" or (node.op != "Shape" and scope.real & set(proto.input)):
        scope.real.update(names)
