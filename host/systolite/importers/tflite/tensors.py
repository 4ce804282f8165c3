"""Checks a file's tensors, and turns them into activations, weights and biases."""

import math
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from systolite.ir.graph import LARGEST_TENSOR_MIB, MOST_AXES
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from systolite.names import quoted
from systolite_hdl.errors import SystoliteError

from ..recipes import QUANTISED
from .file import FileTensor
from .survey import QUANTISE_FULLY

_SCALED = (*QUANTISED, DType.UINT8)
_PLAIN = (DType.BOOL, DType.INT32, DType.INT64, DType.FLOAT32)

CONVERT_AGAIN = "The file is damaged or was written wrongly: convert the model again."
_OTHER_TYPE = "Convert the model again with such a type there."
_INT4_PLACES = (
    "Quantise it to 8 bits. Only weights may be int4: those of a CONV_2D, DEPTHWISE_CONV_2D "
    "or FULLY_CONNECTED with int8 or int16 activations, or an EMBEDDING_LOOKUP's table."
)


def name_of(tensor: FileTensor) -> str:
    return tensor.name or f"tensor_{tensor.index}"


def _widened(dtype: str) -> np.dtype:
    """The type of the array that holds a file's values."""
    return np.dtype(DType.INT8 if dtype == "int4" else dtype).newbyteorder("<")


