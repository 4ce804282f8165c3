"""The whole core, between cocotbext-axi's master and slave, against the golden model."""

from systolite_hdl.inference.core import Core
from systolite_hdl.spec.assembly import assemble
from systolite_hdl.spec.isa import CHANNEL_ROWS
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit, queued_units
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS as PLAIN
from systolite_hdl.spec.registers import CYCLE_KINDS, START, STOP, Fault
from systolite_sim.golden.machine import ModelMachine

from ..kit import programs
from ..kit.axi import AxiMemory, Host
from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.programs import IMAGE, MEMORY_BYTES, OUTPUT, PROGRAM, RECORDS, WEIGHTS
from ..kit.stimulus import small_config
from ..kit.streams import Recorder

DESIGN = Core
VARIANTS = {
    "4x2": small_config(4, 2),
    # These try the bus, and the optional units would only make them slow.
    "zynq-7000": small_config(2, 4, bus_bytes=8, burst_beats=16, **PLAIN),
    "256-beats": small_config(2, 2, burst_beats=256, address_bits=20, **PLAIN),
    "1024-bits": small_config(
        2, 2, bus_bytes=128, burst_beats=2, address_bits=64, buffer_bytes=4096, **PLAIN
    ),
}
STALLED = CROSSED_BRIEFLY[-1:]


