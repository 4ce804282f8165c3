"""Checks that a graph means something. The compiler does so between its passes."""

import math
from collections.abc import Iterator

import numpy as np

from systolite_hdl.errors import SystoliteError

from . import graph as ir
from .tensors import DType, Tensor


class InvalidIR(SystoliteError):
    """An importer or a pass made something that the next pass would compile wrongly."""


_EIGHT_BITS = {(DType.INT8, DType.INT8)}
ARITHMETIC_TYPES: dict[type[ir.Layer], set[tuple[DType, DType]]] = {
    ir.Conv: _EIGHT_BITS,
    ir.Depthwise: _EIGHT_BITS,
    ir.Dense: _EIGHT_BITS | {(DType.INT8, DType.INT32)},
    ir.MaxPool: _EIGHT_BITS,
    ir.AveragePool: _EIGHT_BITS,
    ir.Add: _EIGHT_BITS,
    ir.Multiply: _EIGHT_BITS,
    ir.MatrixProduct: _EIGHT_BITS,
    ir.Sum: _EIGHT_BITS,
    ir.Largest: _EIGHT_BITS,
    ir.Lookup: _EIGHT_BITS,
}
"""For each layer that the core computes, the types of its inputs and output that have a meaning."""


def verify_graph(graph: ir.Graph) -> None:
    """Raises :class:`InvalidIR` at the first fault."""
    known = set(graph.inputs)

    def exists(tensor: Tensor) -> bool:
        return tensor in known or tensor.is_constant or tensor.is_state

    for number, layer in enumerate(graph.layers):
        faults = [f"reads {t.name!r} before it is made" for t in layer.inputs if not exists(t)]
        if layer.output in known and not layer.output.is_state:
            faults.append(f"makes {layer.output.name!r} a second time")
        if fault := next(iter(faults), None) or next(_faults(layer), None):
            raise InvalidIR(f"operator {number} ({layer.op} {layer.name!r}) {fault}.")
        if not isinstance(layer, ir.Folded):
            known.add(layer.output)
    for tensor in graph.outputs:
        if not exists(tensor):
            raise InvalidIR(f"nothing makes the output {tensor.name!r}.")


def _faults(layer: ir.Layer) -> Iterator[str]:
    for tensor in (*layer.inputs, layer.output):
        for value in (each for each in (tensor.data, tensor.initial) if each is not None):
            if (value.size, value.dtype) != (tensor.size, tensor.dtype):
                yield f"has {tensor.name!r}, whose value is not {tensor.dtype} {tensor.shape}"
    if types := ARITHMETIC_TYPES.get(type(layer)):
        for tensor in layer.inputs:
            if (tensor.dtype, layer.output.dtype) not in types:
                yield f"makes {layer.output.dtype} from {tensor.dtype}, which the core cannot do"
        low, high = layer.output.dtype.limits
        if not all(low <= limit <= high for limit in layer.limits):
            yield f"clamps to {layer.limits}, which {layer.output.dtype} cannot hold"
    elif isinstance(layer, ir.Reshape | ir.Rearrange):
        if any(tensor.dtype != layer.output.dtype for tensor in layer.inputs):
            yield f"moves values into {layer.output.dtype} from another type"
    if not _shapes_agree(layer):
        shapes = " and ".join(str(tensor.shape) for tensor in layer.inputs)
        yield f"cannot make the shape {layer.output.shape} from {shapes}"


def _shapes_agree(layer: ir.Layer) -> bool:
    if isinstance(layer, ir.Folded) or not layer.inputs:
        return True
    x, y = layer.inputs[0], layer.output
    match layer:
        case ir.Dense():
            depth, channels = layer.weights.shape
            return x.size % depth == 0 and x.size // depth * channels == y.size
        case ir.Conv():
            tall, wide, depth, channels = layer.weights.shape
            groups, left = divmod(x.shape[-1], depth)
            is_even = not left and channels == y.shape[-1] and channels % groups == 0
            return is_even and _are_images(x, y) and layer.window.kernel == (tall, wide)
        case ir.Depthwise():
            is_even = layer.weights.shape == (*layer.window.kernel, y.shape[-1])
            return is_even and _are_images(x, y) and y.shape[-1] % x.shape[-1] == 0
        case ir.MaxPool() | ir.AveragePool():
            return _are_images(x, y) and x.shape[-1] == y.shape[-1]
        case ir.Add() | ir.Multiply():
            return all(_broadcasts(tensor.shape, y.shape) for tensor in layer.inputs)
        case ir.MatrixProduct():
            b = layer.inputs[1]
            is_stack = all(_broadcasts(t.shape[:-2], y.shape[:-2]) for t in layer.inputs)
            return is_stack and (*x.shape[-2:], b.shape[-1]) == (
                y.shape[-2],
                b.shape[-2],
                y.shape[-1],
            )
        case ir.Reduction():
            return x.size == y.size * layer.count and y.size % layer.inner == 0
        case ir.Lookup():
            return x.size == y.size and layer.table.shape == x.dtype.codes().shape
        case ir.Reshape():
            return x.size == y.size
        case ir.Rearrange():
            return all(
                piece.taken.shape == piece.put.shape
                and _lies_in(piece.taken.span, layer.inputs[piece.source])
                and _lies_in(piece.put.span, y)
                for piece in layer.pieces
                if piece.put.size
            )
        case _:
            return True  # The host's kernels check their own.


def _are_images(x: Tensor, y: Tensor) -> bool:
    """As many of them in each."""
    ranks = len(x.shape), len(y.shape)
    return min(ranks) >= 3 and math.prod(x.shape[:-3]) == math.prod(y.shape[:-3])


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    try:
        return math.prod(np.broadcast_shapes(shape, to)) == math.prod(to)
    except ValueError:
        return False


def _lies_in(span: range, tensor: Tensor) -> bool:
    return span.start >= 0 and span.stop <= tensor.size
