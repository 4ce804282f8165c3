"""Reads a quantised ONNX model, in QDQ or QOperator form, into a graph."""

import math
from collections import defaultdict

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.numpy_helper import to_array
from onnx.reference import ReferenceEvaluator

from systolite.graph import Graph, Source, Tensor
from systolite.importers.onnx_node import EXPORT_AGAIN, QUANTISE, Node, Scope, Value
from systolite.importers.onnx_operators import READERS
from systolite.importers.onnx_operators.elementwise import real
from systolite.importers.recipes import with_unsigned_boundaries
from systolite_hdl.errors import SystoliteError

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
"""What the compiler computes if every input is a constant, as in arithmetic on shapes."""
_MOST_FOLDED_VALUES = 1 << 26
_INPUT_TYPES: dict[int, str] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.INT8: "int8",
    onnx.TensorProto.UINT8: "uint8",
}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""How numpy and onnx meet an attribute or a constant that makes no sense."""


def parse(data: bytes, name: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
        if any(tensor.external_data for tensor in model.graph.initializer):
            raise SystoliteError(
                f"{name} keeps its weights in another file.\nSave it as one, with onnx.save."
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
    readers = defaultdict(list)
    for proto in model.graph.node:
        for operand in set(proto.input):
            readers[operand].append(proto)
    opset = next(
        each.version
        for each in (*model.opset_import, onnx.helper.make_opsetid("", 1))
        if each.domain in ("", "ai.onnx")
    )
    scope = Scope(name, opset, readers, [output.name for output in model.graph.output])
    scope.known |= {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    inputs = {
        given.name: _input(scope, given)
        for given in model.graph.input
        if given.name not in scope.known
    }
    if not inputs or not scope.outputs:
        raise SystoliteError(f"{name} has no inputs or no outputs.\n{EXPORT_AGAIN}")
    scope.known |= {key: Value.plain(tensor) for key, tensor in inputs.items()}

    # Constants go first, since a reader looks ahead to the scales of later nodes.
    for proto in sorted(model.graph.node, key=lambda proto: proto.op_type != "Constant"):
        if proto.output[0] not in scope.known:
            _read_node(Node(scope, proto))
    graph = Graph(
        inputs=tuple(inputs.values()),
        outputs=tuple(_output(scope, key) for key in scope.outputs),
        layers=tuple(scope.layers),
        sources=scope.sources,
    )
    return with_unsigned_boundaries(graph)


def fixed_shape(given: onnx.ValueInfoProto) -> list[int]:
    """A batch axis with no fixed length is 1, and any other such axis is 0."""
    axes = given.type.tensor_type.shape.dim
    return [axis.dim_value if axis.dim_value > 0 else int(n == 0) for n, axis in enumerate(axes)]


def _boundary(scope: Scope, kind: str, name: str) -> Node:
    return Node(scope, onnx.helper.make_node(kind, [name], [name]))


def _input(scope: Scope, given: onnx.ValueInfoProto) -> Tensor:
    node, kind = _boundary(scope, "input", given.name), given.type.tensor_type
    shape = fixed_shape(given)
    if not shape or not all(shape):
        node.refuse("has no fixed shape", "Export it with every axis but the batch fixed.")
    if (dtype := _INPUT_TYPES.get(kind.elem_type)) is None:
        node.refuse("is not float32, int8 or uint8", QUANTISE)
    if dtype == "float32":
        return node.tensor(shape, dtype=dtype)
    readers = [Node(scope, proto) for proto in scope.readers[given.name]]
    scaled = [
        r for r in readers if "Linear" in r.op and r.has(2) and r.proto.input[0] == given.name
    ]
    if scaled and all(name in scope.known for name in scaled[0].proto.input[1:3]):
        return node.tensor(shape, **scaled[0].quantisation(1))
    return node.tensor(shape, unsigned=dtype == "uint8", zero_point=-128 * (dtype == "uint8"))


def _output(scope: Scope, name: str) -> Tensor:
    node = _boundary(scope, "output", name)
    value = node.value(node.operand(0))
    return node.stored(real(node, value) if name in scope.real else value)


def _read_node(node: Node) -> None:
    scope, proto = node.scope, node.proto
    operands = {name: scope.known.get(name) for name in proto.input if name}
    if node.op in FOLDED and all(isinstance(value, np.ndarray) for value in operands.values()):
        sizes = [np.size(value) for value in operands.values()]  # pyright: ignore[reportArgumentType]
        if (math.prod(sizes) if node.op != "QuantizeLinear" else 0) > _MOST_FOLDED_VALUES:
            node.refuse("works on large constants alone", "Export the model with constants folded.")
        evaluator = ReferenceEvaluator(proto, opsets={"": scope.opset})
        scope.known[node.result] = np.asarray(evaluator.run(None, operands)[0])  # pyright: ignore
        return
    if node.op not in READERS:
        node.refuse("is supported only on constants", "Export the model with fixed shapes.")
    made = READERS[node.op].function(node)
    if node.attributes:
        node.refuse(
            f"sets {sorted(node.attributes)!a}, which is not supported",
            "Export it without that.",
        )
    names = [node.result, *filter(None, proto.output[1:])]
    values = made if isinstance(made, list) else [made]
    if len(values) != len(names):
        node.refuse(f"has {len(names)} outputs, of which only {len(values)} can be made")
    scope.known.update(zip(names, values, strict=True))
    if node.op == "DequantizeLinear" or (
        not node.op.startswith("Q") and scope.real & set(proto.input)
    ):
        scope.real.update(names)
    elif isinstance(made, Value) and made.places is None and node.op.startswith("Q"):
        scope.sources.setdefault(made.tensor, Source(node.result, made.axes))
