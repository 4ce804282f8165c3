"""The serial rescaler, stepped by hand, against the golden arithmetic."""

from systolite_hdl.inference.compact.serial_rescaler import SerialRescaler, Step
from systolite_sim.golden import arithmetic

from ..kit.bench import Bench, testbench

DESIGN = SerialRescaler
VARIANTS = {"one-lane": {}}


async def step(bench: Bench, kind: Step, **inputs: int) -> None:
    """Takes one step, after a stall with junk on the inputs, or without."""
    if bench.random.chance(0.2):
        bench.set(step=Step.WAIT.value)
        bench.scramble("x")
        bench.scramble("y")
        await bench.tick()
    bench.set(step=kind.value, **inputs)
    await bench.tick()


@testbench(cycles=40_000)
async def rescales_by_every_exponent(bench: Bench) -> None:
    random = bench.random
    for exponent in range(-32, 32):
        tie = int(arithmetic.wrap(random.choice([-3, -1, 1]) << abs(exponent)))
        cases = [(tie + beside, 0, 1 << 30) for beside in (-2, 0, 1)]
        cases += [
            (-(2**31), 0, 2**32 - 1),
            (random.integer(32), random.integer(32), random.bits(32)),
        ]
        for value, bias, multiplier in cases:
            once = random.chance()
            bench.set(round_once=once, carry=0)
            for n in (0, 8, 16, 24):
                await step(bench, Step.SUM, first=n == 0, x=value >> n & 255, y=bias >> n & 255)
            for kind in [Step.LEFT] * exponent + [Step.CLEAR]:
                await step(bench, kind)
            for n in (0, 8, 16, 24):
                await step(bench, Step.MULTIPLY, y=multiplier >> n & 255)
            for kind in [Step.WAIT] + [Step.RIGHT] * -exponent + [Step.WAIT]:
                await step(bench, kind)
            channel = arithmetic.Channels(bias, multiplier, exponent)
            expected = int(arithmetic.scale(value, channel, round_once=bool(once)))
            bench.check("scaled + round_up", bench.get("scaled") + bench.get("round_up"), expected)
