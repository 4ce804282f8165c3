"""Changes to layers that have been read: folding constants, and converting uint8 at the ends."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NoReturn

from ..ir import graph
from ..ir.graph import Graph, Layer, Tensor
from ..runtime.host_kernels import run_kernel


def fold_constants(
    layers: Iterable[Layer], refuse: Callable[[str, str], NoReturn]
) -> tuple[list[Layer], dict[Tensor, Tensor]]:
    """Computes the layers that work on constants alone. Also gives each such output's constant."""
    kept: list[Layer] = []
    constants: dict[Tensor, Tensor] = {}
    for layer in layers:
        inputs = tuple(constants.get(tensor, tensor) for tensor in layer.inputs)
        values, output = [t.data for t in inputs if t.data is not None], layer.output
        if len(values) < len(inputs) or output.initial is not None:
            kept.append(dataclasses.replace(layer, inputs=inputs))
            continue
        match layer:
            case graph.Reshape():
                value = values[0]
            case graph.Rearrange():
                value = layer.apply(*values)
            case graph.Lookup():
                value = layer.table[values[0].astype(int) + 128]
            case graph.HostLayer():
                value = run_kernel(layer.kernel, values, layer.arguments)
            case _:
                refuse(
                    "works on constants alone", "Convert the model again, with constants folded."
                )
        constants[output] = dataclasses.replace(
            output, data=value.astype(output.dtype).reshape(output.shape)
        )
        kept.append(graph.Folded(name=layer.name, op=layer.op, inputs=(), output=constants[output]))
    return kept, constants


def as_uint8(tensor: Tensor) -> Tensor:
    """The model's own form of an unsigned tensor."""
    return dataclasses.replace(
        tensor, dtype="uint8", zero_point=tensor.zero_point + 128, unsigned=False, data=None
    )


def with_unsigned_boundaries(inner: Graph) -> Graph:
    """Converts on the host each input and output that the model has as uint8."""

    def flip(op: str, source: Tensor, target: Tensor) -> Layer:
        fields = {"name": source.name, "op": op, "inputs": (source,), "output": target}
        return graph.HostLayer(kernel="flip", arguments={}, **fields)

    outer = {t: as_uint8(t) for t in (*inner.inputs, *inner.outputs) if t.unsigned}
    first = [flip("FROM_UINT8", outer[t], t) for t in inner.inputs if t.unsigned]
    last = [flip("TO_UINT8", t, outer[t]) for t in inner.outputs if t.unsigned]
    return dataclasses.replace(
        inner,
        inputs=tuple(outer.get(tensor, tensor) for tensor in inner.inputs),
        outputs=tuple(outer.get(tensor, tensor) for tensor in inner.outputs),
        layers=(*first, *inner.layers, *last),
    )