@dataclass(frozen=True)
class Operand:
    """A tensor in the role that one operator, or the model's boundary, gives it."""

    tensor: FileTensor
    subject: str
    """How a message starts, such as ``m.tflite: operator 3 (ADD "sum"): its input``."""

    def refuse(self, cause: str, way_out: str = CONVERT_AGAIN) -> NoReturn:
        raise SystoliteError(f"{self.subject} {quoted(name_of(self.tensor))} {cause}.\n{way_out}")

    def as_tensor(self) -> Tensor:
        """A computed tensor or a constant. One that has no scale holds plain numbers."""
        dtype = self.tensor.dtype
        if dtype not in (*_SCALED, *_PLAIN):
            self._refuse_type(" or ".join(QUANTISED))
        if self.tensor.is_variable:
            self.refuse(
                "keeps state between runs, which only an LSTM's, an SVDF's or a buffer's may do"
            )
        shape = self._shape(dtype)
        data = self._values(dtype) if self.tensor.is_constant else None
        if dtype in _PLAIN:
            return Tensor(name=name_of(self.tensor), shape=shape, dtype=DType(dtype), data=data)

        unsigned = dtype == DType.UINT8
        scale, zero_point = self.quantisation() if self.tensor.scales.size else (1, 0)
        return Tensor(
            name=name_of(self.tensor),
            shape=shape,
            dtype=DType.INT8 if unsigned else DType(dtype),
            scale=scale,
            zero_point=zero_point - UNSIGNED_OFFSET * unsigned,
            data=(data ^ 0x80).view(np.int8) if unsigned and data is not None else data,
            unsigned=unsigned,
        )

    def as_state(self, dtype: DType) -> Tensor:
        """A variable that starts at the value that stands for zero."""
        shape, (scale, zero_point) = self._shape(dtype), self.quantisation()
        if not self.tensor.is_variable:
            self.refuse("is not a variable")
        return Tensor(
            name=name_of(self.tensor),
            shape=shape,
            dtype=dtype,
            scale=scale,
            zero_point=zero_point,
            initial=np.full(shape, zero_point, dtype),
        )

    def as_weights(
        self, *, axes: int, channel_axis: int, dtype: str = DType.INT8, may_offset: bool = False
    ) -> tuple[NDArray[np.signedinteger], NDArray[np.float64]]:
        """The values less their zero point, and one scale for all output channels or one each.

        Signed weights have no zero point, unless they ``may_offset`` and have one scale.
        """
        values = self._values(dtype)
        if values.ndim != axes:
            self.refuse(f"has shape {values.shape}, where {axes} axes are needed")
        is_offset = dtype == DType.INT8 and self.tensor.zero_points.any()
        if dtype == DType.UINT8 or (may_offset and is_offset and self.tensor.scales.size == 1):
            scale, zero_point = self.quantisation()
            return values.astype(np.int16) - zero_point, np.array([scale])
        scales = self._scales()
        channels = values.shape[channel_axis]
        if scales.size not in (1, channels):
            self.refuse(f"has {scales.size} scales for {channels} output channels")
        if scales.size > 1 and self.tensor.quantised_axis != channel_axis:
            self.refuse(
                f"has scales along axis {self.tensor.quantised_axis}, "
                f"but its output channels are axis {channel_axis}"
            )
        self._require_symmetric()
        return values, scales

    def as_bias(self, channels: int, *, wide: bool = False) -> NDArray[np.signedinteger]:
        """A bias is added as it is, so its scales and their axis do not matter.

        A ``wide`` one, which is for sums of int16, may be int64.
        """
        is_long = wide and self.tensor.dtype == DType.INT64
        values = self._values(DType.INT64 if is_long else DType.INT32)
        if values.size != channels:
            self.refuse(f"has {values.size} values for {channels} output channels")
        self._require_symmetric()
        return values.reshape(channels)

    @property
    def is_quantised(self) -> bool:
        """Whether it has 8 or 16 bits and a scale. Operators take any other for plain numbers."""
        return self.tensor.dtype in _SCALED and self.tensor.scales.size > 0

    def with_scale(self, tensor: Tensor) -> Tensor:
        """Its ``tensor`` with the file's scale, which an int32 has only for a QUANTIZE."""
        if tensor.dtype != DType.INT32:
            return tensor
        scale, zero_point = self.quantisation()
        return replace(tensor, scale=scale, zero_point=zero_point)

    def require_scale(self) -> None:
        """For an operator that computes with the real values."""
        if self.tensor.dtype in _SCALED:
            self._scales()

    def _refuse_type(self, needed: str) -> NoReturn:
        way_out = QUANTISE_FULLY if "float" in self.tensor.dtype else _OTHER_TYPE
        way_out = _INT4_PLACES if self.tensor.dtype == "int4" else way_out
        self.refuse(f"is {self.tensor.dtype}, where {needed} is needed", way_out)

    def _shape(self, dtype: str) -> tuple[int, ...]:
        """The shape of what must be a plain array of ``dtype``."""
        if self.tensor.dtype != dtype:
            self._refuse_type(dtype)
        if self.tensor.oddity:
            self.refuse(
                f"{self.tensor.oddity}, which is not supported",
                "Convert the model again with dense tensors and plain int8 scales.",
            )
        if self.tensor.shape.size > MOST_AXES:
            self.refuse(
                f"has {self.tensor.shape.size} axes",
                f"Reshape it to {MOST_AXES} axes or fewer.",
            )
        shape = tuple(self.tensor.shape.tolist())
        if any(length < 1 for length in shape):
            self.refuse(
                f"has shape {shape}, which is empty or not fixed",
                "Convert the model again with a fixed input shape.",
            )
        if math.prod(shape) * _widened(dtype).itemsize > LARGEST_TENSOR_MIB * 2**20:
            self.refuse(
                f"has shape {shape}, which takes more than {LARGEST_TENSOR_MIB} MiB",
                "Use a smaller input or a narrower layer.",
            )
        return shape

    def _values(self, dtype: str) -> NDArray:
        shape = self._shape(dtype)
        if not self.tensor.is_constant:
            self.refuse("is not a constant", "Freeze the model's weights and convert it again.")
        values, count = self.tensor.data, math.prod(shape)
        needed = -(-count // 2) if dtype == "int4" else count * _widened(dtype).itemsize
        if values.size != needed:
            self.refuse(f"holds {values.size} bytes, but {dtype} of shape {shape} needs {needed}")
        if dtype == "int4":  # Two to a byte, the first in the low half.
            values = np.stack([values << 4, values], axis=1).view(np.int8).ravel()[:count] >> 4
        return values.view(_widened(dtype)).reshape(shape)

    def quantisation(self) -> tuple[float, int]:
        """Its one scale and zero point."""
        scales, dtype = self._scales(), self.tensor.dtype
        if scales.size != 1 or self.tensor.zero_points.size != 1:
            self.refuse(
                f"has {scales.size} scales and {self.tensor.zero_points.size} zero points, "
                "where one of each is needed"
            )
        zero_point = int(self.tensor.zero_points[0])
        if not np.iinfo(dtype).min <= zero_point <= np.iinfo(dtype).max:
            self.refuse(f"has zero point {zero_point}, which is outside {dtype}")
        return float(scales[0]), zero_point

    def _scales(self) -> NDArray[np.float64]:
        scales = self.tensor.scales
        if scales.size == 0:
            self.refuse("has no scale", QUANTISE_FULLY)
        for scale in scales.tolist():
            if not 0 < scale < math.inf:
                self.refuse(f"has scale {scale:g}, which is not a positive finite number")
        return scales.astype(np.float64)

    def _require_symmetric(self) -> None:
        if self.tensor.zero_points.any():
            self.refuse("has a zero point other than 0, which is not supported", QUANTISE_FULLY)
