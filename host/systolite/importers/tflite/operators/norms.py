"""Softmax and normalisation."""

import math

import numpy as np

from systolite.ir import fixed_point, graph
from systolite.ir.tensors import DType

from ..node import TfliteNode, reads


@reads("L2_NORMALIZATION", inputs=1, options="L2NormOptions", makes=(graph.L2Normalise,))
def _l2_normalization(node: TfliteNode) -> graph.Layer:
    x = node.input()
    node.require_output_shape(x.shape)
    node.require_output_quantisation(-1 / x.dtype.limits[0], 0)
    return graph.L2Normalise(early_bits=7 * x.unsigned, **node.layer_fields(x))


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


@reads("SOFTMAX", inputs=1, options="SoftmaxOptions", makes=(graph.Softmax,))
def _softmax(node: TfliteNode) -> graph.Layer:
    beta, x = node.options["Beta"], node.input()
    if not 0 < beta < math.inf:
        node.refuse(f"has beta {beta:g}, which is not a positive finite number")
    node.require_output_shape(x.shape)
    node.require_output_quantisation(1 / len(x.dtype.codes()), x.dtype.limits[0])
    factor = min(beta * x.scale * 2 ** (31 - graph.Softmax.INPUT_BITS), fixed_point.INT32_MAX)
    return graph.Softmax(scale=graph.Scale.of(factor), **node.layer_fields(x))
