"""Both matrix units: products, depthwise filters, its latency and the cost of a tile."""

from typing import NamedTuple

import numpy as np

from systolite_hdl.matrix.cells import Cell
from systolite_hdl.matrix.matrix_unit import MatrixUnit
from systolite_hdl.matrix.multiplier import LutMultiplier
from systolite_hdl.matrix.taps import neighbours_for
from systolite_hdl.matrix.variants.tree_unit import TreeUnit
from systolite_hdl.spec.isa import STENCIL_TAPS

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.reference import Item
from ..kit.streams import Source


def matrix_unit(*, rows: int, cols: int, taps: int, cell: Cell, tree: bool = False) -> MatrixUnit:
    return (TreeUnit if tree else MatrixUnit)(rows=rows, cols=cols, taps=taps, cell=cell)


DESIGN = matrix_unit
VARIANTS = {
    "4x2": {"rows": 4, "cols": 2, "taps": 3, "cell": Cell(product_cycles=1)},
    "2x4": {"rows": 2, "cols": 4, "taps": 2, "cell": Cell()},
    "15x3": {"rows": 15, "cols": 3, "taps": 15, "cell": Cell(product_cycles=2)},
    "tree-15x2": {"tree": True, "rows": 15, "cols": 2, "taps": 15, "cell": Cell()},
    "tree-5x2": {"tree": True, "rows": 5, "cols": 2, "taps": 3, "cell": Cell(product_cycles=2)},
    "tree-2x4": {
        "tree": True,
        "rows": 2,
        "cols": 4,
        "taps": 2,
        "cell": Cell(multiplier=LutMultiplier),
    },
}


class Load(NamedTuple):
    depth: int
    batches: tuple[int, ...]
    """The vectors for one plain tile, or for each half of a packed one."""
    depthwise: bool = False


def _filtered(side_by_side: list[np.ndarray], weights: np.ndarray) -> np.ndarray | None:
    """The depthwise sums for the latest of those vectors, if enough have come before it."""
    taps = STENCIL_TAPS[: len(weights)]
    if len(side_by_side) <= max(age for _, age in taps):
        return None
    return (np.array([side_by_side[-1 - age][n] for n, age in taps]) * weights).sum(0)


def stream(bench: Bench, loads: list[Load]) -> tuple[Source[Item], Source[Item]]:
    """Starts the vectors and weights for some loads, and expects each product on time."""
    random, rows, cols = bench.random, bench.argument("rows"), bench.argument("cols")
    vectors, weight_rows, products = [], [], []
    side_by_side: list[np.ndarray] = []
    more = neighbours_for(bench.argument("taps")) - 1
    for depth, batches, depthwise in loads:
        packed = len(batches) == 2
        marks = {"packed": 1} if packed else {}
        tiles = random.signed(4 if packed else 8, len(batches), depth, cols)
        stored = tiles[0] % 16 + 16 * tiles[1] if packed else tiles[0]
        for row in reversed(range(depth)):  # The top row is first here, and is sent last.
            weight_rows.append({"data": stored[row], "last": row == 0} | marks)
        for weights, count in zip(tiles, batches, strict=True):
            for number in range(count):
                data = random.signed(8, max(rows, cols))
                if not depthwise:
                    data[depth:rows] = 0
                side_by_side.append(np.vstack([data[:cols], random.signed(8, more, cols)]))
                vector = {"data": data, "swap": number == 0, "taps": depth * depthwise}
                vectors.append(vector | ({"neighbours": side_by_side[-1][1:]} if more else {}))
                products.append(
                    _filtered(side_by_side, weights) if depthwise else data[:depth] @ weights
                )

    def accepted(_: Item) -> None:
        bench.expect_at(bench.cycle + bench.latency, sums=products.pop(0))

    inputs = Source(bench, "i", vectors, then=accepted)
    weights_in = Source(bench, "weights", weight_rows)
    weights_in.pause(bench.backpressure)  # The sums cannot stall, so the two inputs are crossed.
    return inputs, weights_in


@testbench(cycles=5000, stalls=CROSSED)
async def mixed_tiles(bench: Bench) -> None:
    random, rows, taps = bench.random, bench.argument("rows"), bench.argument("taps")
    batches = (1, rows, rows + 1)
    tiles = [Load(depth, (batch,)) for depth in range(1, rows + 1) for batch in batches]
    tiles += [Load(depth, (batch,), True) for depth in range(1, taps + 1) for batch in (1, 7)]
    stream(bench, random.shuffled(tiles))
    await bench.finish()


@testbench(cycles=2000)
async def a_tile_costs_its_vectors_or_its_depth(bench: Bench) -> None:
    rows = bench.argument("rows")
    for depth in (1, rows - 1, rows):
        for batch in (1, rows, rows + 1):
            await bench.reset()
            vectors, _ = stream(bench, [Load(depth, (batch,))] * 4)
            await bench.finish()
            tile = [1] * (batch - 1) + [max(batch, depth) - batch + 1]
            vectors.check_gaps((tile * 4)[:-1])
