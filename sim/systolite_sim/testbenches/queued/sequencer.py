"""The sequencer: dealing, barriers, and each way in which a program can end."""

from collections.abc import Iterator

import numpy as np

from systolite_hdl.queued.sequencer import Sequencer
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import QUEUE_DEPTH
from systolite_hdl.spec.encoding import (
    WORD_BITS,
    encode,
    layout,
    legal_values,
    mnemonic,
    word_count,
)
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit

from ..kit.bench import CROSSED, Agent, Bench, testbench
from ..kit.peers import MemoryReads
from ..kit.stimulus import small_config
from ..kit.streams import Recorder, Sink

DESIGN = Sequencer
VARIANTS = {"8x8": small_config(8, 8, depthwise_rows=6)}
START = 40
ENDINGS = ("halted", "illegal", "overrun")
FORMS = isa.instructions_of(VARIANTS["8x8"]["config"])
WORK = [form for form in FORMS if form.runs_on is not Unit.SEQUENCER]


class Units(Agent):
    """Takes each unit's instructions, and completes them some time later."""

    def __init__(self, bench: Bench, program: list[isa.Instruction]) -> None:
        super().__init__(bench)
        self.queues = [
            Sink(
                bench,
                unit.name.lower(),
                [encode([job], bench.config) for job in program if job.runs_on is unit],
            )
            for unit in QUEUED_UNITS
        ]
        self.retired: list[list[int]] = [[] for _ in QUEUED_UNITS]

    def drive(self) -> None:
        bench, pulses = self.bench, 0
        for unit, (queue, retired) in enumerate(zip(self.queues, self.retired, strict=True)):
            if len(retired) < len(queue.cycles) and bench.random.chance(0.1):
                retired.append(bench.cycle)
                pulses |= 1 << unit
        bench.set(retired=pulses)

    def retired_before(self, cycle: int) -> int:
        return sum(when < cycle for unit in self.retired for when in unit)


async def start(bench: Bench, program: list[isa.Instruction], tail: bytes = b"") -> Units:
    """Runs ``program`` and then ``tail``. Just past the end is a ``halt``, which must not run."""
    config = bench.config
    code = bytes(START) + encode(program, config) + tail
    await bench.reset(start=START, end=len(code))
    MemoryReads(bench, np.frombuffer(code + encode([isa.Halt()], config), "u1"))
    return Units(bench, program)


async def ends(bench: Bench, ending: str, *, after: list[isa.Instruction]) -> int:
    """Checks that the run stops for good, and where. Returns the cycle."""
    await bench.until(lambda: any(map(bench.get, ENDINGS)))
    cycle, pc = bench.cycle, START + len(encode(after, bench.config))
    for _ in range(3):
        bench.expect(pc=pc, **{name: name == ending for name in ENDINGS})
        await bench.tick()
    return cycle


@testbench(cycles=3000, stalls=CROSSED)
async def deals_every_instruction(bench: Bench) -> None:
    random, config = bench.random, bench.config
    program: list[isa.Instruction] = []
    for form in random.shuffled([*FORMS[:-1], *WORK, isa.Sync, isa.Tag, isa.Interrupt]):
        on = random.choice(QUEUED_UNITS)
        met = {"on": on, "count": sum(job.runs_on is on for job in program)}
        program.append(random.instruction(form, config, **met if form is isa.Sync else {}))
    units = await start(bench, [*program, isa.Halt()], tail=bytes(8))
    interrupts, tags = Recorder(bench, "interrupt"), Recorder(bench, "tag")
    halted = await ends(bench, "halted", after=program)
    await bench.finish()

    barriers = [n for n, job in enumerate(program) if isinstance(job, isa.Interrupt)]
    bench.check("the number of pulses on interrupt", len(interrupts.seen), len(barriers))
    for place, cycle in zip([*barriers, len(program)], [*interrupts.seen, halted], strict=True):
        earlier = sum(type(job) in WORK for job in program[:place])
        bench.check(f"the work retired before cycle {cycle}", units.retired_before(cycle), earlier)
    values = dict.fromkeys(job.value for job in program if isinstance(job, isa.Tag) and job.value)
    bench.check("the series on tag", list(dict.fromkeys(tags.seen.values())), list(values))
    bench.expect(completed=[len(cycles) for cycles in units.retired])


