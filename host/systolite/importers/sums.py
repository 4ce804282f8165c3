"""Keeps every sum within the core's bits, whatever the input. The core itself would wrap.

A sum of int8 has 32 bits, and one of int16 has 48. A scale that rounds twice takes the low 32 bits
of those, as TensorFlow Lite does for int16 with an int32 bias.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..ir import graph
from ..ir.fixed_point import INT32_MAX
from ..ir.graph import Layer, Scale
from ..ir.tensors import DType, Tensor

Refuse = Callable[[str, str], NoReturn]
"""Takes the cause and the way out."""

_SUM_FEWER = "Make it sum fewer values, for example by pooling its input first."
_MOST_AVERAGED = 2**22 - 1
"""Beyond this, a multiplier of 32 bits no longer divides exactly."""


class Fitted(NamedTuple):
    weights: NDArray[np.signedinteger]
    bias: NDArray[np.signedinteger]
    """int32, or int64 for an int16 input."""
    gains: NDArray[np.float64]
    """What each channel's scale must be multiplied by: a power of two, and mostly 1."""
    changed: bool


def fit(
    x: Tensor,
    y: Tensor,
    weights: NDArray[np.signedinteger],
    bias: NDArray,
    factors: NDArray,
    refuse: Refuse,
) -> Fitted:
    """Weights and biases that give the same outputs, with sums that fit.

    ``bias`` is in the sum's steps, and of any size. ``factors`` turn those into those of ``y``.
    Batch normalisation leaves some channels with tiny weights beside an ordinary bias, which is
    then billions of steps. Their low bits lie far below the output's last, so they are dropped.
    """
    low, high = _extremes(x, weights)
    bias, bits = np.rint(bias.astype(np.float64)), sum_bits(x)
    most, dtype = 2 ** (bits - 1) - 1, np.int32 if bits == 32 else np.int64
    over = np.maximum(-bias - low, bias + high) > most
    if not over.any():
        return Fitted(weights, bias.astype(dtype), np.ones(len(bias)), changed=False)

    reach = np.ceil(_saturating_steps(y) / factors)
    bias = np.where(over, bias.clip(-reach - high, reach - low), bias)
    largest = np.maximum(-bias - low, bias + high)
    gains = 2 ** np.ceil(np.log2(np.where(largest > most, largest / 2 ** (bits - 2), 1)))
    coarse, coarse_bias = np.rint(weights / gains), np.rint(bias / gains)
    lost = np.abs(_extremes(x, weights - coarse * gains)).max(axis=0)
    if ((lost + np.abs(bias - coarse_bias * gains)) * factors > 0.5).any():
        refuse(f"has a sum that can reach {largest.max():,.0f}, beyond {bits} bits", _SUM_FEWER)
    return Fitted(coarse.astype(weights.dtype), coarse_bias.astype(dtype), gains, changed=True)


def sum_bits(x: Tensor) -> int:
    return 48 if x.dtype == DType.INT16 else 32


def require_room(layer: Layer, refuse: Refuse) -> None:
    """Refuses a layer of any kind whose sum some input would wrap."""
    bits = max(map(sum_bits, layer.inputs), default=32)
    if (largest := np.max(_largest_sums(layer))) >= 2 ** (bits - 1):
        refuse(f"has a sum that can reach {largest:,.0f}, beyond {bits} bits", _SUM_FEWER)
    if bits > 32 and (largest := _largest_sum_of_bytes(layer)) > INT32_MAX:
        refuse(f"has a sum of bytes that can reach {largest:,}, beyond 32 bits", _SUM_FEWER)
    if isinstance(layer, graph.AveragePool) and math.prod(layer.window.kernel) > _MOST_AVERAGED:
        refuse(f"averages more than {_MOST_AVERAGED:,} values", _SUM_FEWER)


def shift_wraps(layer: Layer, scale: Scale) -> bool:
    """Whether a sum can lose its top bits to a scale of 1 or more, which starts with a shift."""
    if scale.round_once and any(x.dtype == DType.INT16 for x in (*layer.inputs, layer.output)):
        return False  # That product is exact.
    return bool(np.any(_largest_sums(layer) * 2.0**scale.exponent > INT32_MAX))


def saturating(layer: Layer) -> Iterator[Layer]:
    """The layer, in two steps if its shift can wrap: the sum is clamped first, and then scaled.

    A scale of 1 or more takes whatever was clamped out of range too, so the result is the same.
    """
    if not isinstance(
        layer, graph.Weighted | graph.Sum | graph.Multiply | graph.MatrixProduct
    ) or not shift_wraps(layer, layer.scale):
        yield layer
        return
    factors = np.ldexp(layer.scale.multiplier, np.subtract(layer.scale.exponent, 31))
    first, second = (
        Scale.of(part, round_once=True)
        for part in (factors.clip(0, 1), factors.clip(1, _saturating_steps(layer.output)))
    )
    sums = replace(layer.output)
    ones = Tensor(
        name="ones", shape=factors.shape, dtype=sums.dtype, data=np.ones(factors.shape, sums.dtype)
    )
    yield replace(layer, output=sums, scale=first, clamp=sums.dtype.limits)
    yield graph.Multiply(
        name=layer.name,
        op=layer.op,
        inputs=(sums, ones),
        output=layer.output,
        scale=second,
        clamp=layer.clamp,
    )


def _saturating_steps(y: Tensor) -> int:
    """An output this many steps from its zero point is clamped, wherever that zero point is."""
    return 1 << 8 * y.dtype.nbytes


def _step_limits(x: Tensor) -> tuple[int, int]:
    low, high = x.dtype.limits
    return low - x.zero_point, high - x.zero_point


def _extremes(x: Tensor, weights: NDArray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each channel's lowest and highest sum of products."""
    columns = weights.reshape(-1, weights.shape[-1])
    positive = np.maximum(columns, 0).sum(axis=0, dtype=np.float64)
    negative = np.minimum(columns, 0).sum(axis=0, dtype=np.float64)
    least, most = _step_limits(x)
    return positive * least + negative * most, positive * most + negative * least


def _largest_sums(layer: Layer) -> NDArray[np.float64] | float:
    """In size, before they are scaled: one for each channel, or one for all."""

    def product() -> int:
        return math.prod(max(map(abs, _step_limits(x))) for x in layer.inputs)

    match layer:
        case graph.Weighted():
            low, high = _extremes(layer.inputs[0], layer.weights)
            return np.maximum(-(layer.bias + low), layer.bias + high)
        case graph.MatrixProduct():
            return product() * layer.inputs[0].shape[-1] + np.abs(layer.bias, dtype=np.float64)
        case graph.Multiply():
            return product()
        case graph.Sum():
            return product() * layer.count
        case _:
            return 0


def _largest_sum_of_bytes(layer: Layer) -> int:
    """The array sums the low and the high bytes of int16 apart, each in 32 bits."""
    match layer:
        case graph.Weighted():
            columns = np.abs(layer.weights.reshape(-1, layer.weights.shape[-1]), dtype=np.int16)
            return 128 * int(columns.sum(axis=0, dtype=np.int64).max())
        case graph.MatrixProduct():
            return 255 * 255 * layer.inputs[0].shape[-1]
        case graph.Sum():
            return 128 * layer.count
        case _:
            return 0
