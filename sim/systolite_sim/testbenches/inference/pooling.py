"""The joining of a tile's result to those before it."""

import numpy as np

from systolite_hdl.inference.pooling import Pool
from systolite_sim.golden.matrix import join

from ..kit.bench import Bench, testbench

DESIGN = Pool
VARIANTS = {f"{n}-cycles": {"new_bits": 18, "input_cycles": n - 1} for n in (1, 2)}


@testbench(cycles=1100)
async def keeps_the_sum_or_the_larger(bench: Bench) -> None:
    random, bits = bench.random, bench.argument("new_bits")
    for _ in range(1000):
        old, new = random.integer(random.choice([bits, 32])), random.integer(bits)
        first, maximum = random.chance(0.2), random.chance()
        bench.set(old=old, new=new, first=first, maximum=maximum)
        await bench.tick()
        joined = new if first else int(join(np.array(old), np.array(new), maximum=bool(maximum)))
        bench.expect_at(bench.cycle + 1 + bench.argument("input_cycles"), o=joined)
    await bench.finish()
