"""The cutting of runs into bursts."""

from systolite_hdl.bus.bursts import Bursts

from ..kit import reference
from ..kit.bench import CROSSED, Bench, testbench
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

DESIGN = Bursts
VARIANTS = {
    f"{beats}-beats": small_config(4, 4, burst_beats=beats) | {"tag_bits": 6}
    for beats in (1, 16, 256)
}


@testbench(cycles=1500, stalls=CROSSED)
async def cuts_at_every_boundary(bench: Bench) -> None:
    random, longest = bench.random, bench.config.burst_bytes
    skew = 4 * random.between(0, longest // 4 - 1)
    bench.set(skew=skew)
    runs, expected, tags = [], [], []
    for _ in range(40):
        # The last page shows that a run off the end of memory does not wrap round.
        page = random.choice([0, random.bits(32) // longest * longest, 2**32 - longest])
        address = page + random.choice([0, longest - 1, random.between(0, longest)])
        length = random.choice([1, longest, longest + 1, random.between(1, 4 * longest)])
        last, tag = random.chance(), random.bits(bench.argument("tag_bits"))
        runs.append({"address": address, "length": length, "last": last, "tag": tag})
        expected += reference.bursts(address + skew, length, bench.config.bus, last=bool(last))
        tags += [tag] * (len(expected) - len(tags))
    Source(bench, "i", runs)
    Sink(bench, "o", expected, then=lambda _: bench.expect(tag=tags.pop(0)))
    await bench.finish()
