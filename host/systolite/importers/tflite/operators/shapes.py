"""Operators that move values and compute none. On constants they are done by the compiler."""

import itertools
from collections.abc import Iterator

import numpy as np

from systolite.importers import recipes
from systolite.importers.recipes import along
from systolite.ir import graph
from systolite.ir.fixed_point import round_half_away
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor

from ..node import QUANTISE_AGAIN, TfliteNode, reads

_MOST_PARTS = 1024


@reads("RESHAPE", "SQUEEZE", "EXPAND_DIMS", inputs=2, makes=(graph.Reshape,))
def _reshape(node: TfliteNode) -> graph.Layer:
    """Takes no cycles."""
    x = node.moved_input()  # The second input and the options only repeat the output's shape.
    if x.size != node.output.size:
        node.refuse(f"cannot turn shape {x.shape} into {node.output.shape}")
    return graph.Reshape(**node.layer_fields(x))


@reads("SHAPE", inputs=1, options="ShapeOptions", ignores=("OutType",), makes=())
def _shape(node: TfliteNode) -> graph.Layer:
    shape = np.array(node.any_input().shape)
    node.require_output_shape(shape.shape)
    return graph.Reshape(**node.layer_fields(node.tensor(shape.shape, node.output, data=shape)))


@reads("PAD", "PADV2", inputs=3, makes=(graph.Pad, graph.Rearrange))
def _pad(node: TfliteNode) -> graph.Layer:
    """Takes no cycles before a convolution."""
    x = node.moved_input()
    widths = np.reshape(node.integers(1, "widths", 2 * len(x.shape)), (-1, 2)).tolist()
    if not widths or np.min(widths) < 0:
        node.refuse(f"has widths {widths}")
    node.require_output_shape(tuple(n + sum(w) for n, w in zip(x.shape, widths, strict=True)))
    value = node.output.zero_point
    if node.has_operand(2):
        data = node.moved_input(2).data
        if data is None or data.size != 1:
            node.refuse("pads with something other than one constant")
        value = data.item()
    return recipes.pad(node.layer_fields(x), widths, value)


@reads(
    "CONCATENATION",
    inputs=_MOST_PARTS,
    options="ConcatenationOptions",
    makes=(graph.Rearrange, graph.Lookup),
)
def _concatenation(node: TfliteNode) -> Iterator[graph.Layer]:
    y, parts = node.output, []
    axis = node.axis(node.options["Axis"], len(y.shape))
    for position in range(max(len(node.operands), 1)):
        x = node.moved_input(position)
        if len(x.shape) != len(y.shape) or any(np.delete(np.subtract(x.shape, y.shape), axis)):
            node.refuse(f"cannot put shape {x.shape} into {y.shape} along axis {axis}")
        if not y.unsigned:  # Only uint8 is rescaled, and in float32.
            node.require_output_quantisation(x.scale, x.zero_point)
        elif (x.scale, x.zero_point) != (y.scale, y.zero_point):
            with np.errstate(all="ignore"):
                factor = np.float32(x.scale) * (1 / np.float32(y.scale))
                codes = DType.UINT8.codes().astype(np.float32)
                steps = codes * factor - (x.zero_point + UNSIGNED_OFFSET) * factor
            if not np.abs(steps).max() < 2**31 - 256:  # The reference's result is undefined.
                node.refuse(f"rescales by {factor:g}, which overflows 32 bits", QUANTISE_AGAIN)
            x, fields = (made := node.tensor(x.shape, y)), node.fields(made, x)
            yield recipes.lookup(fields, round_half_away(steps) + y.zero_point)
        parts.append(x)
    lengths = [part.shape[axis] for part in parts]
    node.require_output_shape((*y.shape[:axis], sum(lengths), *y.shape[axis + 1 :]))
    yield recipes.concatenate(node.layer_fields(*parts), axis, lengths)


@reads("PACK", inputs=_MOST_PARTS, options="PackOptions", makes=(graph.Rearrange,))
def _pack(node: TfliteNode) -> graph.Layer:
    parts = [node.moved_input(n) for n in range(max(len(node.operands), 1))]
    shape = parts[0].shape
    axis = node.axis(node.options["Axis"], len(shape) + 1)
    if {part.shape for part in parts} != {shape} or node.options["ValuesCount"] != len(parts):
        node.refuse("has inputs that differ in shape, or too few of them")
    node.require_output_shape((*shape[:axis], len(parts), *shape[axis:]))
    return recipes.concatenate(node.layer_fields(*parts), axis, [1] * len(parts))


def _split(
    node: TfliteNode, x: Tensor, axis: int, lengths: list[int], *, drop: bool = False
) -> Iterator[graph.Layer]:
    shapes = [(*x.shape[:axis], *[n][drop:], *x.shape[axis + 1 :]) for n in lengths]
    if sum(lengths) != x.shape[axis] or shapes != [y.shape for y in node.outputs]:
        node.refuse(f"cannot cut shape {x.shape} into {[y.shape for y in node.outputs]}")
    for y, length, stop in zip(node.outputs, lengths, itertools.accumulate(lengths), strict=True):
        fields = node.fields(y, x)
        fields["name"] = y.name
        yield recipes.view(fields, along(axis, slice(stop - length, stop)))


