"""Gives each way in which a float result is quantised its own copy of the nodes that compute it.

The core rounds a sum straight to 8 bits, so a layer has one output scale, zero point and type.
"""

import copy
import itertools
from collections import defaultdict

import onnx

from systolite.ir import graph as ir

from .node import MOVES, demand
from .operators import READERS

_PASSING = (*MOVES, "Relu", "Clip")
"""What may stand between a layer and its QuantizeLinear."""
_ROUNDING = {ir.Conv, ir.Dense, ir.AveragePool, ir.Sum, ir.Add, ir.Lookup}
"""The layers that take their output's scale from the QuantizeLinear ahead."""


def one_for_each_quantisation(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes in order, with the copies among them. Their readers are changed in place."""
    rounding = {op for op, reader in READERS.items() if _ROUNDING.intersection(reader.makes)}
    rounding.remove("QuantizeLinear")
    unrounded: set[str] = set()
    for node in graph.node:
        if node.op_type in rounding or (node.op_type in MOVES and node.input[0] in unrounded):
            unrounded.add(node.output[0])

    taken = {name for node in graph.node for name in (*node.input, *node.output)}
    fresh = (name for n in itertools.count() if (name := f"copy_{n}") not in taken)
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    quantising: set[str] = set()  # The results of nodes that only lead to a QuantizeLinear.
    nodes: list[onnx.NodeProto] = []
    for node in reversed(graph.node):
        groups = defaultdict(list)
        for reader in readers[node.output[0]]:
            groups[demand(reader)].append(reader)
        leads_on = bool(groups) and all(r.output[0] in quantising for r in readers[node.output[0]])
        copies = [node]
        if leads_on and node.output[0] in unrounded:
            for group in list(groups.values())[1:]:
                copies.append(twin := copy.deepcopy(node))
                twin.name, twin.output[0] = node.name or node.output[0], next(fresh)
                for reader in group:
                    reader.input[:] = [
                        twin.output[0] if name == node.output[0] else name for name in reader.input
                    ]
        for each in copies:
            if each.op_type == "QuantizeLinear" or (leads_on and each.op_type in _PASSING):
                quantising.add(each.output[0])
            for name in set(each.input) if each.op_type != "Shape" else ():
                readers[name].append(each)
        nodes += copies
    return nodes[::-1]
