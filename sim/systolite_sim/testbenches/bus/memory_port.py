"""The AXI master, against cocotbext-axi's slave."""

import dataclasses

import numpy as np

from systolite_hdl.bus.memory_port import MemoryPort
from systolite_hdl.spec.bus import Bus

from ..kit import reference
from ..kit.axi import AxiMemory
from ..kit.bench import CROSSED, CROSSED_BRIEFLY, Agent, Bench, testbench
from ..kit.reference import Fields, Item
from ..kit.stimulus import small_config
from ..kit.streams import Recorder, Sink, Source

READERS, BUS_BYTES = 2, 4


def design(bus: Bus, *, flash: bool) -> MemoryPort:
    return MemoryPort(dataclasses.replace(bus, flash=flash), readers=READERS)


DESIGN = design
VARIANTS = {
    name: small_config(4, 4, address_bits=40) | {"flash": flash}
    for name, flash in (("2-readers", False), ("flash", True))
}

BASE = 0x7F_FFFF_FFC0  # Just below a 4 KiB boundary, which no burst may cross, and a 4 GiB one.
HALF = 512
"""Readers use the lower half of memory and the writer the upper, so they cannot race."""
WRITER = READERS


class Clients(Agent):
    """The readers and the writer, and what memory must hold when they have finished."""

    def __init__(self, bench: Bench, memory: AxiMemory) -> None:
        super().__init__(bench)
        self.memory, self.expected = memory, memory.contents.copy()
        self.requests = [Source[Fields](bench, f"readers_{n}_request") for n in range(READERS)]
        self.responses = [Sink[Item](bench, f"readers_{n}_response") for n in range(READERS)]
        self.writer = Source[Item](bench, "writer_request")
        self.done = Recorder(bench, "writer_done")
        self.faults = {name: Recorder(bench, name) for name in ("out_of_range", "bus_error")}
        self.writes = 0

    def sample(self) -> None:
        if self.memory.open_bursts:
            self.bench.expect(idle=0)

    def read(self, reader: int, address: int, length: int) -> None:
        bench = self.bench
        for burst in reference.bursts(address, length, bench.config.bus):
            self.requests[reader].items.append(burst)
            self.responses[reader].items += reference.read_beats(
                burst, self.expected, bench.config.bus
            )

    def write(self, address: int, length: int) -> None:
        bench = self.bench
        data = self.expected[address : address + length] = bench.random.octets(length)
        for burst in reference.bursts(address, length, bench.config.bus):
            self.writer.items += reference.write_beats(burst, data, -address, bench.config.bus)
        self.writes += 1

    async def finish(self, **faults: int) -> None:
        """Checks the end state. ``faults`` gives the one client that each output is to blame."""
        bench = self.bench
        await bench.finish()
        await bench.until(lambda: bench.get("idle"))
        await bench.tick(2)
        for name, recorder in self.faults.items():
            expected = {1 << faults[name]} if name in faults else set()
            bench.check(f"the set of pulses on {name}", set(recorder.seen.values()), expected)
        bench.check("the number of pulses on writer_done", len(self.done.seen), self.writes)
        self.memory.check_contents(self.expected)

    async def abort(self) -> None:
        """Drops everything, as the core's units do when a run ends, and waits for a quiet bus."""
        bench = self.bench
        bench.agents[:] = [self.memory]
        bench.set(abort=1, **{sink.ready: 0 for sink in self.responses})
        await bench.until(lambda: bench.get("idle"))
        bench.check("the number of bursts open when idle", self.memory.open_bursts, 0)
        for _ in range(5):  # The clients may still be asking.
            await bench.tick()
            bench.expect(idle=1, axi_arvalid=0, axi_awvalid=0, axi_wvalid=0)
        bench.set(abort=0, **{source.valid: 0 for source in (*self.requests, self.writer)})


async def connect(bench: Bench, size: int = 2 * HALF) -> AxiMemory:
    await bench.reset(base=BASE, size=size)
    return AxiMemory(bench, "axi", bench.random.octets(2 * HALF), BASE)


async def traffic(bench: Bench, memory: AxiMemory, runs: int) -> None:
    random, clients = bench.random, Clients(bench, memory)
    for _ in range(runs):
        length = random.between(1, random.choice([4, 4, 100]))
        clients.write(random.between(HALF, 2 * HALF - length), length)
        for reader in range(READERS):
            clients.read(reader, random.between(0, HALF - length), length)
    await clients.finish()


@testbench(cycles=3000, stalls=CROSSED)
async def reads_and_writes(bench: Bench) -> None:
    await traffic(bench, await connect(bench), runs=8)


