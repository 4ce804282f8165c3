"""Layers that make each output from many inputs: filters, products, pools and reductions."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .layer import Layer, PerSample, Scale, Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Layer):
    """``clamp(scale * (bias + sum(weights * (input - its zero point))) + the output's)``.

    The input is int8, whose sums have 32 bits, or int16, whose sums have 48. The output is int8,
    int16 or int32. An int32 output is neither offset nor clamped.
    """

    weights: NDArray[np.signedinteger] = field(repr=False)
    """Less their zero point, so from -255 to 255. Output channels are the last axis."""
    bias: NDArray[np.signedinteger] = field(repr=False)
    scale: Scale
    int4: bool = False
    """The model has the weights as int4. Here they are widened."""

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.weights.shape[:-1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Weighted):
    """A convolution. Weights are (height, width, input channels, output channels).

    If the image has ``g`` times as many channels as that, it is a convolution in ``g`` groups.
    """

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Depthwise(Weighted):
    """A convolution of each channel alone. Weights are (height, width, output channels).

    With ``m`` times as many output channels as input channels, output ``c`` reads ``c // m``.
    """

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Weighted):
    """The input, seen as rows of ``k`` values, times weights of (k, output channels).

    The bias may have a row for each of the output's.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixProduct(Layer):
    """As :class:`Weighted`, but the sums are ``a @ b`` by numpy's rules, each less its zero point.

    Each operand is int8 or int16, and may be a constant. With an int16 one, the sums are exact in
    48 bits. An int32 output is neither offset nor clamped, but to its type.
    """

    scale: Scale
    bias: NDArray[np.signedinteger] | int = field(default=0, repr=False)
    """One for all of the output's columns, or one for each."""
    transposed: bool = False
    """The last two axes of ``b`` are the other way round: columns, then the inner axis."""

    @property
    def macs(self) -> int:
        return self.output.size * self.inputs[0].shape[-1]


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Layer):
    """The largest value under the window."""

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePool(Layer):
    """The mean of the unpadded values under the window, with ties away from zero.

    For an unsigned tensor, that zero is the model's, so ties go up.
    """

    window: Window
    gain: float | None = None
    """If given, the mean of the input less its zero point is scaled by this, and then offset."""
    counts_padding: bool = False
    """With ``gain``: the divisor is the whole window."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Upsample(Layer):
    """Enlarges an int8 image by powers of two. Each pixel is a blend of the four around its place.

    It blends the stored values, and an edge is repeated beyond the image. An int8 output is
    rounded, and an int16 one is the exact blend with ``bits`` after the point. Its shape says how
    many pixels are made.
    """

    MOST_BITS: ClassVar[int] = 8

    factors: tuple[int, int]
    centred: tuple[bool, bool]
    """Along each axis, a pixel lies at its centre, and not at its top left corner."""
    ties_up: bool = False
    """If not, they go away from zero."""

    @property
    def bits(self) -> int:
        return sum(factor.bit_length() - 1 for factor in self.factors) + sum(self.centred)

    def taps(self, axis: int, count: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        return blend_taps(self.factors[axis], count, centred=self.centred[axis])


def blend_taps(
    factor: int, count: int, *, centred: bool
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """For each output along an axis, the input before it, and the weights of that and the next."""
    one = factor << centred
    lows, past = np.divmod((np.arange(count) << centred) + centred * (1 - factor), one)
    return lows, np.stack([one - past, past], axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduction(Layer):
    """Makes one value from all those along one axis."""

    count: int
    """The length of that axis."""
    inner: int
    """Values after that axis."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sum(Reduction):
    """Sums the input less its zero point, then scales as :class:`Weighted` does."""

    scale: Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class Largest(Reduction):
    """The largest value."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ArgExtreme(PerSample):
    """The first place along ``axis`` of the largest value, or else of the smallest."""

    axis: int
    largest: bool
