"""Conversions between types."""

from collections.abc import Iterator

from systolite.importers.recipes import QUANTISED
from systolite.importers.unsigned import as_unsigned
from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.tensors import DType

from ..node import TfliteNode, reads
from .elementwise import TABLE_OR_FORMULA, as_output, computed, scaled


@reads("QUANTIZE", inputs=1, makes=(*TABLE_OR_FORMULA, graph.Quantise))
def _quantize(node: TfliteNode) -> graph.Layer:
    """Between any of int8, uint8, int16 and int32. The host takes float32."""
    x, y = node.any_input(), node.output
    node.require_type(x, DType.FLOAT32, *QUANTISED, DType.UINT8, DType.INT32)
    node.require_type(y, *QUANTISED, DType.UINT8, *[DType.INT32] * (x.dtype != DType.FLOAT32))
    node.require_output_shape(x.shape)
    node.require_scales(0)
    if x.dtype == DType.FLOAT32:
        return graph.Quantise(ties="away", **node.layer_fields(x))
    source, target = node.operand(0, "input").with_scale(x), node.results[0].with_scale(y)
    scale = node.scale(source.scale / target.scale)

    def function(codes: Term) -> Term:
        steps = scaled(codes - source.zero_point, scale)
        return steps + target.zero_point if y.dtype == DType.INT32 else as_output(node, steps)

    return computed(node, function, x)


@reads("DEQUANTIZE", inputs=1, makes=(graph.Dequantise,))
def _dequantize(node: TfliteNode) -> graph.Layer:
    x = node.any_input()
    node.require_type(x, *QUANTISED, DType.UINT8)
    node.require_type(node.output, DType.FLOAT32)
    node.require_output_shape(x.shape)
    node.require_scales(0)
    return graph.Dequantise(**node.layer_fields(x))


@reads(
    "CAST",
    inputs=1,
    options="CastOptions",
    ignores=("InDataType", "OutDataType"),
    makes=(graph.Cast,),
)
def _cast(node: TfliteNode) -> Iterator[graph.Layer]:
    x, y = node.any_input(), node.output
    node.require_output_shape(x.shape)
    source, target = (as_unsigned(each) if each.unsigned else each for each in (x, y))
    if x.unsigned:
        yield graph.FlipSign(**node.fields(source, x))
    yield graph.Cast(**node.fields(target, source))
    if y.unsigned:
        yield graph.FlipSign(**node.fields(y, target))
