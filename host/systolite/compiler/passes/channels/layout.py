"""Rewrites a graph for tensors that hold only some of their channels, or them in another order."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor
from systolite.ir.views import Piece, Strides

from .links import Channels, by_tap, count, mixes, piece_link


def with_channels(graph: ir.Graph, held: Mapping[Tensor, Channels]) -> ir.Graph:
    """``held`` lists the channels of each tensor that changes.

    Each layer that uses one must mix or have links. Only one that mixes or copies can take other
    channels than it gives.
    """
    tensors = {tensor: _narrowed(tensor, channels) for tensor, channels in held.items()}

    def rewritten(layer: ir.Layer) -> ir.Layer:
        if isinstance(layer, ir.Folded) or not tensors.keys() & {*layer.inputs, layer.output}:
            return layer
        *inputs, output = (tensors.get(x, x) for x in (*layer.inputs, layer.output))
        return dataclasses.replace(_reordered(layer, held), inputs=tuple(inputs), output=output)

    return dataclasses.replace(graph, layers=tuple(map(rewritten, graph.layers)))


def channels_of(tensor: Tensor, held: Mapping[Tensor, Channels]) -> Channels:
    return held.get(tensor, np.arange(count(tensor)))


def _narrowed(tensor: Tensor, channels: Channels) -> Tensor:
    data = None if tensor.data is None else tensor.data.reshape(tensor.shape).take(channels, -1)
    return dataclasses.replace(tensor, shape=(*tensor.shape[:-1], len(channels)), data=data)


def _reordered(layer: ir.Layer, held: Mapping[Tensor, Channels]) -> ir.Layer:
    """With all that it has for each channel changed, and still on the old tensors."""
    made = channels_of(layer.output, held)

    def picked(values: NDArray | int) -> NDArray:
        return np.take(values, made) if np.size(values) > 1 else np.asarray(values)

    if isinstance(layer, ir.Weighted | ir.Multiply | ir.Sum):
        old = layer.scale
        new = {"multiplier": picked(old.multiplier), "exponent": picked(old.exponent)}
        layer = dataclasses.replace(layer, scale=dataclasses.replace(old, **new))
    match layer:
        case ir.Weighted():
            weights = _weights(layer, channels_of(layer.inputs[0], held)).take(made, -1)
            return dataclasses.replace(layer, weights=weights, bias=picked(layer.bias))
        case ir.Reduction():
            return dataclasses.replace(layer, inner=layer.inner // count(layer.output) * len(made))
        case ir.Rearrange():
            pieces = (_runs(layer, piece, held) for piece in layer.pieces if piece.put.size)
            return dataclasses.replace(layer, pieces=tuple(itertools.chain(*pieces)))
        case _:
            return layer


def _weights(layer: ir.Weighted, taken: Channels) -> NDArray:
    """Those from the input's channels that are held."""
    if not mixes(layer) or isinstance(layer, ir.Depthwise):
        return layer.weights
    return by_tap(layer)[:, taken].reshape(*layer.weights.shape[:-2], -1, count(layer.output))


def _runs(layer: ir.Rearrange, piece: Piece, held: Mapping[Tensor, Channels]) -> Iterator[Piece]:
    """A piece for each run of its channels that are still neighbours on both sides."""
    link = piece_link(layer, piece)
    assert link
    sides = (link.source, link.taken), (layer.output, link.put)
    places = np.stack([_places(tensor, held)[channels] for tensor, channels in sides], axis=1)
    places = places[np.argsort(places[:, 1])]
    places = places[places[:, 1] >= 0]

    def moved(strides: Strides, tensor: Tensor, first: int, length: int) -> Strides:
        old, new = count(tensor), len(channels_of(tensor, held))
        steps = (*(step // old * new for step in strides.steps[:-1]), 1)
        return Strides((*strides.shape[:-1], length), steps, strides.offset // old * new + first)

    breaks = np.flatnonzero((np.diff(places, axis=0) != 1).any(axis=1)) + 1
    for run in filter(len, np.split(places, breaks)):
        source, target = run[0].tolist()
        yield Piece(
            source=piece.source,
            taken=moved(piece.taken, link.source, source, len(run)),
            put=moved(piece.put, layer.output, target, len(run)),
        )


def _places(tensor: Tensor, held: Mapping[Tensor, Channels]) -> Channels:
    """Where each channel now lies, or -1."""
    places, channels = np.full(count(tensor), -1), channels_of(tensor, held)
    places[channels] = np.arange(len(channels))
    return places
