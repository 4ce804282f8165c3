"""How a layer's channels come from those of its inputs.

A layer may mix them all, as a convolution does. It may make each from one channel of each input,
which is a link. The passes know nothing of any other layer, and leave its tensors alone.
"""

from typing import NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Piece, Strides

from ..values import is_eight_bits

Channels = NDArray[np.intp]
CODES = (DType.INT8, DType.INT16)
"""The types of tensor whose channels are followed."""


class Link(NamedTuple):
    """The output's channel ``put[n]`` comes from the channel ``taken[n]`` of one input."""

    source: Tensor
    taken: Channels
    put: Channels


def count(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def mixes(layer: ir.Layer) -> TypeGuard[ir.Weighted]:
    """Whether it has weights from each of the input's channels to each of the output's."""
    if not isinstance(layer, ir.Weighted) or layer.bias.ndim > 1:
        return False
    depth = count(layer.inputs[0])
    if isinstance(layer, ir.Dense):
        rows, columns = layer.weights.shape
        return rows % depth == 0 and columns == count(layer.output)
    return depth == (1 if isinstance(layer, ir.Depthwise) else layer.weights.shape[2])


def by_tap(layer: ir.Weighted) -> NDArray[np.signedinteger]:
    """The weights of a layer that mixes, as taps × input channels × output channels."""
    return layer.weights.reshape(-1, count(layer.inputs[0]), count(layer.output))


def links(layer: ir.Layer) -> list[Link]:
    """None for a layer that mixes, or that is not understood."""
    if mixes(layer) or any(x.dtype not in CODES for x in (*layer.inputs, layer.output)):
        return []
    every = np.arange(width := count(layer.output))
    alike = [Link(x, every, every) for x in layer.inputs if count(x) == width]
    match layer:
        case ir.Depthwise() | ir.MaxPool() | ir.AveragePool():
            return alike
        case ir.Add() | ir.Multiply() | ir.Upsample() if is_eight_bits(layer):
            return alike
        case ir.Reduction() if layer.inner % width == 0:
            return alike
        case ir.Reshape(inputs=[x]) | ir.Lookup(inputs=[x]) if width % count(x) == 0:
            return [Link(x, every % count(x), every)]
        case ir.Rearrange():
            found = [piece_link(layer, piece) for piece in layer.pieces if piece.put.size]
            return list(filter(None, found)) if all(found) else []
        case _:
            return []


def piece_link(layer: ir.Rearrange, piece: Piece) -> Link | None:
    """Its link, if it moves one run of channels from pixel to pixel."""
    source = layer.inputs[piece.source]
    taken, put = _run(piece.taken, count(source)), _run(piece.put, count(layer.output))
    return None if taken is None or put is None else Link(source, taken, put)


def _run(strides: Strides, width: int) -> Channels | None:
    if not strides.shape:
        return None
    *outer, (length, step) = zip(strides.shape, strides.steps, strict=True)
    first = strides.offset % width
    is_run = (step == 1 or length == 1) and first + length <= width
    by_pixels = all(n == 1 or pitch % width == 0 for n, pitch in outer)
    return np.arange(first, first + length) if is_run and by_pixels else None
