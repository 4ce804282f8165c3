"""The reduction tree: a row every cycle, each joined in its own way."""

from systolite_hdl.spec.training.isa import REDUCTIONS
from systolite_hdl.spec.training.timing import ROUNDED_CYCLES
from systolite_hdl.training.cross_lane import Reducer
from systolite_sim.training.arithmetic import reduce

from ..kit.bench import Bench, testbench
from ..kit.bundles import bits, words

LANES, LEVELS = 4, 2
DESIGN = Reducer
VARIANTS = {"4-lanes": {"lanes": LANES}}


@testbench(cycles=250)
async def joins_a_row_every_cycle(bench: Bench) -> None:
    random = bench.random
    for by in random.shuffled(REDUCTIONS * 15 + ("fadd",) * 30):
        row = words(random, LANES, odd=random.choice([0, 0.6]))
        bench.set(by=REDUCTIONS.index(by), i=bits(row))
        await bench.tick()
        bench.expect_at(bench.cycle + LEVELS * (ROUNDED_CYCLES - 3), o=reduce(row, by)[0])
    await bench.finish()
