"""The on-chip memory, between cocotbext-axi's master and the bridge's port."""

import cocotb
from cocotbext.axi import AxiBus, AxiMaster

from systolite_hdl.board.memories.on_chip import BANK_WORDS, OnChipMemory

from ..kit.axi import data_of, quieten, stall
from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.stimulus import COMPACT, small_config

DESIGN = OnChipMemory
VARIANTS = {
    "registered": small_config(4, 4) | {"size": 4 * (BANK_WORDS + 512)},
    "compact": small_config(2, 2, **COMPACT) | {"size": 2 * (BANK_WORDS + 512)},
}


async def access(bench: Bench, address: int, written: int | None = None) -> int:
    """Writes a byte through the host's port, or reads one."""
    bench.set(host_valid=1, host_address=address, host_write=written is not None)
    bench.set(host_written=written or 0)
    await bench.until(lambda: bench.get("host_done"))
    bench.set(host_valid=0)
    return bench.get("host_read") if written is None else written


@testbench(cycles=20_000, stalls=CROSSED_BRIEFLY)
async def both_ports_see_one_memory(bench: Bench) -> None:
    random, config = bench.random, bench.config
    quieten(bench)
    bus = AxiBus.from_prefix(bench.dut, "axi")
    master = AxiMaster(bus, bench.dut.clk, max_burst_len=config.burst_beats)
    stall(bench, master, sends=("aw", "w", "ar"))

    start = BANK_WORDS * config.bus_bytes - random.between(1, 99)  # Across two banks.
    data = bytearray(random.octets(200).tobytes())
    await bench.during(master.write(start, bytes(data), awid=0))
    for offset in (random.between(0, 199) for _ in range(10)):
        data[offset] = await access(bench, start + offset, random.bits(8))

    reading = cocotb.start_soon(master.read(start, len(data), arid=0))
    await bench.until(lambda: bench.get("axi_rvalid"))
    await access(bench, start)
    await bench.tick(4)
    bench.check("the host waited for the whole read", reading.done(), False)
    await bench.until(reading.done)

    # All three kinds of access at once.
    reading = cocotb.start_soon(master.read(start, len(data), arid=0))
    writing = cocotb.start_soon(master.write(5, other := random.octets(90).tobytes(), awid=0))
    for offset in (random.between(0, 199) for _ in range(20)):
        bench.check(f"host_read at {offset}", await access(bench, start + offset), data[offset])
    await bench.until(lambda: reading.done() and writing.done())
    bench.check("axi_rdata", data_of(reading.result()).hex(), data.hex())
    reply = await bench.during(master.read(5, 90, arid=0))
    bench.check("axi_rdata", data_of(reply).hex(), other.hex())
