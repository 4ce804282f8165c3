"""The compiler's input: layers over tensors, with every scale already turned into integers.

An importer settles all arithmetic, so nothing after it knows which runtime it must match.
Images are NHWC, with any number of leading axes.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .expected import Expected
from .fixed_point import split_multiplier
from .tensors import Tensor
from .views import Piece

LARGEST_TENSOR_MIB = 256
MOST_AXES = 6
LARGEST_EXPONENT = 30
"""Of a :class:`Scale`. An importer refuses what is beyond any of these."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scale:
    """The factor ``multiplier * 2**(exponent - 31)``: one for all channels, or one for each."""

    multiplier: NDArray[np.int64] | int
    exponent: NDArray[np.int64] | int
    round_once: bool = False
    """To nearest, in place of TensorFlow Lite's two roundings."""

    @classmethod
    def of(cls, factors: ArrayLike, *, round_once: bool = False) -> "Scale":
        """From one real factor, or one for each channel."""
        pairs = [split_multiplier(factor) for factor in np.ravel(factors).tolist()]
        multiplier, exponent = pairs[0] if len(pairs) == 1 else np.array(pairs, np.int64).T
        return cls(multiplier=multiplier, exponent=exponent, round_once=round_once)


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
    """One operator of the model, or one step of it."""

    name: str
    op: str
    """The operator's name in the model's own format, such as ``CONV_2D``."""
    inputs: tuple[Tensor, ...]
    output: Tensor
    clamp: tuple[int, int] | None = None
    """The lowest and highest output, which is how ReLU and its kin are applied."""
    disputed: bool = False
    """The reference runtime may get it wrong, by an overflow or against its own specification."""

    @property
    def limits(self) -> tuple[int, int]:
        """The clamp, or else all that the output's type holds."""
        return self.clamp or self.output.dtype.limits

    @property
    def macs(self) -> int:
        return 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Layer):
    """``clamp(scale * (bias + sum(weights * (input - its zero point))) + the output's)``."""

    weights: NDArray[np.signedinteger] = field(repr=False)
    """Less their zero point, so from -255 to 255. Output channels are the last axis."""
    bias: NDArray[np.int32] = field(repr=False)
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

    An int32 output is neither offset nor clamped, and the bias may have a row for each of its.
    """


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
class Add(Layer):
    """``clamp(scale * (a / 2 + second_scale * b) + the output's zero point)``, broadcasting.

    ``a`` and ``b`` are the inputs less their zero points, times ``2**20``. The input with the
    larger scale comes first, and either may be a constant.
    """

    second_scale: Scale
    scale: Scale
    negate: int | None = None
    """The input, if any, that is subtracted. Its sign is changed before it is scaled."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(Layer):
    """``clamp(scale * a * b + the output's zero point)``, with the inputs less their zero points.

    The first input has the output's shape, and the second broadcasts to it.
    """

    scale: Scale

    @property
    def macs(self) -> int:
        return self.output.size


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixProduct(Layer):
    """The same with ``a @ b``, by numpy's rules, where ``b`` is no constant."""

    scale: Scale

    @property
    def macs(self) -> int:
        return self.output.size * self.inputs[0].shape[-1]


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
class Folded(Layer):
    """A layer that needs no work: the compiler knows its result, or another layer does its job."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Layer):
    """``table[input + 128]``: any function of one int8."""

    table: NDArray[np.int8] = field(repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Layer):
    """The same bytes in another shape."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HostLayer(Layer):
    """A layer that numpy computes: ``KERNELS[kernel](*inputs, **arguments)``."""

    kernel: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Source:
    key: int | str
    """A tensor's number or name in the model's file."""
    axes: tuple[int, ...] = ()
    """The order in which the file's axes are stored here, if it may differ."""
    places: tuple[int, ...] = ()
    """For an image that was flattened: where each of a row's values is stored here."""


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Layers in an order in which each one's inputs exist before it runs."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    batch: int = 1
    """If over 1, every computed tensor has a leading axis of this many samples."""
    sources: dict[Tensor, Source] = field(default_factory=dict)
    """What the model's file calls each tensor that an operator there computes."""
    expected: dict[Tensor, Expected] = field(default_factory=dict)
    """What the model says of each input's values."""

    @property
    def has_int4_weights(self) -> bool:
        return any(isinstance(layer, Weighted) and layer.int4 for layer in self.layers)
