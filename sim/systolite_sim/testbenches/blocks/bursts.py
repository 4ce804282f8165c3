"""The cutting of runs into bursts."""

from systolite_hdl.common.bursts import Bursts
from systolite_hdl.config import BURST_BEATS

from .. import reference
from ..bench import CROSSED, Bench, testbench
from ..streams import Sink, Source

DESIGN = Bursts
VARIANTS = {"4-bytes": {"bus_bytes": 4, "tag_bits": 6}}


@testbench(cycles=1500, stalls=CROSSED)
async def cuts_at_every_boundary(bench: Bench) -> None:
    random, bus_bytes = bench.random, bench.arguments["bus_bytes"]
    longest = BURST_BEATS * bus_bytes
    runs, expected, tags = [], [], []
    for _ in range(40):
        # The last page shows that a run off the end of memory does not wrap round.
        page = random.choice([0, random.bits(32) // longest * longest, 2**32 - longest])
        address = page + random.choice([0, longest - 1, random.between(0, longest)])
        length = random.choice([1, longest, longest + 1, random.between(1, 4 * longest)])
        last, tag = random.chance(), random.bits(bench.arguments["tag_bits"])
        runs.append({"address": address, "length": length, "last": last, "tag": tag})
        expected += reference.bursts(address, length, bus_bytes, last=bool(last))
        tags += [tag] * (len(expected) - len(tags))
    Source(bench, "i", runs)
    Sink(bench, "o", expected, then=lambda _: bench.expect(tag=tags.pop(0)))
    await bench.finish()
