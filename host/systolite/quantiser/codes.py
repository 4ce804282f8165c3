"""What both formats know of a tensor's values, and how both round them to codes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MOST_COUNTED = 32
"""Samples that make the histograms."""
MADE_UP_VALUES = np.array([-3.3, 4.4])
"""They stand for every tensor's, in a model that is quantised only on trial."""


class Extent:
    """How far a tensor's values reach, over the samples so far. It always holds 0."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.is_whole = True
        """Whether they are all integers, as a mask's are. Those get exact codes."""
        self.size = 0
        """How many values it has seen."""

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def widen(self, values: NDArray, low: float, high: float) -> None:
        """Takes in more values, whose lowest and highest the caller has found."""
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.is_whole = self.is_whole and bool((values == np.rint(values)).all())
        self.size += values.size


def nearest_codes(
    values: NDArray, scale: NDArray | float, zero_point: ArrayLike, dtype: str
) -> NDArray:
    """Each value's code, saturated to that type of integer, and still as a float."""
    limits = np.iinfo(dtype)
    return np.clip(np.rint(values / scale) + zero_point, limits.min, limits.max)


def weight_scales(peaks: NDArray, largest_code: int) -> NDArray:
    """For channels of weights with those peaks.

    A pruned channel has none, but needs a scale too, as its bias is counted in steps of that.
    """
    return np.where(peaks > 1e-30, peaks, max(peaks.max(), 1e-6) / 256) / largest_code
