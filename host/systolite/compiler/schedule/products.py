"""Chooses the blocks that a product of two buffered matrices is cut into."""

import numpy as np

from systolite_hdl.errors import SystoliteError
from systolite_hdl.inference.accumulators import REUSE_CYCLES
from systolite_hdl.inference.matrix_reader import reads_for_tile
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import CHANNEL_ROWS

from ..blocks import NO_BLOCK_FITS, Numbers, ceil_div, even_share
from ..operations import BufferProduct
from ..plan import ProductTiling, Segment
from .pricing import BLOCK_CYCLES, RUN_CYCLES

START_CYCLES = 25
"""Roughly from the end of one `read_matrix` to the first weights of the next."""


def tile_buffer_product(op: BufferProduct, segment: Segment, config: Config) -> ProductTiling:
    (a, b), most = op.sources, config.most_turns
    height, _, channels = op.target.shape
    group = config.cols // b.value_bytes
    options = [
        _shares(height, 1, min(config.accumulator_rows // a.value_bytes, most)),
        _shares(channels, group, most),
        _shares(a.shape[2], config.rows, most),
    ]
    grid = np.meshgrid(
        *(np.array(each, np.float64) for each in options), indexing="ij", sparse=True
    )
    cycles = _price(op, segment, config, *grid)
    if np.isinf(cycles.min()):
        raise SystoliteError(NO_BLOCK_FITS)
    place = np.unravel_index(cycles.argmin(), cycles.shape)
    rows, channels, depth = (each[n] for each, n in zip(options, place, strict=True))
    return ProductTiling(rows=rows, cols=1, channels=channels, depth=depth)


def _shares(whole: int, unit: int, most_units: int) -> list[int]:
    """Sizes in whole units, largest first, that leave no tiny last block."""
    units = ceil_div(whole, unit)
    limits = {round(min(units, most_units) * 0.8**step) for step in range(50)} - {0}
    sizes = {min(even_share(units, limit) * unit, whole) for limit in limits}
    return sorted(sizes, reverse=True)


def _price(
    op: BufferProduct,
    segment: Segment,
    config: Config,
    rows: Numbers,
    channels: Numbers,
    depth: Numbers,
) -> Numbers:
    """Rough cycles for each choice: those of the busiest unit, or infinity if it cannot fit."""
    (a, b), y = op.sources, op.target
    down, across = np.ceil(y.shape[0] / rows), np.ceil(y.shape[2] / channels)
    parts, vectors = np.ceil(a.shape[2] / depth), rows * a.value_bytes
    groups = np.ceil(channels * b.value_bytes / config.cols)
    all_groups = ceil_div(y.shape[2] * b.value_bytes, config.cols)

    staged, bus = np.zeros(1), list[Numbers]()
    # An operand that is the same for block after block is loaded once into each staging area.
    for view, (runs, length), blocks in (
        (a, (rows, depth), down * np.where(parts > 1, across * parts, np.minimum(across, 2))),
        (
            b,
            (channels, depth) if op.transposed else (depth, channels),
            np.where(across * parts > 1, across * parts * down, np.minimum(down, 2)),
        ),
        (y, (rows, channels), down * across),
    ):
        size = runs * length * view.value_bytes * segment.is_staged(view)
        gaps = runs * (length < view.strides.steps[0]) * segment.is_staged(view)
        staged = staged + size
        bus.append(blocks * (size / config.memory_rate + RUN_CYCLES * gaps))
    loads, store = bus[0] + bus[1] + down * all_groups * CHANNEL_ROWS, bus[2]

    # Vectors, weights and stores all come through the buffer's one read port.
    reads = reads_for_tile(config, transposed=op.transposed)
    tile = np.maximum(vectors + reads, max(config.rows, REUSE_CYCLES))
    stored = y.shape[0] * (y.shape[2] * y.value_bytes / config.memory_rate + across)
    tiles = down * all_groups * ceil_div(a.shape[2], config.rows)
    port = tiles * tile + stored * segment.is_staged(y)
    activation = down * across * (rows * np.ceil(channels / config.lanes) + groups * CHANNEL_ROWS)
    blocks = down * across * parts
    cycles = np.maximum(np.maximum(port, loads), np.maximum(store, activation))
    cycles = cycles + blocks * np.where(vectors < START_CYCLES, BLOCK_CYCLES + START_CYCLES, 10)
    # Less traffic is worth a little anyway, and the first load and last store may stand alone.
    cycles = cycles + 0.05 * loads + 0.5 * sum(bus) / blocks

    fits = vectors * np.where(parts > 1, groups, 1) <= config.accumulator_rows
    return np.where(fits & (staged <= segment.staging_bytes), cycles, np.inf)