@reads("SPLIT", inputs=2, options="SplitOptions", ignores=("NumSplits",), makes=(graph.Rearrange,))
def _split_evenly(node: TfliteNode) -> Iterator[graph.Layer]:
    x, count = node.moved_input(1), max(len(node.outputs), 1)
    axis = node.axis(node.integers(0, "axes", 1)[0], len(x.shape))
    return _split(node, x, axis, [x.shape[axis] // count] * count)


@reads(
    "SPLIT_V", inputs=3, options="SplitVOptions", ignores=("NumSplits",), makes=(graph.Rearrange,)
)
def _split_by_sizes(node: TfliteNode) -> Iterator[graph.Layer]:
    x, sizes = node.moved_input(), node.integers(1, "sizes")
    axis = node.axis(node.integers(2, "axes", 1)[0], len(x.shape))
    return _split(node, x, axis, [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes])


@reads("UNPACK", inputs=1, options="UnpackOptions", ignores=("Num",), makes=(graph.Rearrange,))
def _unpack(node: TfliteNode) -> Iterator[graph.Layer]:
    x = node.moved_input()
    axis = node.axis(node.options["Axis"], len(x.shape))
    return _split(node, x, axis, [1] * len(node.outputs), drop=True)


def _slice(node: TfliteNode, x: Tensor, parts: list[slice], dropped: int = 0) -> graph.Layer:
    lengths = [len(range(n)[part]) for n, part in zip(x.shape, parts, strict=True)]
    shape = tuple(n for axis, n in enumerate(lengths) if n != 1 or not dropped >> axis & 1)
    node.require_output_shape(shape)
    return recipes.view(node.layer_fields(x), lambda array: array[(*parts, ...)])


@reads("SLICE", inputs=3, makes=(graph.Rearrange,))
def _plain_slice(node: TfliteNode) -> graph.Layer:
    x = node.moved_input()
    starts, sizes = (
        node.integers(n, role, len(x.shape)) for n, role in ((1, "starts"), (2, "sizes"))
    )
    if min(starts, default=0) < 0:
        node.refuse(f"starts at {starts}")
    return _slice(
        node, x, [slice(a, None if n == -1 else a + n) for a, n in zip(starts, sizes, strict=True)]
    )


@reads("STRIDED_SLICE", inputs=4, options="StridedSliceOptions", makes=(graph.Rearrange,))
def _strided_slice(node: TfliteNode) -> graph.Layer:
    """Any steps, with the begin, end and shrink masks."""
    x, options = node.moved_input(), node.options
    starts = node.integers(1, "starts")
    stops, steps = (node.integers(n, role, len(starts)) for n, role in ((2, "ends"), (3, "steps")))
    if len(starts) > len(x.shape) or not all(steps):
        node.refuse(f"has steps {steps} for shape {x.shape}")
    open_start, open_stop, shrunk = (options[f"{m}Mask"] for m in ("Begin", "End", "ShrinkAxis"))
    parts = [slice(None)] * len(x.shape)
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        start = None if open_start >> axis & 1 else start
        parts[axis] = slice(start, None if open_stop >> axis & 1 else stop, step)
        if shrunk >> axis & 1:
            parts[axis] = slice(start, (start or 0) + 1 or None)
    return _slice(node, x, parts, shrunk)


@reads("TRANSPOSE", inputs=2, makes=(graph.Transpose,))
def _transpose(node: TfliteNode) -> graph.Layer:
    """Takes no time if it moves only axes of length 1."""
    x = node.moved_input()
    axes = [node.axis(axis, len(x.shape)) for axis in node.integers(1, "axes", len(x.shape))]
    if len(set(axes)) < len(axes):
        node.refuse(f"has axes {axes}, which are no permutation")
    node.require_output_shape(tuple(x.shape[axis] for axis in axes))
    if recipes.only_reshapes(x.shape, axes):
        return graph.Reshape(**node.layer_fields(x))
    return graph.Transpose(axes=tuple(axes), **node.layer_fields(x))


@reads("GATHER", inputs=2, options="GatherOptions", makes=(graph.Gather,))
def _gather(node: TfliteNode) -> graph.Layer:
    x, indices = node.moved_input(), node.any_input(1, "indices")
    node.require_type(indices, DType.INT32, DType.INT64)
    axis = node.axis(node.options["Axis"], len(x.shape))
    node.require_output_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    if (
        indices.data is not None
        and not 0 <= indices.data.min() <= indices.data.max() < x.shape[axis]
    ):
        node.refuse(f"has indices outside an axis of length {x.shape[axis]}")
    return graph.Gather(axis=axis, **node.layer_fields(x, indices))
