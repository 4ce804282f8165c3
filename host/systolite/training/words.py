"""How the host widens arrays, since every value on the core is one 32-bit word.

A bool is 0 or all ones, bf16 and fp16 are held as float32, and narrower integers are extended
with their sign or with zeros.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from systolite_hdl.errors import SystoliteError

_HELD_AS: dict[str, type[np.generic]] = {
    "bool": np.int32,
    **dict.fromkeys(("int8", "int16", "int32"), np.int32),
    **dict.fromkeys(("uint8", "uint16", "uint32"), np.uint32),
    **dict.fromkeys(("bfloat16", "float16", "float32"), np.float32),
}


def checked(dtype: DTypeLike, thing: str = "an array") -> np.dtype:
    """The numpy form of a type that fits a word. Any other is refused, naming ``thing``."""
    name = np.dtype(dtype).name if isinstance(dtype, type | str | np.dtype) else str(dtype)
    if name in _HELD_AS:
        return np.dtype(dtype)
    if name.startswith("key"):
        way_out = "Draw the random numbers outside the function, and pass them in."
    elif name.startswith("complex"):
        way_out = "Keep the real and imaginary parts in two float32 arrays."
    else:
        way_out = f"Convert it to one of {', '.join(_HELD_AS)}."
    raise SystoliteError(f"{thing} has type {name}, which the training core lacks.\n{way_out}")


def to_words(array: ArrayLike) -> NDArray[np.uint32]:
    """A new array of the same shape."""
    # An array of random keys has a type to refuse, but cannot become a numpy array.
    dtype = checked(getattr(array, "dtype", None) or np.asarray(array).dtype)
    held = np.asarray(array).astype(_HELD_AS[dtype.name], order="C")
    if dtype == np.bool_:
        np.negative(held, out=held)
    return held.view(np.uint32)


def from_words(words: ArrayLike, dtype: DTypeLike) -> NDArray[np.generic]:
    """The reverse of :func:`to_words`."""
    wanted = checked(dtype)
    return np.asarray(words, np.uint32).view(_HELD_AS[wanted.name]).astype(wanted, copy=False)
