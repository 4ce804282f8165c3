"""The performance counters."""

from systolite_hdl.frame.counters import ACTIVITY, Counters
from systolite_hdl.spec.registers import CYCLE_KINDS

from ..kit.bench import Bench, testbench

DESIGN = Counters
VARIANTS = {"32-bit": {}}


def kind(*, vector_enters: int, needs_weights: int, weights_shift: int) -> str:
    if vector_enters:
        return "array_active"
    if needs_weights:
        return "weight_shift" if weights_shift else "weight_stall"
    return "non_matrix"


@testbench(cycles=600)
async def counts_each_cycle_once(bench: Bench) -> None:
    random = bench.random
    counts: dict[str, int] = dict.fromkeys(("cycles", *CYCLE_KINDS), 0)
    for _ in range(600):
        clear, running = random.chance(0.02), random.chance(0.8)
        activity = {name: random.chance() for name in ACTIVITY.members}
        bench.set(clear=clear, running=running, activity=activity)
        await bench.tick()
        bench.expect(counts=counts)
        if clear:
            counts = dict.fromkeys(counts, 0)
        elif running:
            counts["cycles"] += 1
            counts[kind(**activity)] += 1
