"""Products of matrices, either of which may be computed."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from tflite.FullyConnectedOptionsWeightsFormat import FullyConnectedOptionsWeightsFormat

from systolite.importers import sums
from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.tensors import DType, Tensor

from ..formulas import float64
from ..node import QUANTISE_AGAIN, TfliteNode, reads
from ..survey import QUANTISE_FULLY
from .elementwise import as_output
from .weights import of_64_bits, scale_of_sums, weighted_fields, weights_of

_Product = graph.Dense | graph.MatrixProduct


@reads(
    "FULLY_CONNECTED",
    inputs=3,
    options="FullyConnectedOptions",
    ignores=("AsymmetricQuantizeInputs",),
    makes=(graph.Dense, graph.MatrixProduct),
)
def _dense(node: TfliteNode) -> Iterator[graph.Layer]:
    """The weights may be computed, and int8 may make int16."""
    x, weights = node.quantised_input(), node.settled(1, "weight tensor").tensor
    if node.output.dtype != DType.INT16 or x.unsigned:
        node.require_output_type(x)
    if (form := node.options["WeightsFormat"]) != FullyConnectedOptionsWeightsFormat.DEFAULT:
        node.refuse(f"has weights in shuffled format {form}", QUANTISE_FULLY)
    if weights.is_constant and not weights.dtype == x.dtype == DType.INT16:
        layer, factors = _with_constant_weights(node, x)
    else:
        layer, factors = _with_any_weights(node, x)

    if x.dtype != node.output.dtype:  # LiteRT's reference kernel takes that input for uint8.
        yield dataclasses.replace(layer, disputed=True)
    elif not node.scope.litert or weights.dtype == DType.INT16:
        yield layer
    elif layer.output.dtype == DType.INT16:
        yield from _as_in_float64(node, layer, factors)
    elif sums.shift_wraps(layer, layer.scale):  # As LiteRT's result would.
        node.refuse(f"rescales by {factors.max():g}, which overflows 32 bits", QUANTISE_AGAIN)
    else:
        yield dataclasses.replace(layer, scale=float64.scale_to_8_bits(factors))


def _rows(node: TfliteNode, x: Tensor, channels: int, depth: int) -> int:
    """How many the input has. The output's shape must agree."""
    rows, rest = divmod(x.size, depth)
    keeps_axes = node.options["KeepNumDims"]
    if rest or (keeps_axes and x.shape[-1:] != (depth,)):
        node.refuse(f"has weights for rows of {depth} values, but an input of shape {x.shape}")
    if keeps_axes:
        node.require_output_shape((*x.shape[:-1], channels))
    elif node.output.shape[-1:] != (channels,) or node.output.size != rows * channels:
        # Older converters spread the rows over several axes without setting the option.
        node.require_output_shape((rows, channels))
    return rows


def _with_constant_weights(node: TfliteNode, x: Tensor) -> tuple[_Product, NDArray[np.float64]]:
    """The layer, and the exact factors that its scale stands for."""
    weights, scales = weights_of(node, axes=2, channel_axis=0)
    _rows(node, x, *weights.shape)
    layer = graph.Dense(**weighted_fields(node, x, weights.T, scales))
    if layer.disputed:  # Its sums were made coarser.
        return layer, np.ldexp(layer.scale.multiplier, np.subtract(layer.scale.exponent, 31))
    return layer, x.scale * scales / node.output.scale


def _with_any_weights(node: TfliteNode, x: Tensor) -> tuple[_Product, NDArray[np.float64]]:
    operand = node.settled(1, "weight tensor")
    if operand.tensor.is_constant:
        values, scales = operand.as_weights(axes=2, channel_axis=0, dtype=DType.INT16)
        weights = node.tensor(values.shape, dtype=DType.INT16, data=values)
    else:
        weights = node.quantised_input(1)
        scales = np.array([weights.scale])
    node.require_type(weights, x.model_dtype, DType.INT8)
    if len(weights.shape) != 2:
        operand.refuse(f"has shape {weights.shape}, where 2 axes are needed")
    channels, depth = weights.shape
    _rows(node, x, channels, depth)
    shape = (*node.output.shape[:-1], depth)
    if len(shape) < 2:
        operand.refuse(f"makes an output of shape {node.output.shape}, where rows are needed")
    rows = (
        x
        if x.shape == shape
        else node.prepare(graph.Reshape(**node.fields(node.tensor(shape, x), x)))
    )
    factors = x.scale * scales / node.output.scale
    scale = scale_of_sums(node, x, factors)
    layer = graph.MatrixProduct(
        transposed=True,
        bias=node.bias(channels, wide=x.dtype == DType.INT16),
        scale=of_64_bits(node, factors) if weights.dtype == DType.INT16 else scale,
        clamp=node.clamp(),
        **node.layer_fields(rows, weights),
    )
    return layer, factors


