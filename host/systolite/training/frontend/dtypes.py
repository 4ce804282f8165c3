"""Conversions between the types that a word can hold."""

import ml_dtypes
import numpy as np

from ..kernels import Expression
from . import floats, integers
from .alu import INFINITY, invert, op

BOOL, INT32, UINT32, FLOAT32 = map(np.dtype, ("bool", "int32", "uint32", "float32"))
BFLOAT16, FLOAT16 = np.dtype(ml_dtypes.bfloat16), np.dtype("float16")


def kind(dtype: np.dtype) -> str:
    """``f``, ``i``, ``u`` or ``b``, as in numpy, to which bf16 is not a float."""
    return dtype.kind if dtype.kind in "iub" else "f"


def narrowed(x: Expression, dtype: np.dtype) -> Expression:
    """Rounds or wraps the result of 32-bit arithmetic."""
    if dtype == BFLOAT16:
        tie_breaker = op("and", op("shr", x, 16), 1)
        return op("and", op("add", op("add", x, 0x7FFF), tie_breaker), 0xFFFF_0000)
    if dtype == FLOAT16:
        return _to_float16(x)
    return x if dtype == BOOL else extended(x, dtype, signed=kind(dtype) == "i")


def extended(x: Expression, dtype: np.dtype, *, signed: bool) -> Expression:
    """The low bits that ``dtype`` has, as a whole word."""
    spare = 32 - 8 * dtype.itemsize
    return op("sra", op("shl", x, spare), spare) if signed else op("and", x, 2**32 - 1 >> spare)


def _to_float16(x: Expression) -> Expression:
    """Adding 2**13 times the leading bit pushes out the 13 bits that fp16 lacks."""
    leading = integers.clamp(op("and", x, INFINITY), 2.0**-14, 2.0**16)
    shift = op("fmul", leading, 2.0**13)
    rounded = op("fsub", op("fadd", floats.size(x), shift), shift)
    # This overflows where fp16 would.
    return floats.signed_like(x, op("fmul", op("fmul", rounded, 2.0**112), 2.0**-112))


def converted(x: Expression, source: np.dtype, target: np.dtype) -> Expression:
    """As XLA does it: floats go to integers towards zero, and saturate."""
    if source == target:
        return x
    from_float, to_float = kind(source) == "f", kind(target) == "f"
    if source == BOOL:
        return op("and", x, 1.0 if to_float else 1)
    if target == BOOL:
        return invert(op("feq" if from_float else "eq", x, 0))
    if from_float and not to_float:
        if target.itemsize == 4:
            return integers.float_to_unsigned(x) if target == UINT32 else op("ftoi", x)
        return integers.clamp(op("ftoi", x), np.iinfo(target).min, np.iinfo(target).max)
    if to_float and not from_float:
        x = integers.unsigned_to_float(x) if source == UINT32 else op("itof", x)
    elif target == BFLOAT16:
        x = op("fmax", x, x)  # This makes any NaN the usual one, which rounding leaves alone.
    return narrowed(x, target)
