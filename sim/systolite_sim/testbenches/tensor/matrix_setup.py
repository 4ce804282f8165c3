"""The tensor core's data setup: the vectors of an ``mma``, and what goes with each."""

import numpy as np

from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import Mma
from systolite_hdl.tensor.data_setup import MatrixSetup

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferReads
from ..kit.stimulus import small_config
from ..kit.streams import Pulse, Sink, Source

DESIGN = MatrixSetup
VARIANTS = {"bf16-2x4": small_config(2, 4, format="bf16")}


@testbench(cycles=3000, stalls=CROSSED)
async def walks_each_matrix(bench: Bench) -> None:
    random, config = bench.random, bench.config
    buffer, size = BufferReads(bench).contents, config.vector_bytes
    jobs, vectors, ends = [], [], []
    for _ in range(6):
        counts = {"groups": random.between(1, 2), "chunks": random.between(1, 3)}
        counts["rows"] = random.between(2, 6)
        places = {"address": random.between(0, 700), "row_step": random.between(0, 50)}
        jobs.append(job := random.instruction(Mma, config, **counts, **places))
        for _, chunk, row in np.ndindex(*counts.values()):
            at = job.address + row * job.row_step + chunk * size
            booking = {"first": chunk == 0, "add": job.add, "last": chunk == job.chunks - 1}
            vectors.append({"data": buffer[at : at + size], "swap": row == 0, "booking": booking})
        ends.append(len(vectors))
    source = Source(bench, "i", [encode([job], config) for job in jobs])
    sink: Sink = Sink(bench, "o", vectors, then=lambda _: done.now(len(sink.cycles) in ends))
    done = Pulse(bench, "done")
    await bench.finish()
    if bench.idle == bench.backpressure == "never":
        bench.check("the latency", sink.cycles[0] - source.cycles[0], MatrixSetup.LATENCY)
        sink.check_gaps(1)
