"""Turns a graph for one sample into a graph for several, which can then share weight tiles."""

import dataclasses
import functools
from numbers import Integral

from systolite.ir.graph import (
    Add,
    Graph,
    Layer,
    MatrixProduct,
    Multiply,
    PerSample,
    Rearrange,
    Reshape,
)
from systolite.ir.tensors import Tensor, stacked
from systolite.ir.views import Piece, Strides
from systolite.runtime.program import MOST_MEMORY
from systolite_hdl.errors import SystoliteError

MOST_BATCH = 1024
"""The code, and the time to compile it, grow with the batch."""


def batched(graph: Graph, batch: int) -> Graph:
    """Gives every computed tensor a leading axis."""
    tensors = {t for layer in graph.layers for t in (*layer.inputs, layer.output)}
    most = min(MOST_BATCH, MOST_MEMORY // max(tensor.nbytes for tensor in tensors))
    if not isinstance(batch, Integral) or not 1 <= batch <= most:
        reason = f", to keep each tensor within {MOST_MEMORY >> 20} MiB" * (most < MOST_BATCH)
        raise SystoliteError(f"the batch is {batch!r}, but must be from 1 to {most:,}{reason}.")
    if batch == 1:
        return graph
    if any(tensor.initial is not None for tensor in tensors):
        raise SystoliteError("the model has state, so its samples cannot run in a batch.")

    batch_of = functools.cache(lambda tensor: stacked(tensor, batch))
    layers: list[Layer] = []
    for layer in graph.layers:
        shares_constants = isinstance(layer, Add | Multiply | Rearrange)
        inputs = [
            t if t.data is not None and shares_constants else batch_of(t) for t in layer.inputs
        ]
        changes = {}
        if isinstance(layer, Rearrange):
            changes["pieces"] = tuple(_for_each_sample(p, layer, batch) for p in layer.pieces)
        elif isinstance(layer, PerSample):
            changes["is_batched"] = True
        elif isinstance(layer, Add | Multiply | MatrixProduct):
            for n, tensor in enumerate(inputs):  # Broadcasting must keep the samples' axes in line.
                missing = len(layer.output.shape) + 1 - len(tensor.shape)
                if missing and (tensor.data is None or not shares_constants):
                    shape = (batch, *[1] * missing, *tensor.shape[1:])
                    inputs[n] = dataclasses.replace(tensor, shape=shape)
                    layers.append(
                        Reshape(name=layer.name, op=layer.op, inputs=(tensor,), output=inputs[n])
                    )
        layers.append(
            dataclasses.replace(
                layer, inputs=tuple(inputs), output=batch_of(layer.output), **changes
            )
        )
    return Graph(
        inputs=tuple(map(batch_of, graph.inputs)),
        outputs=tuple(map(batch_of, graph.outputs)),
        layers=tuple(layers),
        batch=batch,
        expected={batch_of(tensor): each for tensor, each in graph.expected.items()},
    )


def _for_each_sample(piece: Piece, layer: Rearrange, batch: int) -> Piece:
    def repeated(strides: Strides, tensor: Tensor) -> Strides:
        step = 0 if tensor.is_constant else tensor.size
        return Strides((batch, *strides.shape), (step, *strides.steps), strides.offset)

    taken, put = (
        repeated(piece.taken, layer.inputs[piece.source]),
        repeated(piece.put, layer.output),
    )
    return Piece(source=piece.source, taken=taken, put=put)


def as_the_host_takes_it(layer: Layer, batch: int) -> Layer:
    """The host copies for one sample at a time, and takes each from every input's first axis."""
    if batch == 1 or not isinstance(layer, Rearrange):
        return layer

    def single(strides: Strides) -> Strides:
        return Strides(strides.shape[1:], strides.steps[1:], strides.offset)

    pieces = (
        Piece(source=p.source, taken=single(p.taken), put=single(p.put)) for p in layer.pieces
    )
    inputs = (t if t.data is None else stacked(t, batch) for t in layer.inputs)
    return dataclasses.replace(layer, pieces=tuple(pieces), inputs=tuple(inputs))
