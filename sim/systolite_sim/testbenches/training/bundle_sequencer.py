"""The training core's sequencer: each bundle issues in the very cycle that `timing` gives."""

from systolite_hdl.spec.training.encoding import BUNDLE_BYTES
from systolite_hdl.spec.training.isa import SLOTS, Op, Register
from systolite_hdl.spec.training.timing import BRANCH_BUBBLES, LOAD_CYCLES
from systolite_hdl.training.sequencer import BundleSequencer

from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.bundles import (
    PORTS,
    ProgramMemory,
    Rules,
    Slots,
    bundle_bits,
    core,
    is_legal,
    random_op,
    small_core,
)
from ..kit.scoreboard import Sample
from ..kit.streams import Recorder

DESIGN = BundleSequencer
VARIANTS = {"4x4": small_core(4, 4, instruction_bundles=64, bus_bytes=64)}
BRANCHES = ("bz", "bnz")
HALT = {"misc": Op("halt")}


def random_bundle(bench: Bench) -> Slots:
    random = bench.random
    while True:
        registers = random.choice([4, 32, 32])
        ops = {s: random_op(bench, s, registers=registers) for s in SLOTS if random.chance(0.45)}
        if random.chance(0.15):
            ops["scalar0"] = random_op(bench, "scalar0", *BRANCHES)
        if is_legal(ops) and ops.get("misc") != HALT["misc"]:
            return ops


class Units:
    """Keeps the rules, checks every write port in every cycle, and stalls at random."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._pauses = bench, bench.random.pauses(bench.backpressure)
        self.rules, self._tag = Rules(core(bench)), 0

    async def tick(self, **expected: int) -> None:
        bench = self._bench
        await bench.tick()
        writes = {f"writes_{n}": self.rules.write(n, bench.cycle) for n in set(PORTS.values())}
        bench.expect(illegal=0, overrun=0, tag=self._tag, **writes, **expected)
        bench.set(jumps=0, target=bench.random.bits(32))

    async def issue(self, ops: Slots) -> None:
        bench, issues = self._bench, False
        while not issues:
            bench.set(units_ready=(ready := not next(self._pauses)))
            issues = ready and self.rules.allow(ops, bench.cycle + 1)
            await self.tick(issues=issues, halted=0)
        self.rules.issue(ops, bench.cycle)
        if "misc" in ops and ops["misc"].name == "tag":
            self._tag = ops["misc"].numbers["value"]


@testbench(cycles=3000, stalls=CROSSED_BRIEFLY[::3])
async def issues_by_the_rules(bench: Bench) -> None:
    random, config, units = bench.random, core(bench), Units(bench)
    program = [random_bundle(bench) for _ in range(config.instruction_bundles - 2)]
    program += [{"misc": Op("exp", Register("v", 0), Register("v", 0))}, HALT]
    encoded = [bundle_bits(bench, ops) for ops in program]
    memory = ProgramMemory(bench, encoded)
    await bench.until(lambda: len(memory.beats.cycles) == len(program))
    await bench.tick(8)
    bench.set(dma_idle=1)
    pc, jumps = 0, 8
    while pc < len(program):
        await units.issue(ops := program[pc])
        bench.check("bundle", bench.sample("bundle"), Sample(encoded[pc]))
        bench.expect(pc=bench.get("start") + BUNDLE_BYTES * pc)
        pc += 1
        if "scalar0" in ops and ops["scalar0"].name in BRANCHES:
            if taken := jumps > 0 and random.chance():
                pc, jumps = random.between(max(pc - 12, 0), pc), jumps - 1
                bench.set(jumps=1, target=pc)
            for _ in range(BRANCH_BUBBLES[taken]):
                await units.tick(issues=0, halted=0)
    written = max(units.rules.free.values())
    was_idle = [0] * (LOAD_CYCLES + config.sublanes)  # A fault has this long to show.
    for _ in range(40):
        bench.set(dma_idle=(idle := random.chance(0.8)))
        was_idle.append(idle)
        await units.tick(issues=0, halted=was_idle.pop(0) and idle and bench.cycle + 1 >= written)


@testbench(cycles=400)
async def stops_for_good(bench: Bench) -> None:
    empty, halt = bundle_bits(bench, {}), bundle_bits(bench, HALT)
    endings = {"halted": [halt, empty ^ 1], "illegal": [empty ^ 1, halt], "overrun": []}
    for reason, ending in endings.items():
        await bench.reset(units_ready=1, dma_idle=1)
        ProgramMemory(bench, [empty] * 3 + ending)
        issues = Recorder(bench, "issues")
        await bench.tick(40)
        bench.expect(**{name: name == reason for name in endings})
        bench.check("the number of bundles issued", len(issues.seen), 3 + (reason == "halted"))


@testbench(cycles=100)
async def a_last_branch_overruns_only_once_it_is_decided(bench: Bench) -> None:
    await bench.reset(units_ready=1, dma_idle=1)
    ProgramMemory(bench, [bundle_bits(bench, {"scalar0": random_op(bench, "scalar0", *BRANCHES)})])
    await bench.until(lambda: bench.get("issues"))
    for overrun in (0, 1):
        await bench.tick()
        bench.expect(overrun=overrun)


@testbench(cycles=100)
async def a_tag_shows_only_once_its_bundle_issues(bench: Bench) -> None:
    ProgramMemory(bench, [bundle_bits(bench, {"misc": Op("tag", numbers={"value": 5})})])
    for ready in (0, 1):
        bench.set(units_ready=ready)
        await bench.tick(40)
        bench.expect(tag=5 * ready)
