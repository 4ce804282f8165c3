"""Functions of one quantised value. Each is computed here for every code, and becomes a table."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from systolite.importers.recipes import every_step, lookup
from systolite.ir import fixed_point, graph
from systolite.ir.fixed_point import Integers, rescale, round_half_away
from systolite.ir.tensors import DType, Tensor

from ..node import QUANTISE_AGAIN, TfliteNode, reads

_TABLE_INPUT_BITS = 4
"""Bits before the point in the argument of logistic and tanh."""
_RELUS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def _table(node: TfliteNode, x: Tensor, steps: ArrayLike) -> graph.Layer:
    """``steps`` is each output less its zero point."""
    node.require_output_shape(x.shape)
    return lookup(node.layer_fields(x), np.add(steps, node.output.zero_point))


def rescaled(node: TfliteNode, x: Tensor, factor: float) -> Integers:
    """Every input less its zero point, times ``factor``."""
    scale = node.scale(factor)
    return rescale(every_step(x), scale.multiplier, scale.exponent)


@reads(*_RELUS, inputs=1, makes=(graph.Lookup,))
def _relu(node: TfliteNode) -> graph.Layer:
    x, y = node.input(), node.output
    low, high = (limit - y.zero_point for limit in node.clamp(_RELUS[node.op]))
    return _table(node, x, rescaled(node, x, float(np.float32(x.scale / y.scale))).clip(low, high))


@reads("LEAKY_RELU", inputs=1, options="LeakyReluOptions", makes=(graph.Lookup,))
def _leaky_relu(node: TfliteNode) -> graph.Layer:
    x, alpha = node.input(), node.options["Alpha"]
    if not math.isfinite(alpha):
        node.refuse(f"has alpha {alpha}")
    above, below = (
        rescaled(node, x, float(np.float32(x.scale * slope) / np.float32(node.output.scale)))
        for slope in (1, alpha)
    )
    return _table(node, x, np.where(every_step(x) >= 0, above, below))


@reads("HARD_SWISH", inputs=1, makes=(graph.Lookup,))
def _hard_swish(node: TfliteNode) -> graph.Layer:
    # The reference works in 16 bits, with the input 7 bits up.
    x = node.input()
    steps = every_step(x) << 7

    def split(divisor: float) -> tuple[int, int]:
        scale = node.scale(float(np.float32(x.scale / 128) / np.float32(divisor)))
        return min(int(scale.multiplier) + 2**15 >> 16, 32767), int(scale.exponent)

    def times(a: Integers, b: int) -> Integers:
        return a * b + 2**14 >> 15

    def shift_right(a: ArrayLike, bits: int) -> Integers:
        # From 16 bits on, its mask for the remainder is all ones, and only a sign is left.
        return fixed_point.shift_right(a, bits) if bits < 16 else np.where(np.less(a, 0), -1, 1)

    (to_output, left), (to_gate, gate_left) = split(node.output.scale), split(3 / 32768)
    if left > 0:
        node.refuse(f"has output scale {node.output.scale:g}, which is too fine", QUANTISE_AGAIN)
    gate = times((steps << max(gate_left - 1, 0)).clip(*DType.INT16.limits), to_gate)
    gate = (2 * gate).clip(*DType.INT16.limits) if gate_left > 0 else shift_right(gate, -gate_left)
    product = np.trunc((gate + 32768 >> 1) * times(steps, to_output) / 32768)
    return _table(node, x, shift_right(product, -left))


@reads("ELU", inputs=1, makes=(graph.Lookup,))
def _elu(node: TfliteNode) -> graph.Layer:
    return _in_float(node, lambda real: np.where(real < 0, np.expm1(np.minimum(real, 0)), real))


@reads("LOGISTIC", inputs=1, makes=(graph.Lookup,))
def _logistic(node: TfliteNode) -> graph.Layer:
    if node.scope.litert:
        return _in_float(node, lambda real: 1 / (1 + np.exp(-real)))
    return _s_curve(node, fixed_point.logistic, fraction_bits=8, zero_point=DType.INT8.limits[0])


@reads("TANH", inputs=1, makes=(graph.Lookup,))
def _tanh(node: TfliteNode) -> graph.Layer:
    if node.scope.litert:
        return _in_float(node, np.tanh)
    return _s_curve(node, fixed_point.tanh, fraction_bits=7, zero_point=0)


def _in_float(node: TfliteNode, function: Callable[[np.ndarray], np.ndarray]) -> graph.Layer:
    x, reach = node.input(), len(node.output.dtype.codes())
    with np.errstate(all="ignore"):
        real = function(np.float32(x.scale) * every_step(x).astype(np.float32))
        steps = np.nan_to_num(real * (1 / np.float32(node.output.scale))).clip(-reach, reach)
    return _table(node, x, round_half_away(steps))


def _s_curve(
    node: TfliteNode,
    function: Callable[[Integers, int], Integers],
    *,
    fraction_bits: int,
    zero_point: int,
) -> graph.Layer:
    """An S-shaped ``function``, evaluated at every int8. It saturates beyond Q4's range."""
    x = node.input()
    node.require_output_shape(x.shape)
    node.require_output_quantisation(2.0**-fraction_bits, zero_point)
    multiplier, exponent = fixed_point.split_multiplier(x.scale * 2 ** (31 - _TABLE_INPUT_BITS))
    # tflite-micro shifts a 64-bit integer left by this exponent, so others have no defined result.
    if multiplier == 0 or not 0 <= exponent <= 62:
        node.refuse(f"has input scale {x.scale:g}, outside 2^-28 to 2^35", QUANTISE_AGAIN)
    radius = fixed_point.input_radius(_TABLE_INPUT_BITS, exponent)
    steps = every_step(x)
    values = function(fixed_point.rescale(steps, multiplier, exponent), _TABLE_INPUT_BITS)
    table = fixed_point.shift_right(values, 31 - fraction_bits) + zero_point
    table = np.select([steps <= -radius, steps >= radius], list(x.dtype.limits), table)
    return lookup(node.layer_fields(x), table)
