"""Layers that put values in other places."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..views import Piece
from .layer import Layer, PerSample


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Layer):
    """The same bytes in another shape."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Rearrange(Layer):
    """Copies pieces of its inputs, of any type. Together they fill the output, each place once."""

    pieces: tuple[Piece, ...]

    def apply(self, *inputs: NDArray) -> NDArray:
        result = np.empty(self.output.shape, self.output.dtype)
        for piece in self.pieces:
            piece.put.of(result)[...] = piece.taken.of(np.ascontiguousarray(inputs[piece.source]))
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Rearrange):
    """Surrounds an image with its zero point, which a convolution can do by itself instead."""

    padding: tuple[int, int]
    """As a :class:`Window` has it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Transpose(PerSample):
    """The output's axis ``n`` is the input's axis ``axes[n]``."""

    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Indexed(PerSample):
    """A layer whose second input lists places in its first. One outside it ends the run."""

    from_end: bool = False
    """A negative index counts from the end of the axis, as in ONNX."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(Indexed):
    """The places along the first input's ``axis`` that the second input lists."""

    axis: int
    batch_dims: int = 0
    """The inputs share this many leading axes, and each place there has indices of its own."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scatter(Indexed):
    """The first input, with the rows that the second lists replaced by those of the third.

    A row is a place along axis 0. If one is listed twice, the later update wins.
    """

    adds: bool = False
    """Each update is added to its row instead. Integers wrap, and for bool the sum is an or."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ResizeBilinear(PerSample):
    """Each pixel is a blend of the four around its place in the input, all in float32."""

    align_corners: bool
    """The corner pixels of both images lie on each other."""
    half_pixel: bool
    """A pixel lies at its centre, and not at its top left corner."""
