"""Layers with constant weights, as expressions. A bias is an addition that follows one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite.importers import sums
from systolite.importers.recipes import WeightedFields
from systolite.ir.tensors import DType, Tensor

from ..floats.expressions import Affine, Constant, Expression, Layered, Leaf, Pointwise, evaluated
from ..floats.fixed import BITS, InexactError, Reals
from ..floats.integers import stored
from ..floats.moves import along
from ..floats.rounding import rounded
from ..node import QUANTISE, OnnxNode
from ..values import Target, Value

_FINE = 2**-8
"""Of a step of the output."""
_LARGEST_WEIGHT = 255


@dataclass(frozen=True)
class Plane:
    """Weights that the array takes, with the output channels last, and a scale for each."""

    values: NDArray[np.int16]
    scales: Reals


def quantised(node: OnnxNode, x: Expression) -> Value:
    """In 8 or 16 bits. It may have been scaled or clipped, as long as that needs no rounding."""
    if isinstance(x, Pointwise) and isinstance(base := x.base, Leaf) and base.is_quantised:
        same, reals = Target.of(base.value.tensor), evaluated(x, base.every_real())
        if np.allclose(same.codes(reals) - same.zero_point, reals / same.scale, rtol=1e-6, atol=0):
            return rounded(node, x, same)
    try:
        leaf = stored(node, x)
    except InexactError:
        leaf = None
    if not leaf or not leaf.is_quantised:
        node.refuse("has an input that is not quantised to 8 or 16 bits with one scale", QUANTISE)
    return leaf.value


def weights_of(node: OnnxNode, w: Expression, ranks: Sequence[int]) -> Constant:
    if not isinstance(w, Constant) or w.scales is None:
        node.refuse("has weights that are not quantised constants", QUANTISE)
    if w.values.ndim not in ranks:
        node.refuse(f"has weights of shape {w.shape}, which do not fit its input")
    return w


def planes(w: Constant, channel_axis: int) -> list[Plane]:
    """Parts that add up to the weights: one for 8 bits, and two for 16.

    Floats, and weights whose scales vary within a channel, take three, which hold 24 bits.
    """
    values = np.moveaxis(w.values, channel_axis, -1)
    others = tuple(range(values.ndim - 1))
    scales = np.broadcast_to(np.nan if w.scales is None else w.scales, w.shape)
    scales = np.moveaxis(scales, channel_axis, -1)
    if (scales == (first := scales[(0,) * len(others)])).all():
        scales = first
    else:
        reals = np.moveaxis(w.reals, channel_axis, -1)
        scales = np.abs(reals).max(axis=others).clip(1e-30) / (127 << 16)
        values = np.rint(reals / scales).astype(np.int32)
    found = []
    while np.abs(values).max() > _LARGEST_WEIGHT:
        low = values.astype(np.int8)
        found.append(Plane(low.astype(np.int16), scales))
        values, scales = values - low >> 8, scales * 256
    return [*found, Plane(values.astype(np.int16), scales)]


@dataclass(frozen=True, kw_only=True)
class Filter:
    """All of a weighted layer but its weights and its rounding."""

    node: OnnxNode
    source: Tensor
    made: Sequence[int]
    """The shape of the layer's output, without the channels."""
    emit: Callable[[WeightedFields], Value]
    shape: tuple[int, ...]
    channel_axis: int
    """These two are as the model has them."""

    def of(self, weights: Sequence[Plane]) -> Expression:
        layers = (
            Layered(
                self.shape,
                functools.partial(self._rounded, plane),
                functools.partial(self._unrounded, plane),
                self.channel_axis,
            )
            for plane in weights
        )
        return functools.reduce(Expression.__add__, layers)

    def _rounded(self, plane: Plane, target: Target, then: Affine) -> Value | None:
        x, channels = self.source, len(plane.scales)
        gain, bias = (np.broadcast_to(each, channels) for each in (then.gain, then.offset))
        if np.isnan(bias).any():
            self.node.refuse("has a bias that is not a number")
        weights = (
            plane.values if (gain > 0).all() else plane.values * np.sign(gain).astype(np.int16)
        )
        steps = x.scale * plane.scales * np.where(gain, np.abs(gain), 1)
        # A pruned channel's scale is arbitrary, and may be too coarse for its bias.
        pruned = ~weights.reshape(-1, channels).any(axis=0)
        steps = np.where(pruned, np.minimum(steps, target.scale * _FINE), steps)
        bias = bias / steps
        if (np.abs(bias - np.rint(bias)) * steps > target.scale / 2).any():
            return None
        y = self.node.tensor([*self.made, channels], **target.fields)
        fitted = sums.fit(x, y, weights, bias, steps / y.scale, self.node.refuse)
        factors = (steps * fitted.gains).astype(np.float32) / np.float32(y.scale)
        return self._layer(y, fitted.weights, fitted.bias, factors, target.clamp)

    def _unrounded(self, plane: Plane) -> Expression:
        x, channels = self.source, len(plane.scales)
        sizes = np.abs(plane.values).reshape(-1, channels).sum(axis=0, dtype=np.int64)
        y = self.node.tensor([*self.made, channels], dtype=DType.INT32)
        bias = np.zeros(channels, np.int32)
        sums = in_full(
            int(sizes.max()) * top_of(x), lambda factor: self._layer(y, plane.values, bias, factor)
        )
        scales = plane.scales[:1] if (plane.scales == plane.scales[0]).all() else plane.scales
        return sums * along(x.scale * scales, self.channel_axis, len(self.shape))

    def _layer(
        self,
        y: Tensor,
        weights: NDArray,
        bias: NDArray,
        factors: NDArray | float,
        clamp: tuple[int, int] | None = None,
    ) -> Value:
        fields = WeightedFields(
            weights=weights,
            bias=bias,
            scale=self.node.scale(factors),
            clamp=clamp,
            int4=False,
            disputed=False,
            **self.node.fields(y, self.source),
        )
        return self.emit(fields)


def top_of(x: Tensor) -> int:
    """The most steps that a value can lie from its zero point."""
    return max(abs(limit - x.zero_point) for limit in x.dtype.limits)


def in_full(top: int, layer: Callable[[float], Value]) -> Expression:
    """Sums of up to that size, from a layer that scales them by a factor to make int32."""
    bits = max(top.bit_length() - BITS, 0)
    reach = (top >> bits) + 1
    leaf = Leaf(layer(2.0**-bits), (-reach, reach), error=0.5 * (bits > 0))
    return leaf * 2.0**bits if bits else leaf
