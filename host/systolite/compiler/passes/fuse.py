"""Lets convolutions do the padding that a layer before them would."""

import dataclasses

from systolite.ir.graph import Conv, Depthwise, Graph, Layer, Pad
from systolite.ir.tensors import Tensor
from systolite_hdl.spec.config import Config

from .values import folded


def fuse_padding(graph: Graph, config: Config) -> Graph:
    readers = graph.readers()
    fused: dict[Tensor, Pad] = {}
    layers: list[Layer] = []
    for layer in graph.layers:
        if (
            isinstance(layer, Pad)
            and layer.output not in graph.outputs
            and all(isinstance(reader, Conv | Depthwise) for reader in readers[layer.output])
        ):
            fused[layer.output] = layer
            layer = folded(layer)
        elif isinstance(layer, Conv | Depthwise) and (pad := fused.get(layer.inputs[0])):
            top, left = layer.window.padding
            padding = top + pad.padding[0], left + pad.padding[1]
            window = dataclasses.replace(layer.window, padding=padding)
            layer = dataclasses.replace(layer, inputs=pad.inputs[:1], window=window)
        layers.append(layer)
    return dataclasses.replace(graph, layers=tuple(layers))
