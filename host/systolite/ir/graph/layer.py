"""What every kind of layer has, and the two kinds that the compiler makes of others."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import JsonValue

from ..fixed_point import split_multiplier
from ..tensors import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Scale:
    """The factor ``multiplier * 2**(exponent - 31)``: one for all channels, or one for each."""

    multiplier: NDArray[np.int64] | int
    exponent: NDArray[np.int64] | int
    round_once: bool = False
    """The exact product to nearest, with ties up. If not, a sum wraps at 32 bits, and then gets
    TensorFlow Lite's two roundings."""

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
class PerSample(Layer):
    """A layer that is described for one sample, so that its axes keep their numbers in a batch."""

    is_batched: bool = False
    """The output and all inputs, constants too, have one more axis in front, for the samples."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Folded(Layer):
    """A layer that needs no work: the compiler knows its result, or another layer does its job."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HostLayer(Layer):
    """A step that numpy computes for each sample: ``KERNELS[kernel](*inputs, **arguments)``.

    Only the pass that places layers makes these.
    """

    kernel: str
    arguments: dict[str, JsonValue]
