"""Reads a quantised ONNX model into a graph.

==============  ================================================================
``file``        parses the file, with the weights that lie beside it
``normalise``   rewrites the model into one canonical form
``refusals``    gathers all that stops it from running
``node``        one node, and the values that pass between nodes
``operators``   one function for each operator
==============  ================================================================
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx

from systolite.ir.graph import Graph, Source
from systolite.ir.shapes import Shape
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from systolite_hdl.errors import SystoliteError

from ..recipes import QUANTISED
from ..unsigned import with_unsigned_boundaries
from .file import OnnxFile
from .forks import one_for_each_quantisation
from .node import CHANGE, MOVES, OnnxNode, Scope, Value
from .normalise import Net
from .normalise.net import operator
from .operators import READERS
from .operators.elementwise import real
from .refusals import Refusals


def read_onnx(file: OnnxFile) -> Graph:
    """Raises ``SystoliteError``, which lists every cause, for a model that cannot run."""
    net, name = file.net, file.name
    refusals = Refusals(name, net, READERS)
    refusals.require_quantised()
    nodes = one_for_each_quantisation(onnx.GraphProto(node=net.nodes))
    readers = defaultdict(list)
    for proto in nodes:
        for operand in set(proto.input):
            readers[operand].append(proto)
    scope = Scope(name=name, opset=net.opset, readers=readers, outputs=[*net.outputs.values()])
    scope.known |= net.constants
    inputs, outputs = [], []
    with np.errstate(all="ignore"):
        for each in file.inputs:
            with refusals.noting(node := _boundary(scope, "input", each.name, each.name)):
                inputs.append(_input(node, each.dtype, file.shapes[each.name]))
        for proto in nodes:
            if proto.output[0] in scope.fused or proto.output[0] in scope.known:
                continue
            if operator(proto) in READERS and scope.known.keys() >= {*proto.input} - {""}:
                with refusals.noting(node := OnnxNode(scope, proto)):
                    _read_node(node)
                    if node.result != proto.output[0]:
                        continue
            for key in set(proto.output) - scope.known.keys():
                _stand_in(scope, net, key)
        refusals.raise_any(scope)
        for key, value in net.outputs.items():
            with refusals.noting(node := _boundary(scope, "output", value, key)):
                outputs.append(_output(node))
        refusals.raise_any(scope)
    if not scope.layers:
        raise SystoliteError(f"{name} computes nothing from its inputs.\n{CHANGE}")
    graph = Graph(
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        layers=tuple(scope.layers),
        sources=_sources(scope, net, outputs),
    )
    return with_unsigned_boundaries(graph)


def _sources(scope: Scope, net: Net, outputs: list[Tensor]) -> dict[Tensor, Source]:
    """The tensors that a runtime can be asked for: those that the file has a name for."""
    sources = {
        tensor: replace(source, key=net.in_file[key])
        for tensor, source in scope.sources.items()
        if (key := str(source.key)) in net.in_file
    }
    has_none = not any(layer.output in sources for layer in scope.layers)
    for key, tensor in zip(net.outputs, outputs, strict=True):
        if tensor.dtype in QUANTISED or has_none:  # Integers can also be moved after they are made.
            sources.setdefault(tensor, Source(key))
    return sources


def _stand_in(scope: Scope, net: Net, key: str) -> None:
    """Puts a value in place of one that was refused, so that later nodes can be judged too."""
    if (kind := net.types.get(key)) is None:
        return
    is_plain = kind.dtype.name in (DType.BOOL, DType.INT32, DType.INT64)
    dtype = DType(kind.dtype.name) if is_plain else DType.INT8
    scope.known[key] = Value.plain(Tensor(name=key, shape=kind.shape, dtype=dtype, scale=1 / 16))
    if kind.dtype.kind == "f":
        scope.real.add(key)


def _boundary(scope: Scope, kind: str, value: str, name: str) -> OnnxNode:
    return OnnxNode(scope, onnx.helper.make_node(kind, [value], [name]))


def _input(node: OnnxNode, dtype: str, shape: Shape) -> Tensor:
    scope, name = node.scope, node.result
    if dtype not in list(DType):
        node.refuse(f"is {dtype}", "Export the model with inputs of float32 or integers.")
    tensor = node.tensor(shape, dtype=DType(dtype))
    if dtype == DType.UINT8:
        tensor = node.tensor(shape, unsigned=True, zero_point=-UNSIGNED_OFFSET)
    if tensor.dtype in QUANTISED and (reader := _scaling_reader(scope, name)):
        tensor = node.tensor(shape, **reader.quantisation(1, like=tensor))
    scope.known[name] = Value.plain(tensor)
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


def _output(node: OnnxNode) -> Tensor:
    value = Value.plain(node.stored(node.value(node.operand(0))))
    return (real(node, value) if node.is_real(0) else value).tensor


def _constants(scope: Scope, proto: onnx.NodeProto, part: slice = slice(None)) -> bool:
    """Whether those inputs are plain arrays, or left out."""
    return all(isinstance(scope.known.get(name), np.ndarray) for name in proto.input[part] if name)


def _read_node(node: OnnxNode) -> None:
    scope, proto = node.scope, node.proto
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
