"""The int4 matrix unit: packed tiles among plain ones, and what a packed one costs."""

from systolite_hdl.matrix.multiplier import HalfInLuts
from systolite_hdl.matrix.variants.int4_weights import Int4Cell, Int4MatrixUnit

from ..kit.bench import CROSSED, Bench, testbench
from .matrix_unit import Load, stream

DESIGN = Int4MatrixUnit
VARIANTS = {
    "4x2": {"rows": 4, "cols": 2, "taps": 3, "cell": Int4Cell(product_cycles=2)},
    "lut-2x4": {"rows": 2, "cols": 4, "taps": 2, "cell": Int4Cell(multiplier=HalfInLuts)},
}


@testbench(cycles=2000, stalls=CROSSED)
async def packed_and_plain_tiles(bench: Bench) -> None:
    random, rows, taps = bench.random, bench.argument("rows"), bench.argument("taps")
    batches = [(1,), (rows + 1,), (1, 1), (1, rows), (rows + 1, 1)]
    loads = [Load(depth, each) for depth in range(1, rows + 1) for each in batches]
    loads += [Load(depth, each, True) for depth in range(1, taps + 1) for each in batches[1:4]]
    stream(bench, random.shuffled(loads))
    await bench.finish()


@testbench(cycles=2000)
async def a_load_costs_all_its_vectors_or_its_depth(bench: Bench) -> None:
    rows = bench.argument("rows")
    for depth in (1, rows - 1, rows):
        for batch in (1, rows, rows + 1):
            for tiles in (1, 2):
                await bench.reset()
                vectors, _ = stream(bench, [Load(depth, (batch,) * tiles)] * 3)
                await bench.finish()
                count = batch * tiles
                gaps = [1] * (count - 1) + [max(count, depth) - count + 1]
                vectors.check_gaps((gaps * 3)[:-1])