@testbench(cycles=200)
async def the_lowest_reader_goes_first(bench: Bench) -> None:
    clients = Clients(bench, await connect(bench))
    for reader in (1, 0, 1, 0):
        clients.read(reader, 8 * reader, 4)
    await clients.finish()
    order = sorted((cycle, n) for n, port in enumerate(clients.requests) for cycle in port.cycles)
    bench.check("the order of readers", [n for _, n in order], [0, 0, 1, 1])


@testbench(cycles=400)
async def waits_when_too_many_writes_are_unanswered(bench: Bench) -> None:
    memory = await connect(bench)
    clients, memory.write_replies.pause = Clients(bench, memory), True
    for n in range(12):
        clients.write(HALF + 8 * n, 4)
    await bench.tick(100)
    bench.check(
        "the number of open bursts", memory.open_bursts, bench.config.bus.bursts_in_flight + 1
    )
    memory.write_replies.pause = False
    await clients.finish()


@testbench(cycles=600)
async def sends_nothing_that_reaches_size(bench: Bench) -> None:
    size = HALF + 22
    memory = await connect(bench, size)
    for client in range(READERS + 1):
        clients = Clients(bench, memory)
        clients.write(size - 9, 9)  # The last byte allowed.
        await clients.finish()
        clients.read(0, size - 9, 9)
        await clients.finish()
        for address in (size - 8, 2**32):
            (burst,) = reference.bursts(address, 9, bench.config.bus)
            clients.faults["out_of_range"].seen.clear()
            if client == WRITER:
                bench.agents.remove(clients.writer)  # It would wait for ever.
                bench.set(writer_request_valid=1, writer_request_payload={"burst": burst})
                await bench.tick(5)
                bench.agents.append(clients.writer)
                bench.set(writer_request_valid=0)
            else:
                clients.requests[client].items.append(burst)
            await clients.finish(out_of_range=client)
        await clients.abort()


@testbench(cycles=1500, stalls=CROSSED_BRIEFLY)
async def reads_flash_from_its_own_base_and_never_writes_it(bench: Bench) -> None:
    """Offsets from ``start`` lie 256 bytes further on, if the port has flash."""
    memory, has_flash, start = await connect(bench), bench.argument("flash"), HALF + 80
    if has_flash:
        bench.set(flash_start=start, flash_base=BASE + 256)
    await bench.tick(2)
    clients = Clients(bench, memory)
    clients.expected = np.delete(memory.contents, range(start, start + 256 * has_flash))
    for address, length in ((start - 9, 9), (start, 1), (start + 3, 150), (0, 70)):
        clients.read(address % READERS, address, length)
    clients.expected = memory.contents.copy()
    clients.write(start - 60, 31)
    await clients.finish()
    if has_flash:
        (burst,) = reference.bursts(start - 1, 2, bench.config.bus)
        bench.agents.remove(clients.writer)
        bench.set(writer_request_valid=1, writer_request_payload={"burst": burst})
        await bench.tick(5)
        bench.agents.append(clients.writer)
        bench.set(writer_request_valid=0)
        await clients.finish(out_of_range=WRITER)


@testbench(cycles=1500, stalls=CROSSED_BRIEFLY)
async def blames_a_bus_error_on_its_client(bench: Bench) -> None:
    memory = await connect(bench)
    for client in range(READERS + 1):
        clients = Clients(bench, memory)
        starts = [0, 64, HALF]
        memory.broken = bad = range(starts[client] + 4, starts[client] + 8)
        for reader in range(READERS):
            clients.read(reader, starts[reader], 12)
        clients.write(HALF, 12)
        if client == WRITER:
            clients.expected[bad] = memory.contents[bad]
        else:
            del clients.responses[client].items[1]["data"]
        await clients.finish(bus_error=client)
        await clients.abort()


@testbench(cycles=3000, stalls=CROSSED)
async def aborts_in_the_middle_of_a_burst(bench: Bench) -> None:
    memory = await connect(bench)
    for still_offering in (1, 0):
        clients, before = Clients(bench, memory), memory.contents.copy()
        clients.read(0, 0, 400)
        clients.write(HALF, 200)
        beats = bench.random.choice([n for n in range(1, 30) if n != 16])
        while len(clients.writer.cycles) < beats:
            await bench.tick()
        bench.set(writer_request_valid=still_offering)
        await clients.abort()
        written = HALF + beats * BUS_BYTES
        clients.expected[written:] = before[written:]
        memory.check_contents(clients.expected)
    await traffic(bench, memory, runs=2)