@testbench(cycles=1000)
async def a_sync_holds_one_queue_until_it_fills(bench: Bench) -> None:
    load = bench.random.instruction(isa.ReadHostMemory, bench.config)
    wait = isa.Sync(unit=Unit.ACTIVATION, on=Unit.LOAD, count=1)
    weights = bench.random.instruction(isa.ReadWeights, bench.config)
    program = [
        load,
        wait,
        isa.LoadTable(),
        weights,
        *[isa.LoadTable()] * (QUEUE_DEPTH + 4),
        weights,
    ]
    units = await start(bench, [*program, isa.Halt()])
    units.queues[Unit.LOAD.value].pause("always")
    await bench.tick(150)
    bench.check("the work taken", [len(queue.cycles) for queue in units.queues], [0, 1] + [0] * 5)
    units.queues[Unit.LOAD.value].pause("never")
    await ends(bench, "halted", after=program)
    await bench.finish()


@testbench(cycles=300)
async def takes_two_cycles_more_than_the_words(bench: Bench) -> None:
    job = bench.random.instruction(isa.ReadWeights, bench.config)
    units = await start(bench, [*[job] * 8, isa.Halt()])
    await bench.finish()
    gap = word_count(isa.ReadWeights, bench.config) + Sequencer.DECODE_CYCLES
    units.queues[Unit.WEIGHTS.value].check_gaps(gap)


def illegal_code(bench: Bench) -> Iterator[tuple[str, bytes]]:
    """Unknown opcodes, spare bits, and each value just outside each operand's range."""
    config = bench.config
    for opcode in (0, isa.Opcode.MMA.value, len(isa.Opcode), 0x80 | isa.Opcode.NOP.value, 0xFF):
        yield f"opcode {opcode}", opcode.to_bytes(8, "little")
    for form in FORMS:
        fields, width = layout(form, config), word_count(form, config) * WORD_BITS
        # Each change is a name, an offset, a width and the value to put there.
        changes = [
            ("a spare bit", at, 1, 1) for at in {fields.size, width - 1} if fields.size < width
        ]
        for name, values in legal_values(form, config).items():
            field = fields[name]
            for value in (values[0] - 1, values[0] + 1, values[0] - values.step, values[-1] + 1):
                if value not in values and values[0] >= 0 and 0 <= value < 1 << field.width:
                    changes.append((f"{name}={value}", field.offset, field.width, value))
        if form is isa.Sync:
            changes += [
                (f"{name}=sequencer", fields[name].offset, 3, Unit.SEQUENCER.value)
                for name in ("unit", "on")
            ]
        if form is isa.Matmul:
            depth = fields["depth"]
            changes.append(("too many taps", depth.offset, depth.width, config.taps + 1))
        if form is isa.Stencil:
            depth = fields["depth"]
            changes.append(("too many taps", depth.offset, depth.width, config.depthwise_rows + 1))
            changes.append(("depthwise=0", fields["depthwise"].offset, 1, 0))
        for what, offset, bits, value in dict.fromkeys(changes):
            fixed = {"depthwise": what == "too many taps"} if form is isa.Matmul else {}
            legal = encode([bench.random.instruction(form, config, **fixed)], config)
            code = int.from_bytes(legal, "little") & ~((1 << bits) - 1 << offset) | value << offset
            yield f"{mnemonic(form)} with {what}", code.to_bytes(len(legal), "little")


@testbench(cycles=4000)
async def refuses_every_illegal_instruction(bench: Bench) -> None:
    for what, code in illegal_code(bench):
        bench.dut._log.info("cycle %d: %s", bench.cycle, what)
        await start(bench, [isa.Nop()], tail=code + encode([isa.Halt()], bench.config))
        await ends(bench, "illegal", after=[isa.Nop()])


@testbench(cycles=500, stalls=CROSSED[::4])
async def overruns_without_a_halt(bench: Bench) -> None:
    cut_short = encode([bench.random.instruction(isa.Add, bench.config)], bench.config)[:-8]
    programs: list[list[isa.Instruction]] = [[], [isa.Nop(), isa.LoadTable()]]
    for program in programs:
        for tail in (b"", cut_short):
            await start(bench, program, tail)
            await ends(bench, "overrun", after=program)
