"""Gives each operation its mapping onto the array, and the size of its blocks."""

import bisect
import dataclasses
import math

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config

from ..blocks import NO_BLOCK_FITS, ceil_div, even_share
from ..cascades import Cascade
from ..chains import Chain, axes_of, extents
from ..operations import (
    Assembly,
    BufferProduct,
    Copy,
    Elementwise,
    Filter,
    IndexedCopy,
    Operation,
    Product,
)
from ..plan import FilterTiling, Plan, Segment, Staging, Tiling
from .copies import tile_indexed_copy
from .gaps import gaps_of, staging_in
from .joins.pixels import tile_assembly
from .mappings import mappings
from .pricing import cheapest_tiling
from .products import tile_buffer_product
from .strips import tile_cascade

_PASS_CYCLES = 40
"""Roughly what the vector unit takes to start a pass."""
_NARROWEST = 64
"""Channels in a chain's block, if fewer than would fit are taken."""


def tile(plan: Plan) -> Plan:
    def tiled(segment: Segment) -> Segment:
        chosen: list[tuple[Operation, Tiling | None]] = []
        staging: dict[Operation, Staging] = {}
        for op, gaps in zip(segment.operations, gaps_of(segment, plan.config), strict=True):
            areas = staging_in(gaps, segment.staging_bytes)
            with plan.blaming(op):
                some = _choose(op, gaps, segment.staging_in(areas), plan.config)
            chosen += some
            staging |= {each: areas for each, _ in some}
        operations = tuple(op for op, _ in chosen)
        tilings = {op: tiling for op, tiling in chosen if tiling}
        return dataclasses.replace(segment, operations=operations, tilings=tilings, staging=staging)

    return plan.with_segments(tiled)


def _choose(
    op: Operation, gaps: list[range], segment: Segment, config: Config
) -> list[tuple[Operation, Tiling | None]]:
    match op:
        case Filter():
            best = cheapest_mapping(op, segment, config)
            if any(math.isinf(tiling.cycles) for _, tiling in best):
                raise SystoliteError(NO_BLOCK_FITS)
            return list(best)
        case Cascade():
            return [(op, tile_cascade(op, segment, gaps, config))]
        case Product():
            return [(op, _tile_product(op, segment, config))]
        case BufferProduct():
            return [(op, tile_buffer_product(op, segment, config))]
        case Elementwise():
            return [(op, _tile_elementwise(op, segment, config))]
        case Chain():
            return [(op, _tile_chain(op, segment, config))]
        case Assembly():
            return [(op, tile_assembly(op, segment, config))]
        case IndexedCopy():
            return [(op, tile_indexed_copy(op, segment, config))]
        case Copy():
            return [(op, None)]  # Each transfer is as long as its room allows.
        case _:
            raise TypeError(f"no way to tile {op}")


def cheapest_mapping(
    op: Filter, segment: Segment, config: Config
) -> list[tuple[Filter, FilterTiling]]:
    options = [
        [(each, cheapest_tiling(each, segment, config)) for each in mapping]
        for mapping in mappings(op, config)
    ]
    return min(options, key=lambda option: sum(tiling.cycles for _, tiling in option))


def resident_cycles(op: Filter, config: Config) -> float:
    """Roughly those that it takes if its tensors are in the buffer."""
    return sum(tiling.cycles for _, tiling in cheapest_mapping(op, Segment.holding(op), config))


def _tile_product(op: Product, segment: Segment, config: Config) -> Tiling:
    """As many pixels as fit, and then as many column groups."""
    [source], room = op.sources, segment.staging_bytes
    reads, writes = segment.is_staged(source), segment.is_staged(op.target)
    pixel_bytes = source.shape[2] * source.value_bytes if reads and not op.depthwise else 0
    group_bytes = writes * op.target.value_bytes + (reads and op.depthwise) * source.value_bytes
    group_bytes *= config.cols
    pixels = min(op.target.shape[0], config.accumulator_rows, config.most_turns)
    if pixel_bytes + group_bytes:
        pixels = min(pixels, room // (pixel_bytes + group_bytes))
    if not pixels or op.tiles(config)[0] > config.most_turns:
        raise SystoliteError(
            "its rows are too long for this core. Raise buffer_bytes or count_bits."
        )
    groups = min(config.accumulator_rows // pixels, config.most_turns)
    if group_bytes:
        groups = min(groups, (room // pixels - pixel_bytes) // group_bytes)
    return Tiling(rows=pixels, cols=1, channels=groups * config.cols)


def _tile_elementwise(op: Elementwise, segment: Segment, config: Config) -> Tiling:
    """As many channels as fit, then as many columns, and then as many rows."""
    staged = sum(view.value_bytes for view in op.views if segment.is_staged(view))
    values = segment.staging_bytes // staged if staged else config.buffer_bytes
    height, width, channels = op.target.shape
    channels = min(channels, values)
    cols = min(width, values // channels, config.most_turns)
    rows = min(height, values // (channels * cols), config.most_turns)
    return Tiling(rows=rows, cols=cols, channels=channels)


def _tile_chain(op: Chain, segment: Segment, config: Config) -> Tiling:
    """The same order, but both the staging area and the scratch must hold a block.

    What broadcasts over rows or columns is fetched and computed once a block. So fewer channels,
    which leave room for more of those, may be quicker.
    """
    staged, slots = [view for view in op.views if segment.is_staged(view)], op.slots

    def moved(block: list[int]) -> int:
        return sum(v.value_bytes * math.prod(extents(axes_of(v.shape), block)) for v in staged)

    def largest(channels: int) -> list[int]:
        block = [1, 1, 1]

        def overflows(axis: int, length: int) -> bool:
            block[axis] = length
            held = op.table_bytes + sum(slot.nbytes(block) for slot in slots)
            return moved(block) > segment.staging_bytes or held > op.scratch.nbytes

        for axis in reversed(range(3)):
            whole = op.shape[axis]
            lengths = range(1, (channels if axis == 2 else whole) + 1)
            most = bisect.bisect(lengths, False, key=lambda n, a=axis: overflows(a, n))
            if most < (whole if axis == 2 and op.reduces else 1):
                raise SystoliteError(NO_BLOCK_FITS)
            block[axis] = even_share(whole, most)
        return block

    def cycles(block: list[int]) -> float:
        values = sum(math.prod(extents(each.axes, block)) for each in op.passes)
        work = _PASS_CYCLES * len(op.passes) + values / config.vector_lanes
        return math.prod(map(ceil_div, op.shape, block)) * (
            work + moved(block) / config.memory_rate
        )

    blocks = [largest(op.shape[2])]
    while not op.reduces and blocks[-1][2] >= 2 * _NARROWEST:
        blocks.append(largest(blocks[-1][2] // 2))
    rows, cols, channels = min(blocks, key=cycles)
    return Tiling(rows=rows, cols=cols, channels=channels)
