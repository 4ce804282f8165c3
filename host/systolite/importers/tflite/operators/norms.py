"""Softmax and normalisation."""

import math

import numpy as np

from systolite.ir import fixed_point, graph
from systolite.ir.formula import Rounding, Term
from systolite.ir.tensors import DType, Tensor

from ..formulas import softmax
from ..formulas.quotients import inverse_root
from ..node import TfliteNode, reads


def _rows(node: TfliteNode, x: Tensor) -> Tensor:
    """The input of an operator that works along the last axis."""
    node.require_output_shape(x.shape)
    node.axis(-1, len(x.shape))
    return x


def _rows_of_8_bits(node: TfliteNode) -> Tensor:
    if (x := _rows(node, node.input())).dtype == DType.INT16:
        node.refuse(
            "works on int16, for which TensorFlow Lite has no kernel",
            "Quantise that operator to int8, or leave it in float32.",
        )
    return x


@reads("L2_NORMALIZATION", inputs=1, options="L2NormOptions", makes=(graph.Formula,))
def _l2_normalization(node: TfliteNode) -> graph.Layer:
    """In 8 bits."""
    x = _rows_of_8_bits(node)
    node.require_output_quantisation(2.0**-7, 0)
    steps = Term.centred(x)
    multiplier, right = inverse_root(steps.squared().sum())
    # The output's 7 bits after the point come before the roundings for uint8, and else if they can.
    down = right if x.unsigned else (right - 7).clip(0, 31)
    raised = steps << (7 if x.unsigned else (7 - right).clip(0, 7))
    shares = raised.scaled(multiplier, down, Rounding.TIES_AWAY, first=31)
    return node.formula(shares.clip(*x.dtype.limits))


@reads(
    "LOCAL_RESPONSE_NORMALIZATION",
    inputs=1,
    options="LocalResponseNormalizationOptions",
    makes=(graph.LocalResponse,),
)
def _local_response(node: TfliteNode) -> graph.Layer:
    """On float32."""
    x = node.any_input()
    node.require_type(x, DType.FLOAT32)
    node.require_output_type(x)
    node.require_output_shape(x.shape)
    settings = {name.lower(): node.options[name] for name in ("Radius", "Bias", "Alpha", "Beta")}
    if not x.shape or settings["radius"] < 0 or not np.isfinite(list(settings.values())).all():
        node.refuse(f"has the settings {settings} for shape {x.shape}")
    radius = settings.pop("radius")
    # LiteRT's reference kernel leaves out the window's last channel. Its usual kernel does not.
    return graph.LocalResponse(
        before=radius, after=radius, disputed=True, **settings, **node.layer_fields(x)
    )


@reads("SOFTMAX", inputs=1, options="SoftmaxOptions", makes=(graph.Softmax, graph.Formula))
def _softmax(node: TfliteNode) -> graph.Layer:
    """Also from 8 bits to 16."""
    beta, x, y = node.options["Beta"], _rows(node, node.quantised_input()), node.output
    if not 0 < beta < math.inf:
        node.refuse(f"has beta {beta:g}, which is not a positive finite number")
    if y.dtype != DType.INT16:
        node.require_output_type(x)
    if x.dtype == DType.INT16:
        node.require_output_quantisation(2.0**-15, 0)
        scale = node.scale(x.scale * beta / (softmax.SPAN_OF_16_BITS / 65535))
        real = np.float64 if node.scope.litert else np.float32
        return node.formula(softmax.softmax_of_16_bits(Term.of(x), scale, real))
    node.require_output_quantisation(1 / len(y.dtype.codes()), y.dtype.limits[0])
    if y.dtype == DType.INT16:
        return node.formula(softmax.softmax_of_8_bits(Term.of(x), _to_exponent(x, beta)))
    return graph.Softmax(scale=_to_exponent(x, beta), **node.layer_fields(x))


@reads("LOG_SOFTMAX", inputs=1, makes=(graph.Formula,))
def _log_softmax(node: TfliteNode) -> graph.Layer:
    """In 8 bits."""
    x = _rows_of_8_bits(node)
    node.require_output_quantisation(1 / 16, x.dtype.limits[1])
    return node.formula(softmax.log_softmax(Term.of(x), _to_exponent(x, 1)))


def _to_exponent(x: Tensor, beta: float) -> graph.Scale:
    factor = beta * x.scale * 2 ** (31 - graph.Softmax.INPUT_BITS)
    return graph.Scale.of(min(factor, fixed_point.INT32_MAX))
