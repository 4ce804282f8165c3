"""Rounds a layer's weights to 8 bits, so that its outputs change as little as they can."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..codes import weight_scales
from .layers import Weighted
from .net import Value

_MOST_BIAS_STEPS = 2**30
"""This leaves the other half of a 32-bit sum's range to the products."""
_MOST_TERMS = 2048
"""Longer sums get no covariance, which would take too much time and memory."""
_MOST_SUMS = 256
"""Those of each sample that are looked at."""
_BLOCK = 64
"""Weights of a sum whose errors are passed on together."""


class Inputs:
    """The means and covariances of the values that a layer's sums multiply, for each group."""

    def __init__(self, layer: Weighted) -> None:
        groups, _, inputs, taps = layer.kernel(layer.weights).shape
        self._layer, self.count, terms = layer, 0, inputs * taps
        self._sums = np.zeros((groups, terms))
        self._products = np.zeros((groups, terms, terms)) if terms <= _MOST_TERMS else None

    def add(self, values: NDArray) -> None:
        rows = self._layer.windows(values, _MOST_SUMS).reshape(-1, *self._sums.shape).swapaxes(0, 1)
        self.count += rows.shape[1]
        self._sums += rows.sum(axis=1, dtype=float)
        if self._products is not None:
            self._products += rows.swapaxes(1, 2) @ rows

    @property
    def mean(self) -> NDArray:
        return self._sums / self.count

    @property
    def covariance(self) -> NDArray | None:
        if self._products is None:
            return None
        # The products were summed in float32, whose errors must not leave a negative variance.
        margin = 1 + np.eye(terms := self._sums.shape[1]) * terms * np.finfo(np.float32).eps
        return self._products / self.count * margin - self.mean[:, :, None] * self.mean[:, None, :]


@dataclass(frozen=True)
class Rounded:
    layer: Weighted
    codes: NDArray[np.int8]
    scales: NDArray[np.float32]
    """One for each output channel."""
    bias: NDArray

    @classmethod
    def of(cls, layer: Weighted, seen: Inputs | None = None) -> "Rounded":
        kernel = layer.kernel(layer.weights)
        rows, bias = kernel.reshape(*kernel.shape[:2], -1), layer.bias.astype(float)
        scales = weight_scales(np.abs(rows).max(axis=2, keepdims=True), 127)
        if seen and (covariance := seen.covariance) is not None:
            codes = _making_good(rows / scales, covariance, seen.count)
        else:
            codes = np.rint(rows / scales)
        if seen:  # The bias takes away the mean error.
            bias -= ((codes * scales - rows) @ seen.mean[:, :, None]).ravel()
        codes = layer.as_taken(codes.reshape(kernel.shape)).astype(np.int8)
        return cls(layer, codes, scales.ravel(), bias)

    def operands(self, x: Value) -> tuple[Value, Value]:
        """The weights and the bias, for the quantised input ``x``.

        Batch normalisation leaves some channels with tiny weights, whose ordinary bias would be
        billions of steps. Those weights get a coarser scale.
        """
        layer, codes = self.layer, self.codes
        scales = np.maximum(self.scales, np.abs(self.bias) / x.scales[0] / _MOST_BIAS_STEPS)
        if (scales > self.scales).any():
            codes = np.rint(codes * layer.by_output(self.scales / scales))
        steps, sums = scales * x.scales[0], "int64" if x.dtype == "int16" else "int32"
        weights = Value.constant(layer.op.inputs[1].name, codes, "int8")
        bias = Value.constant(layer.op.inputs[-1].name, np.rint(self.bias / steps), sums)
        weights.scales, weights.axis, bias.scales = scales.tolist(), layer.axis, steps.tolist()
        return weights, bias


def _making_good(steps: NDArray, covariance: NDArray, count: int) -> NDArray:
    """Rounds a sum's weights in turn. Those of inputs that vary with one's make good its error.

    This is GPTQ (Frantar et al., 2023). The fewer the sums that were seen, the less it trusts them.
    """
    terms, variances = steps.shape[2], covariance.diagonal(axis1=1, axis2=2).clip(0)
    damping = (0.001 + terms / count) * (variances + variances.mean(axis=1, keepdims=True)) + 1e-20
    factor = np.linalg.cholesky(np.linalg.inv(covariance + damping[:, None] * np.eye(terms)))
    shares = (factor / factor.diagonal(axis1=1, axis2=2)[:, None]).astype(np.float32)
    left = steps.swapaxes(1, 2).copy()
    for start in range(0, terms, _BLOCK):
        block = slice(start, stop := min(start + _BLOCK, terms))
        errors = np.zeros_like(left[:, block])
        for n in range(start, stop):
            wanted = left[:, n] - (shares[:, n, None, block] @ errors)[:, 0]
            left[:, n] = np.rint(wanted).clip(-127, 127)
            errors[:, n - start] = wanted - left[:, n]
        left[:, stop:] -= shares[:, stop:, block] @ errors
    return left.swapaxes(1, 2)
