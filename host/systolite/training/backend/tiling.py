"""Chooses the tile in which a kernel's operands pass through the vector memory."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_sim.timing.training.bus import BURST_CYCLES

from ..kernels import (
    Buffer,
    Contract,
    Index,
    Kernel,
    Map,
    Shape,
    View,
    dense_strides,
    targets,
    temporary,
    views_read,
)
from .axes import reduced_axes, transposed_axes
from .matrix_kernel import contraction_cycles
from .placement import MEMORY
from .vector_kernels import with_spare_axis
from .vectorise import best_regions

TILE_CYCLES = 100
"""Roughly what a tile's scalar code and its kernel's start cost."""


def in_memory(views: Sequence[View]) -> list[View]:
    return [view for view in views if view.buffer is MEMORY]


def staged_axes(view: View, tile: Shape) -> list[int]:
    """Those along which a view moves within a tile, in the order in which they lie in memory."""
    strides = view.at.strides
    moving = [axis for axis, size in enumerate(tile) if size > 1 and strides[axis]]
    return sorted(moving, key=lambda axis: -abs(strides[axis]))


def staged_layout(kernel: Kernel, view: View, tile: Shape, config: TrainingConfig) -> View:
    """A tile's copy, over its ``staged_axes``. Rows of whole registers need no gaps for a map."""
    shape = [tile[axis] for axis in staged_axes(view, tile)]
    if isinstance(kernel, Map) and not transposed_axes(kernel) and shape:
        if shape[-1] % config.words == 0:
            return View(Buffer(math.prod(shape)), Index(dense_strides(shape)))
    laid = temporary(shape, config.lanes)
    return replace(laid, buffer=Buffer(laid.buffer.words + -laid.buffer.words % config.lanes))


def varies(view: View, shape: Shape, tile: Shape) -> bool:
    """Whether different tiles see different words."""
    return any(s and t < n for s, t, n in zip(view.at.strides, tile, shape, strict=True))


def choose_tile(kernel: Kernel, room: int, config: TrainingConfig) -> Shape:
    """Changes one axis at a time: until the tile fits, and then while that saves cycles."""
    views = in_memory([*views_read(kernel), *targets(kernel)])

    @functools.cache
    def words(tile: Shape) -> int:
        """What is left over of an axis is a smaller tile, but padding can make it the largest."""
        # A target that is summed in several tiles is read as well as written.
        staged = views + in_memory(targets(kernel)) * _splits_sums(kernel, tile)
        widths = ({t, n % t or t} for n, t in zip(kernel.shape, tile, strict=True))
        return max(
            sum(
                staged_layout(kernel, view, part, config).buffer.words
                * (1 + varies(view, kernel.shape, tile))
                for view in staged
            )
            for part in itertools.product(*widths)
        )

    @functools.cache
    def cycles(tile: Shape) -> float:
        return _cycles(kernel, tile, config)

    def neighbours(tile: Shape) -> list[Shape]:
        return [
            (*tile[:axis], size, *tile[axis + 1 :])
            for axis, whole in enumerate(kernel.shape)
            for size in _sizes(whole, config.lanes)
        ]

    tile = kernel.shape
    while words(tile) > room:
        shorter = [each for each in neighbours(tile) if sum(each) < sum(tile)]
        smaller = [each for each in shorter if words(each) < words(tile)] or shorter
        if not smaller:
            raise SystoliteError("it has too many operands for the vector memory.")
        tile = min(smaller, key=cycles)
    while True:
        best = min([tile, *(each for each in neighbours(tile) if words(each) <= room)], key=cycles)
        if best == tile:
            return tile
        tile = best


def _splits_sums(kernel: Kernel, tile: Shape) -> bool:
    return any(tile[axis] < kernel.shape[axis] for axis in reduced_axes(kernel))


@functools.cache
def _sizes(whole: int, lanes: int) -> list[int]:
    """Halves, quarters and so on, and near each a size that leaves nothing over."""
    found, size = [whole], whole
    while size > 1:
        unit = lanes if size > lanes else 1
        size = math.ceil(size / unit / 2) * unit
        found += [size, *[n for n in range(size, size // 2, -unit) if whole % n == 0][:1]]
    return list(dict.fromkeys(found))


def _cycles(kernel: Kernel, tile: Shape, config: TrainingConfig) -> float:
    """The first tile's loads and the last one's stores, and between them the busiest resource."""

    def moving(views: Sequence[View], *, every_tile: bool = False) -> float:
        total = 0.0
        for view in in_memory(views):
            if not every_tile or varies(view, kernel.shape, tile):
                axes = staged_axes(view, tile)
                row = tile[axes[-1]] if axes and abs(view.at.strides[axes[-1]]) == 1 else 1
                rows = math.prod(tile[axis] for axis in axes) / row
                total += rows * max(4 * row / config.bus_bytes + 1, BURST_CYCLES)
        return total

    part = replace(kernel, shape=tile)
    if isinstance(part, Contract):
        work = contraction_cycles(part, config)
    else:
        work = best_regions(with_spare_axis(part), config)[1]
    reads, writes = views_read(kernel), targets(kernel)
    rewritten = moving(writes) * _splits_sums(kernel, tile)
    each = (
        max(work, moving(reads, every_tile=True), moving(writes, every_tile=True)) + 2 * rewritten
    )
    count = math.prod(math.ceil(n / t) for n, t in zip(kernel.shape, tile, strict=True))
    uneven = any(n % t for n, t in zip(kernel.shape, tile, strict=True))
    ends = (moving(reads) + moving(writes)) * (1 + uneven)
    return ends + count * TILE_CYCLES + (work if count == 1 else each * kernel.size / part.size)
