"""The things that the core can do to whole tensors. Every layer is folded into these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.config import Config

from ..ir.graph import Piece, Scale, Tensor, Window

UNITY = Scale(multiplier=1 << 31, exponent=0)
ADD_SHIFT = 19
"""How far up the `add` instruction shifts its first operand."""


@dataclass(frozen=True)
class Image:
    """Part of a tensor's bytes, seen as height × width × channels."""

    tensor: Tensor
    shape: tuple[int, int, int]
    offset: int = 0

    @property
    def value_bytes(self) -> int:
        return np.dtype(self.tensor.dtype).itemsize


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    layer: int
    """The number of the layer that this is all or part of."""
    sources: tuple[Image, ...]
    target: Image
    from_memory: tuple[Tensor, ...] = ()
    """Inputs that are read from memory, wherever else they may be."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy(Operation):
    """Strided transfers from ``from_memory`` to the target."""

    pieces: tuple[Piece, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Arithmetic(Operation):
    bias: NDArray[np.int64] | int = field(repr=False)
    scale: Scale
    zero_point: int = 0
    clamp: tuple[int, int] = (-128, 127)


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Arithmetic):
    """A pass through the array, which makes the given rows and columns of the target.

    Weights are (height, width, input channels, output channels), with one input channel if
    ``depthwise``. A bias with two axes has a row for each of the target's.
    """

    weights: NDArray[np.signedinteger] = field(repr=False)
    window: Window
    rows: range
    cols: range
    pad: int = 0
    depthwise: bool = False
    maximum: bool = False
    first_channels: tuple[int, int] = (0, 0)
    """The channels of the source and of the target at which those of the weights start."""

    @property
    def is_whole(self) -> bool:
        """Whether it makes all of its target."""
        return (len(self.rows), len(self.cols), self.weights.shape[3]) == self.target.shape

    def is_packed_on(self, config: Config) -> bool:
        """Whether its weights go two to a byte, as any that fit do if the core can take them."""
        return config.int4_weights and bool(self.weights.min() >= -8 and self.weights.max() < 8)


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Arithmetic):
    """A pass through the array whose weights were computed, and lie in memory as tiles.

    Source and target are single columns of pixels. If ``depthwise``, each channel has one weight.
    """

    offset: int
    """Of the first tile, in the one tensor of ``from_memory``."""
    zero_points: tuple[int, int]
    """Of the source and of the weights."""
    depthwise: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Arithmetic):
    """A pass through the activation unit alone, over one source or two.

    A source of height or width 1 is repeated along that axis.
    """

    second_scale: Scale | None = None
    second_zero_point: int = 0
    table: NDArray[np.int8] | None = field(default=None, repr=False)


def copy(layer: int, inputs: Sequence[Tensor], output: Tensor, pieces: Iterable[Piece]) -> Copy:
    target = Image(output, (1, 1, output.size))
    return Copy(
        layer=layer, sources=(), from_memory=tuple(inputs), target=target, pieces=tuple(pieces)
    )


def table_lookup(
    number: int, source: Tensor, target: Tensor, table: NDArray[np.int8]
) -> Elementwise:
    flat = (1, 1, target.size)
    return Elementwise(
        layer=number,
        sources=(Image(source, flat),),
        target=Image(target, flat),
        bias=0,
        scale=replace(UNITY, exponent=-ADD_SHIFT),
        table=table,
    )
