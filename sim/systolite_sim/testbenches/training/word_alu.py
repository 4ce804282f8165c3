"""The vector unit's ALU: every operation in any order, each at its own latency."""

import numpy as np

from systolite_hdl.spec.training.isa import COMPARING, PASSING, ROUNDED, SLOTS
from systolite_hdl.spec.training.timing import INTEGER_CYCLES, ROUNDED_CYCLES
from systolite_hdl.training.alu import Alu
from systolite_sim.training.arithmetic import ALU, SIGN

from ..kit.bench import Bench, testbench
from ..kit.bundles import words

NAMES = [form.name for form in SLOTS["alu0"]]
DESIGN = Alu
VARIANTS = {"vector": {"names": NAMES}}
REGISTER_CYCLES = 3
"""Of an operation's latency, those that the register file and the operands' registers take."""
CORNERS = [sign | size for sign in (0, SIGN) for size in (0, 1, 0x7F800000, 0x7F800001, 0x7FC00000)]
"""Zero, the least subnormal, infinity and two NaNs, of each sign."""


@testbench(cycles=1700)
async def takes_an_operation_every_cycle(bench: Bench) -> None:
    random, rounded = bench.random, set()
    cases = [(name, a, b) for name in COMPARING for a in CORNERS for b in CORNERS]
    for bit in range(32):
        a = SIGN | random.bits(31)
        for x, y in ((a, a ^ 1 << bit), (a ^ 1 << bit, a)):
            cases += [("lt", x, y), ("flt", x, y)]
        cases.append(("clz", a >> bit, 0))
    cases.append(("clz", 0, 0))
    for name in [*NAMES, *ROUNDED] * 28:
        a, b = words(random, 2).tolist()
        cases.append((name, a, random.choice([b, b, b, b, a, a ^ SIGN, a ^ random.bits(8)])))
    for name, *operands in random.shuffled(cases):
        a, b = np.array(operands, np.uint32)[:, None]
        bench.set(code=NAMES.index(name) + 1, a=a[0], b=b[0])
        await bench.tick()
        latency = ROUNDED_CYCLES if name in ROUNDED else INTEGER_CYCLES
        if (due := bench.cycle + latency - REGISTER_CYCLES) not in rounded:
            bench.expect_at(due, o=(b if name in PASSING else ALU[name](a, b))[0])
        if name in ROUNDED:
            rounded.add(due)
    bench.set(code=0)
    await bench.finish()
