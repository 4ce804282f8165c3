"""What a model says of the values that it wants, and whether some values suit that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from .tensors import DType

STEPS = 255
"""From the lowest value of an 8-bit tensor to its highest."""


@dataclass(frozen=True, kw_only=True)
class PixelScaling:
    """The model sees ``(pixel - mean) / std``, with one value for all channels or one for each."""

    mean: float | Sequence[float] = (0,)
    std: float | Sequence[float] = (1,)

    def __post_init__(self) -> None:
        """Keeps both as tuples of floats, however they were given."""
        for name, given in vars(self).items():
            try:
                object.__setattr__(self, name, tuple(np.asarray(given, float).ravel().tolist()))
            except (TypeError, ValueError):
                raise SystoliteError(f"the pixel {name} is {given!r}, not numbers.") from None

    def arrays(self, channels: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The mean and the deviation, for a picture whose last axis has so many channels."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        if not {mean.size, std.size} <= {1, channels}:
            counts = " or ".join(map(str, sorted({1, channels})))
            raise SystoliteError(f"give {counts} values for the pixel mean and for its deviation.")
        if not (np.isfinite([*mean, *std]).all() and std.all()):
            raise SystoliteError(
                f"the pixel mean and deviation must be finite, and the deviation not 0: {self}."
            )
        return mean, std


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What a model says of one of its inputs."""

    limits: tuple[float, float] | None = None
    """The lowest and highest real value that its first quantisation keeps, if that is known."""
    scaling: PixelScaling | None = None
    """The scaling of pixels that the model's file records."""
    is_bgr: bool = False
    """The file records that a picture's channels are blue, green and red, in that order."""
    largest: int | None = None
    """The size beyond which its integers would overflow, as the program computes in 32 bits."""


def limits_of(dtype: str, scale: float, zero_point: int) -> tuple[float, float]:
    """The real values that an integer type's lowest and highest stand for."""
    low, high = DType(dtype).limits
    return scale * (low - zero_point), scale * (high - zero_point)


def misfit(
    values: NDArray, limits: tuple[float, float], *, are_pictures: bool, steps: int = STEPS
) -> str | None:
    """How quantising to ``limits`` would ruin these values, if it would.

    They are ruined if most lie well outside, or if rounding leaves a few levels of them all.
    Pictures from -1 to 1 in a range from 0 to 1 lose only about half, so there a third is enough.
    Zeros are not counted, as they fit any range: a sparse picture at any scale is mostly zeros.
    """
    (low, high), values = limits, values.astype(np.float64)
    step, margin = (high - low) / steps, (high - low) / 20
    below, above = int(np.sum(values < low - margin)), int(np.sum(values > high + margin))
    negative = below * (are_pictures and low > -margin)
    if max(2 * (below + above), 3 * negative) > np.count_nonzero(values):
        return f"{np.mean((values < low) | (values > high)):.0%} of them would be clipped"
    if values.size >= 64 and 0 < np.ptp(values) <= 3 * step:
        if np.std(values - step * np.rint(values / step)) > np.std(values) / 3:
            return f"rounding to steps of {step:.3g} would leave almost nothing of them"
    return None
