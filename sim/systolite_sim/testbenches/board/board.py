"""A board's top at its UART pins, against the golden model. It also serves for a netlist."""

from amaranth import Module

from systolite_hdl.board.boards import BOARDS
from systolite_hdl.board.links.protocol import BAUD, FACTS_AT, MEMORY_AT
from systolite_hdl.board.memories.on_chip import OnChip, OnChipMemory
from systolite_hdl.board.parts import Memory, MemoryBlock
from systolite_hdl.board.top import BoardTop
from systolite_hdl.spec import registers
from systolite_hdl.spec.assembly import assemble
from systolite_hdl.spec.bus import Bus
from systolite_sim.golden.machine import ModelMachine

from ..kit.bench import Bench, testbench
from ..kit.serial_line import Line


class CountingBlock(OnChipMemory):
    def elaborate(self, platform: object) -> Module:
        m = super().elaborate(platform)
        with m.If(self.commanded):
            m.d.sync += self.status.eq(self.status + self.command)
        return m


class Counting(OnChip):
    """A memory whose status is the sum of the commands that it has had."""

    def build(self, bus: Bus, *, clock_hz: int) -> MemoryBlock:
        return CountingBlock(bus, size=self.size)


DIVISOR = 4
SMALLEST = BOARDS["icebreaker"]
DESIGN = BoardTop
_PARTS = {"config": SMALLEST.config, "link": SMALLEST.link, "clock_hz": DIVISOR * BAUD}
VARIANTS = {
    "icebreaker": _PARTS | {"memory": SMALLEST.memory},
    "commanded": _PARTS | {"memory": Counting(SMALLEST.memory_bytes)},
}
CODE, OUTPUT = 64, 256
LISTING = f"""
    read_host_memory memory=1 buffer=0 length=12
    read_weights memory=16 length=8 depth=2
    sync unit=matrix on=load count=1
    matmul address=0 width=12 x=-1 pad=-3 depth=2 chunks=2 cols=3 col_step=4
    read_parameters memory=24 length=36
    activate address=13 channels=2 inner=3 inner_step=2 zero_point=5
    sync unit=activation on=load count=1
    sync unit=activation on=activation count=1
    add address=19 channels=6 a=2 b=13 b_zero_point=7 b_multiplier=1234567890 b_shift=1
    sync unit=store on=activation count=2
    write_host_memory memory={OUTPUT} buffer=13 length=12
    halt
"""


def words(*values: int) -> bytes:
    return b"".join(value.to_bytes(4, "little") for value in values)


@testbench(cycles=30_000)
async def runs_a_program(bench: Bench) -> None:
    await bench.reset(rx=1)
    random, config, line = bench.random, bench.config, Line(bench, DIVISOR)
    offsets = registers.OFFSETS
    facts = words(SMALLEST.memory_bytes, DIVISOR * BAUD) + bytes(3)
    await line.expect(FACTS_AT, facts, registers=1)
    await line.expect(offsets["config_rows"], words(config.rows, config.cols), registers=1)

    image = random.octets(CODE)
    image[24:42] = random.records(1, 2, value_bits=16).ravel()
    image[42:60] = random.records(1, 2, value_bits=28).ravel()
    program = image.tobytes() + assemble(LISTING, config)
    model = ModelMachine(config, 2 * OUTPUT)
    model.write(0, program)
    model.start(CODE, len(program))
    model.wait()

    await line.write(0, program)
    await line.write(offsets["size"], words(2 * OUTPUT, CODE, len(program)), registers=1)
    await line.write(FACTS_AT + offsets["size"], words(0), registers=1)  # Ignored.
    await line.write(offsets["control"], bytes([registers.START]), registers=1)
    bench.expect(busy=1)
    await bench.until(lambda: not bench.get("busy"))
    await line.expect(
        offsets["status"], words(registers.STATUS.const({"done": 1}).as_bits()), registers=1
    )
    await line.expect(OUTPUT, model.read(OUTPUT, 12))


@testbench(cycles=5000)
async def only_a_write_to_its_byte_commands_the_memory(bench: Bench) -> None:
    await bench.reset(rx=1)
    line, counts = Line(bench, DIVISOR), isinstance(bench.argument("memory", Memory), Counting)
    await line.write(MEMORY_AT, bytes([3]))  # This address is in the memory itself.
    await line.write(registers.OFFSETS["size"], bytes([4]), registers=1)
    await line.write(MEMORY_AT, bytes([5]), registers=1)
    for _ in range(2):
        await line.expect(MEMORY_AT, bytes([5 * counts]), registers=1)
