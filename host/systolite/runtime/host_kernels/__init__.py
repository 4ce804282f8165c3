"""What the host can compute, in numpy. ``layers`` says which kernel serves each kind of layer.

A kernel is called as ``KERNELS[name](*inputs, **arguments)``, and its result is cast to the
output's type and shape. Program files store the names, and the arguments as JSON, so neither may
change its meaning.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from . import detection, floats, general, images, indexing, lstm, norms, products, sums

KERNELS: dict[str, Callable[..., NDArray]] = {
    kernel.__name__: kernel
    for kernel in (
        *general.KERNELS,
        *norms.KERNELS,
        *images.KERNELS,
        *indexing.KERNELS,
        *lstm.KERNELS,
        *floats.KERNELS,
        *detection.KERNELS,
        *products.KERNELS,
        *sums.KERNELS,
    )
}


def run_kernel(name: str, inputs: Sequence[NDArray], arguments: Mapping[str, object]) -> NDArray:
    with np.errstate(all="ignore"):  # Infinities and NaN are results like any other.
        return np.asarray(KERNELS[name](*inputs, **arguments))
