"""The matrix reader, against the golden model's tiles."""

from collections.abc import Iterator

import numpy as np

from systolite_hdl.inference.matrix_reader import MatrixReader, reads_for_tile
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import ReadMatrix, ReadWeights
from systolite_sim.golden import products, walks

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferReads
from ..kit.reference import Bytes, Item
from ..kit.stimulus import small_config
from ..kit.streams import Pulse, Sink, Source

DESIGN = MatrixReader
VARIANTS = {
    "8x4": small_config(8, 4),
    "2x4": small_config(2, 4),
    "int8": small_config(2, 2, int16_activations=False),
}


def rows_of(job: ReadMatrix, config: Config, buffer: Bytes) -> Iterator[Item]:
    weights = products.as_bytes(job.zero_point, is_int16=job.int16)
    inputs = products.as_bytes(job.input_zero_point, is_int16=job.int16_input)
    for tile in products.tiles(job, config, buffer[walks.nest(job.address, *products.loops(job))]):
        for number, row in enumerate(tile + np.resize(weights, config.cols), start=1):
            zero_points = {"used": 1, "weights": weights, "inputs": inputs}
            yield {"data": row, "last": number == config.rows, "zero_points": zero_points}


def random_job(bench: Bench, **fixed: int) -> ReadMatrix:
    """A matrix against either end of the buffer, so that a read past its edge would be seen."""
    random, config = bench.random, bench.config
    shape = {
        "rows": random.between(1, 2 * config.rows + 1),
        "cols": random.between(1, 2 * config.cols + 1),
        "step": random.between(0, 40),
    }
    job = random.instruction(ReadMatrix, config, address=0, **shape | fixed)
    address = random.choice([0, config.buffer_bytes - 1 - walks.last(0, *products.loops(job))])
    return ReadMatrix(**vars(job) | {"address": address})


@testbench(cycles=6000, stalls=CROSSED)
async def gives_each_tile_and_passes_fetches_on_in_order(bench: Bench) -> None:
    random, config, buffer = bench.random, bench.config, BufferReads(bench).contents
    jobs = [
        random_job(bench) if random.chance(0.75) else random.instruction(ReadWeights, config)
        for _ in range(12)
    ]
    Source(bench, "i", [encode([job], config) for job in jobs])
    rows: list[Item] = []
    ends: set[int] = set()
    rows_before: list[int] = []
    for job in jobs:
        if isinstance(job, ReadMatrix):
            rows += rows_of(job, config, buffer)
            ends.add(len(rows))
        else:
            rows_before.append(len(rows))
    sink = Sink(bench, "o", rows, then=lambda _: done.now(len(sink.cycles) in ends))
    Sink(
        bench,
        "fetches",
        [vars(job) for job in jobs if isinstance(job, ReadWeights)],
        then=lambda _: bench.check("rows before a fetch", len(sink.cycles), rows_before.pop(0)),
    )
    done = Pulse(bench, "done")
    await bench.finish()


@testbench(cycles=1000)
async def keeps_the_pace_of_the_buffer(bench: Bench) -> None:
    config = bench.config
    for transposed in range(2):
        await bench.reset()
        job = random_job(bench, rows=3 * config.rows, transposed=transposed, int16=0)
        source, reads = Source(bench, "i", [encode([job], config)]), BufferReads(bench)
        sink = Sink(bench, "o", rows_of(job, config, reads.contents))
        await bench.finish()
        each = reads_for_tile(config, transposed=bool(transposed))
        bench.check("the number of reads", len(reads.cycles), job.tiles(config) * each)
        if not transposed:
            bench.check("the latency", sink.cycles[0] - source.cycles[0], MatrixReader.LATENCY)
            sink.check_gaps(1)
        elif config.cols >= 4:
            reads.check_gaps(1)
