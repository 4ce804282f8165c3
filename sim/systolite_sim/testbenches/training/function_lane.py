"""A lane of the function unit: every function at every exponent, and where its range ends."""

import numpy as np

from systolite_hdl.spec.training import isa
from systolite_hdl.spec.training.timing import FUNCTION_STAGES
from systolite_hdl.training.function_unit import FunctionLane
from systolite_sim.training.arithmetic import FUNCTIONS, SIGN, Words, float_bits

from ..kit.bench import Bench, testbench
from ..kit.bundles import SPECIALS
from ..kit.stimulus import Random

DESIGN = FunctionLane
VARIANTS = {"float32": {}}


def inputs(random: Random, name: str) -> Words:
    negative = 0.05 if name in ("log", "rsqrt") else 0.5
    sizes = [exponent << 23 | random.bits(23) for exponent in range(256)]
    sizes += [1 << top | random.bits(top) for top in range(23)]
    found = [size | SIGN * random.chance(negative) for size in sizes] + SPECIALS.tolist()
    if name == "exp":
        # Results overflow, turn subnormal and vanish here.
        large = np.arange(80, 131) + random.generator.random(51)
        large = np.array([*large, 87.3365, 88.72283, 88.72284, 103.97, 103.98, 127.99999, 128])
        found += float_bits(np.concatenate([large, -large])).tolist()
    if name == "itof":
        found += [(1 << 24) + tie for tie in (1, 3)]
    if name in ("ftoi", "log"):
        found += [x + n for x in (0x3F800000, 0x4F000000, 0xCF000000) for n in (-1, 0, 1)]
    return np.array(found, np.uint32)


@testbench(cycles=2200)
async def takes_a_word_every_cycle(bench: Bench) -> None:
    cases = []
    for function, name in enumerate(isa.FUNCTIONS):
        a = inputs(bench.random, name)
        cases += [(function, *pair) for pair in zip(a, FUNCTIONS[name](a), strict=True)]
    for function, word, result in bench.random.shuffled(cases):
        bench.set(function=function, i=word)
        await bench.tick()
        bench.expect_at(bench.cycle + FUNCTION_STAGES, o=result)
    await bench.finish()
