"""The layers that multiply by constant weights, with those weights in one form for all kinds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from ...importers.onnx.normalise.net import Net, attributes, operand
from .floats import along, constant_operand

Readers = Mapping[str, Sequence[NodeProto]]

ROW_NORMS = ("LayerNormalization", "RMSNormalization")


def readers_of(net: Net) -> Readers:
    readers = defaultdict(list)
    for node in net.nodes:
        for name in dict.fromkeys(node.input):
            readers[name].append(node)
    return readers


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted:
    """A ``Conv``, or a ``MatMul`` with the ``Add`` of its bias if it has one."""

    node: NodeProto
    result: str
    weights: NDArray[np.float32]
    """Groups × a group's outputs × its inputs × taps."""
    bias: NDArray[np.float32]
    shape: tuple[int, ...]
    """Of the weights, as the node takes them."""

    @property
    def x(self) -> str:
        return self.node.input[0]

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def channel_axis(self) -> int:
        """Of its input and of its output."""
        return 1 if self.is_conv else -1

    def by_input(self, values: NDArray) -> NDArray:
        """One for each input channel, so that they broadcast against the weights."""
        return values.reshape(len(self.weights), 1, -1, 1)

    def as_taken(self, weights: NDArray) -> NDArray:
        return weights.reshape(self.shape) if self.is_conv else weights[0, :, :, 0].T


def weighted_layers(net: Net) -> dict[str, Weighted]:
    """By the name of the product's own output."""
    readers, found = readers_of(net), {}
    for node in net.nodes:
        weights, [y, *_] = net.constants.get(operand(node, 1)), node.output
        if weights is None or weights.dtype != np.float32:
            continue
        if node.op_type == "Conv" and {*node.input[1:]} <= net.constants.keys():
            groups, result = attributes(node).get("group", 1), y
            kernel = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
            bias = net.constants.get(operand(node, 2), np.zeros(len(weights), np.float32))
        elif node.op_type == "MatMul" and weights.ndim == 2:
            kernel, result, bias = weights.T[None, :, :, None], y, np.zeros(1, np.float32)
            [after, *others] = readers[y] or [node]
            if after.op_type == "Add" and not others and y not in net.outputs.values():
                pair = constant_operand(net, after)
                if pair and (row := along(pair[1], -1, len(net.types[y].shape))) is not None:
                    result, bias = after.output[0], row
            bias = np.broadcast_to(bias, weights.shape[1])
        else:
            continue
        found[y] = Weighted(
            node=node, result=result, weights=kernel, bias=bias, shape=weights.shape
        )
    return found


def is_a_row_norm(net: Net, node: NodeProto) -> bool:
    """Whether it is a layer norm or an RMS norm of the last axis, with constant weights."""
    if node.op_type not in ROW_NORMS or any(node.output[1:]):
        return False
    shape = net.types[node.input[0]].shape
    rows = (name in net.constants and net.shape(name) == shape[-1:] for name in node.input[1:])
    return attributes(node).get("axis", -1) in (-1, len(shape) - 1) and all(rows)


def row_norms(net: Net) -> list[NodeProto]:
    return [node for node in net.nodes if is_a_row_norm(net, node)]


def dense_readers(net: Net, node: NodeProto, readers: Readers) -> Sequence[NodeProto]:
    """The layers that read a node's output, if all that do are dense."""
    after = readers[node.output[0]]
    are_dense = all(
        each.op_type == "MatMul" and net.constants.get(each.input[1], np.zeros(())).ndim == 2
        for each in after
    )
    return after if are_dense and node.output[0] not in net.outputs.values() else ()
