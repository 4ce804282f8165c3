"""The tensors that pass between an ONNX graph's nodes, and the steps that floats are rounded to."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite.ir.tensors import DType, Tensor

from ..node import TensorFields


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor whose stored axis ``n`` is the model's axis ``axes[n]``."""

    tensor: Tensor
    axes: tuple[int, ...]
    image: "Value | None" = None
    """If its rows are flattened images, which are still stored in this one's shape and order."""

    @classmethod
    def plain(cls, tensor: Tensor) -> "Value":
        return cls(tensor, tuple(range(len(tensor.shape))))

    @property
    def shape(self) -> tuple[int, ...]:
        """As the model has it."""
        return tuple(self.tensor.shape[self.axes.index(n)] for n in range(len(self.axes)))

    @property
    def places(self) -> NDArray[np.intp] | None:
        """For an image that was flattened: where each of a row's values is stored."""
        if self.image is None:
            return None
        stored = np.arange(self.shape[1]).reshape(1, *self.image.tensor.shape[1:])
        return stored.transpose(np.argsort(self.image.axes)).ravel()


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a QuantizeLinear makes, with the clamp of any Relu or Clip before it."""

    dtype: DType
    scale: float
    zero_point: int
    unsigned: bool
    clamp: tuple[int, int]

    @classmethod
    def of(cls, tensor: Tensor) -> "Target":
        return cls(
            dtype=tensor.dtype,
            scale=tensor.scale,
            zero_point=tensor.zero_point,
            unsigned=tensor.unsigned,
            clamp=tensor.dtype.limits,
        )

    @property
    def fields(self) -> TensorFields:
        return TensorFields(
            dtype=self.dtype, scale=self.scale, zero_point=self.zero_point, unsigned=self.unsigned
        )

    @property
    def window(self) -> tuple[float, float]:
        """The real values beyond which it saturates."""
        low, high = ((code - self.zero_point) * self.scale for code in self.clamp)
        return low, high

    @property
    def reach(self) -> float:
        return max(map(abs, self.window))

    def codes(self, reals: ArrayLike) -> NDArray[np.int64]:
        """Divided in float32, with ties to even. onnxruntime takes NaN to the lowest code."""
        steps = np.rint(np.asarray(reals, np.float32) / np.float32(self.scale))
        steps = np.where(np.isnan(steps), -math.inf, steps)
        return np.clip(steps + self.zero_point, *self.clamp).astype(np.int64)

    def at_least(self, real: float) -> "Target":
        return replace(self, clamp=(int(self.codes(real)), self.clamp[1]))

    def at_most(self, real: float) -> "Target":
        return replace(self, clamp=(self.clamp[0], int(self.codes(real))))
