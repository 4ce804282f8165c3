"""``read_host_memory``, against the golden model's walk."""

from systolite_hdl.bus.dma import LoadDma
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import ReadHostMemory
from systolite_sim.golden import walks

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferWrites, MemoryReads
from ..kit.stimulus import COMPACT, small_config
from ..kit.streams import Source

DESIGN = LoadDma
VARIANTS = {
    "8x2": small_config(8, 2),  # The buffer's word is wider than the bus.
    "compact": small_config(2, 2, **COMPACT),
}


@testbench(cycles=4000, stalls=CROSSED)
async def copies_rows_to_the_buffer(bench: Bench) -> None:
    random, config = bench.random, bench.config
    memory = random.octets(4096)
    jobs = [random.transfer(ReadHostMemory, config, len(memory)) for _ in range(8)]
    Source(bench, "i", [encode([job], config) for job in jobs])
    MemoryReads(bench, memory)
    writes = BufferWrites(bench, "buffer")
    for job in jobs:
        sources, targets = walks.transfer(job)
        writes.expect_instruction(targets.ravel(), memory[sources].ravel())
    await bench.finish()
