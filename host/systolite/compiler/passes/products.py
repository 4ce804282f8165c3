"""Turns a product's second operand first, for a core that can read it only one way round."""

import dataclasses
from collections.abc import Iterator

from systolite.ir.graph import Graph, Layer, MatrixProduct, Transpose
from systolite_hdl.spec.config import Config

from .place import can_multiply


def transpose_operands(graph: Graph, config: Config) -> Graph:
    def steps(layer: Layer) -> Iterator[Layer]:
        if isinstance(layer, MatrixProduct) and layer.transposed and can_multiply(layer, config):
            a, b = layer.inputs
            data = None if b.data is None else b.data.reshape(b.shape).swapaxes(-1, -2)
            shape = (*b.shape[:-2], b.shape[-1], b.shape[-2])
            turned = dataclasses.replace(b, name=layer.name, shape=shape, data=data, initial=None)
            if data is None:
                *stack, rows, cols = range(len(shape) - (graph.batch > 1))
                yield Transpose(
                    name=layer.name,
                    op=layer.op,
                    inputs=(b,),
                    output=turned,
                    axes=(*stack, cols, rows),
                    is_batched=graph.batch > 1,
                )
            layer = dataclasses.replace(layer, inputs=(a, turned), transposed=False)
        yield layer

    if config.data_movement:
        return graph
    return dataclasses.replace(graph, layers=tuple(s for each in graph.layers for s in steps(each)))
