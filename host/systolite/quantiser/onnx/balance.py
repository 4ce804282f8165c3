"""Evens out the channels that a layer multiplies. The model's function stays the same.

A tensor has one scale, so an outlying channel leaves few codes for the others, and a faint one gets
none. Dividing a channel by a factor, and multiplying its weights by that, moves some of the trouble
into the weights (SmoothQuant: Xiao et al., 2023). The share is that with the least rounding noise.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from ...importers.onnx.normalise.net import Net
from .floats import fold_factors
from .layers import Readers, Weighted, readers_of, weighted_layers
from .sites import NORMS
from .statistics import HEADROOM, Channels

_SHARES = (0.25, 0.4, 0.55, 0.7, 0.85)
_WORTH_A_PASS = 4
"""The gain in noise for which the factors may take a pass of their own."""


def balance(net: Net, seen: Mapping[str, Channels], *, wide: bool) -> dict[str, NDArray]:
    """``seen`` has each layer's input. Gives the channels' new means, by the layer's name."""
    layers, readers = weighted_layers(net), readers_of(net)
    sharing: dict[tuple[str, int], list[Weighted]] = defaultdict(list)
    for layer in layers.values():
        sharing[layer.x, layer.channel_axis].append(layer)
    made = {layer.result for layer in layers.values()}
    changes: dict[str, tuple[str, NDArray]] = {}
    means = {}
    for (x, _), some in sharing.items():
        channels = seen[some[0].node.name]
        factors, gain = _best_factors(some, channels, wide=wide)
        is_free = len(readers[x]) == len(some) and _takes_factors(net, x, made, readers)
        if gain > (1.1 if is_free else _WORTH_A_PASS):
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
    return x in made or bool(net.maker(x, *NORMS))


def _best_factors(layers: Sequence[Weighted], x: Channels, *, wide: bool) -> tuple[NDArray, float]:
    """And how many times less noise they give."""
    sizes = [np.abs(layer.weights).max(axis=3, keepdims=True) for layer in layers]
    squares = [np.square(layer.weights).sum(axis=3, keepdims=True) for layer in layers]
    variance = np.maximum(x.power - x.mean**2, x.power / 16)

    def noise(factors: NDArray) -> float:
        """In each layer's outputs, beside their own variance."""
        low, high, total = (x.low / factors).min(), (x.high / factors).max(), 0.0
        step = max(-low, high) * HEADROOM / 2**15 if wide else (high - low) / 255
        for layer, size, square in zip(layers, sizes, squares, strict=True):
            gains, spreads = (
                layer.by_input(each.astype(np.float32)) for each in (factors, variance)
            )
            signal = (square * spreads).sum(axis=2)
            of_inputs = step**2 * (square * gains**2).sum(axis=2)
            reach = (spreads / gains**2).sum(axis=2) * layer.weights.shape[3]
            of_weights = ((size * gains).max(axis=2) / 127) ** 2 * reach
            total += np.mean((of_inputs + of_weights) / (signal + signal.mean() / 4 + 1e-30))
        return float(total)

    weights = np.sqrt(np.max([square.mean(axis=1).ravel() for square in squares], axis=0))
    peaks, ones = np.maximum(-x.low, x.high), np.ones(len(weights), np.float32)
    effects = peaks * weights
    if not (np.isfinite(effects).all() and effects.any()):
        return ones, 1
    # A channel that these samples hardly woke may be as lively as any in others.
    weights = np.maximum(weights, weights.max() * 1e-9)
    peaks = np.maximum(
        peaks, np.minimum(np.median(effects[effects > 0]) / 4 / weights, peaks.max())
    )
    options = [peaks**share / weights ** (1 - share) for share in _SHARES]
    best = min(options, key=noise)
    return (best / np.median(best)).astype(np.float32), noise(ones) / max(noise(best), 1e-30)
