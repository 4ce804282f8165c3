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
class Gather(PerSample):
    """The places along the first input's ``axis`` that the second input lists."""

    axis: int


@dataclass(frozen=True, eq=False, kw_only=True)
class ResizeBilinear(PerSample):
    """Each pixel is a blend of the four around its place in the input, as TensorFlow Lite has it.

    A signed image is blended in fixed point, and an unsigned or a float one in float32.
    """

    align_corners: bool
    """The corner pixels of both images lie on each other."""
    half_pixel: bool
    """A pixel lies at its centre, and not at its top left corner."""
