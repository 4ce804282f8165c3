"""What the samples show of a tensor's values, and the codes that follow from that."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnxruntime.quantization.calibrate import HistogramCollector
from onnxruntime.quantization.quant_utils import compute_scale_zp

GIANT = 1e3
"""A value this far from zero, on its way into a softmax, is a mask."""
HEADROOM = 2
"""16 bits reach this many times as far as the samples did."""
_BINS = 2048
_DWARFS = 32
"""Times the usual channel's peak."""


@dataclass(frozen=True)
class Codes:
    """Code ``q`` stands for ``scale * (q - zero_point)``. The zero point has the codes' type."""

    scale: NDArray[np.float32]
    zero_point: NDArray[np.signedinteger]

    @classmethod
    def spanning(cls, low: float, high: float, *, wide: bool) -> "Codes":
        """16 bits have a zero point of 0, which spares the vector unit a pass."""
        dtype = np.int16 if wide else np.int8
        ends = (np.array(end, np.float32) for end in (low, high))
        limits = np.array(np.iinfo(dtype).min + wide, dtype), np.array(np.iinfo(dtype).max, dtype)
        zero_point, scale = compute_scale_zp(*ends, *limits, symmetric=wide)
        return cls(scale, zero_point)

    @classmethod
    def of_weights(cls, values: NDArray, axes: tuple[int, ...] | None, *, wide: bool) -> "Codes":
        """With one scale for all the values along ``axes``."""
        dtype = np.int16 if wide else np.int8
        peaks = np.abs(values).max(axis=axes, keepdims=axes is not None)
        # A pruned channel's bias is still counted in steps of its scale.
        peaks = np.where(peaks > 1e-30, peaks, max(peaks.max(), 1e-6) / 256)
        scale = (peaks / np.iinfo(dtype).max).astype(np.float32)
        return cls(scale, np.zeros(scale.shape, dtype))

    def of(self, values: NDArray) -> NDArray[np.signedinteger]:
        return self._nearest(values).astype(self.zero_point.dtype)

    def rounded(self, values: NDArray) -> NDArray[np.float32]:
        """What their codes stand for."""
        return np.asarray((self._nearest(values) - self.zero_point) * self.scale, np.float32)

    def _nearest(self, values: NDArray) -> NDArray[np.floating]:
        limits = np.iinfo(self.zero_point.dtype)
        return np.clip(np.rint(values / self.scale) + self.zero_point, limits.min, limits.max)


class Channels:
    """Each channel's range and moments, along one axis."""

    def __init__(self, axis: int) -> None:
        self._axis, self._count = axis, 0
        self.low = self.high = self._sums = self._squares = np.zeros(1)

    def add(self, values: NDArray) -> None:
        rows = np.moveaxis(values, self._axis, -1).reshape(-1, values.shape[self._axis])
        self.low = np.minimum(self.low, rows.min(axis=0))
        self.high = np.maximum(self.high, rows.max(axis=0))
        self._sums = self._sums + rows.sum(axis=0, dtype=float)
        self._squares = self._squares + np.einsum("rc,rc->c", rows, rows, dtype=float)
        self._count += len(rows)

    def codes(self) -> Codes | None:
        """16 bits with a scale for each channel, if a few dwarf the others."""
        peaks = np.maximum(-self.low, self.high)
        if not 0 < _DWARFS * (usual := np.median(peaks)) < peaks.max() < math.inf:
            return None
        reach = np.maximum(peaks, _DWARFS / 8 * usual) * HEADROOM
        return Codes.of_weights(reach, (), wide=True)

    @property
    def mean(self) -> NDArray:
        return self._sums / self._count

    @property
    def power(self) -> NDArray:
        """The mean square."""
        return self._squares / self._count


class Spread:
    """The values of a whole tensor. Its range always holds 0."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.is_whole = True
        """Whether they are all integers, as a mask's are. Those get exact codes."""
        self._collector = HistogramCollector("distribution", False, _BINS, 0, 0, "same")

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def add(self, values: NDArray) -> None:
        if not math.isfinite(values.min(initial=0) + values.max(initial=0)):
            values = np.nan_to_num(values, nan=0, posinf=0, neginf=-GIANT)
        self.low = min(self.low, float(values.min(initial=0)))
        self.high = max(self.high, float(values.max(initial=0)))
        self.is_whole = self.is_whole and bool((values == np.rint(values)).all())

    def count(self, values: NDArray) -> None:
        """Adds to the histogram, once the range is known."""
        if not self._collector.get_histogram_dict():
            self._collector.collect_value({"": np.array([self.low, self.high], np.float32)})
        self._collector.collect_value({"": np.nan_to_num(values).clip(self.low, self.high)})

    def codes(self, *, wide: bool, window: tuple[float, float]) -> Codes:
        """No reader tells apart the values beyond ``window``."""
        dtype = np.int16 if wide else np.int8
        if self.is_whole and self.high - self.low <= 2 * np.iinfo(dtype).max + 1:
            least, most = np.iinfo(dtype).min - self.low, np.iinfo(dtype).max - self.high
            return Codes(np.array(1, np.float32), np.array(min(max(0, least), most), dtype))
        reach = HEADROOM if wide else 1
        low, high = max(self.low * reach, window[0]), min(self.high * reach, window[1])
        if wide or not self._collector.get_histogram_dict():
            return Codes.spanning(low, high, wide=wide)
        counts, edges, *_ = self._collector.get_histogram_dict()[""]
        seen = ((edges[1:] + edges[:-1]) / 2).clip(low, high)

        def noise(ends: tuple[float, float]) -> float:
            """Clipping a few outliers can cost less than coarse steps do for all other values."""
            clipped = counts @ np.square(seen - seen.clip(*ends), dtype=float)
            return clipped + counts.sum() * ((ends[1] - ends[0]) / 255) ** 2 / 12

        shares = np.geomspace(1, 1 / 16, 33)
        ends = min(((low * a, high * b) for a in shares for b in shares), key=noise)
        return Codes.spanning(*ends, wide=False)
