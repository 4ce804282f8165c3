"""A model's unsigned tensors are signed in the graph, and are converted at its ends."""

import dataclasses
from typing import TypedDict

from ..ir.graph import FlipSign, Graph
from ..ir.tensors import SIGNED, DType, Tensor


class Held(TypedDict):
    """A tensor's fields."""

    dtype: DType
    zero_point: int
    unsigned: bool


def held_as(dtype: DType) -> Held:
    """Those of a tensor that stands for plain numbers of the model's type."""
    if signed := SIGNED.get(dtype):
        return Held(dtype=signed, zero_point=signed.limits[0], unsigned=True)
    return Held(dtype=dtype, zero_point=0, unsigned=False)


def as_unsigned(tensor: Tensor) -> Tensor:
    """The model's own form of an unsigned tensor."""
    zero_point = tensor.zero_point - tensor.dtype.limits[0]
    return dataclasses.replace(
        tensor, dtype=tensor.model_dtype, zero_point=zero_point, unsigned=False, data=None
    )


def with_unsigned_boundaries(inner: Graph) -> Graph:
    """Converts each input and output that the model has as uint8 or uint16."""

    def flip(op: str, source: Tensor, target: Tensor) -> FlipSign:
        return FlipSign(name=source.name, op=op.upper(), inputs=(source,), output=target)

    outer = {t: as_unsigned(t) for t in (*inner.inputs, *inner.outputs) if t.unsigned}
    first = [flip(f"FROM_{t.model_dtype}", outer[t], t) for t in inner.inputs if t.unsigned]
    last = [flip(f"TO_{t.model_dtype}", t, outer[t]) for t in inner.outputs if t.unsigned]
    return dataclasses.replace(
        inner,
        inputs=tuple(outer.get(tensor, tensor) for tensor in inner.inputs),
        outputs=tuple(outer.get(tensor, tensor) for tensor in inner.outputs),
        layers=(*first, *inner.layers, *last),
    )
