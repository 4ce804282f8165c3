"""The fetcher, with rows narrower than the bus, as wide, and wider."""

from systolite_hdl.bus.fetcher import Fetcher

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import FetchedMemory
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

DESIGN = Fetcher
VARIANTS = {
    name: small_config(4, 4) | {"row_bytes": row_bytes, "rows": 8, "far": name == "equal"}
    for name, row_bytes in (("narrow", 1), ("equal", 4), ("wide", 16))
}
MEMORY_BYTES = 2048


def fetch(bench: Bench, lengths: list[int]) -> tuple[FetchedMemory, Sink]:
    """Starts a run of about each of these lengths in bytes."""
    random, width = bench.random, bench.argument("row_bytes")
    contents = random.octets(MEMORY_BYTES)
    rows = contents.reshape(-1, width)
    runs, expected = [], []
    for length in lengths:
        count = -(-length // width)
        first = random.between(0, len(rows) - count)
        runs.append({"address": first * width, "length": count * width})
        expected += [{"data": rows[first + n], "last": n == count - 1} for n in range(count)]
    Source(bench, "i", runs)
    return FetchedMemory(bench, contents), Sink(bench, "o", expected)


@testbench(cycles=2500, stalls=CROSSED)
async def gives_every_row(bench: Bench) -> None:
    fetch(bench, bench.random.shuffled([1, 1, 2, 7, 30, 100]))
    await bench.finish()


@testbench(cycles=1500)
async def asks_only_for_what_has_room(bench: Bench) -> None:
    memory, sink = fetch(bench, [400])
    sink.pause("always")
    await bench.tick(100)
    bench.expect(memory_request_valid=0, o_valid=1)
    bench.check("the number of beats held up on the bus", len(memory.beats.items), 0)
    sink.pause("never")
    await bench.finish()
