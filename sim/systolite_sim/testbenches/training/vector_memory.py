"""The vector memory: any alignment and stride, DMA in the gaps, and accesses out of range."""

from systolite_hdl.bus.buffer_port import read_latency
from systolite_hdl.training.vector_memory import READ_CYCLES, VectorMemory

from ..kit.bench import Bench, testbench
from ..kit.bundles import core, places, small_core
from ..kit.streams import Pulse

DESIGN = VectorMemory
VARIANTS = {"4x4": small_core(4, 4, bus_bytes=32)}
CLIENTS = ("read", "dma_read_request", "write", "dma_write")


def random_access(bench: Bench, client: str, *, may_stray: bool) -> tuple[dict, dict[int, int]]:
    """An access near an end of the memory, and the address of each word that it uses."""
    random, config = bench.random, core(bench)
    size, lanes = config.vector_memory_words, config.lanes
    while True:
        address = random.choice([0, size]) + random.between(-8 * lanes, 8 * lanes)
        if client.startswith("dma"):
            width = config.bus_bytes // 4
            start, stop = random.between(0, 2), random.between(width // 2, width)
            access = {"address": 4 * address, "start": 4 * start, "stop": 4 * stop}
            found = {n: address + n for n in range(start, stop)}
        else:
            if may_stray and random.chance(0.2):
                address ^= 1 << random.between(0, 31)
            stride = random.choice([1, -1, 3, -3, 0, size // lanes - 5, 5 - size // lanes])
            used = random.choice([(1 << config.words) - 1, random.bits(config.words)])
            if (not stride and client == "write") or random.chance(0.3):
                used &= random.bits(lanes) << lanes * random.between(0, config.sublanes - 1)
            access = {"address": address, "stride": stride, "used": used}
            found = places(access, config)
        if may_stray or not strays(bench, found):
            return access, found


def strays(bench: Bench, found: dict[int, int]) -> bool:
    return any(not 0 <= at < core(bench).vector_memory_words for at in found.values())


async def contend(bench: Bench, data: bytes, *, may_stray: bool) -> dict[str, dict[int, int]]:
    """Lets clients ask at random for a cycle, and returns the words of those that are granted."""
    random, granted, ready = bench.random, {}, {}
    for own, dma in (CLIENTS[:2], CLIENTS[2:]):
        access, found = random_access(bench, own, may_stray=may_stray)
        span, spanned = random_access(bench, dma, may_stray=may_stray)
        valid, asks = random.chance(), random.chance(0.7)
        if own == "write":
            junk = random.bits(8 * len(data))
            span["data"] = junk if valid else data
            bench.set(i=data if valid else junk)
        bench.set(**{own: access | {"valid": valid}, f"{dma}_valid": asks, f"{dma}_payload": span})
        ready[f"{dma}_ready"] = not valid
        granted |= {own: found} if valid else {dma: spanned} if asks else {}
    await bench.tick()
    bench.expect(**ready)
    return granted


@testbench(cycles=400)
async def reads_see_earlier_writes(bench: Bench) -> None:
    config = core(bench)
    Pulse(bench, "out_of_range")
    contents: dict[int, bytes] = {}
    for _ in range(250):
        data = bench.random.octets(config.words, 4)
        granted = await contend(bench, data.tobytes(), may_stray=False)
        writes = granted.get("write") or granted.get("dma_write", {})
        written = {at: data[n].tobytes() for n, at in writes.items()}
        # A word that is written in the same cycle has no defined value.
        reads = granted.get("read") or granted.get("dma_read_request", {})
        found = {n: b"" if at in written else contents.get(at, b"") for n, at in reads.items()}
        if "read" in granted:
            found = dict.fromkeys(range(config.words), bytes(4)) | found
        octets = {4 * n + k: byte for n, word in found.items() for k, byte in enumerate(word)}
        if "read" in granted:
            bench.expect_at(bench.cycle + READ_CYCLES, o=octets)
        else:
            bench.expect_at(bench.cycle + read_latency(config.bus), dma_read_data=octets)
        contents |= written
    await bench.finish()


@testbench(cycles=200)
async def names_the_client_that_strays(bench: Bench) -> None:
    out_of_range = Pulse(bench, "out_of_range")
    for _ in range(150):
        granted = await contend(bench, bytes(4), may_stray=True)
        out_of_range.due[bench.cycle + 2] = sum(
            strays(bench, found) << CLIENTS.index(client) for client, found in granted.items()
        )
