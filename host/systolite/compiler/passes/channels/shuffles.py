"""Leaves shuffled channels where they lie, and has later layers take them in that order.

A convolution can read its channels in any order, with its weights in the same one, and can make
them in any. Slices and concatenations on the way to it then copy runs of channels, where a shuffle
moves single bytes. Those runs may be many and short, so that case is priced.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor
from systolite_hdl.spec.config import Config

from ...nests import BURST_CYCLES
from ..values import folded
from .layout import channels_of, with_channels
from .links import CODES, Channels, count, links, mixes

Readers = dict[Tensor, list[ir.Layer]]
_TURNING_CYCLES = 3.4
"""Roughly those that a shuffle takes for each vector."""


class _Shuffle(NamedTuple):
    """Layers in a row, which together put the channels of each pixel in another order."""

    layers: list[ir.Layer]
    taken: Channels
    """For each channel of the last one's output, that of the first one's input."""

    @property
    def output(self) -> Tensor:
        return self.layers[-1].output


def fold_shuffles(graph: ir.Graph, config: Config) -> ir.Graph:
    """Removes each shuffle whose order the layers around it can take instead.

    Shuffles of one shape lead into each other, so they pass copies together or not at all.
    """
    _, shuffles = _folded(graph, lambda shuffle: True, copies=True)
    for shape in dict.fromkeys(shuffle.output.shape for shuffle in shuffles):
        new, gone = _folded(graph, lambda each, s=shape: each.output.shape == s, copies=True)
        saved = sum(_TURNING_CYCLES * each.output.nbytes / config.cols for each in gone)
        if (
            sum(_more_cycles(*pair, config) for pair in zip(graph.layers, new.layers, strict=True))
            < saved
        ):
            graph = new
    return _folded(graph, lambda shuffle: True, copies=False)[0] if shuffles else graph


def _more_cycles(old: ir.Layer, new: ir.Layer, config: Config) -> float:
    """Roughly those of a copy that now has more pieces, and so can no longer be a view."""
    if not isinstance(old, ir.Rearrange) or not isinstance(new, ir.Rearrange):
        return 0
    runs = sum(piece.put.size // piece.put.shape[-1] for piece in new.pieces if piece.put.size)
    is_staged = any(2 * x.nbytes > config.buffer_bytes for x in (*new.inputs, new.output))
    return runs * (BURST_CYCLES if is_staged else 1) * (len(new.pieces) > len(old.pieces))


def _folded(
    graph: ir.Graph, is_wanted: Callable[[_Shuffle], bool], *, copies: bool
) -> tuple[ir.Graph, list[_Shuffle]]:
    """Also the shuffles that are gone. With ``copies``, an order may pass through those."""
    readers = graph.readers()
    fixed = {*graph.outputs, *(layer.output for layer in graph.layers if layer.output.is_state)}
    found = {layer: _shuffle_from(layer, readers, fixed) for layer in graph.layers}
    shuffles = {layer: each for layer, each in found.items() if each and is_wanted(each)}
    takers = _taking_any_order(graph, shuffles, readers, fixed, copies=copies)
    free = {layer.output for layer in graph.layers if mixes(layer)} - fixed

    held: dict[Tensor, Channels] = {}
    changed: dict[ir.Layer, ir.Layer] = {}
    gone: list[_Shuffle] = []
    for layer in graph.layers:
        if layer in changed:
            continue
        if shuffle := shuffles.get(layer):
            x, (*steps, last) = layer.inputs[0], shuffle.layers
            if x in free and readers[x] == [layer]:
                held[x] = shuffle.taken
            elif layer in takers:
                held[last.output] = np.argsort(shuffle.taken)[channels_of(x, held)]
            else:
                continue
            gone.append(shuffle)
            changed |= {step: folded(step) for step in steps}
            changed[last] = ir.Reshape(name=last.name, op=last.op, inputs=(x,), output=last.output)
        elif any(x in held for x in layer.inputs) and not mixes(layer):
            held[layer.output] = _as_they_come(layer, held)
    layers = tuple(changed.get(layer, layer) for layer in graph.layers)
    return with_channels(dataclasses.replace(graph, layers=layers), held), gone


def _taking_any_order(
    graph: ir.Graph,
    shuffles: dict[ir.Layer, _Shuffle],
    readers: Readers,
    fixed: set[Tensor],
    *,
    copies: bool,
) -> set[ir.Layer]:
    """The layers that mix, and those that can pass an order on to such layers alone."""
    found: set[ir.Layer] = set()
    for layer in reversed(graph.layers):
        y = shuffles[layer].output if layer in shuffles else layer.output
        if isinstance(layer, ir.Rearrange):
            is_alike = copies
        else:
            is_alike = [count(x) for x in layer.inputs] == [count(y)]
        passes_on = layer in shuffles or (is_alike and links(layer))
        if mixes(layer) or (passes_on and y not in fixed and found.issuperset(readers[y])):
            found.add(layer)
    return found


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
