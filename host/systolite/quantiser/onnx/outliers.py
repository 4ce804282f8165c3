"""Gives a hidden layer's few outlying channels layers of their own. The function stays the same.

In a trained transformer, a few of a feed-forward block's channels reach many times as far as the
rest. Alone, they can have 16 bits for next to no cycles, and the rest get finer steps in 8.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from ...importers.onnx.normalise.net import Net
from ..noise import Channels
from .layers import Weighted, readers_of, weighted_layers
from .sites import CURVES

_APART = 16
"""Channels that are set apart: as many as a 16×16 core takes at once."""
_FEWEST = 16 * _APART
_WORTH_IT = 2
"""The rest must get steps that are so many times finer."""
SUFFIX = "_outliers"
"""Ends the names of their layers."""


def set_outliers_apart(net: Net, seen: Mapping[str, Channels]) -> dict[str, Channels]:
    """``seen`` has each layer's input, by the layer's name. Gives the same for the new layers."""
    layers, readers, now_seen = weighted_layers(net), readers_of(net), dict(seen)
    makers = {layer.result: layer for layer in layers.values() if not layer.is_conv}
    blocks: dict[str, tuple[Weighted, NodeProto, Weighted, NDArray]] = {}
    for second in makers.values():
        curve, x = net.maker(second.x, *CURVES, "Relu"), seen[second.node.name]
        if not curve or not (first := makers.get(curve.input[0])) or len(x.high) < _FEWEST:
            continue
        between = (first.result, second.x)
        if all(len(readers[name]) == 1 and name not in net.outputs.values() for name in between):
            peaks = np.maximum(-x.low, x.high)
            order = np.argsort(-peaks)
            if peaks[order[0]] > _WORTH_IT * peaks[order[_APART]]:
                blocks[second.result] = first, curve, second, order

    def named(node: NodeProto, suffix: str) -> NodeProto:
        twin = NodeProto()
        twin.CopyFrom(node)
        twin.name += suffix
        return twin

    def apart(net: Net, node: NodeProto) -> str | None:
        if node.output[0] not in blocks:
            return None
        first, curve, second, order = blocks[node.output[0]]
        up, down, parts = first.as_taken(first.weights), second.as_taken(second.weights), []
        for suffix, some in (("", np.sort(order[_APART:])), (SUFFIX, order[:_APART])):
            y = net.remake(named(first.node, suffix), first.x, net.constant(up[:, some]))[0]
            y = net.remake(named(curve, suffix), net.make("Add", y, net.constant(first.bias[some])))
            parts += net.remake(named(second.node, suffix), y[0], net.constant(down[some]))
            now_seen[first.node.name + suffix] = seen[first.node.name]
            now_seen[second.node.name + suffix] = seen[second.node.name].only(some)
        return net.make("Add", net.make("Add", parts[0], net.constant(second.bias)), parts[1])

    net.rewrite(apart)
    return now_seen
