"""The crossbar, with every start and step."""

import itertools

import numpy as np

from systolite_hdl.training.cross_lane import Permuter

from ..kit.bench import Bench, testbench

LANES = 8
DESIGN = Permuter
VARIANTS = {"8-lanes": {"lanes": LANES}}


@testbench(cycles=100)
async def moves_a_row_every_cycle(bench: Bench) -> None:
    for start, step in bench.random.shuffled(list(itertools.product(range(LANES), repeat=2))):
        row = bench.random.octets(LANES, 4)
        bench.set(start=start, step=step, i=row.tobytes())
        await bench.tick()
        bench.expect_at(bench.cycle + 1, o=row[(start + step * np.arange(LANES)) % LANES].tobytes())
    await bench.finish()
