"""The unified buffer: any alignment, its clients' priorities, and accesses out of range."""

from typing import NamedTuple

from systolite_hdl.bus.buffer_port import read_latency
from systolite_hdl.queued.unified_buffer import UnifiedBuffer

from ..kit import reference
from ..kit.bench import Bench, testbench
from ..kit.reference import Bytes, Fields
from ..kit.stimulus import COMPACT, small_config
from ..kit.streams import Pulse

READERS = [f"readers_{n}_request" for n in range(3)]
WRITERS = [f"writers_{n}" for n in range(2)]
CLIENTS = {"readers": len(READERS), "writers": len(WRITERS)}
DESIGN = UnifiedBuffer
VARIANTS = {
    "4-lanes": small_config(2, 2, buffer_bytes=128) | CLIENTS,
    "compact": small_config(2, 2, buffer_bytes=128, **COMPACT) | CLIENTS,
    "8-lanes": small_config(8, 2, buffer_bytes=304) | CLIENTS,  # Not a power of two.
    "2-words": small_config(8, 8, buffer_bytes=272, depthwise_rows=6) | CLIENTS,  # Uneven banks.
    "3-words": small_config(16, 16, buffer_bytes=512, depthwise_rows=9) | CLIENTS,
}


def random_span(bench: Bench, lanes: int, *, may_stray: bool) -> Fields:
    """Half are near an end, where even a legal access can have unused lanes outside."""
    random, size = bench.random, bench.config.buffer_bytes
    while True:
        near = random.choice([0, size, random.between(0, size), random.between(0, size)])
        if may_stray and random.chance(0.2):
            near = random.integer(bench.config.offset_bits - 1)
        start = random.choice([0, random.between(0, lanes)])
        stop = random.choice([lanes, random.between(0, lanes)])
        span = {"address": near + random.between(-lanes, 1), "start": start, "stop": stop}
        if may_stray or not strays(bench, span):
            return span


def strays(bench: Bench, span: Fields) -> bool:
    return any(not 0 <= at < bench.config.buffer_bytes for at in reference.lanes(span).values())


class Access(NamedTuple):
    span: Fields
    data: Bytes
    """Junk, in a read."""


async def contend(bench: Bench, *, may_stray: bool) -> dict[str, Access]:
    """Lets clients ask at random for a cycle, and returns the accesses that are to be granted."""
    random, granted, ready = bench.random, {}, {}
    for ports, lanes in ((READERS, bench.config.read_bytes), (WRITERS, bench.config.word_bytes)):
        taken = False
        for port in ports:
            valid, span = random.chance(0.4), random_span(bench, lanes, may_stray=may_stray)
            access = Access(span, random.octets(bench.config.word_bytes))
            payload = {**span, "data": access.data} if port in WRITERS else span
            bench.set(**{f"{port}_valid": valid, f"{port}_payload": payload})
            ready[f"{port}_ready"] = not taken
            if valid and not taken:
                granted[port], taken = access, True
    await bench.tick()
    bench.expect(**ready)
    return granted


@testbench(cycles=1000)
async def reads_see_earlier_writes(bench: Bench) -> None:
    Pulse(bench, "out_of_range")
    contents: dict[int, int] = {}
    for _ in range(800):
        granted = await contend(bench, may_stray=False)
        written = {
            address: granted[port].data[lane]
            for port in granted.keys() & WRITERS
            for lane, address in reference.lanes(granted[port].span).items()
        }
        for port in granted.keys() & READERS:
            # A byte that is written in the same cycle has no defined value.
            lanes = reference.lanes(granted[port].span).items()
            word = {lane: contents.get(at) for lane, at in lanes if at not in written}
            bench.expect_at(
                bench.cycle + read_latency(bench.config.bus),
                **{port.replace("request", "data"): word},
            )
        contents |= written
    await bench.finish()


@testbench(cycles=500)
async def names_the_client_that_strays(bench: Bench) -> None:
    out_of_range = Pulse(bench, "out_of_range")
    for _ in range(400):
        granted = await contend(bench, may_stray=True)
        out_of_range.due[bench.cycle + 2] = sum(
            strays(bench, span) << (READERS + WRITERS).index(port)
            for port, (span, _) in granted.items()
        )
