"""The layers that run on the host, in numpy.

A kernel is called as ``KERNELS[name](*inputs, **arguments)``, and its result is cast to the
output's type and shape. Program files store the names, and the arguments as JSON.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import general, images, lstm
from .softmax import softmax

KERNELS: dict[str, Callable[..., NDArray]] = {
    kernel.__name__: kernel
    for kernel in (softmax, *general.KERNELS, *images.KERNELS, *lstm.KERNELS)
}


def run_kernel(name: str, inputs: Sequence[NDArray], arguments: dict[str, Any]) -> NDArray:
    with np.errstate(all="ignore"):  # Infinities and NaN are results like any other.
        return np.asarray(KERNELS[name](*inputs, **arguments))
