"""The DRAM's port, between cocotbext-axi's master, the bridge's bytes and a mock controller."""

from collections import deque

import cocotb
from cocotbext.axi import AxiBus, AxiMaster

from systolite_hdl.board.memories.dram_port import WRITES, DramPort

from ..kit.axi import data_of, quieten, stall
from ..kit.bench import CROSSED_BRIEFLY, Agent, Bench, testbench
from ..kit.stimulus import small_config

SIZE = 4096
DESIGN = DramPort
VARIANTS = {f"{n}-bytes": small_config(4, 4, bus_bytes=n) | {"size": SIZE} for n in (2, 16)}


class Controller(Agent):
    """As LiteDRAM's: it keeps its commands in order, and waits for neither kind of data."""

    QUEUE, LATENCY = 40, 14

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.memory = bytearray(bench.random.octets(SIZE).tobytes())
        self.taken_at: list[int] = []
        self.asleep_until = 0
        self._queue: deque[tuple[int, dict[str, int]]] = deque()
        self._writing: int | None = None
        self._pauses, self._busy = (bench.random.pauses(bench.backpressure) for _ in range(2))
        self._lanes = bench.config.bus_bytes

    def drive(self) -> None:
        bench, due = self.bench, self._queue and self._queue[0][0] <= self.bench.cycle
        due = due and bench.cycle >= self.asleep_until
        command = self._queue.popleft()[1] if due and not next(self._busy) else None
        self._writing = command["word"] if command and command["write"] else None
        bench.set(dram_commands_ready=len(self._queue) < self.QUEUE and not next(self._pauses))
        bench.set(dram_writes_ready=self._writing is not None, dram_read_valid=0)
        if command and not command["write"]:
            word = self.memory[command["word"] * self._lanes :][: self._lanes]
            bench.set(dram_read_valid=1, dram_read_data=int.from_bytes(word, "little"))

    def sample(self) -> None:
        bench = self.bench
        if bench.get("dram_commands_valid") and bench.get("dram_commands_ready"):
            command = bench.fields("dram_commands_payload")
            self._queue.append((bench.cycle + (2 if command["write"] else self.LATENCY), command))
            self.taken_at.append(bench.cycle)
        if self._writing is not None:
            bench.expect(dram_writes_valid=1)
            sample = bench.sample("dram_writes_payload").bits
            for lane in range(self._lanes):
                if sample >> 8 * self._lanes + lane & 1:
                    self.memory[self._writing * self._lanes + lane] = sample >> 8 * lane & 0xFF


async def access(bench: Bench, address: int, data: bytes | bytearray, *, write: bool) -> None:
    """Writes a run of bytes through the bridge's port, or expects to read it."""
    for offset, byte in enumerate(data):
        bench.set(host_valid=1, host_address=address + offset, host_write=write)
        bench.set(host_written=byte if write else 0, host_last=offset == len(data) - 1)
        await bench.until(lambda: bench.get("host_done"))
        if not write:
            bench.expect(host_read=byte)
        bench.set(host_valid=0)
        await bench.tick(bench.random.between(0, 1))


def master_of(bench: Bench) -> AxiMaster:
    quieten(bench)
    bus = AxiBus.from_prefix(bench.dut, "axi")
    master = AxiMaster(bus, bench.dut.clk, max_burst_len=bench.config.burst_beats)
    stall(bench, master, sends=("aw", "w", "ar"))
    return master


@testbench(cycles=30_000, stalls=CROSSED_BRIEFLY)
async def both_ports_see_one_memory(bench: Bench) -> None:
    random, master, controller = bench.random, master_of(bench), Controller(bench)
    expected = bytearray(controller.memory)

    def fresh(address: int, length: int) -> bytes:
        expected[address : address + length] = data = random.octets(length).tobytes()
        return data

    start = random.between(1, 99)
    await bench.during(master.write(start, fresh(start, 200), awid=0))
    for _ in range(6):
        address, length = random.between(0, 300), random.between(1, 20)
        await access(bench, address, fresh(address, length), write=True)
        await access(bench, address + 1, expected[address + 1 :][:length], write=False)

    # All three kinds of access at once, with more reads than can be in flight.
    reading = cocotb.start_soon(master.read(3, 700, arid=0))
    writing = cocotb.start_soon(master.write(2001, fresh(2001, 300), awid=0))
    await access(bench, SIZE - 21, fresh(SIZE - 21, 21), write=True)
    await access(bench, 7, expected[7:40], write=False)
    await bench.until(lambda: reading.done() and writing.done())
    bench.check("axi_rdata", data_of(reading.result()).hex(), expected[3:703].hex())
    await access(bench, 0, expected[:1], write=False)  # It comes behind every write.
    bench.check("the memory", controller.memory.hex(), expected.hex())


@testbench(cycles=500)
async def reads_follow_each_other_with_no_gap(bench: Bench) -> None:
    master, controller, words = master_of(bench), Controller(bench), 100
    await bench.during(master.read(0, words * bench.config.bus_bytes, arid=0))
    first = controller.taken_at[0]
    bench.check("the commands' cycles", controller.taken_at, [*range(first, first + words)])


@testbench(cycles=2000)
async def the_bridge_waits_while_the_writes_are_backed_up(bench: Bench) -> None:
    """The controller takes commands, but for a while asks for none of their data."""
    _, controller, lanes = master_of(bench), Controller(bench), bench.config.bus_bytes
    controller.asleep_until, expected = 300, bytearray(controller.memory)
    for word in range(WRITES + 6):
        expected[word * lanes] ^= 0xFF
        await access(bench, word * lanes, expected[word * lanes :][:1], write=True)
    await access(bench, 0, expected[:1], write=False)
    bench.check("the memory", controller.memory.hex(), expected.hex())
