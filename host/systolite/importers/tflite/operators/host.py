"""Operators that run on the host, and conversions between types."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from systolite.importers.recipes import lookup, only_reshapes
from systolite.importers.rewrites import as_uint8
from systolite.ir import fixed_point, graph
from systolite.runtime.host_kernels.softmax import SOFTMAX_INPUT_BITS

from ..node import Node, type_name
from .activations import rescaled
from .registry import reads

_UNARY = {"NEG": "negative", "ABS": "absolute", "ROUND": "rint"}
_UNARY |= {op: op.lower() for op in ("SQUARE", "SQRT", "FLOOR", "CEIL", "LOGICAL_NOT")}
_BINARY = {op: op.lower() for op in ("MAXIMUM", "MINIMUM", "LOGICAL_AND", "LOGICAL_OR")}
_BINARY |= {
    op: op.lower()
    for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
}


def _require_type(node: Node, tensor: graph.Tensor, *types: str) -> None:
    if type_name(tensor) not in types:
        node.refuse(f"has a tensor of {type_name(tensor)}, where {' or '.join(types)} is needed")


def elementwise(node: Node, function: str, count: int) -> graph.Layer:
    inputs = [node.any_input(position) for position in range(count)]
    node.require_broadcast(*(tensor.shape for tensor in inputs))
    if function in ("maximum", "minimum"):  # These only choose, so any type will do.
        for tensor in inputs:
            node.require_output_type(tensor)
    else:
        for tensor in (*inputs, node.output):
            _require_type(node, tensor, "float32", "int32", "int64", "bool")
    arguments = {}
    if node.options.get("FusedActivationFunction"):
        arguments["limits"] = [min(max(limit, -3e38), 3e38) for limit in node.limits()]
    return node.on_host("elementwise", *inputs, function=function, **arguments)


@reads(*_UNARY, inputs=1, where="host")
def _unary(node: Node) -> graph.Layer:
    """Not on quantised values."""
    return elementwise(node, _UNARY[node.operator.op], 1)


@reads(*_BINARY, inputs=2, where="host")
def _binary(node: Node) -> graph.Layer:
    """Only the first two take quantised values."""
    return elementwise(node, _BINARY[node.operator.op], 2)


@reads("DIV", inputs=2, options="DivOptions", where="host")
def _divide(node: Node) -> graph.Layer:
    """Not on quantised values."""
    return elementwise(node, "divide", 2)


@reads("QUANTIZE", inputs=1, where="core, or host from float32")
def _quantize(node: Node) -> graph.Layer:
    x, y = node.any_input(), node.output
    _require_type(node, x, "float32", "int8", "uint8")
    _require_type(node, y, "int8", "uint8")
    node.require_output_shape(x.shape)
    if x.dtype == "float32":
        return node.on_host("quantize", x, scale=y.scale, zero_point=y.zero_point, ties="away")
    return lookup(node.layer_fields(x), rescaled(node, x, x.scale / y.scale) + y.zero_point)


@reads("DEQUANTIZE", inputs=1, where="host")
def _dequantize(node: Node) -> graph.Layer:
    x = node.any_input()
    _require_type(node, x, "int8", "uint8")
    _require_type(node, node.output, "float32")
    node.require_output_shape(x.shape)
    return node.on_host("dequantize", x, scale=x.scale, zero_point=x.zero_point)


@reads("CAST", inputs=1, options="CastOptions", ignores=("InDataType", "OutDataType"), where="host")
def _cast(node: Node) -> Iterator[graph.Layer]:
    x, y = node.any_input(), node.output
    node.require_output_shape(x.shape)
    if x.unsigned:
        yield node.on_host("flip", x, output=(x := as_uint8(x)))
    yield node.on_host("cast", x, output=(made := as_uint8(y) if y.unsigned else y))
    if y.unsigned:
        yield node.on_host("flip", made)


@reads("TRANSPOSE", inputs=2, where="host")
def _transpose(node: Node) -> graph.Layer:
    """Takes no time if it moves only axes of length 1."""
    x = node.any_input()
    node.require_output_type(x)
    axes = [node.axis(axis, len(x.shape)) for axis in node.integers(1, "axes", len(x.shape))]
    if len(set(axes)) < len(axes):
        node.refuse(f"has axes {axes}, which are no permutation")
    node.require_output_shape(tuple(x.shape[axis] for axis in axes))
    if only_reshapes(x.shape, axes):
        return graph.Reshape(**node.layer_fields(x))
    return node.on_host("transpose", x, axes=axes)


@reads("GATHER", inputs=2, options="GatherOptions", where="host")
def _gather(node: Node) -> graph.Layer:
    x, indices = node.any_input(), node.any_input(1, "indices")
    node.require_output_type(x)
    _require_type(node, indices, "int32", "int64")
    axis = node.axis(node.options["Axis"], len(x.shape))
    node.require_output_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    if (
        indices.data is not None
        and not 0 <= indices.data.min() <= indices.data.max() < x.shape[axis]
    ):
        node.refuse(f"has indices outside an axis of length {x.shape[axis]}")
    return node.on_host("gather", x, indices, axis=axis)


@reads("ARG_MAX", inputs=2, options="ArgMaxOptions", ignores=("OutputType",), where="host")
@reads("ARG_MIN", inputs=2, options="ArgMinOptions", ignores=("OutputType",), where="host")
def _arg_extreme(node: Node) -> graph.Layer:
    x = node.any_input()
    axis = node.axis(node.integers(1, "axes", 1)[0], len(x.shape))
    _require_type(node, node.output, "int32", "int64")
    node.require_output_shape((*x.shape[:axis], *x.shape[axis + 1 :]))
    return node.on_host("arg_extreme", x, axis=axis, largest=node.operator.op == "ARG_MAX")


@reads("RESIZE_BILINEAR", inputs=2, options="ResizeBilinearOptions", where="host")
def _resize_bilinear(node: Node) -> graph.Layer:
    x, size = node.resized(node.any_input())
    node.require_output_type(x)
    _require_type(node, x, "int8", "uint8", "float32")
    corners, half = node.options["AlignCorners"], node.options["HalfPixelCenters"]
    if corners and half:
        node.refuse("sets both AlignCorners and HalfPixelCenters")
    return node.on_host(
        "resize_bilinear", x, size=size, align_corners=corners, half_pixel=half, kind=type_name(x)
    )


@reads("L2_NORMALIZATION", inputs=1, options="L2NormOptions", where="host")
def _l2_normalization(node: Node) -> graph.Layer:
    x = node.input()
    node.require_output_shape(x.shape)
    node.require_output_quantisation(1 / 128, 0)
    return node.on_host("l2_normalize", x, zero_point=x.zero_point, early=7 * x.unsigned)


@reads(
    "LOCAL_RESPONSE_NORMALIZATION",
    inputs=1,
    options="LocalResponseNormalizationOptions",
    where="host",
)
def _local_response(node: Node) -> graph.Layer:
    """On float32."""
    x = node.any_input()
    _require_type(node, x, "float32")
    node.require_output_type(x)
    node.require_output_shape(x.shape)
    settings = {name.lower(): node.options[name] for name in ("Radius", "Bias", "Alpha", "Beta")}
    if not x.shape or settings["radius"] < 0 or not np.isfinite(list(settings.values())).all():
        node.refuse(f"has the settings {settings} for shape {x.shape}")
    radius = settings.pop("radius")
    layer = node.on_host("local_response", x, before=radius, after=radius, **settings)
    # LiteRT's reference kernel leaves out the window's last channel. Its usual kernel does not.
    return replace(layer, disputed=True)


@reads("SOFTMAX", inputs=1, options="SoftmaxOptions", where="host")
def _softmax(node: Node) -> graph.Layer:
    beta, x = node.options["Beta"], node.input()
    if not 0 < beta < math.inf:
        node.refuse(f"has beta {beta:g}, which is not a positive finite number")
    node.require_output_shape(x.shape)
    node.require_output_quantisation(1 / 256, -128)
    factor = min(beta * x.scale * 2 ** (31 - SOFTMAX_INPUT_BITS), fixed_point.INT32_MAX)
    multiplier, exponent = fixed_point.split_multiplier(factor)
    return node.on_host("softmax", x, multiplier=multiplier, exponent=exponent)
