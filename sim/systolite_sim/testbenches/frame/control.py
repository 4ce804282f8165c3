"""The registers and the life of a run, driven by cocotbext-axi's AXI4-Lite master."""

from systolite_hdl.frame.control import Control
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit
from systolite_hdl.spec.registers import (
    IDENTITY,
    OFFSETS,
    START,
    STOP,
    Fault,
    description,
    setting_values,
)

from ..kit.axi import Host, data_of
from ..kit.bench import CROSSED, CROSSED_BRIEFLY, Bench, testbench
from ..kit.stimulus import small_config
from ..kit.streams import Recorder

DESIGN = Control
WIDE = small_config(4, 4, address_bits=64)
VARIANTS = {"4x4": WIDE | {"description": description(WIDE["config"])}}
SETUP: tuple[str, ...] = ("base", "base_high", "size", "program_start", "program_end")


async def happen(bench: Bench, **events: int) -> None:
    bench.set(events=events)
    await bench.tick()
    bench.set(events={})
    await bench.tick(3)


@testbench(cycles=4000, stalls=CROSSED)
async def holds_the_setup(bench: Bench) -> None:
    random, host = bench.random, Host(bench, "axi")
    await host.expect(identity=IDENTITY, status=0, interrupt=0, interrupt_enable=0)
    await host.expect(**setting_values(bench.config))
    steps = dict(zip(SETUP, (bench.config.alignment, 1, 1, 8, 8), strict=True))
    written = {name: random.bits(32) | steps[name] - 1 for name in SETUP}
    kept = {name: value - value % steps[name] for name, value in written.items()}
    await host.write(**written, identity=0)
    await host.expect(**kept, identity=IDENTITY)

    # One byte of a register alone, and then several registers with no wait between them.
    byte = random.between(0, 3)
    await bench.during(host.master.write(OFFSETS["size"] + byte, b"\xa5"))
    await host.expect(size=kept["size"] & ~(0xFF << 8 * byte) | 0xA5 << 8 * byte)
    block = b"".join(kept[name].to_bytes(4, "little") for name in SETUP)
    await bench.during(host.master.write(OFFSETS["base"], block))
    reply = await bench.during(host.master.read(OFFSETS["base"], len(block)))
    bench.check("the setup, read in one go", data_of(reply).hex(), block.hex())
    reply = await bench.during(host.master.read(0x7C, 4))
    bench.check("an unused address", data_of(reply), bytes(4))

    await host.write(control=START, **dict.fromkeys(SETUP, 0))
    kept["base"] |= kept.pop("base_high") << 32
    bench.expect(setup=kept, running=1)


@testbench(cycles=3000, stalls=CROSSED_BRIEFLY)
async def every_run_drains_and_says_how_it_ended(bench: Bench) -> None:
    host = Host(bench, "axi")
    for fault in bench.random.shuffled(list(Fault)):
        unit = Unit.SEQUENCER if fault is Fault.STOPPED else bench.random.choice(list(Unit))
        bench.set(bus_idle=0)
        await host.write(control=START)
        await host.write(control=START)  # A run goes on through a second start.
        await host.expect_status(busy=1, done=0, fault=Fault.NONE)
        await host.expect(interrupt=0)
        bench.expect(running=1)
        if fault is Fault.STOPPED:
            await host.write(control=STOP)
        elif fault is Fault.NONE:
            await happen(bench, halted=1)
        else:
            await happen(bench, fault=fault.value, unit=unit.value)
        await host.write(control=START)  # Too soon: the bus has not drained.
        await host.expect_status(busy=1, done=0)
        bench.expect(running=0)
        bench.set(bus_idle=1)
        await host.write(control=STOP)  # Too late to change anything.
        await host.expect_status(busy=0, done=1, fault=fault)
        if fault is not Fault.NONE:
            await host.expect_status(unit=unit)
        await host.expect(interrupt=1)


@testbench(cycles=500)
async def irq_is_pending_and_enabled(bench: Bench) -> None:
    host = Host(bench, "axi")
    await host.write(control=START)
    await happen(bench, interrupt=1)
    await host.expect_status(busy=1)
    for register, value, pending, irq in (
        ("interrupt", 0, 1, 0),
        ("interrupt_enable", 1, 1, 1),
        ("interrupt_enable", 0, 1, 0),
        ("interrupt_enable", 1, 1, 1),
        ("interrupt", 1, 0, 0),
    ):
        await host.write(**{register: value})
        await host.expect(interrupt=pending)
        bench.expect(irq=irq)
    bench.set(bus_idle=1)
    await happen(bench, halted=1)
    bench.expect(irq=1)


@testbench(cycles=600)
async def progress_and_counters_outlast_the_run(bench: Bench) -> None:
    random, host = bench.random, Host(bench, "axi")
    for _ in range(2):
        pc, tag = random.bits(32), random.bits(bench.config.tally_bits)
        completed = {
            f"completed_{u.name.lower()}": random.bits(bench.config.tally_bits)
            for u in QUEUED_UNITS
        }
        bench.set(bus_idle=1, progress={"pc": pc, "tag": tag, "completed": [*completed.values()]})
        running = Recorder(bench, "running")
        await host.write(control=START)
        spent = {"array_active": 3, "weight_stall": 5, "weight_shift": 7}
        for activity, cycles in zip((0b001, 0b010, 0b110), spent.values(), strict=True):
            bench.set(activity=activity)
            await bench.tick(cycles)
        bench.set(activity=0)
        await happen(bench, halted=1)
        bench.set(progress=0)
        cycles = len(running.seen) + 1  # And one to see that the bus is idle.
        await host.expect(pc=pc, tag=tag, **completed)
        await host.expect(cycles=cycles, non_matrix=cycles - sum(spent.values()), **spent)
