"""``write_sums``: its bursts, and vectors cut into beats."""

from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import WriteSums
from systolite_hdl.tensor.sum_writer import SumWriter

from ..kit import reference
from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import skew_memory
from ..kit.reference import Bytes, Item
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

DESIGN = SumWriter
VARIANTS = {
    "four-beats": small_config(2, 4, format="e4m3", burst_beats=2),
    "one-beat": small_config(2, 2, format="fp32"),
}


@testbench(cycles=3000, stalls=CROSSED)
async def writes_vectors_one_after_another(bench: Bench) -> None:
    random, config, size = bench.random, bench.config, bench.config.sums_bytes
    memory = random.octets(100 * size)
    jobs = [
        WriteSums(memory=size * random.between(0, 70), length=size * random.between(1, 20))
        for _ in range(5)
    ]
    Source(bench, "i", [encode([job], config) for job in jobs])
    sums, beats = Source[Bytes](bench, "sums"), Sink[Item](bench, "memory_request")
    skew = skew_memory(bench, config.bus)
    for job in jobs:
        sums.items += list(memory[job.memory :][: job.length].reshape(-1, size))
        for burst in reference.bursts(job.memory + skew, job.length, config.bus, last=True):
            beats.items += reference.write_beats(burst, memory, -skew, config.bus)
    await bench.finish()
    for landed in (1, 0):
        bench.set(memory_done=landed)
        await bench.tick()
        bench.expect(done=landed)