class System:
    """The core with its memory and a host, which waits on ``irq``."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        # Memory starts in the middle of a burst, and straddles the middle of the address space.
        config = bench.config
        base = (1 << config.address_bits - 1) - 1024 - config.alignment
        self.memory = AxiMemory(bench, "m_axi", bench.random.octets(MEMORY_BYTES), base)
        self.host = Host(bench, "s_axi")

    async def start(self, listing: str, tail: bytes = b"") -> ModelMachine:
        """Runs a program on fresh data. Returns the golden model, ready to do the same."""
        config = self._bench.config
        code = assemble(listing, config) + tail
        model = ModelMachine(config, MEMORY_BYTES)
        model.write(0, programs.memory_image(config, self._bench.random).tobytes())
        model.write(PROGRAM, code)
        model.start(PROGRAM, PROGRAM + len(code))
        self.memory.contents[:] = model.memory
        base_high, base = divmod(self.memory.base, 2**32)
        await self.host.write(base=base, base_high=base_high)
        await self.host.write(size=MEMORY_BYTES, interrupt_enable=1, interrupt=1)
        await self.host.write(program_start=PROGRAM, program_end=PROGRAM + len(code), control=START)
        return model

    async def ends(self, **status: Fault | Unit) -> None:
        bench = self._bench
        await bench.until(lambda: bench.get("irq"))
        bench.check("the number of bursts open at the end", self.memory.open_bursts, 0)
        await self.host.expect_status(busy=0, done=1, **status)

    async def ends_like(self, model: ModelMachine) -> None:
        await self.ends(fault=Fault.NONE)
        retired = model.wait().retired
        self.memory.check_contents(model.memory)
        counts = {f"completed_{unit.name.lower()}": len(retired[unit]) for unit in QUEUED_UNITS}
        await self.host.expect(**counts)

    async def recovers_from(self, fault: Fault, unit: Unit) -> None:
        """Checks how the run ended, and that the next one is right."""
        await self.ends(fault=fault, unit=unit)
        self.memory.broken = range(0)
        await self.ends_like(await self.start(programs.one_product(self._bench.config)))


@testbench(cycles=5000, stalls=CROSSED_BRIEFLY)
async def runs_every_instruction(bench: Bench) -> None:
    system = System(bench)
    host, running = system.host, Recorder(bench, "trace_running")
    model = await system.start(programs.every_instruction(bench.config))
    await bench.until(lambda: bench.get("irq"))
    await host.expect_status(busy=1, done=0)
    await host.write(interrupt=1)
    await host.expect(interrupt=0)
    await system.ends_like(model)

    # A vector for each group, tile and position of the four `matmul`s.
    vectors = 2 * 4 * 12 + 2 * 10 + 2 * 2 + 2
    cycles = len(running.seen) + 1  # And one to see that the bus is idle.
    await host.expect(tag=3, array_active=vectors, cycles=cycles)
    split = [await host.read(name) for name in CYCLE_KINDS]
    bench.check(f"the sum of {', '.join(CYCLE_KINDS)}", sum(split), cycles)


@testbench(cycles=800)
async def traces_each_unit_that_moves(bench: Bench) -> None:
    system, moving = System(bench), Recorder(bench, "trace_moving")
    await system.ends_like(await system.start(programs.one_product(bench.config)))
    least = dict.fromkeys(Unit, 1) | {Unit.ACTIVATION: CHANNEL_ROWS + 1}
    for unit in (*queued_units(bench.config), Unit.SEQUENCER):
        if (cycles := sum(seen >> unit.value & 1 for seen in moving.seen.values())) < least[unit]:
            bench.fail(f"{unit.name} moved in {cycles} cycles, expected {least[unit]} or more")


@testbench(cycles=2500, stalls=STALLED)
async def halts_at_an_illegal_instruction(bench: Bench) -> None:
    system = System(bench)
    before = f"read_host_memory memory={IMAGE} buffer=0 length=500\ntag value=7"
    await system.start(before, tail=b"\xff" * 8 + assemble("tag value=8\nhalt", bench.config))
    await system.ends()
    await system.host.expect(pc=PROGRAM + len(assemble(before, bench.config)), tag=7)
    await system.recovers_from(Fault.ILLEGAL_INSTRUCTION, Unit.SEQUENCER)


@testbench(cycles=12000, stalls=STALLED)
async def halts_at_an_address_out_of_range(bench: Bench) -> None:
    config, system = bench.config, System(bench)
    cols, last, end = config.cols, config.buffer_bytes - 1, MEMORY_BYTES - config.cols
    tile = f"read_weights memory={WEIGHTS} length={2 * cols} depth=2\n"
    record = f"read_parameters memory={RECORDS} length={9 * cols}\n"
    too_many = config.accumulator_rows + 1
    for unit, listing in (
        (Unit.LOAD, f"read_host_memory memory={end} buffer=0 length={cols + 1}"),
        (Unit.WEIGHTS, f"read_weights memory={end} length={2 * cols} depth=1"),
        (
            Unit.PARAMETERS,
            f"read_parameters memory={2**config.memory_bits - cols} length={2 * cols}",
        ),
        (Unit.STORE, f"write_host_memory memory={end} buffer=0 length={cols + 1}"),
        (Unit.LOAD, f"read_host_memory memory={IMAGE} buffer={last} length=2"),
        (Unit.STORE, f"write_host_memory memory={OUTPUT} buffer={last} length=2"),
        (Unit.MATRIX, f"{tile} matmul address={last} width=2 depth=2"),
        (Unit.MATRIX, f"{tile} matmul address=0 width=2 depth=2 cols={too_many} hold=1"),
        (Unit.ACTIVATION, f"{record} add address=0 channels=2 a=8 b={last}"),
        (Unit.ACTIVATION, f"{record} add address={last} channels=2 a=0 b=0"),
        (Unit.VECTOR, f"vector address=0 stored=int8 length=1 b={last} b_stored=int16"),
        (Unit.VECTOR, f"vector address={last} stored=int8 length=2"),
    ):
        if unit in queued_units(config):
            await system.start(f"{listing}\nhalt")
            await system.recovers_from(Fault.ADDRESS_OUT_OF_RANGE, unit)
    await system.start("nop")
    await system.recovers_from(Fault.ADDRESS_OUT_OF_RANGE, Unit.SEQUENCER)


@testbench(cycles=8000, stalls=STALLED)
async def halts_at_a_bus_error(bench: Bench) -> None:
    system = System(bench)
    for unit, address in (
        (Unit.SEQUENCER, PROGRAM + 16),
        (Unit.LOAD, IMAGE),
        (Unit.WEIGHTS, WEIGHTS + 3),
        (Unit.PARAMETERS, RECORDS + 8),
        (Unit.STORE, OUTPUT + 4),
    ):
        system.memory.broken = range(address, address + 4)
        await system.start(programs.one_product(bench.config))
        await system.recovers_from(Fault.BUS_ERROR, unit)


@testbench(cycles=4000, stalls=STALLED)
async def stops_when_told(bench: Bench) -> None:
    system = System(bench)
    starved = "matmul address=0 width=1 depth=1\nhalt"
    busy = f"""
        read_host_memory memory={IMAGE} buffer=0 length=200 rows=1000
        write_host_memory memory={OUTPUT} buffer=512 length=200 rows=1000
        halt
    """
    for listing in (starved, busy):
        await system.start(listing)
        await bench.tick(bench.random.between(80, 120))
        bench.expect(irq=0, trace_running=1)
        await system.host.write(control=STOP)
        await system.recovers_from(Fault.STOPPED, Unit.SEQUENCER)
