"""Removes the channels that cannot change a model's outputs.

Training leaves many that are constant: their weights are zero, or no input can lift them over a
ReLU. The layer that reads one takes it into its bias. Others are read only by zero weights, or by
dead channels. What is left gives the same outputs in every bit.
"""

import dataclasses
import itertools

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor
from systolite_hdl.spec.config import Config

from .bounds import Bounds, find_bounds, paddings
from .layout import with_channels
from .links import Link, by_tap, count, links, mixes

Mask = NDArray[np.bool_]


def remove_dead_channels(graph: ir.Graph, config: Config) -> ir.Graph:
    layers = [layer for layer in graph.layers if not isinstance(layer, ir.Folded)]
    linked, bounds = {layer: links(layer) for layer in layers}, find_bounds(graph)
    fixed = _fixed(graph, linked)
    needed, used = _needed(linked, fixed, bounds)
    kept = _Kept(linked)
    for tensor in kept.tensors:
        kept.add(tensor, needed[tensor] | (tensor in fixed))
    for layer in layers:
        if linked[layer] and not isinstance(layer, ir.Reshape | ir.Lookup | ir.Rearrange):
            kept.fill(layer.output, _whole_vectors(int(kept.of(layer.output).sum()), config))
    for tensor in kept.tensors:
        kept.fill(tensor, 1)

    held = {x: np.flatnonzero(mask) for x in kept.tensors if not (mask := kept.of(x)).all()}
    if not held:
        return graph
    folded = (
        _without_inputs(layer, ~used[layer], bounds) if mixes(layer) else layer
        for layer in graph.layers
    )
    return with_channels(dataclasses.replace(graph, layers=tuple(folded)), held)


def _fixed(graph: ir.Graph, linked: dict[ir.Layer, list[Link]]) -> set[Tensor]:
    """The tensors that keep their shapes: the model's ends, state, and those of other layers."""
    fixed = {*graph.inputs, *graph.outputs}
    for layer, some in linked.items():
        tensors = {*layer.inputs, layer.output}
        fixed |= {tensor for tensor in tensors if tensor.is_state}
        if not mixes(layer):
            fixed |= tensors - {link.source for link in some} - ({layer.output} if some else set())
    return fixed


def _needed(
    linked: dict[ir.Layer, list[Link]], fixed: set[Tensor], bounds: Bounds
) -> tuple[dict[Tensor, Mask], dict[ir.Layer, Mask]]:
    """The channels whose values matter, and those that each layer which mixes must read."""
    tensors = (tensor for layer in linked for tensor in (*layer.inputs, layer.output))
    needed = {tensor: np.full(count(tensor), tensor in fixed) for tensor in tensors}
    used: dict[ir.Layer, Mask] = {}
    for layer in reversed(linked):
        wanted = needed[layer.output]
        for source, taken, put in linked[layer]:
            needed[source][taken[wanted[put]]] = True
        if mixes(layer):
            [x], (low, high) = layer.inputs, bounds(layer.inputs[0])
            # Padding has the zero point, so any other constant differs at the image's edges.
            is_level = (low == high) & (paddings(layer).all() | (low == x.zero_point))
            used[layer] = by_tap(layer)[..., wanted].any(axis=(0, 2)) & ~is_level
            needed[x] |= used[layer]
    return needed, used


def _without_inputs(layer: ir.Weighted, unused: Mask, bounds: Bounds) -> ir.Weighted:
    """An unused channel is a constant, or adds nothing to any output that matters."""
    if not unused.any():
        return layer
    [x], weights = layer.inputs, by_tap(layer)
    constants = (bounds(x)[0] - x.zero_point)[unused]
    bias = layer.bias + constants @ weights[:, unused].sum(axis=0, dtype=np.int64)
    rest = np.where(unused[:, None], 0, weights).reshape(layer.weights.shape)
    return dataclasses.replace(layer, weights=rest, bias=bias)


def _whole_vectors(channels: int, config: Config) -> int:
    """A part of a vector costs as much as all of it. Exactly half lets two pixels share one."""
    half = config.cols // 2
    return half if channels <= half else channels + -channels % config.cols


class _Kept:
    """The channels that stay. Those that are linked, however distantly, stay or go together."""

    def __init__(self, linked: dict[ir.Layer, list[Link]]) -> None:
        self.tensors = list(
            dict.fromkeys(tensor for layer in linked for tensor in (*layer.inputs, layer.output))
        )
        starts = [0, *itertools.accumulate(map(count, self.tensors))]
        places = dict(zip(self.tensors, starts, strict=False))
        pairs = [
            np.stack([places[source] + taken, places[layer.output] + put])
            for layer, some in linked.items()
            for source, taken, put in some
        ]
        groups = _components(starts[-1], np.concatenate([np.empty((2, 0), int), *pairs], axis=1))
        self._groups = {x: groups[start : start + count(x)] for x, start in places.items()}
        self._is_kept = np.zeros(starts[-1], bool)

    def of(self, tensor: Tensor) -> Mask:
        return self._is_kept[self._groups[tensor]]

    def add(self, tensor: Tensor, channels: Mask | NDArray[np.intp]) -> None:
        self._is_kept[self._groups[tensor][channels]] = True

    def fill(self, tensor: Tensor, least: int) -> None:
        """Keeps dead channels too, until the tensor has so many, or all."""
        spare = np.flatnonzero(~self.of(tensor))
        self.add(tensor, spare[: max(least - count(tensor) + len(spare), 0)])


def _components(size: int, pairs: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each number, the lowest one that a chain of those pairs joins it to."""
    lowest = np.arange(size)
    while ((ends := lowest[pairs])[0] != ends[1]).any():
        np.minimum.at(lowest, ends.max(axis=0), ends.min(axis=0))
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return lowest
