"""What the samples show of a tensor's values, and the codes that follow from that."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from ai_edge_quantizer.algorithms.uniform_quantize.uniform_quantize_tensor import (
    tensor_zp_scale_from_min_max,
)
from ai_edge_quantizer.qtyping import QuantGranularity
from ai_edge_quantizer.utils.histogram_utils import DynamicHistogram
from numpy.typing import NDArray

from ..codes import Extent, nearest_codes
from ..noise import GIANT, HEADROOM, best_range

_ENOUGH_VALUES = 4096
"""Fewer than this are likely to be passed by the next sample's, so even 8 bits leave room."""


@dataclass(frozen=True)
class Codes:
    """Code ``q`` stands for ``scale * (q - zero_point)``."""

    scale: float
    zero_point: int
    dtype: str

    @classmethod
    def spanning(cls, low: float, high: float, *, wide: bool) -> "Codes":
        """TensorFlow Lite's int16 always has a zero point of 0."""
        ends = np.array([low], float), np.array([high if high > low else 1], float)
        zero_point, scale = tensor_zp_scale_from_min_max(
            *ends, 8 << wide, wide, QuantGranularity.TENSORWISE
        )
        return cls(scale.astype(np.float32).item(), zero_point.item(), f"int{8 << wide}")

    def of(self, values: NDArray) -> NDArray:
        codes = nearest_codes(values, self.scale, self.zero_point, self.dtype)
        return np.asarray(codes, self.dtype)

    def rounded(self, values: NDArray) -> NDArray[np.float32]:
        """What their codes stand for."""
        return np.asarray((self.of(values) - np.float32(self.zero_point)) * self.scale, np.float32)


class Spread(Extent):
    """The values of a whole tensor, with ai-edge-quantizer's histogram of them."""

    def __init__(self, *, may_be_masked: bool = False) -> None:
        super().__init__()
        self.mask = 0.0
        """The lowest of the values that hide a place from a softmax. The range leaves those out."""
        self._may_be_masked = may_be_masked
        self._histogram = DynamicHistogram()

    @classmethod
    def over(cls, parts: Iterable["Spread"]) -> "Spread":
        union = cls()
        for part in parts:
            union.low, union.high = min(union.low, part.low), max(union.high, part.high)
            union.is_whole &= part.is_whole
            union.mask = min(union.mask, part.mask)
            union._histogram.merge(part._histogram)
            union.size += part.size
        return union

    def add(self, values: NDArray, *, count: bool = False) -> None:
        """With ``count`` they go into the histogram too, which takes longer."""
        if self._may_be_masked and (lowest := float(values.min(initial=0))) <= -GIANT:
            self.mask, values = min(self.mask, lowest), values[values > -GIANT]
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not math.isfinite(high - low):
            return self.add(values[np.isfinite(values)], count=count)
        self.widen(values, low, high)
        if count and high > low:
            self._histogram.add(values)

    def codes(self, low: float, high: float, *, wide: bool) -> Codes:
        """For its values, of which no reader tells apart those beyond ``low`` and ``high``."""
        if self.is_whole and (exact := self._exact_codes(wide=wide)):
            return exact
        is_counted = not wide and self._histogram.initialized
        is_scant = is_counted and self.size < _ENOUGH_VALUES
        reach = HEADROOM if wide else 1 + is_scant * min(5 / math.sqrt(self.size or 1), 1)
        low, high = max(self.low * reach, low), min(self.high * reach, high)
        if is_counted and not is_scant:
            [counted] = self._histogram.to_dict()["channels"]
            low, high = best_range(counted["hist_counts"], counted["bin_edges"], low, high)
        return Codes.spanning(low, high, wide=wide)

    def _exact_codes(self, *, wide: bool) -> Codes | None:
        """Their scale is the finest power of two that fits, as a sum takes the coarser scale."""
        if wide:
            peak = max(self.peak, 1)
            steps = 2 ** max(math.floor(math.log2(2**14 / HEADROOM / peak)), 0)
            return Codes(1 / steps, 0, "int16") if peak < 2**15 else None
        if self.span > 255:
            return None
        steps = 2 ** math.floor(math.log2(255 / max(self.span, 1)))
        return Codes(1 / steps, round(-128 - self.low * steps), "int8")
