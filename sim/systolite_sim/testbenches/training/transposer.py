"""The transposer: fills, empties and pauses in any order."""

import numpy as np

from systolite_hdl.training.cross_lane import Transposer

from ..kit.bench import Bench, testbench

LANES, SUBLANES = 8, 2
DESIGN = Transposer
VARIANTS = {"8x2": {"lanes": LANES, "sublanes": SUBLANES}}


@testbench(cycles=250)
async def fills_by_rows_and_empties_by_columns(bench: Bench) -> None:
    random, whole = bench.random, LANES // SUBLANES
    square = np.zeros((LANES, LANES, 4), np.uint8)
    steps = ["fill"] * whole + ["empty"] * (whole + 1)
    for step in steps + random.shuffled(["fill", "empty", "pause"] * 50):
        rows = random.octets(SUBLANES, LANES, 4)
        bench.set(fills=step == "fill", empties=step == "empty", i=rows.tobytes())
        await bench.tick()
        if step == "fill":
            square = np.concatenate([square[SUBLANES:], rows])
        elif step == "empty":
            columns, rest = np.split(square, [SUBLANES], axis=1)
            bench.expect_at(bench.cycle + 1, o=columns.swapaxes(0, 1).tobytes())
            square = np.concatenate([rest, np.zeros_like(columns)], axis=1)
    await bench.finish()
