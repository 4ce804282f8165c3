"""The output-stationary array: tiles of any depth, back to back or with gaps."""

import numpy as np

from systolite_hdl.matrix.multiplier import LutMultiplier
from systolite_hdl.matrix.variants.output_stationary import OutputStationaryArray
from systolite_sim.golden.arithmetic import wrap

from ..kit.bench import Bench, testbench

DESIGN = OutputStationaryArray
VARIANTS = {
    "4x2": {"rows": 4, "cols": 2},
    "2x3": {"rows": 2, "cols": 3, "product_cycles": 2, "multiplier": LutMultiplier},
}


@testbench(cycles=1500)
async def sums_tiles_in_place(bench: Bench) -> None:
    random, rows, cols = bench.random, bench.argument("rows"), bench.argument("cols")
    for depth in random.shuffled([1, rows - 1, rows, rows + 1, 20] * 10):
        a, b = random.signed(8, rows, depth), random.signed(8, depth, cols)
        addend = random.signed(32, rows, cols)
        for _ in range(max(rows - depth, 0) + random.chance(0.3)):
            bench.set(a=random.signed(8, rows), b=random.signed(8, cols), first=0, last=0)
            await bench.tick()
        for k in range(depth):
            while k and random.chance(0.1):
                bench.set(a=np.zeros(rows, int), b=random.signed(8, cols), first=0, last=0)
                await bench.tick()
            bench.set(a=a[:, k], b=b[k], first=k == 0, last=k == depth - 1)
            await bench.tick()
        for row, sums in enumerate(wrap(a @ b + addend, 32)):
            due = bench.cycle + bench.latency + row
            bench.set_at(due - 1, addend=addend[row])
            bench.expect_at(due, sums=sums)
    bench.set(last=0)
    await bench.finish()
