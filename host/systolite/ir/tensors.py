"""Tensors, and the types of their elements."""

import enum
import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

UNSIGNED_OFFSET = 128
"""From an int8 to the uint8 that it stands for, in a tensor that is ``unsigned``."""


class DType(enum.StrEnum):
    """An element's type, by numpy's name for it."""

    BOOL = "bool"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT32 = "float32"

    @property
    def nbytes(self) -> int:
        return np.dtype(self).itemsize

    @property
    def limits(self) -> tuple[int, int]:
        """An integer type's lowest and highest value."""
        return int(np.iinfo(self).min), int(np.iinfo(self).max)

    def codes(self) -> NDArray[np.int64]:
        """Every value of a small integer type, lowest first, which is the order of a table."""
        return np.arange(self.limits[0], self.limits[1] + 1)


BYTES = (DType.INT8, DType.UINT8)
SIGNED = {DType.UINT8: DType.INT8, DType.UINT16: DType.INT16}
"""The type in which a model's unsigned values are held, less half of their range."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    """An array whose element ``q`` stands for ``scale * (q - zero_point)``.

    It says nothing of where its elements lie. That is the job of a ``View``.
    """

    name: str
    shape: tuple[int, ...]
    dtype: DType = DType.INT8
    scale: float = 1.0
    zero_point: int = 0
    data: NDArray | None = field(default=None, repr=False)
    """The value, if the tensor is a constant."""
    initial: NDArray | None = field(default=None, repr=False)
    """The value after a reset, if the tensor is state, which layers may write many times."""
    unsigned: bool = False
    """The model has this as uint8 or uint16. Its values and zero point are 128 or 32,768 less."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", DType(self.dtype))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.nbytes

    @property
    def model_dtype(self) -> DType:
        return DType(f"u{self.dtype}") if self.unsigned else self.dtype

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_state(self) -> bool:
        return self.initial is not None


def stacked(tensor: Tensor, batch: int) -> Tensor:
    """With a leading axis for a batch's samples."""
    shape = (batch, *tensor.shape)
    data = None if tensor.data is None else np.broadcast_to(tensor.data, shape)
    return replace(tensor, shape=shape, data=data)


def one_sample(tensor: Tensor) -> Tensor:
    """The reverse of :func:`stacked`."""
    data = None if tensor.data is None else tensor.data[:1].reshape(tensor.shape[1:])
    return replace(tensor, shape=tensor.shape[1:], data=data)
