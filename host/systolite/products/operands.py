"""A user's arrays, as the numbers that a core takes."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.formats import Format
from systolite_sim.golden.dot_product import lane_dtype

MOST_VALUES = 1 << 26
"""In either operand of a product, and in its result."""
DTYPES: dict[str, type] = {
    "int1": np.uint8,
    "int4": np.int8,
    "int8": np.int8,
    "int32": np.int32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16,
    "fp16": np.float16,
    "tf32": np.float32,
    "fp32": np.float32,
    "fp64": np.float64,
}


class Converted(NamedTuple):
    values: NDArray
    remark: str = ""
    """What the conversion changed, if anything."""


def check_size(name: str, values: int) -> None:
    if values > MOST_VALUES:
        raise SystoliteError(f"{name} has {values:,} values, over the limit of {MOST_VALUES:,}.")


def convert(name: str, values: ArrayLike, format: Format) -> Converted:
    """Integers must fit. Floats are rounded to nearest even."""
    array = np.asarray(values)
    check_size(name, array.size)
    if array.dtype in (np.dtype("V1"), np.dtype("V2")):
        array = _retyped(name, array, format)
    return _rounded(name, array, format) if format.is_float else _integers(name, array, format)


def _retyped(name: str, array: NDArray, format: Format) -> NDArray:
    """``numpy.save`` keeps an ml-dtypes array's bits, but of its type only the size."""
    one_byte = {"e4m3": DTYPES["e4m3"], "int4": ml_dtypes.int4, "int1": ml_dtypes.uint1}
    dtype = ml_dtypes.bfloat16 if array.itemsize == 2 else one_byte.get(format.name)
    if dtype is None:
        raise SystoliteError(
            f"{name} is bytes with no type, as numpy.save leaves ml-dtypes arrays. "
            "Convert it to float32 or int8 before saving it, which loses nothing."
        )
    return array.view(dtype)


def _integers(name: str, array: NDArray, format: Format) -> Converted:
    if not (array.dtype.kind in "iu" or np.can_cast(array.dtype, np.int64)):
        raise SystoliteError(
            f"{name} is {array.dtype}, but this core takes integers. Convert it to {format.name}, "
            "or choose a float format."
        )
    array = array if array.dtype.kind in "iu" else array.astype(np.int64)
    low, high = (
        (0, 1) if format.bits == 1 else (-(1 << format.bits - 1), (1 << format.bits - 1) - 1)
    )
    if array.size and not low <= int(array.min()) <= int(array.max()) <= high:
        raise SystoliteError(
            f"{name} has values from {array.min()} to {array.max()}, "
            f"but {format.name} holds {low} to {high}."
        )
    return Converted(array.astype(DTYPES[format.name]))


def _rounded(name: str, array: NDArray, format: Format) -> Converted:
    if not np.can_cast(array.dtype, np.longdouble):
        raise SystoliteError(f"{name} is {array.dtype}, but {format.name} holds real numbers.")
    # A cast cannot make tf32, and takes a float64 to the ml-dtypes through two roundings.
    with np.errstate(all="ignore"):
        exact = array.astype(np.float64 if np.can_cast(array.dtype, np.float32) else np.longdouble)
        last = np.maximum(np.frexp(exact)[1] - 1, format.least_exponent) - format.fraction_bits
        nearest = np.ldexp(np.rint(np.ldexp(exact, -last)), last)
        values = np.asarray(nearest, np.float64).astype(DTYPES[format.name])
        back = values.astype(np.float64)
    changed = np.count_nonzero((back != exact) & ~np.isnan(exact))
    if not changed:
        return Converted(values)
    remark = f"{name} was rounded from {array.dtype} to {format.name}, which changed {changed:,} "
    remark += f"of its {array.size:,} values"
    if lost := np.count_nonzero(~np.isfinite(back) & np.isfinite(exact)):
        remark += f"; {lost:,} overflowed to {'infinity' if format.infinities else 'NaN'}"
    return Converted(values, remark + ".")


def lanes(values: NDArray, format: Format, multiple: int, *, negative: bool = False) -> NDArray:
    """The bits of each row, packed, and padded with zeros to a multiple of so many lanes.

    One factor's zeros are ``negative``, because adding -0 changes no sum, not even -0.
    """
    bits = np.ascontiguousarray(values).view(lane_dtype(format))
    zero = bits.dtype.type(negative and format.is_float) << format.bits - 1
    padding = np.full((len(bits), -bits.shape[1] % (multiple * format.packing)), zero)
    bits = np.hstack([bits, padding])
    if format.packing == 1:
        return bits
    parts = bits.reshape(len(bits), -1, format.packing) & (1 << format.bits) - 1
    return np.bitwise_or.reduce(parts << np.arange(0, 8, format.bits, dtype=np.uint8), axis=2)
