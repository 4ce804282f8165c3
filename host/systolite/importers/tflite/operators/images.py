"""Operators that change an image's size: resizes, and shuffles of its blocks."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.fixed_point import round_half_away
from systolite.ir.tensors import DType
from systolite.ir.views import Piece

from ..node import TfliteNode, reads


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


@reads("RESIZE_BILINEAR", inputs=2, options="ResizeBilinearOptions", makes=(graph.ResizeBilinear,))
def _resize_bilinear(node: TfliteNode) -> graph.Layer:
    x, _ = node.resized(node.moved_input())
    node.require_type(x, *recipes.QUANTISED, DType.UINT8, DType.FLOAT32)
    corners, half = node.options["AlignCorners"], node.options["HalfPixelCenters"]
    if corners and half:
        node.refuse("sets both AlignCorners and HalfPixelCenters")
    return graph.ResizeBilinear(align_corners=corners, half_pixel=half, **node.layer_fields(x))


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
