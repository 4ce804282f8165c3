"""Predicts the noise that rounding makes, and finds the ranges and factors that make least."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

GIANT = 1e3
"""A value this far from zero, on its way into a softmax, is a mask."""
HEADROOM = 2
"""16 bits reach this many times as far as the samples did."""
_SHARES = (0.25, 0.4, 0.55, 0.7, 0.85)


def best_range(counts: NDArray, edges: NDArray, low: float, high: float) -> tuple[float, float]:
    """For 8 bits, from a histogram. Clipping a few outliers can cost less than coarse steps do."""
    seen, shares = ((edges[1:] + edges[:-1]) / 2).clip(low, high), np.geomspace(1, 1 / 16, 33)
    lows, highs = low * shares, high * shares
    below = np.square(np.minimum(seen - lows[:, None], 0)) @ counts
    above = np.square(np.maximum(seen - highs[:, None], 0)) @ counts
    noise = below[:, None] + above + counts.sum() * ((highs - lows[:, None]) / 255) ** 2 / 12
    first, second = np.unravel_index(noise.argmin(), noise.shape)
    return float(lows[first]), float(highs[second])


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

    def only(self, channels: NDArray) -> "Channels":
        some = Channels(self._axis)
        some.low, some.high, some._count = self.low[channels], self.high[channels], self._count
        some._sums, some._squares = self._sums[channels], self._squares[channels]
        return some

    @property
    def mean(self) -> NDArray:
        return self._sums / self._count

    @property
    def power(self) -> NDArray:
        """The mean square."""
        return self._squares / self._count


def best_factors(kernels: Sequence[NDArray], x: Channels, *, wide: bool) -> tuple[NDArray, float]:
    """What to divide each channel by, and how many times less noise that gives.

    Each layer that reads them has a kernel: groups × a group's outputs × its inputs × taps.
    """
    sizes = [np.abs(kernel).max(axis=3, keepdims=True) for kernel in kernels]
    squares = [np.square(kernel).sum(axis=3, keepdims=True) for kernel in kernels]
    variance = np.maximum(x.power - x.mean**2, x.power / 16)

    def noise(factors: NDArray) -> float:
        """In each layer's outputs, beside their own variance."""
        low, high, total = (x.low / factors).min(), (x.high / factors).max(), 0.0
        step = max(-low, high) * HEADROOM / 2**15 if wide else (high - low) / 255
        for kernel, size, square in zip(kernels, sizes, squares, strict=True):
            gains, spreads = (
                each.astype(np.float32).reshape(len(kernel), 1, -1, 1)
                for each in (factors, variance)
            )
            signal = (square * spreads).sum(axis=2)
            of_inputs = step**2 * (square * gains**2).sum(axis=2)
            reach = (spreads / gains**2).sum(axis=2) * kernel.shape[3]
            of_weights = ((size * gains).max(axis=2) / 127) ** 2 * reach
            total += np.mean((of_inputs + of_weights) / (signal + signal.mean() / 4 + 1e-30))
        return float(total)

    weights = np.sqrt(np.max([square.mean(axis=1).ravel() for square in squares], axis=0))
    peaks, ones = np.maximum(-x.low, x.high), np.ones(len(weights), np.float32)
    effects = peaks * weights
    if not (np.isfinite(effects).all() and effects.any()):
        return ones, 1
    # A channel that these samples hardly woke may be as lively as any in others.
    weights = np.maximum(weights, weights.max() * 1e-9)
    lively = np.quantile(effects[effects > 0], 0.75)
    peaks = np.maximum(peaks, np.minimum(lively / weights, peaks.max()))
    options = [peaks**share / weights ** (1 - share) for share in _SHARES]
    best = min(options, key=noise)
    return (best / np.median(best)).astype(np.float32), noise(ones) / max(noise(best), 1e-30)
