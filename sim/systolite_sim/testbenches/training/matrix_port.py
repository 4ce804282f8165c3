"""The matrix port: sums that are held and resumed, its rate, and the room in each FIFO."""

from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.matrix.matrix_unit import MatrixUnit
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import Op, Register
from systolite_hdl.spec.training.timing import (
    POP_CYCLES,
    push_fifo_registers,
    result_fifo_registers,
)
from systolite_hdl.training.matrix_port import CELL, MatrixPort
from systolite_sim.training.matrix import Matrix

from ..kit.bench import Bench, testbench
from ..kit.bundles import IDLING, Issuer, bits, core, small_core, words
from ..kit.scoreboard import Sample
from ..kit.streams import Pulse, Recorder

DESIGN = MatrixPort
VARIANTS = {"2x2": small_core(2, 2), "4x4": small_core(4, 4)}
SOURCE = Register("v", 0)
WEIGHTS = Op("weights", a=SOURCE)


def push(*, swap: int = 0, resume: int = 0, hold: int = 0) -> Op:
    return Op("push", a=SOURCE, numbers={"swap": swap, "resume": resume, "hold": hold})


def entry_cycles(config: TrainingConfig) -> int:
    """From the issue of a ``push`` until its first row can enter the array."""
    return 2 + Fifo.latency_at(push_fifo_registers(config)[1])


class Driver:
    """Issues operations with random data, and checks what is popped against the model."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._config = bench, core(bench)
        self._issuer, self._model = Issuer(bench, junk=["operand"]), Matrix(self._config)
        self._popped, self.overflow = Pulse(bench, "o"), Recorder(bench, "overflow")

    async def send(self, op: Op, count: int = 1) -> int:
        bench, random = self._bench, self._bench.random
        for _ in range(count):
            a = words(random, self._config.sublanes, self._config.lanes, odd=0.04)
            if random.chance(0.2):
                a.view("<u2")[:, ::2] = 0x8000  # Halfway between two bf16 numbers.
            bench.set_at(await self._issuer.issue(push=op) + 1, operand=bits(a))
            getattr(self._model, op.name)(a, **op.numbers)
        return bench.cycle

    async def tile(self) -> int:
        return await self.send(WEIGHTS, self._config.lanes // self._config.sublanes)

    async def pop(self, count: int) -> list[int]:
        cycles = []
        for n in range(count):
            cycles.append(await self._issuer.issue(pop=Op("pop", Register("v", n % 4 + 1))))
            self._popped.due[cycles[-1] + POP_CYCLES - 1] = bits(self._model.pop())
        return cycles

    async def refuses(self, **ops: Op) -> None:
        self._issuer.offer(ops)
        await self._bench.tick(40)
        self._bench.expect(i_ready=0)

    async def finish(self) -> None:
        await self.refuses(pop=Op("pop", SOURCE))
        self._bench.check("overflow", self.overflow.seen, {})


@testbench(cycles=1000, stalls=IDLING)
async def sums_over_several_tiles(bench: Bench) -> None:
    random, driver, waiting = bench.random, Driver(bench), 0
    for registers, tiles in random.shuffled([(core(bench).block_registers, 2), (1, 3), (3, 1)]):
        for tile in range(tiles):
            await driver.tile()
            for n in range(registers):
                await driver.send(push(swap=n == 0, resume=tile > 0, hold=tile < tiles - 1))
        await driver.pop(waiting)
        waiting = registers
    await driver.pop(waiting)
    await driver.finish()


@testbench(cycles=300)
async def takes_a_row_every_cycle(bench: Bench) -> None:
    config, driver, count = core(bench), Driver(bench), 6
    activity = Recorder(bench, "activity")
    await driver.tile()
    await driver.tile()
    await bench.tick(10)
    pushed = [await driver.send(push(swap=n in (0, count // 2))) for n in range(count)]
    array = MatrixUnit.latency_at(config.lanes, config.lanes, CELL) + config.sublanes - 1
    leaving = Fifo.latency_at(config.accumulator_rows) + Fifo.latency_at(config.block_registers)
    first = pushed[0] + entry_cycles(config) + array + leaving
    expected = [first + n * config.sublanes for n in range(count)]
    bench.check("the cycle of each pop", await driver.pop(count), expected)
    fields = bench.codecs["activity"].fields
    active = sum(fields(Sample(seen))["vector_enters"] for seen in activity.seen.values())
    bench.check("the cycles in which a vector enters", active, count * config.sublanes)
    await driver.finish()


@testbench(cycles=600)
async def stalls_when_a_fifo_is_full(bench: Bench) -> None:
    config, driver = core(bench), Driver(bench)
    (weights, pushes), results = push_fifo_registers(config), result_fifo_registers(config)
    await driver.send(push(swap=1))
    await driver.send(push(), pushes - 1)
    await driver.refuses(push=push())
    bench.expect(activity={"vector_enters": 0, "needs_weights": 1, "weights_shift": 0})
    await driver.tile()
    await driver.send(push(), results)
    await driver.tile()  # It waits in the array.
    await driver.send(WEIGHTS, weights)
    await driver.refuses(push=WEIGHTS)
    bench.expect(activity={"vector_enters": 0, "needs_weights": 0, "weights_shift": 1})
    await driver.pop(pushes + results)
    await driver.finish()


@testbench(cycles=200)
async def overflows_with_one_register_too_many(bench: Bench) -> None:
    config, overflow = core(bench), Recorder(bench, "overflow")
    issuer = Issuer(bench, junk=())
    for _ in range(config.lanes // config.sublanes):
        await issuer.issue(push=WEIGHTS)
    for n in range(config.block_registers):
        await issuer.issue(push=push(swap=n == 0, hold=1))
    await bench.tick(40)
    bench.check("overflow", overflow.seen, {})
    cycle = await issuer.issue(push=push(hold=1))
    await bench.until(lambda: overflow.seen)
    bench.check("the cycle of the overflow", bench.cycle, cycle + entry_cycles(config) + 1)
