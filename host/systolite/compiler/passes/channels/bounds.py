"""The lowest and highest value that each channel can have, whatever the model's input.

Bounds are an array of 2 × channels. Each comes from the ends of its inputs' bounds, by the layer's
own arithmetic, which is monotonic unless it overflows. Where it might, nothing is known.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.fixed_point import Integers
from systolite.ir.tensors import Tensor

from ...lower.windows import real_taps
from ..values import may_overflow, pairwise_sums, requantised
from .links import CODES, Link, by_tap, count, links, mixes

Bounds = Callable[[Tensor], Integers]


def find_bounds(graph: ir.Graph) -> Bounds:
    """A function from each of the graph's tensors to its channels' bounds.

    They are for tensors of 8 or 16 bits.
    """
    found: dict[Tensor, Integers] = {}

    def bounds(tensor: Tensor) -> Integers:
        if tensor.data is not None:
            return _hull(tensor.data.reshape(-1, count(tensor)))
        return found.get(tensor, _anything(tensor, tensor.dtype.limits))

    for layer in graph.layers:
        y, linked = layer.output, links(layer)
        if y.dtype in CODES and not y.is_state and (linked or mixes(layer)):
            found[y] = _of_layer(layer, linked, bounds)
    return bounds


def paddings(layer: ir.Layer) -> NDArray[np.bool_]:
    """A row for each way in which a window meets the image's edges: which taps are inside it."""
    if not isinstance(layer, ir.Conv | ir.Depthwise | ir.MaxPool | ir.AveragePool):
        return np.ones((1, len(by_tap(layer)) if mixes(layer) else 1), bool)
    image, outputs = layer.inputs[0].shape[-3:-1], layer.output.shape[-3:-1]
    down, across = (
        np.unique(real_taps(layer.window, n, image[n], range(outputs[n])), axis=0) for n in range(2)
    )
    return np.array([np.outer(*pair).ravel() for pair in itertools.product(down, across)])


def _anything(tensor: Tensor, limits: tuple[int, int]) -> Integers:
    return np.broadcast_to(np.array(limits)[:, None], (2, count(tensor)))


def _hull(rows: NDArray) -> Integers:
    return np.stack([rows.min(axis=0), rows.max(axis=0)]).astype(np.int64)


def _of_layer(layer: ir.Layer, linked: list[Link], bounds: Bounds) -> Integers:
    x = layer.inputs[0]
    match layer:
        case ir.Weighted():
            return _scaled(layer, _weighted_sums(layer, bounds(x) - x.zero_point))
        case ir.Sum():
            return _scaled(layer, layer.count * (bounds(x) - x.zero_point))
        case ir.Add() | ir.Multiply():
            corners = itertools.product(*map(bounds, layer.inputs))
            return _scaled(layer, _hull(np.stack([pairwise_sums(layer, *c) for c in corners])))
        case ir.Lookup():
            ends = _copied(layer, linked, bounds).T - x.dtype.limits[0]
            return np.stack([_hull(layer.table[low : high + 1]) for low, high in ends], axis=1)
        case ir.MaxPool() | ir.AveragePool() if not paddings(layer).any(axis=1).all():
            return _anything(layer.output, layer.limits)  # A window lies wholly in the padding.
        case ir.AveragePool(gain=gain) if gain is not None:
            steps = gain * (bounds(x) - x.zero_point)
            diluted = layer.counts_padding and not paddings(layer).all()
            ends = np.concatenate([np.floor(steps), np.ceil(steps), *[0 * steps] * diluted])
            return _hull((ends + layer.output.zero_point).clip(*layer.limits))
        case _:
            return _copied(layer, linked, bounds).clip(*layer.limits)


def _copied(layer: ir.Layer, linked: list[Link], bounds: Bounds) -> Integers:
    """Those that hold every value that is linked to each channel."""
    low, high = _anything(layer.output, layer.output.dtype.limits)[::-1].copy()
    for source, taken, put in linked:
        least, most = bounds(source)[:, taken]
        low[put], high[put] = np.minimum(low[put], least), np.maximum(high[put], most)
    return np.stack([low, high])


def _weighted_sums(layer: ir.Weighted, steps: Integers) -> Integers:
    """A tap in the padding adds nothing."""
    if mixes(layer):
        weights = by_tap(layer)
        rising, falling = (part(weights, 0).astype(float) for part in (np.maximum, np.minimum))
        taps = (steps @ rising + steps[::-1] @ falling).astype(np.int64)
    else:
        taps = np.sort(layer.weights.reshape(-1, 1, count(layer.output)) * steps, axis=1)
    sums = np.tensordot(paddings(layer).astype(np.int64), taps, axes=1)
    return _hull(sums.reshape(-1, count(layer.output))) + layer.bias


def _scaled(layer: ir.Add | ir.Multiply | ir.Weighted | ir.Sum, sums: Integers) -> Integers:
    unknown = may_overflow(layer.scale, sums).any(axis=0)
    ends = _hull(requantised(layer, np.where(unknown, 0, sums)))
    return np.where(unknown, _anything(layer.output, layer.limits), ends)
