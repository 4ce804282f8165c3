"""Operators that move values and compute none. On constants they are done by the compiler."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from systolite.importers import recipes
from systolite.importers.recipes import along
from systolite.ir import graph
from systolite.ir.fixed_point import round_half_away
from systolite.ir.graph import Tensor

from ..node import QUANTISE_AGAIN, Node
from .registry import reads

_MOST_PARTS = 1024


def _input(node: Node, position: int = 0) -> Tensor:
    tensor = node.any_input(position)
    node.require_output_type(tensor)
    return tensor


@reads("RESHAPE", "SQUEEZE", "EXPAND_DIMS", inputs=2)
def _reshape(node: Node) -> graph.Layer:
    """Takes no cycles."""
    x = _input(node)  # The second input and the options only repeat the output's shape.
    if x.size != node.output.size:
        node.refuse(f"cannot turn shape {x.shape} into {node.output.shape}")
    return graph.Reshape(**node.layer_fields(x))


@reads("SHAPE", inputs=1, options="ShapeOptions", ignores=("OutType",), where="compiler")
def _shape(node: Node) -> graph.Layer:
    shape = np.array(node.any_input().shape)
    node.require_output_shape(shape.shape)
    return graph.Reshape(**node.layer_fields(node.temporary(shape.shape, data=shape)))


@reads("PAD", "PADV2", inputs=3)
def _pad(node: Node) -> graph.Layer:
    """Takes no cycles before a convolution."""
    x = _input(node)
    widths = np.reshape(node.integers(1, "widths", 2 * len(x.shape)), (-1, 2)).tolist()
    if not widths or np.min(widths) < 0:
        node.refuse(f"has widths {widths}")
    node.require_output_shape(tuple(n + sum(w) for n, w in zip(x.shape, widths, strict=True)))
    value = node.output.zero_point
    if node.has_operand(2):
        data = _input(node, 2).data
        if data is None or data.size != 1:
            node.refuse("pads with something other than one constant")
        value = data.item()
    return recipes.pad(node.layer_fields(x), widths, value)


@reads("CONCATENATION", inputs=_MOST_PARTS, options="ConcatenationOptions")
def _concatenation(node: Node) -> Iterator[graph.Layer]:
    y, parts = node.output, []
    axis = node.axis(node.options["Axis"], len(y.shape))
    for position in range(max(node.operator.inputs.size, 1)):
        x = _input(node, position)
        if len(x.shape) != len(y.shape) or any(np.delete(np.subtract(x.shape, y.shape), axis)):
            node.refuse(f"cannot put shape {x.shape} into {y.shape} along axis {axis}")
        if not y.unsigned:  # Only uint8 is rescaled, and in float32.
            node.require_output_quantisation(x.scale, x.zero_point)
        elif (x.scale, x.zero_point) != (y.scale, y.zero_point):
            with np.errstate(all="ignore"):
                factor = np.float32(x.scale) * (1 / np.float32(y.scale))
                steps = np.arange(256, dtype=np.float32) * factor - (x.zero_point + 128) * factor
            if not np.abs(steps).max() < 2**31 - 256:  # The reference's result is undefined.
                node.refuse(f"rescales by {factor:g}, which overflows 32 bits", QUANTISE_AGAIN)
            fields = node.layer_fields(x, output=(x := node.temporary(x.shape)))
            yield recipes.lookup(fields, round_half_away(steps) + y.zero_point)
        parts.append(x)
    lengths = [part.shape[axis] for part in parts]
    node.require_output_shape((*y.shape[:axis], sum(lengths), *y.shape[axis + 1 :]))
    yield recipes.concatenate(node.layer_fields(*parts), axis, lengths)


@reads("PACK", inputs=_MOST_PARTS, options="PackOptions")
def _pack(node: Node) -> graph.Layer:
    parts = [_input(node, n) for n in range(max(node.operator.inputs.size, 1))]
    shape = parts[0].shape
    axis = node.axis(node.options["Axis"], len(shape) + 1)
    if {part.shape for part in parts} != {shape} or node.options["ValuesCount"] != len(parts):
        node.refuse("has inputs that differ in shape, or too few of them")
    node.require_output_shape((*shape[:axis], len(parts), *shape[axis:]))
    return recipes.concatenate(node.layer_fields(*parts), axis, [1] * len(parts))


def _split(
    node: Node, x: Tensor, axis: int, lengths: list[int], *, drop: bool = False
) -> Iterator[graph.Layer]:
    shapes = [(*x.shape[:axis], *[n][drop:], *x.shape[axis + 1 :]) for n in lengths]
    if sum(lengths) != x.shape[axis] or shapes != [y.shape for y in node.outputs]:
        node.refuse(f"cannot cut shape {x.shape} into {[y.shape for y in node.outputs]}")
    for y, length, stop in zip(node.outputs, lengths, itertools.accumulate(lengths), strict=True):
        fields = node.layer_fields(x, output=y) | {"name": y.name}
        yield recipes.view(fields, along(axis, slice(stop - length, stop)))


@reads("SPLIT", inputs=2, options="SplitOptions", ignores=("NumSplits",))
def _split_evenly(node: Node) -> Iterator[graph.Layer]:
    x, count = _input(node, 1), max(len(node.outputs), 1)
    axis = node.axis(node.integers(0, "axes", 1)[0], len(x.shape))
    return _split(node, x, axis, [x.shape[axis] // count] * count)


@reads("SPLIT_V", inputs=3, options="SplitVOptions", ignores=("NumSplits",))
def _split_by_sizes(node: Node) -> Iterator[graph.Layer]:
    x, sizes = _input(node), node.integers(1, "sizes")
    axis = node.axis(node.integers(2, "axes", 1)[0], len(x.shape))
    return _split(node, x, axis, [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes])


@reads("UNPACK", inputs=1, options="UnpackOptions", ignores=("Num",))
def _unpack(node: Node) -> Iterator[graph.Layer]:
    x = _input(node)
    axis = node.axis(node.options["Axis"], len(x.shape))
    return _split(node, x, axis, [1] * len(node.outputs), drop=True)


def _slice(node: Node, x: Tensor, parts: list[slice], dropped: int = 0) -> graph.Layer:
    lengths = [len(range(n)[part]) for n, part in zip(x.shape, parts, strict=True)]
    shape = tuple(n for axis, n in enumerate(lengths) if n != 1 or not dropped >> axis & 1)
    node.require_output_shape(shape)
    return recipes.view(node.layer_fields(x), lambda array: array[(*parts, ...)])


@reads("SLICE", inputs=3)
def _plain_slice(node: Node) -> graph.Layer:
    x = _input(node)
    starts, sizes = (
        node.integers(n, role, len(x.shape)) for n, role in ((1, "starts"), (2, "sizes"))
    )
    if min(starts, default=0) < 0:
        node.refuse(f"starts at {starts}")
    return _slice(
        node, x, [slice(a, None if n == -1 else a + n) for a, n in zip(starts, sizes, strict=True)]
    )


@reads("STRIDED_SLICE", inputs=4, options="StridedSliceOptions")
def _strided_slice(node: Node) -> graph.Layer:
    """Any steps, with the begin, end and shrink masks."""
    x, options = _input(node), node.options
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


@reads("RESIZE_NEAREST_NEIGHBOR", inputs=2, options="ResizeNearestNeighborOptions")
def _resize_nearest(node: Node) -> Iterator[graph.Layer]:
    x, size = node.resized(_input(node))
    corners, half = node.options["AlignCorners"], np.float32(node.options["HalfPixelCenters"] / 2)

    def indices(old: int, new: int) -> np.ndarray:
        less = corners and new > 1
        places = (np.arange(new, dtype=np.float32) + half) * (
            np.float32(old - less) / np.float32(new - less)
        )
        return np.minimum(round_half_away(places) if corners else places, old - 1).astype(np.intp)

    return recipes.take(node.layer_fields(x), {n: indices(x.shape[n], size[n - 1]) for n in (2, 1)})


@reads("DEPTH_TO_SPACE", inputs=1, options="DepthToSpaceOptions")
@reads("SPACE_TO_DEPTH", inputs=1, options="SpaceToDepthOptions")
def _shuffle_blocks(node: Node) -> graph.Layer:
    x, y, block = _input(node), node.output, node.options["BlockSize"]
    deep, flat = (x, y) if node.operator.op == "DEPTH_TO_SPACE" else (y, x)
    if len(deep.shape) != 4 or block < 1 or deep.size != flat.size:
        node.refuse(f"cannot turn shape {x.shape} into {y.shape} in blocks of {block}")
    items, rows, cols, channels = deep.shape
    if flat.shape != (items, rows * block, cols * block, channels // block**2):
        node.refuse(f"cannot turn shape {x.shape} into {y.shape} in blocks of {block}")
    views = {
        deep: lambda a: a.reshape(items, rows, cols, block, -1).swapaxes(2, 3),
        flat: lambda a: a.reshape(items, rows, block, cols, -1),
    }
    return graph.Rearrange(
        pieces=(graph.Piece.between(x, y, views[x], views[y]),), **node.layer_fields(x)
    )


@reads("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", inputs=3)
def _shuffle_batch(node: Node) -> Iterator[graph.Layer]:
    """Keras puts these around a dilated Conv1D."""
    x, y, blocks = _input(node), node.output, node.integers(1, "block sizes")
    margins = np.reshape(node.integers(2, "margins", 2 * len(blocks)), (-1, 2)).tolist()
    gathers = node.operator.op == "BATCH_TO_SPACE_ND"
    image, phases = (y, x) if gathers else (x, y)
    mismatch = f"cannot turn shape {x.shape} into {y.shape} in blocks of {blocks}"
    if len(blocks) not in (1, 2) or {len(x.shape), len(y.shape)} != {len(blocks) + 2}:
        node.refuse(mismatch)
    items, *sizes, channels = image.shape
    padded = [size + sum(margin) for size, margin in zip(sizes, margins, strict=True)]
    pairs = list(zip(phases.shape[1:-1], blocks, strict=True))
    if (
        np.min(margins) < 0
        or padded != [size * block for size, block in pairs]
        or phases.shape[:: len(blocks) + 1] != (items * math.prod(blocks), channels)
    ):
        node.refuse(mismatch)

    whole = dataclasses.replace(y, shape=(items, *padded, channels))
    places = range(2, 2 * len(blocks) + 1, 2)
    views = {
        whole: lambda a: np.moveaxis(
            a.reshape(items, *itertools.chain(*pairs), channels), places, range(len(blocks))
        ),
        phases: lambda a: a.reshape(*blocks, items, *phases.shape[1:]),
    }
    source, target = (x, whole) if gathers else (whole, y)
    if not gathers:
        widths = [(0, 0), *margins, (0, 0)]
        yield recipes.pad(node.layer_fields(x, output=whole), widths, y.zero_point)
    piece = graph.Piece.between(source, target, views[source], views[target])
    yield graph.Rearrange(pieces=(piece,), **node.layer_fields(source, output=target))
    if gathers:
        inside = [slice(first, first + n) for (first, _), n in zip(margins, sizes, strict=True)]
        yield recipes.view(node.layer_fields(whole), lambda array: array[:, *inside])
