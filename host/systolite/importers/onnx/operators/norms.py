"""Softmax and normalisation."""

import functools
import math

import numpy as np

from systolite.ir import graph
from systolite.ir.graph import Along

from ..floats import rows
from ..floats.expressions import Constant, Expression, Leaf, Rowwise, apply
from ..floats.moves import alone, along, resampled, reshaped
from ..node import OnnxNode, reads
from ..values import Value
from .reductions import Axes, mean, total

_TINY = 1e-30


def _axis(node: OnnxNode, x: Expression) -> int:
    return node.axis(node.attribute("axis", -1), len(x.shape))


@reads("Softmax", "LogSoftmax", makes=(graph.Formula, graph.FloatSoftmax))
def _softmax(node: OnnxNode) -> Expression:
    """On any axis. The host takes one whose floats are an output."""
    x, is_log = node.real(0), node.op == "LogSoftmax"

    def in_floats(value: Value) -> Expression:
        fields = node.fields(node.tensor(value.tensor.shape, value.tensor), value.tensor)
        last = len(value.axes) - 1
        layer = (
            graph.FloatRows(function=Along.LOG_SOFTMAX, axis=last, **fields)
            if is_log
            else graph.FloatSoftmax(axis=last, **fields)
        )
        return Leaf(Value(node.prepare(layer), value.axes))

    in_integers = rows.log_softmax if is_log else rows.softmax
    return Rowwise(x, (_axis(node, x),), in_integers, in_floats, takes_masks=not is_log)


def _normalised(
    node: OnnxNode, x: Expression, axes: Axes, epsilon: float, *, centres: bool = True
) -> Expression:
    def in_floats(value: Value) -> Expression:
        y = Leaf(value) - mean(node, Leaf(value), axes) if centres else Leaf(value)
        return y / apply("sqrt", mean(node, y * y, axes) + epsilon)

    in_integers = functools.partial(rows.normalised, epsilon=epsilon, centres=centres)
    return Rowwise(x, axes, in_integers, in_floats)


def _for_channels(node: OnnxNode, position: int, rank: int) -> Expression:
    x = node.real(position)
    if isinstance(x, Constant):
        return Constant(along(x.reals, 1, rank))
    return alone(node, x, reshaped, (*x.shape, *[1] * (rank - 2)))


# float32 is the least precision in which the mean may be taken.
@reads("LayerNormalization", "RMSNormalization", ignores=("stash_type",), makes=(graph.Formula,))
def _layer_norm(node: OnnxNode) -> Expression:
    """With no output of the mean or the deviation."""
    x, epsilon = node.real(0), node.attribute("epsilon", 1e-5)
    axes = tuple(range(_axis(node, x), len(x.shape)))
    y, factors = _normalised(node, x, axes, epsilon, centres="Layer" in node.op), node.real(1)
    if not (isinstance(factors, Constant) and (factors.reals == 1).all()):
        y = y * factors
    return y + node.real(2) if node.has_operand(2) else y


@reads(
    "InstanceNormalization", "GroupNormalization", ignores=("stash_type",), makes=(graph.Formula,)
)
def _group_norm(node: OnnxNode) -> Expression:
    x, epsilon = node.real(0), node.attribute("epsilon", 1e-5)
    (items, channels, *sizes), rank = x.shape, len(x.shape)
    if (groups := node.attribute("num_groups", channels)) < 1 or channels % groups:
        node.refuse(f"has {groups} groups for {channels} channels")
    grouped = alone(node, x, reshaped, (items, groups, channels // groups, math.prod(sizes)))
    y = alone(node, _normalised(node, grouped, (2, 3), epsilon), reshaped, x.shape)
    return y * _for_channels(node, 1, rank) + _for_channels(node, 2, rank)


@reads("MeanVarianceNormalization", makes=(graph.Formula,))
def _mean_variance_norm(node: OnnxNode) -> Expression:
    x = node.real(0)
    axes = {node.axis(axis, len(x.shape)) for axis in node.attribute("axes", [0, 2, 3])}
    return _normalised(node, x, tuple(sorted(axes)), 1e-18)


@reads("BatchNormalization", ignores=("momentum",), makes=(graph.Formula,))
def _batch_norm(node: OnnxNode) -> Expression:
    """Fused into a convolution or a product before it."""
    node.attribute("training_mode", 0, among=[0])
    x = node.real(0)
    scale, bias, centre, variance = (_for_channels(node, n, len(x.shape)) for n in range(1, 5))
    gain = scale / apply("sqrt", variance + node.attribute("epsilon", 1e-5))
    return x * gain + (bias - centre * gain)


@reads("LpNormalization", makes=(graph.Formula,))
def _lp_norm(node: OnnxNode) -> Expression:
    x = node.real(0)
    axes = (_axis(node, x),)
    if node.attribute("p", 2, among=[1, 2]) == 2:
        return _normalised(node, x, axes, _TINY, centres=False) / math.sqrt(x.shape[axes[0]])
    # A row of zeros stays one. No other has a sum that is less than a step.
    step = x.value.tensor.scale if isinstance(x, Leaf) and x.is_quantised else _TINY
    return x / total(node, abs(x), axes).maximum(step)


@reads("LRN", makes=(graph.Formula,))
def _local_response(node: OnnxNode) -> Expression:
    x, size = node.real(0), node.attribute("size", 0)
    if size < 1 or len(x.shape) < 2:
        node.refuse(f"has size {size} for shape {x.shape}")
    channels = x.shape[1]
    offsets = np.arange(max(-((size - 1) // 2), 1 - channels), min(size // 2 + 1, channels))
    places = np.arange(channels)[:, None] + offsets
    inside = places.clip(0, channels - 1)
    squares = resampled(node, x * x, 1, inside, (places == inside) * 1.0)
    level = squares * (node.attribute("alpha", 1e-4) / size) + node.attribute("bias", 1)
    return x * apply("power", level, -node.attribute("beta", 0.75))
