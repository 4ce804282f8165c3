"""Activation functions. In 8 bits, each is computed here for every code, and becomes a table."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from systolite.importers.formulas.s_curves import logistic16, tanh16
from systolite.importers.recipes import every_step, lookup
from systolite.ir import fixed_point, graph
from systolite.ir.fixed_point import Integers
from systolite.ir.formula import Term
from systolite.ir.tensors import DType, Tensor

from ..formulas import tables
from ..formulas.tables import Reals
from ..node import QUANTISE_AGAIN, TfliteNode, reads
from .elementwise import TABLE_OR_FORMULA, as_output, computed, ratio, scaled
from .functions import tabulated

_TABLE_INPUT_BITS = 4
"""Bits before the point in the argument of logistic and tanh."""
_RELUS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


@reads(*_RELUS, inputs=1, makes=TABLE_OR_FORMULA)
def _relu(node: TfliteNode) -> graph.Layer:
    x = node.input()
    scale, limits = ratio(node, x), node.clamp(_RELUS[node.op])
    return computed(
        node, lambda codes: as_output(node, scaled(codes - x.zero_point, scale), limits), x
    )


@reads("LEAKY_RELU", inputs=1, options="LeakyReluOptions", makes=TABLE_OR_FORMULA)
def _leaky_relu(node: TfliteNode) -> graph.Layer:
    x, alpha = node.input(), node.options["Alpha"]
    if not math.isfinite(alpha):
        node.refuse(f"has alpha {alpha}")
    above, below = (ratio(node, x, slope) for slope in (1, alpha))

    def function(codes: Term) -> Term:
        steps = codes - x.zero_point
        return as_output(node, scaled(steps.maximum(0), above) + scaled(steps.minimum(0), below))

    return computed(node, function, x)


@reads("PRELU", inputs=2, makes=TABLE_OR_FORMULA)
def _parametric_relu(node: TfliteNode) -> graph.Layer:
    """The slopes broadcast, and may be computed."""
    x, alpha = node.input(), node.quantised_input(1)
    if alpha.model_dtype != DType.INT8 or x.unsigned:
        node.require_output_type(alpha)
    above, below = (ratio(node, x, slope) for slope in (1, alpha.scale))

    def function(codes: Term, slopes: Term) -> Term:
        slopes, y = slopes - alpha.zero_point, node.output
        rising = as_output(
            node, scaled(codes - x.zero_point, above), (y.zero_point, y.dtype.limits[1])
        )
        falling = codes.minimum(x.zero_point) * slopes
        if x.zero_point:
            falling += slopes * -x.zero_point
        return (scaled(falling, below) + rising).clip(*y.dtype.limits)

    # LiteRT reads int16 slopes as if they were int8.
    layer = computed(node, function, x, alpha, disputed=alpha.dtype == DType.INT16)
    y = node.output
    is_narrow = x.dtype == alpha.dtype == y.dtype == DType.INT8 and x.shape == y.shape
    if isinstance(layer, graph.Formula) and is_narrow and alpha.is_constant and not x.is_constant:
        rising = as_output(node, scaled(Term.constant(every_step(x).clip(0)), above)).values
        sides = graph.Sides(rising=rising.astype(np.int8), slopes=alpha, scale=below)
        return dataclasses.replace(layer, sides=sides)
    return layer


@reads("HARD_SWISH", inputs=1, makes=TABLE_OR_FORMULA)
def _hard_swish(node: TfliteNode) -> graph.Layer:
    x = node.input()
    node.require_output_shape(x.shape)
    if x.dtype == DType.INT16:
        return tabulated(node, lambda real: real * (real + 3).clip(0, 6) / 6)
    # The reference works in 16 bits, with the input 7 bits up.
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
    return lookup(node.layer_fields(x), shift_right(product, -left) + node.output.zero_point)


@reads("ELU", inputs=1, makes=TABLE_OR_FORMULA)
def _elu(node: TfliteNode) -> graph.Layer:
    return tabulated(node, lambda real: np.where(real < 0, tables.expm1(real), real))


@reads("GELU", inputs=1, options="GeluOptions", makes=TABLE_OR_FORMULA)
def _gelu(node: TfliteNode) -> graph.Layer:
    """Exact, or approximated with tanh."""

    def exact(real: Reals) -> Reals:
        return real / 2 * tables.erfc(real * -math.sqrt(0.5))

    def approximate(real: Reals) -> Reals:
        argument = math.sqrt(2 / math.pi) * (real + 0.044715 * real * real * real)
        return real / 2 * (1 + tables.tanh(argument))

    return tabulated(node, approximate if node.options["Approximate"] else exact)


@reads("LOGISTIC", inputs=1, makes=TABLE_OR_FORMULA)
def _logistic(node: TfliteNode) -> graph.Layer:
    if (x := node.input()).dtype == DType.INT16:
        return _s_curve_of_16_bits(node, x, logistic16, exact_scales=(-12,))
    if node.scope.litert:
        return tabulated(node, lambda real: 1 / (1 + tables.exp(-real)))
    return _s_curve(node, fixed_point.logistic, fraction_bits=8, zero_point=DType.INT8.limits[0])


@reads("TANH", inputs=1, makes=TABLE_OR_FORMULA)
def _tanh(node: TfliteNode) -> graph.Layer:
    if (x := node.input()).dtype == DType.INT16:
        return _s_curve_of_16_bits(node, x, tanh16, exact_scales=(-12, -11))
    if node.scope.litert:
        return tabulated(node, tables.tanh)
    return _s_curve(node, fixed_point.tanh, fraction_bits=7, zero_point=0)


def _s_curve_of_16_bits(
    node: TfliteNode,
    x: Tensor,
    function: Callable[[Term, int, int], Term],
    *,
    exact_scales: tuple[int, ...],
) -> graph.Layer:
    """A scale that is nearly 2 to one of the powers ``exact_scales`` is taken to be that."""
    node.require_output_quantisation(2.0**-15, 0)
    near = [2.0**n for n in exact_scales if abs(math.log2(x.scale) - n) < 1e-3]
    factor, right = (near or [x.scale])[0] * (3 << 12), 0
    while factor <= DType.INT16.limits[1] / 2 and right <= 30:
        factor, right = factor * 2, right + 1
    multiplier = int(min(factor, 2**30))
    return computed(
        node,
        lambda codes: function(codes - x.zero_point, multiplier, right),
        x,
        disputed=multiplier >= 2**16,  # The reference's product then wraps.
    )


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
