"""The instruction memory: a window that moves over a long program, jumps, and the program's end."""

from systolite_hdl.spec.training.encoding import BUNDLE_BYTES, bundle_layout
from systolite_hdl.training.instruction_memory import InstructionMemory

from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.bundles import ProgramMemory, core, small_core
from ..kit.scoreboard import Sample

DESIGN = InstructionMemory
VARIANTS = {"16-bundles": small_core(4, 2)}
LENGTH = 37


class Reader:
    """Takes bundles as a sequencer does, and checks each."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._width = bench, bundle_layout(core(bench)).size
        self._program = [bench.random.bits(self._width) for _ in range(LENGTH)]
        self._memory, self._pc = ProgramMemory(bench, self._program), 0
        self._pauses = bench.random.pauses(bench.backpressure)

    @property
    def fetched(self) -> int:
        return len(self._memory.beats.cycles) * core(self._bench).bus_bytes // BUNDLE_BYTES

    async def take(self, count: int) -> None:
        bench, stop = self._bench, self._pc + count
        while self._pc < stop:
            ready = not next(self._pauses)
            bench.set(o_ready=ready, starved=ready)
            await bench.tick()
            bench.expect(overrun=0)
            if bench.get("o_valid"):
                item = Sample(self._program[self._pc] | self._pc << self._width)
                bench.check("o_payload", bench.sample("o_payload"), item)
                self._pc += ready

    async def jump(self, target: int) -> None:
        self._bench.set(jumps=1, target=target)
        await self._bench.tick()
        self._bench.set(jumps=0, target=self._bench.random.bits(32))
        self._pc = target

    async def overruns(self) -> None:
        for starved in (0, 0, 1, 1):
            self._bench.set(starved=starved)
            await self._bench.tick()
            self._bench.expect(overrun=starved, o_valid=0)


@testbench(cycles=3000, stalls=CROSSED_BRIEFLY[::3])
async def follows_a_long_program(bench: Bench) -> None:
    random, reader = bench.random, Reader(bench)
    await reader.take(LENGTH)
    await reader.overruns()
    bench.check("the number of bundles fetched", reader.fetched, LENGTH)
    for _ in range(10):
        await reader.jump(target := random.between(0, LENGTH - 1))
        await reader.take(random.between(0, min(LENGTH - target, 6)))
    for target in (LENGTH, 1 << 26, 1 << 31):
        await reader.jump(target)
        await reader.overruns()


@testbench(cycles=500)
async def keeps_a_loop_that_fits(bench: Bench) -> None:
    reader, size, first = Reader(bench), core(bench).instruction_bundles, 5
    await reader.take(first + size)
    await reader.jump(first)
    await reader.take(size)
    fetched, began = reader.fetched, bench.cycle
    for _ in range(2):
        await reader.jump(first)
        await reader.take(size)
    bench.check("the cycles of two laps", bench.cycle - began, 2 * (size + 2))
    bench.check("the number of bundles fetched", reader.fetched, fetched)


@testbench(cycles=50)
async def a_program_that_ends_before_it_starts_has_no_bundles(bench: Bench) -> None:
    reader = Reader(bench)
    bench.set(start=2 * BUNDLE_BYTES, end=BUNDLE_BYTES)
    await bench.tick(2)
    await reader.overruns()
