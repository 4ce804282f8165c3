"""``write_host_memory``: its bursts, strobes and data."""

from systolite_hdl.bus.dma import StoreDma
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import WriteHostMemory
from systolite_sim.golden import walks

from ..kit import reference
from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferReads, skew_memory
from ..kit.reference import Item
from ..kit.stimulus import COMPACT, small_config
from ..kit.streams import Sink, Source

DESIGN = StoreDma
VARIANTS = {
    "8x2": small_config(8, 2),  # The buffer's word is wider than the bus.
    "compact": small_config(2, 2, **COMPACT),
}


@testbench(cycles=4000, stalls=CROSSED)
async def copies_rows_to_memory(bench: Bench) -> None:
    config = bench.config
    jobs = [bench.random.transfer(WriteHostMemory, config, 2**config.memory_bits) for _ in range(8)]
    Source(bench, "i", [encode([job], config) for job in jobs])
    buffer, beats = BufferReads(bench).contents, Sink[Item](bench, "memory_request")
    skew = skew_memory(bench, config.bus)
    for job in jobs:
        targets, sources = (each[:, 0] for each in walks.transfer(job))
        starts = zip((targets + skew).tolist(), sources.tolist(), strict=True)
        for row, (target, source) in enumerate(starts, start=1):
            for burst in reference.bursts(target, job.length, config.bus, last=row == job.rows):
                beats.items += reference.write_beats(burst, buffer, source - target, config.bus)
    await bench.finish()


@testbench(cycles=100)
async def is_done_when_memory_says_so(bench: Bench) -> None:
    for _ in range(50):
        landed = bench.random.chance()
        bench.set(memory_done=landed)
        await bench.tick()
        bench.expect(done=landed)
