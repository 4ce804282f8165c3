"""What the samples show of a tensor's values, and the codes that follow from that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnxruntime.quantization.calibrate import HistogramCollector
from onnxruntime.quantization.quant_utils import compute_scale_zp

from ..codes import Extent, nearest_codes, weight_scales
from ..noise import GIANT, Channels, best_range

HEADROOM = 1.5
"""16 bits reach at least this many times as far as the samples did."""
_CLIPPED = 0.6
"""8 bits clip only if they then span less than this share of the range. The largest values often
matter most, as a class token's do, so a small gain is not worth the risk."""
_BINS = 2048


@dataclass(frozen=True)
class Codes:
    """Code ``q`` stands for ``scale * (q - zero_point)``. The zero point has the codes' type."""

    scale: NDArray[np.float32]
    zero_point: NDArray[np.signedinteger]

    @classmethod
    def spanning(cls, low: float, high: float, *, wide: bool) -> "Codes":
        """16 bits have a zero point of 0, and a power of two for a scale. Each spares a pass."""
        if wide and (peak := max(-low, high)) > 0:
            low, high = 0, (2**15 - 1) * 2.0 ** math.ceil(math.log2(peak / (2**15 - 1)))
        dtype = np.int16 if wide else np.int8
        ends = np.array(low, np.float32), np.array(high, np.float32)
        limits = np.array(np.iinfo(dtype).min + wide, dtype), np.array(np.iinfo(dtype).max, dtype)
        zero_point, scale = compute_scale_zp(*ends, *limits, symmetric=wide)
        return cls(scale, zero_point)

    @classmethod
    def of_weights(cls, values: NDArray, axes: tuple[int, ...] | None, *, wide: bool) -> "Codes":
        """With one scale for all the values along ``axes``."""
        dtype = np.int16 if wide else np.int8
        peaks = np.abs(values).max(axis=axes, keepdims=axes is not None)
        scale = weight_scales(peaks, np.iinfo(dtype).max).astype(np.float32)
        return cls(scale, np.zeros(scale.shape, dtype))

    @classmethod
    def of_channels(cls, x: Channels, dwarfs: float) -> "Codes | None":
        """16 bits with a scale for each channel, if one has that many times the usual peak."""
        peaks = np.maximum(-x.low, x.high)
        if not 0 < dwarfs * (usual := np.median(peaks)) < peaks.max() < math.inf:
            return None
        return cls.of_weights(np.maximum(peaks, 4 * usual) * 2, (), wide=True)

    def of(self, values: NDArray) -> NDArray[np.signedinteger]:
        return self._nearest(values).astype(self.zero_point.dtype)

    def rounded(self, values: NDArray) -> NDArray[np.float32]:
        """What their codes stand for."""
        return np.asarray((self._nearest(values) - self.zero_point) * self.scale, np.float32)

    def _nearest(self, values: NDArray) -> NDArray:
        return nearest_codes(values, self.scale, self.zero_point, self.zero_point.dtype.name)


class Spread(Extent):
    """The values of a whole tensor, with onnxruntime's histogram of them."""

    def __init__(self) -> None:
        super().__init__()
        self._are_limits = False, False
        """Whether each end was met more than once, as a pixel's or a clamp's is."""
        self._collector = HistogramCollector("distribution", False, _BINS, 0, 0, "same")

    def add(self, values: NDArray) -> None:
        if not math.isfinite(values.min(initial=0) + values.max(initial=0)):
            values = np.nan_to_num(values, nan=0, posinf=0, neginf=-GIANT)
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        self._are_limits = (
            self._are_limits[0] if low > self.low else low == self.low,
            self._are_limits[1] if high < self.high else high == self.high,
        )
        self.widen(values, low, high)

    @classmethod
    def joined(cls, parts: Sequence["Spread"]) -> "Spread":
        """Only a lone part keeps its histogram."""
        if len(parts) == 1:
            return parts[0]
        whole = cls()
        for part in parts:
            whole.add(np.array([part.low, part.high]))
            whole.is_whole &= part.is_whole
        whole.size = sum(part.size for part in parts)
        return whole

    def count(self, values: NDArray) -> None:
        """Adds to the histogram, once the range is known."""
        if not self._collector.get_histogram_dict():
            self._collector.collect_value({"": np.array([self.low, self.high], np.float32)})
        self._collector.collect_value({"": np.nan_to_num(values).clip(self.low, self.high)})

    def codes(self, *, wide: bool, window: tuple[float, float], places: int) -> Codes:
        """No reader tells apart the values beyond ``window``.

        The fewer ``places`` a channel has in a sample, the less is known of its range.
        """
        dtype = np.int16 if wide else np.int8
        if self.is_whole and self.span <= 2 * np.iinfo(dtype).max + 1:
            least, most = np.iinfo(dtype).min - self.low, np.iinfo(dtype).max - self.high
            return Codes(np.array(1, np.float32), np.array(min(max(0, least), most), dtype))
        if wide:
            down = up = max(HEADROOM, 16 / math.sqrt(places + 3))
        else:  # For normal values, this about evens the noise of clipping with that of rounding.
            down, up = (1 + 8 * (not x) / math.sqrt(self.size + 64) for x in self._are_limits)
        low, high = max(self.low * down, window[0]), min(self.high * up, window[1])
        if wide or not self._collector.get_histogram_dict():
            return Codes.spanning(low, high, wide=wide)
        counts, edges, *_ = self._collector.get_histogram_dict()[""]
        least, most = best_range(counts, edges, max(low, self.low), min(high, self.high))
        is_worth_it = most - least < _CLIPPED * (min(high, self.high) - max(low, self.low))
        return Codes.spanning(*((least, most) if is_worth_it else (low, high)), wide=False)
