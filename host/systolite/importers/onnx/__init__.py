"""Reads a quantised ONNX model into a graph.

==============  ================================================================
``file``        parses the file, with the weights that lie beside it
``normalise``   rewrites the model into one canonical form
``ranges``      finds the int64 arithmetic that needs more than 32 bits
``refusals``    gathers all that stops it from running
``node``        one node, and what the nodes before it have made
``values``      the tensors that pass between nodes
``floats``      the floats that do, and how they become layers on integers
``ends``        the model's inputs and outputs
``operators``   one function for each operator
==============  ================================================================
"""

import math
from dataclasses import replace

import numpy as np
import onnx

from systolite.ir.expected import Expected
from systolite.ir.graph import Graph, Source
from systolite.ir.tensors import DType, Tensor
from systolite_hdl.errors import SystoliteError

from ..unsigned import held_as, with_unsigned_boundaries
from .ends import known_as, model_input, model_output, needed
from .file import OnnxFile
from .floats.expressions import Expression, Leaf
from .node import CHANGE, OnnxNode, Scope
from .normalise import Net
from .normalise.net import operator
from .operators import READERS
from .ranges import ON_THE_HOST, widths
from .refusals import Refusals
from .values import Value


def read_onnx(file: OnnxFile) -> Graph:
    """Raises ``SystoliteError``, which lists every cause, for a model that cannot run."""
    net, name = file.net, file.name
    refusals = Refusals(name, net, READERS)
    refusals.require_quantised()
    names = [each.name for each in file.inputs]
    needs = widths(net, names)
    scope = Scope(name=name, wide=needs.wide)
    scope.known |= net.constants
    inputs, outputs = [], []
    with np.errstate(all="ignore"):
        for each in file.inputs:
            with refusals.noting(node := _boundary(scope, "input", each.name, each.name)):
                inputs.append(model_input(node, each.dtype, file.shapes[each.name], net.nodes))
        for proto in net.nodes:
            if scope.known.keys() >= {*proto.output}:
                continue
            if operator(proto) in READERS and scope.known.keys() >= {*proto.input} - {""}:
                with refusals.noting(node := OnnxNode(scope, proto)):
                    _read_node(node)
            for key in set(proto.output) - scope.known.keys():
                _stand_in(scope, net, key)
        refusals.raise_any(scope)
        for key, value in net.outputs.items():
            with refusals.noting(node := _boundary(scope, "output", value, key)):
                outputs.append(model_output(node))
        refusals.raise_any(scope)
    scope.layers = needed(scope.layers, outputs)
    if not scope.layers:
        raise SystoliteError(f"{name} computes nothing from its inputs.\n{CHANGE}")
    graph = Graph(
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        layers=tuple(scope.layers),
        sources=_sources(scope, net, outputs),
        expected={
            x: Expected(largest=needs.limits.get(key)) for key, x in zip(names, inputs, strict=True)
        },
    )
    return with_unsigned_boundaries(graph)


def require_supported(net: Net, name: str) -> None:
    """Refuses the operators that have no reader, and the shapes that are not known."""
    refusals, scope = Refusals(name, net, READERS), Scope(name=name)
    for proto in net.nodes:
        with refusals.noting(node := OnnxNode(scope, proto)):
            inputs, outputs = ({*names} - {""} for names in (proto.input, proto.output))
            is_judged = operator(proto) not in READERS or proto.output[0] in net.faults
            if not is_judged and inputs <= net.types.keys() and not outputs <= net.types.keys():
                node.refuse("makes a tensor whose shape depends on the inputs' values")
    refusals.raise_any(scope)


def _sources(scope: Scope, net: Net, outputs: list[Tensor]) -> dict[Tensor, Source]:
    """The tensors that a runtime can be asked for: those that the file has a name for."""
    sources = {
        tensor: replace(source, key=net.in_file[key])
        for tensor, source in scope.sources.items()
        if (key := str(source.key)) in net.in_file
    }
    for key, tensor in zip(net.outputs, outputs, strict=True):
        sources.setdefault(tensor, Source(key))
    return sources


def _stand_in(scope: Scope, net: Net, key: str) -> None:
    """Puts a value in place of one that was refused, so that later nodes can be judged too."""
    kind = net.types.get(key)
    if kind is None or math.prod(kind.shape) > OnnxNode.format.most_values:
        return
    if kind.dtype.kind == "f" or kind.dtype.name not in list(DType):
        scope.known[key] = Leaf(Value.plain(Tensor(name=key, shape=kind.shape, scale=1 / 16)))
    else:
        fields = held_as(DType(kind.dtype.name))
        scope.known[key] = known_as(Tensor(name=key, shape=kind.shape, **fields))


def _boundary(scope: Scope, kind: str, value: str, name: str) -> OnnxNode:
    return OnnxNode(scope, onnx.helper.make_node(kind, [value], [name]))


def _read_node(node: OnnxNode) -> None:
    scope, reader = node.scope, READERS[node.op]
    if node.is_wide and node.op not in ON_THE_HOST:
        node.refuse(
            "works on int64 values that may not fit in 32 bits",
            "Cast them to int32 before it, and export the model again.",
        )
    with reader.checking(node):
        made = reader.function(node)
    results = made if isinstance(made, list) else [made]
    if any(node.proto.output[len(results) :]):
        count = len(node.proto.output)
        node.refuse(f"has {count} outputs, of which only {len(results)} can be made")
    for name, x in zip(node.proto.output, results, strict=False):
        if name:
            scope.known[name] = x
        if isinstance(x, Expression):
            scope.name_after(node, x)
    if node.op == "QuantizeLinear" and isinstance(made, Value):
        places = () if made.places is None else tuple(made.places.tolist())
        scope.sources.setdefault(made.tensor, Source(node.result, made.axes, places))
