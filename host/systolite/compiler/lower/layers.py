"""Turns each kind of layer into the core's operations, and folds zero points into biases."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph
from systolite.ir.graph import Window
from systolite.ir.tensors import Tensor
from systolite.ir.views import View
from systolite_hdl.spec.config import Config

from ..blocks import split
from ..operations import (
    Filter,
    Operation,
    as_image,
    copies,
    table_lookup,
)
from .elementwise import lower_add, lower_multiply, repeat_channels
from .formulas import lower_formula
from .movement import lower_gather, lower_scatter, lower_transpose
from .pools import lower_pool, lower_reduction
from .products import lower_matrix_product
from .slopes import lower_sides
from .softmax import lower_softmax
from .upsample import lower_upsample
from .windows import crop


def lower_layer(number: int, layer: graph.Layer, config: Config) -> Iterator[Operation]:
    """The operations for a layer that runs on the core."""
    match layer:
        case graph.Dense():
            depth, channels = layer.weights.shape
            rows = layer.inputs[0].size // depth
            source = View.of(layer.inputs[0], (rows, 1, depth))
            target = View.of(layer.output, (rows, 1, channels))
            yield _weighted(number, layer, source, target, layer.weights[None, None], Window())
        case graph.Conv():
            pointwise = (
                layer.window == Window() and layer.inputs[0].shape[:-1] == layer.output.shape[:-1]
            )
            for source, target in _images(layer.inputs[0], layer.output, flatten=pointwise):
                yield from _groups(
                    _weighted(number, layer, source, target, layer.weights, layer.window)
                )
        case graph.Depthwise() if layer.inputs[0].shape[-1] == 1:  # An ordinary convolution.
            for source, target in _images(layer.inputs[0], layer.output):
                whole = _weighted(
                    number, layer, source, target, layer.weights[:, :, None], layer.window
                )
                yield dataclasses.replace(whole, depthwise=False)
        case graph.Depthwise():
            tensor = layer.inputs[0]
            if tensor.shape[-1] != layer.output.shape[-1]:
                tensor, spread = repeat_channels(number, tensor, layer.output.shape[-1])
                yield spread
            for source, target in _images(tensor, layer.output):
                weights = layer.weights[:, :, None]
                yield _weighted(number, layer, source, target, weights, layer.window)
        case graph.MaxPool() | graph.AveragePool():
            for source, target in _images(layer.inputs[0], layer.output):
                yield from lower_pool(number, layer, source, target)
        case graph.Upsample():
            for source, target in _images(layer.inputs[0], layer.output):
                yield from lower_upsample(number, layer, source, target, config)
        case graph.Add():
            yield from lower_add(number, layer, config)
        case graph.Multiply():
            yield from lower_multiply(number, layer, config)
        case graph.MatrixProduct():
            yield from lower_matrix_product(number, layer, config)
        case graph.Reduction():
            yield lower_reduction(number, layer)
        case graph.Lookup():
            yield table_lookup(number, layer.inputs[0], layer.output, layer.table)
        case graph.Formula(sides=graph.Sides() as sides) if config.banked:
            yield from lower_sides(number, layer, sides, config)
        case graph.Formula():
            yield from lower_formula(number, layer, config)
        case graph.Softmax():
            yield from lower_softmax(number, layer, config)
        case graph.Rearrange():
            yield from copies(number, layer.inputs, layer.output, layer.pieces)
        case graph.Transpose():
            yield lower_transpose(number, layer)
        case graph.Gather():
            yield from lower_gather(number, layer, config)
        case graph.Scatter(adds=False):
            yield from lower_scatter(number, layer)
        case graph.Folded():
            pass
        case _:
            raise TypeError(f"no way to lower a {type(layer).__name__}")


def _groups(whole: Filter) -> Iterator[Filter]:
    """A grouped convolution as one filter for each group, between slices of the channels."""
    [source], (depth, channels) = whole.sources, whole.weights.shape[2:]
    inputs = split(range(source.shape[2]), depth)
    for taken, made in zip(inputs, split(range(channels), channels // len(inputs)), strict=True):
        yield dataclasses.replace(
            whole.making(made),
            sources=(as_image(source.sliced(2, taken)),),
            target=as_image(whole.target.sliced(2, made)),
        )


def _images(*tensors: Tensor, flatten: bool = False) -> Iterator[tuple[View, ...]]:
    """The tensors' images for each item of the batch, or all their pixels as one column."""
    if flatten:
        yield tuple(View.of(t, (t.size // t.shape[-1], 1, t.shape[-1])) for t in tensors)
        return
    for item in range(math.prod(tensors[0].shape[:-3])):
        yield tuple(
            View.of(t, (t.shape[-3], t.shape[-2], t.shape[-1]), item * math.prod(t.shape[-3:]))
            for t in tensors
        )


def _weighted(
    number: int,
    layer: graph.Weighted,
    source: View,
    target: View,
    weights: NDArray[np.signedinteger],
    window: Window,
) -> Filter:
    """Padding is the input's zero point, so taking that from every tap is a change of bias."""
    rows, cols = range(target.shape[0]), range(target.shape[1])
    window, taps = crop(window, source, rows, cols)
    zero_point = layer.inputs[0].zero_point
    return Filter(
        layer=number,
        sources=(source,),
        target=target,
        weights=weights[taps],
        window=window,
        rows=rows,
        cols=cols,
        pad=zero_point,
        depthwise=isinstance(layer, graph.Depthwise),
        bias=layer.bias - zero_point * weights[taps].sum(axis=(0, 1, 2), dtype=np.int64),
        scale=layer.scale,
        zero_point=layer.output.zero_point,
        clamp=layer.clamp,
    )