def _as_in_float64(node: TfliteNode, layer: _Product, factors: NDArray) -> Iterator[graph.Layer]:
    y = layer.output
    gains, totals = float64.coarsening(factors, y), node.tensor(y.shape, dtype=DType.INT32)
    scale = graph.Scale.of(1 / gains, round_once=True)
    yield dataclasses.replace(layer, output=totals, scale=scale, clamp=None)
    steps = float64.scaled_to_16_bits(Term.of(totals), factors * gains, y)
    yield node.formula(as_output(node, steps, layer.limits))


@reads(
    "BATCH_MATMUL",
    inputs=2,
    options="BatchMatMulOptions",
    ignores=("AsymmetricQuantizeInputs",),
    makes=(graph.MatrixProduct, graph.Dense),
)
def _batch_matmul(node: TfliteNode) -> graph.Layer:
    """Either input may be computed. A first one that is to be transposed takes a TRANSPOSE."""
    a, y, transposed = node.quantised_input(0), node.output, bool(node.options["AdjY"])
    b, scales = _second_matrix(node, transposed)
    node.require_type(b, a.model_dtype, DType.INT8)
    node.require_type(y, a.model_dtype, DType.INT32)
    if min(len(a.shape), len(b.shape)) < 2:
        node.refuse(f"has inputs of shapes {a.shape} and {b.shape}, where matrices are needed")
    if node.options["AdjX"]:
        *stack, rows, cols = range(len(a.shape))
        a = node.transposed(a, [*stack, cols, rows])
    depth, channels = b.shape[-2:][:: -1 if transposed else 1]
    if a.shape[-1] != depth:
        node.refuse(f"cannot multiply shapes {a.shape} and {(*b.shape[:-2], depth, channels)}")
    node.require_broadcast((*a.shape[:-1], 1), (*b.shape[:-2], 1, channels))

    if y.dtype == DType.INT32:  # LiteRT gives the bare sums, but rightly only of symmetric int8.
        return graph.MatrixProduct(
            scale=graph.Scale.of(1, round_once=True),
            transposed=transposed,
            disputed=a.dtype == DType.INT16 or bool(a.zero_point or b.zero_point),
            **node.layer_fields(a, b),
        )
    factor = a.scale * scales / y.scale
    scale = of_64_bits(node, factor) if a.dtype == DType.INT16 else node.scale(factor)
    disputed = scales.size > 1  # tflite-micro takes the first scale for all, and LiteRT 0.
    if b.data is None or b.size > depth * channels or b.dtype == DType.INT16:
        fields = node.layer_fields(a, b)
        return graph.MatrixProduct(scale=scale, transposed=transposed, disputed=disputed, **fields)
    weights = b.data.reshape(b.shape[-2:]).astype(np.int16) - b.zero_point
    return graph.Dense(
        weights=weights.T if transposed else weights,
        bias=np.zeros(channels, np.int32),
        scale=scale,
        disputed=disputed,
        **node.layer_fields(a),
    )


def _second_matrix(node: TfliteNode, transposed: bool) -> tuple[Tensor, NDArray[np.float64]]:
    """With its scale. A constant may have one for each of the output's columns."""
    operand = node.operand(1, "input")
    if not operand.tensor.is_constant or operand.tensor.scales.size < 2:
        b = node.quantised_input(1)
        return b, np.array([b.scale])
    axes = max(operand.tensor.shape.size, 2)
    values, scales = operand.as_weights(axes=axes, channel_axis=axes - 1 - transposed)
    return node.tensor(values.shape, data=values), scales
