"""Which of a window's taps lie in the image, and which in its padding."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from systolite.ir.graph import Conv, Depthwise, Layer, Window
from systolite.ir.views import View


def real_taps(window: Window, axis: int, size: int, outputs: range) -> NDArray[np.bool_]:
    """For each output and each tap along an axis, whether it lies in the image."""
    starts = np.array(outputs)[:, None] * window.stride[axis] - window.padding[axis]
    places = starts + np.arange(window.kernel[axis]) * window.dilation[axis]
    return (places >= 0) & (places < size)


def crop(window: Window, source: View, *outputs: range) -> tuple[Window, tuple[slice, slice]]:
    """Drops the outer taps that only ever see padding, and says which remain."""
    kept, padding = [], []
    for axis in range(2):
        used = np.flatnonzero(real_taps(window, axis, source.shape[axis], outputs[axis]).any(0))
        first, last = (int(used[0]), int(used[-1])) if used.size else (0, 0)
        kept.append(slice(first, last + 1))
        padding.append(window.padding[axis] - first * window.dilation[axis])
    kernel = tuple(taps.stop - taps.start for taps in kept)
    return dataclasses.replace(window, kernel=kernel, padding=tuple(padding)), (kept[0], kept[1])


def macs_after_cropping(layer: Layer) -> int:
    """The core never multiplies by a dropped tap, so counting those would overstate its work."""
    if not isinstance(layer, Conv | Depthwise) or layer.window.kernel == (1, 1):
        return layer.macs
    image, (rows, cols) = layer.inputs[0], layer.output.shape[-3:-1]
    source = View.of(image, image.shape[-3:])
    window, _ = crop(layer.window, source, range(rows), range(cols))
    return layer.macs * math.prod(window.kernel) // math.prod(layer.window.kernel)
