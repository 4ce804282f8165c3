"""One operand of the vector unit, against numpy's view of the same bytes."""

import numpy as np

from systolite_hdl.inference.vector.source import VectorSource
from systolite_hdl.spec.operands import Stored

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferReads
from ..kit.stimulus import small_config

DESIGN = VectorSource
VARIANTS = {"2-lanes": small_config(2, 2), "4-of-16-bytes": small_config(16, 8)}


@testbench(cycles=4000, stalls=CROSSED[::2])
async def deals_out_rows_of_each_type(bench: Bench) -> None:
    random, lanes = bench.random, bench.config.vector_lanes
    buffer, pauses = BufferReads(bench).contents, random.pauses(bench.backpressure)
    for stored in [*Stored] * 5:
        repeats, length, rows = (
            random.chance(0.3),
            random.between(1, 4 * lanes),
            random.between(1, 3),
        )
        half = random.chance() or (stored is Stored.INT32 and not repeats)
        value, step = random.between(0, 500), random.between(0, 99)
        if stored is Stored.NUMBER:
            values = np.full((rows, length), value := random.integer(32))
        else:
            steps = step, stored.nbytes * (not repeats)
            values = np.ndarray((rows, length), f"<i{stored.nbytes}", buffer, value, steps)
        job = {"value": value, "stored": stored.value, "step": step, "repeats": repeats}
        bench.set(start=1, half=half, job=job | {"length": length, "rows": rows})
        await bench.tick()
        bench.set(start=0)
        bench.scramble("job")
        width = lanes >> half
        for row in values:
            for first in range(0, length, width):
                await bench.until(lambda: bench.get("valid") and not next(pauses))
                bench.set(take=1, ends_row=first + width >= length)
                await bench.tick()
                bench.expect(values=row[first : first + width])
                bench.set(take=0)
        bench.set(ends_row=0)
        await bench.tick(3)
        bench.expect(valid=stored is Stored.NUMBER)
