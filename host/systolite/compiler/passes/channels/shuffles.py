"""Leaves shuffled channels where they lie, and has later layers take them in that order.

A convolution can read its channels in any order, with its weights in the same one. Slices and
concatenations on the way to it then copy runs of channels, where a shuffle moves single bytes.
"""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor
from systolite_hdl.spec.config import Config

from ..values import folded
from .layout import channels_of, with_channels
from .links import CODES, Channels, count, links, mixes

Readers = dict[Tensor, list[ir.Layer]]


class _Shuffle(NamedTuple):
    """Layers in a row, which together put the channels of each pixel in another order."""

    layers: list[ir.Layer]
    taken: Channels
    """For each channel of the last one's output, that of the first one's input."""


def fold_shuffles(graph: ir.Graph, config: Config) -> ir.Graph:
    readers: Readers = defaultdict(list)
    for layer in graph.layers:
        for tensor in layer.inputs:
            readers[tensor].append(layer)
    fixed = {*graph.outputs, *(layer.output for layer in graph.layers if layer.output.is_state)}
    shuffles = _foldable(graph, readers, fixed)
    if not shuffles:
        return graph

    held: dict[Tensor, Channels] = {}
    changed: dict[ir.Layer, ir.Layer] = {}
    for layer in graph.layers:
        if layer in changed:
            continue
        if shuffle := shuffles.get(layer):
            x, (*steps, last) = layer.inputs[0], shuffle.layers
            held[last.output] = np.argsort(shuffle.taken)[channels_of(x, held)]
            changed |= {step: folded(step) for step in steps}
            changed[last] = ir.Reshape(name=last.name, op=last.op, inputs=(x,), output=last.output)
        elif any(x in held for x in layer.inputs) and not mixes(layer):
            held[layer.output] = _as_they_come(layer, held)
    layers = tuple(changed.get(layer, layer) for layer in graph.layers)
    return with_channels(dataclasses.replace(graph, layers=layers), held)


def _foldable(graph: ir.Graph, readers: Readers, fixed: set[Tensor]) -> dict[ir.Layer, _Shuffle]:
    """By their first layers, the shuffles whose results may lie in any order."""
    found: dict[ir.Layer, _Shuffle] = {}
    takes_any: set[ir.Layer] = set()

    def is_free(tensor: Tensor) -> bool:
        return tensor not in fixed and takes_any.issuperset(readers[tensor])

    for layer in reversed(graph.layers):
        shuffle = _shuffle_from(layer, readers, fixed)
        if shuffle and is_free(shuffle.layers[-1].output):
            found[layer] = shuffle
        if layer in found or mixes(layer) or (is_free(layer.output) and _passes_on(layer)):
            takes_any.add(layer)
    return found


def _passes_on(layer: ir.Layer) -> bool:
    """Whether its output can have the order that its input gives it."""
    if isinstance(layer, ir.Rearrange):
        return bool(links(layer))
    return [count(x) for x in layer.inputs] == [count(layer.output)] and bool(links(layer))


def _as_they_come(layer: ir.Layer, held: dict[Tensor, Channels]) -> Channels:
    """The output's channels, link by link, in the order in which their sources hold them."""
    order: list[int] = []
    for source, taken, put in links(layer):
        order += put[np.argsort(np.argsort(channels_of(source, held))[taken])].tolist()
    return np.array(list(dict.fromkeys(order)))


def _shuffle_from(first: ir.Layer, readers: Readers, fixed: set[Tensor]) -> _Shuffle | None:
    """Follows each value through the layers that only move it, until they regain the shape."""
    if not _only_moves(first) or (x := first.inputs[0]).dtype not in CODES or x.is_state:
        return None
    layers = [first]
    while (y := layers[-1].output).shape != x.shape:
        if y in fixed or len(readers[y]) != 1 or not _only_moves(readers[y][0]):
            return None
        layers += readers[y]
    places = np.arange(x.size)
    for layer in layers:
        places = _moved(layer, places.reshape(layer.inputs[0].shape))
    places = places.reshape(-1, count(x))
    taken, pixels = places[0], np.arange(0, x.size, count(x))[:, None]
    is_shuffle = (places == pixels + taken).all() and len(set(taken)) == count(x) > taken.max()
    return _Shuffle(layers, taken) if is_shuffle and (np.diff(taken) != 1).any() else None


def _only_moves(layer: ir.Layer) -> bool:
    if isinstance(layer, ir.Gather):  # By a list of all the channels.
        x, listed = layer.inputs
        is_last = layer.axis + layer.is_batched == len(x.shape) - 1 and not layer.batch_dims
        return (
            is_last
            and listed.data is not None
            and layer.output.shape == x.shape
            and listed.data.min() >= 0
            and listed.data.max() < count(x)
        )
    return isinstance(layer, ir.Reshape | ir.Transpose)


def _moved(layer: ir.Layer, values: NDArray) -> NDArray:
    match layer:
        case ir.Transpose(is_batched=batched):
            return values.transpose([*[0] * batched, *(axis + batched for axis in layer.axes)])
        case ir.Gather(inputs=[x, listed]):
            return values[..., np.asarray(listed.data).ravel()[: count(x)]]
        case _:
            return values
