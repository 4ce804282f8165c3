"""The two things that the core can do to whole tensors. Every layer is folded into these."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..graph import Scale, Tensor, Window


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
    bias: NDArray[np.int64] | int = field(repr=False)
    scale: Scale
    zero_point: int = 0
    clamp: tuple[int, int] = (-128, 127)


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Operation):
    """A pass through the array, which makes the given rows and columns of the target.

    Weights are (height, width, input channels, output channels), with one input channel if
    ``depthwise``. A bias with two axes has a row for each of the target's.
    """

    weights: NDArray[np.int8] = field(repr=False)
    window: Window
    rows: range
    cols: range
    pad: int = 0
    depthwise: bool = False
    maximum: bool = False
    round_once: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Operation):
    """A pass through the activation unit alone, over one source or two.

    A source of height or width 1 is repeated along that axis.
    """

    second_scale: Scale | None = None
    second_zero_point: int = 0
    table: NDArray[np.int8] | None = field(default=None, repr=False)
