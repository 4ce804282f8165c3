"""Operators that change an image's size: resizes, and shuffles of its blocks."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterator

import numpy as np

from systolite.importers import recipes
from systolite.importers.formulas.blend import Taps, picked, rounded_blend
from systolite.ir import graph
from systolite.ir.fixed_point import round_half_away
from systolite.ir.formula import Rounding, Term
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from systolite.ir.views import Piece
from systolite.runtime.host_kernels.images import (
    PLACE_BITS,
    Neighbours,
    fixed_places,
    float_neighbours,
)

from ..formulas.float32 import Float32
from ..node import TfliteNode, reads

_EXACT_BITS = 14
"""With no more than these in a pixel's two weights, float32 blends bytes with no rounding."""


@reads(
    "RESIZE_NEAREST_NEIGHBOR",
    inputs=2,
    options="ResizeNearestNeighborOptions",
    makes=(graph.Rearrange,),
)
def _resize_nearest(node: TfliteNode) -> Iterator[graph.Layer]:
    x, size = node.resized(node.moved_input())
    corners, half = node.options["AlignCorners"], np.float32(node.options["HalfPixelCenters"] / 2)

    def indices(old: int, new: int) -> np.ndarray:
        less = corners and new > 1
        places = (np.arange(new, dtype=np.float32) + half) * (
            np.float32(old - less) / np.float32(new - less)
        )
        return np.minimum(round_half_away(places) if corners else places, old - 1).astype(np.intp)

    return recipes.take(node.layer_fields(x), {n: indices(x.shape[n], size[n - 1]) for n in (2, 1)})


@reads(
    "RESIZE_BILINEAR",
    inputs=2,
    options="ResizeBilinearOptions",
    makes=(graph.Rearrange, graph.Upsample, graph.Formula, graph.ResizeBilinear),
)
def _resize_bilinear(node: TfliteNode) -> Iterator[graph.Layer]:
    """The host takes float32. uint8 is slow unless its weights are fractions such as 3/16."""
    (x, size), y = node.resized(node.moved_input()), node.output
    node.require_type(x, *recipes.QUANTISED, DType.UINT8, DType.FLOAT32)
    corners, half = node.options["AlignCorners"], node.options["HalfPixelCenters"]
    if corners and half:
        node.refuse("sets both AlignCorners and HalfPixelCenters")
    if x.shape == y.shape:
        yield graph.Reshape(**node.layer_fields(x))
    elif x.dtype == DType.FLOAT32:
        yield graph.ResizeBilinear(align_corners=corners, half_pixel=half, **node.layer_fields(x))
    elif x.shape[1:3] == (1, 1):
        yield recipes.view(node.layer_fields(x), lambda pixel: np.broadcast_to(pixel, y.shape))
    else:
        axes = [(old, new, corners, half) for old, new in zip(x.shape[1:3], size, strict=True)]
        if x.unsigned:
            _blend_in_float32(node, x, *(float_neighbours(*axis) for axis in axes))
        else:
            rows, cols = (Taps.at(fixed_places(*axis), PLACE_BITS, axis[0]) for axis in axes)
            rounded_blend(node, x, rows, cols, y, Rounding.TIES_AWAY)


def _blend_in_float32(node: TfliteNode, x: Tensor, rows: Neighbours, cols: Neighbours) -> None:
    """As the reference does uint8. Whole numbers do the same, if float32 has no need to round."""
    bits = [_fraction_bits(rows), _fraction_bits(cols)]
    if sum(bits) <= _EXACT_BITS:
        down, across = (
            Taps.at((low << n) + np.ldexp(weight, n).astype(np.int64), n, length)
            for ((low, _), (_, weight)), n, length in zip(
                (rows, cols), bits, x.shape[1:3], strict=True
            )
        )
        rounded_blend(node, x, down, across, node.output, Rounding.TIES_UP)
        return
    corners = picked(node, x, *(np.concatenate([at for at, _ in axis]) for axis in (rows, cols)))
    items, height, width, channels = node.output.shape
    terms = []
    for col, row in itertools.product(range(2), repeat=2):
        pixels = Term.of(
            corners,
            lambda image, row=row, col=col: image.reshape(items, 2, height, 2, width, channels)[
                :, row, :, col
            ],
        )
        weights = rows[row][1][:, None, None], cols[col][1][:, None]
        factors = Float32.of(pixels + UNSIGNED_OFFSET), *map(Float32.constant, weights)
        terms.append(functools.reduce(operator.mul, factors))
    total = functools.reduce(operator.add, terms) + Float32.constant(np.float32(0.5))
    node.emit(node.formula(total.floor() - UNSIGNED_OFFSET))


def _fraction_bits(axis: Neighbours) -> int:
    """How many the weights have after the point."""
    _, weights = axis[1]
    return max(weight.as_integer_ratio()[1] for weight in weights.tolist()).bit_length() - 1


@reads("DEPTH_TO_SPACE", inputs=1, options="DepthToSpaceOptions", makes=(graph.Rearrange,))
@reads("SPACE_TO_DEPTH", inputs=1, options="SpaceToDepthOptions", makes=(graph.Rearrange,))
def _shuffle_blocks(node: TfliteNode) -> graph.Layer:
    x, y, block = node.moved_input(), node.output, node.options["BlockSize"]
    deep, flat = (x, y) if node.op == "DEPTH_TO_SPACE" else (y, x)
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
        pieces=(Piece.between(x, y, views[x], views[y]),), **node.layer_fields(x)
    )


@reads("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", inputs=3, makes=(graph.Rearrange,))
def _shuffle_batch(node: TfliteNode) -> Iterator[graph.Layer]:
    """Keras puts these around a dilated Conv1D."""
    x, y, blocks = node.moved_input(), node.output, node.integers(1, "block sizes")
    margins = np.reshape(node.integers(2, "margins", 2 * len(blocks)), (-1, 2)).tolist()
    gathers = node.op == "BATCH_TO_SPACE_ND"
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
        yield recipes.pad(node.fields(whole, x), widths, y.zero_point)
    piece = Piece.between(source, target, views[source], views[target])
    yield graph.Rearrange(pieces=(piece,), **node.fields(target, source))
    if gathers:
        inside = [slice(first, first + n) for (first, _), n in zip(margins, sizes, strict=True)]
        yield recipes.view(node.layer_fields(whole), lambda array: array[:, *inside])
