"""Evens out the channels that a layer multiplies. The model's function stays the same.

A tensor has one scale, so an outlying channel leaves few codes for the others, and a faint one gets
none. Dividing a channel by a factor, and multiplying its weights by that, moves some of the trouble
into the weights (SmoothQuant: Xiao et al., 2023). The share is that with the least rounding noise.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from ...importers.onnx.normalise.net import Net
from ..noise import Channels, best_factors
from .floats import fold_factors
from .layers import Readers, Weighted, dense_readers, readers_of, row_norms, weighted_layers
from .outliers import SUFFIX
from .sites import NORMS

_WORTH_NOTHING, _WORTH_A_STEP_OF_A_NORM, _WORTH_A_PASS = 1.1, 2, 30
"""The gain in noise that the factors must bring, by what it costs to apply them."""
_CURVES = ("Elu", "Gelu", "HardSwish", "Mish", "Swish")


def fold_norm_weights(net: Net) -> None:
    """If only dense layers read a norm, they take its factors and offsets. That saves a pass."""
    readers = readers_of(net)
    changes = {
        node.output[0]: norm
        for norm in row_norms(net)
        for node in dense_readers(net, norm, readers)
    }

    def folded(net: Net, node: NodeProto) -> str | None:
        if not (norm := changes.get(node.output[0])):
            return None
        factors, *offsets = (net.constants[name] for name in norm.input[1:])
        weights = net.constants[node.input[1]]
        x = net.remake(norm, norm.input[0], net.constant(np.ones_like(factors)))[0]
        y = net.remake(node, x, net.constant(weights * factors[:, None]))[0]
        return net.make("Add", y, net.constant(offsets[0] @ weights)) if offsets else y

    net.rewrite(folded)
    fold_factors(net)


def balance(net: Net, seen: Mapping[str, Channels], *, bits: int | None) -> dict[str, NDArray]:
    """``seen`` has each layer's input. Gives the channels' new means, by the layer's name."""
    layers, readers, wide = weighted_layers(net), readers_of(net), bits == 16
    sharing: dict[tuple[str, int], list[Weighted]] = defaultdict(list)
    for layer in layers.values():
        is_spared = layer.node.name.endswith(SUFFIX) and net.maker(layer.x, *NORMS)
        if not is_spared:  # It reads the norm's own 16 bits, and not their copy.
            sharing[layer.x, layer.channel_axis].append(layer)
    made = {layer.result for layer in layers.values()}
    changes: dict[str, tuple[str, NDArray]] = {}
    means = {}
    for (x, _), some in sharing.items():
        channels = seen[some[0].node.name]
        factors, gain = best_factors([each.weights for each in some], channels, wide=wide)
        # A curve of 8-bit values is a table behind its layer, and no factor makes those finer.
        curve = net.maker(x, *_CURVES)
        worth = math.inf if bits == 8 and curve and curve.input[0] in made else _WORTH_A_PASS
        if len(readers[x]) == len(some) and _takes_factors(net, x, made, readers):
            worth = _WORTH_NOTHING
        elif len(readers[x]) == len(some) and net.maker(x, *NORMS):
            worth = _WORTH_NOTHING if wide else _WORTH_A_STEP_OF_A_NORM
        elif net.maker(x, *NORMS) and not wide:  # The layers take a copy in 8 bits anyway.
            worth = _WORTH_NOTHING
        if gain > worth:
            later_axes = [1] * (len(net.types[x].shape) - 2) * some[0].is_conv
            inverse = net.constant((1 / factors).reshape(-1, *later_axes))
            changes |= {layer.node.output[0]: (inverse, factors) for layer in some}
        else:
            factors = 1
        means |= {layer.node.name: channels.mean / factors for layer in some}

    def balanced(net: Net, node: NodeProto) -> list[str] | None:
        if node.output[0] not in changes:
            return None
        layer, (inverse, factors) = layers.pop(node.output[0]), changes[node.output[0]]
        weights = net.constant(layer.as_taken(layer.weights * layer.by_input(factors)))
        return net.remake(node, net.make("Mul", node.input[0], inverse), weights, *node.input[2:])

    net.rewrite(balanced)
    fold_factors(net)
    return means


def _takes_factors(net: Net, x: str, made: set[str], readers: Readers) -> bool:
    """Whether the tensor's maker has a factor for each channel already."""
    while (node := net.maker(x, "Relu", "MaxPool")) and len(readers[node.input[0]]) == 1:
        x = node.input[0]
    return x in made
