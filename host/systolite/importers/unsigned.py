"""A model's uint8 tensors are int8 in the graph, and are converted where it starts and ends."""

import dataclasses

from ..ir.graph import FlipSign, Graph
from ..ir.tensors import UNSIGNED_OFFSET, DType, Tensor


def as_uint8(tensor: Tensor) -> Tensor:
    """The model's own form of an unsigned tensor."""
    zero_point = tensor.zero_point + UNSIGNED_OFFSET
    return dataclasses.replace(
        tensor, dtype=DType.UINT8, zero_point=zero_point, unsigned=False, data=None
    )


def with_unsigned_boundaries(inner: Graph) -> Graph:
    """Converts each input and output that the model has as uint8."""

    def flip(op: str, source: Tensor, target: Tensor) -> FlipSign:
        return FlipSign(name=source.name, op=op, inputs=(source,), output=target)

    outer = {t: as_uint8(t) for t in (*inner.inputs, *inner.outputs) if t.unsigned}
    first = [flip("FROM_UINT8", outer[t], t) for t in inner.inputs if t.unsigned]
    last = [flip("TO_UINT8", t, outer[t]) for t in inner.outputs if t.unsigned]
    return dataclasses.replace(
        inner,
        inputs=tuple(outer.get(tensor, tensor) for tensor in inner.inputs),
        outputs=tuple(outer.get(tensor, tensor) for tensor in inner.outputs),
        layers=(*first, *inner.layers, *last),
    )
