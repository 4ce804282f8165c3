"""Rewrites a model into the one form that the readers know, however it was written.

=============  ====================================================================
``net``        the graph with its types and shapes, and how rules rewrite it
``control``    writes out branches, loops and lists
``versions``   brings older operator sets up to date
``dialects``   one spelling for Q and DQ; the QOperator form; onnxruntime's operators
``constants``  folds constants and shapes, and drops idle nodes
``weights``    keeps dequantised constants as integers
``patterns``   recognises activations and norms that are written out
``gaps``       quantises a product's input that was left in float, if its range is known
=============  ====================================================================
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnx.inliner
from onnx import NodeProto, numpy_helper

from ..file import OnnxFile
from . import constants, control, dialects, gaps, patterns
from .net import Net, Type, operator
from .versions import up_to_date

__all__ = ["Net", "normalise"]

_AS_NODES_ARE_READ = (
    dialects.plain_quantisers,
    dialects.qoperators,
    dialects.integer_products,
    dialects.fused_operators,
    control.sequences,
    constants.shapes,
    constants.idle_nodes,
    constants.plain_weights,
    constants.constants,
    dialects.clipped_integers,
    dialects.blended_integers,
)


def normalise(file: OnnxFile) -> Net:
    """Raises ``ValueError`` or its kin if the file breaks ONNX's rules."""
    model = file.proto
    graph = onnx.inliner.inline_local_functions(model).graph if model.functions else model.graph
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    given |= {tensor.values.name: _dense(tensor) for tensor in graph.sparse_initializer}
    names = {name for node in control.all_nodes(graph.node) for name in (*node.input, *node.output)}

    net = Net(opset, taken={*names, *given, *file.shapes})
    net.rules = _AS_NODES_ARE_READ
    for name, value in given.items():
        net.replace(name, net.constant(value))
    for each in file.inputs:
        net.types[each.name] = Type(np.dtype(each.dtype), file.shapes[each.name])
    declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
    for node in _in_order(graph, {*given, *file.shapes}):
        for plain in control.written_out(net, node, opset):
            _add(net, plain, opset)
            if not onnx.defs.has(operator(plain)):  # Only the file can know what it makes.
                for name in declared.keys() & set(plain.output):
                    net.declare(name, declared[name])
    net.outputs = {each.name: each.name for each in graph.output}
    net.rewrite(patterns.activations, patterns.norms)
    net.rewrite(patterns.norm_weights, gaps.unquantised_inputs)
    return net


def _add(net: Net, written: NodeProto, opset: int) -> None:
    net.as_written.append(written)
    net.in_file |= {name: name for name in written.output if name}
    node = NodeProto()
    node.CopyFrom(written)
    node.name = node.name or node.output[0]
    node.input[:] = map(net.current, node.input)
    values = None
    with net.rewriting(node):
        values = up_to_date(net, node, opset)
    if values is None:
        net.add(node)
    for old, new in zip(node.output, values or (), strict=False):
        net.replace(old, new)


def _dense(sparse: onnx.SparseTensorProto) -> np.ndarray:
    values, places = map(numpy_helper.to_array, (sparse.values, sparse.indices))
    dense = np.zeros(sparse.dims, values.dtype)
    dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
    return dense


def _in_order(graph: onnx.GraphProto, known: set[str]) -> Iterator[NodeProto]:
    """The file's order, where that works: onnxruntime's tools write nodes before their inputs."""
    nodes: Sequence[NodeProto] = graph.node
    made = [name for node in nodes for name in node.output if name]
    if len({*made, *known}) < len(made) + len(known) or not all(any(n.output) for n in nodes):
        raise ValueError("two values have one name, or a node makes none")
    exists = {*made, *known, ""}
    waiting, readers = [], defaultdict(list)
    for number, node in enumerate(nodes):
        inner = list(control.all_nodes([node]))
        results = (each.name for n in inner for body in control.bodies(n) for each in body.output)
        used = exists.intersection([*results, *(name for n in inner for name in n.input)])
        waiting.append({*node.input, *used} - known - {""})
        for name in waiting[-1]:
            readers[name].append(number)
    ready = [number for number, names in enumerate(waiting) if not names]
    while ready:
        yield (node := nodes[heapq.heappop(ready)])
        for name in filter(None, node.output):
            for number in readers[name]:
                waiting[number].remove(name)
                if not waiting[number]:
                    heapq.heappush(ready, number)
    outputs = {each.name for each in graph.output} - {*made, *known}
    if missing := outputs.union(*waiting):
        raise ValueError(f"nothing computes {min(missing - exists or missing)!r}")
