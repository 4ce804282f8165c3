"""The compiler's input: layers over tensors, with every scale already turned into integers.

An importer settles all arithmetic, so nothing after it knows which runtime it must match.
Images are NHWC.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    """An array whose element ``q`` stands for ``scale * (q - zero_point)``."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "int8"
    scale: float = 1.0
    zero_point: int = 0
    data: NDArray[np.int8] | None = field(default=None, repr=False)
    """The value, if the tensor is a constant."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, eq=False, kw_only=True)
class Scale:
    """The factor ``multiplier * 2**(exponent - 31)``: one for all channels, or one for each."""

    multiplier: NDArray[np.int64] | int
    exponent: NDArray[np.int64] | int


@dataclass(frozen=True, kw_only=True)
class Window:
    """How a kernel slides over an image. Each pair is (height, width)."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    """Rows above and columns left of the image. The output's shape implies the rest."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """One operator of the model."""

    name: str
    op: str
    """The operator's name in the model's own format, such as ``CONV_2D``."""
    inputs: tuple[Tensor, ...]
    output: Tensor
    clamp: tuple[int, int] = (-128, 127)
    """The lowest and highest output, which is how ReLU and its kin are applied."""

    @property
    def macs(self) -> int:
        return 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Layer):
    """``clamp(scale * (bias + sum(weights * (input - its zero point))) + the output's)``."""

    weights: NDArray[np.int8] = field(repr=False)
    """Output channels are the last axis."""
    bias: NDArray[np.int32] = field(repr=False)
    scale: Scale

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.weights.shape[:-1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Weighted):
    """A convolution. Weights are (height, width, input channels, output channels)."""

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

    An int32 output is neither offset nor clamped, and the bias may have a row for each of its.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Layer):
    """The largest value under the window."""

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePool(Layer):
    """The mean of the unpadded values under the window, with ties away from zero."""

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Layer):
    """``clamp(scale * (a / 2 + second_scale * b) + the output's zero point)``, broadcasting.

    ``a`` and ``b`` are the inputs less their zero points, times ``2**20``. The input with the
    larger scale comes first, and either may be a constant.
    """

    second_scale: Scale
    scale: Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Layer):
    """``table[input + 128]``: any function of one int8."""

    table: NDArray[np.int8] = field(repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Layer):
    """The same bytes in another shape."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HostLayer(Layer):
    """A layer that numpy computes: ``KERNELS[op](*inputs, **arguments)`` of ``host_kernels``."""

    arguments: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Layers in an order in which each one's inputs exist before it runs."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
