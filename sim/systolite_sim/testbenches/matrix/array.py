"""The bare array. The testbench does the skewing, so it shows the timing of every port."""

import numpy as np

from systolite_hdl.matrix.cells import Cell
from systolite_hdl.matrix.multiplier import HalfInLuts, LutMultiplier
from systolite_hdl.matrix.tiles import array_for

from ..kit.bench import Bench, testbench

DESIGN = array_for
VARIANTS = {
    "4x2": {"rows": 4, "cols": 2, "taps": 3},
    "2x4": {"rows": 2, "cols": 4, "cell": Cell(multiplier=LutMultiplier)},
    "tall-tiles": {"rows": 32, "cols": 2, "taps": 3, "cell": Cell(multiplier=HalfInLuts)},
    "wide-tiles": {"rows": 2, "cols": 32, "taps": 2, "cell": Cell(multiplier=LutMultiplier)},
}
TILES = 6


@testbench(cycles=600)
async def multiplies_while_the_next_tile_loads(bench: Bench) -> None:
    """Each tile takes ``2 * rows`` cycles: its weights shift in while the one before is in use."""
    random, rows, cols = bench.random, bench.argument("rows"), bench.argument("cols")
    taps = bench.argument("taps", default=0)
    length = (TILES + 2) * 2 * rows + cols
    # Every port, in every cycle. What is not set below is junk that must do no harm.
    a, weights = random.signed(8, length, rows), random.signed(8, length, cols)
    tap_value, tap_use = (
        random.signed(8, length, rows, cols),
        random.octets(length, rows, cols) < 80,
    )
    shift, swap = np.zeros(length, int), np.zeros(length, int)
    sums: list[dict[int, int]] = [{} for _ in range(length)]

    for number in range(TILES):
        start, tile = 2 * rows * number, random.signed(8, rows, cols)
        if number == 0:  # The largest sums that there can be.
            tile[:], a[: 3 * rows], tap_value[: 3 * rows] = -128, -128, -128
        shift[start : start + rows] = (1 << rows) - 1
        for row in range(rows):
            swap[start + rows + row] |= 1 << row
        for col in range(cols):
            weights[start + col : start + col + rows, col] = tile[::-1, col]
        for t in range(start + rows + 1, start + 3 * rows + 1):
            vector = [a[t + row, row] for row in range(rows)]
            for col in range(cols):
                for row in range(taps):
                    if tap_use[t + row + col, row, col]:
                        vector[row] = tap_value[t + row + col, row, col]
                sums[t + rows + col][col] = int(vector @ tile[:, col])

    for t in range(length):
        bench.set(a=a[t], weights=weights[t], shift=shift[t], swap=swap[t])
        if taps:
            cells = np.stack([tap_value[t, :taps], tap_use[t, :taps]], axis=-1)
            bench.set(taps=[[{"value": v, "use": u} for v, u in row] for row in cells])
        await bench.tick()
        bench.expect(sums=sums[t])
