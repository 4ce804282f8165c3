"""The weight fetcher: rows in order, with the end of each tile marked, and packed ones too."""

from systolite_hdl.queued.weight_fetcher import WeightFetcher
from systolite_hdl.spec.config import QUEUE_DEPTH
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import ReadWeights

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import FetchedMemory
from ..kit.reference import Item
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

DESIGN = WeightFetcher
VARIANTS = {
    "4x2": small_config(4, 2, weight_fifo_rows=128),
    "int4": small_config(4, 2, weight_fifo_rows=128, int4_weights=True),
    "from-memory": small_config(4, 2, weight_fifo_rows=128, data_movement=False),
}


def fetch(bench: Bench, instructions: int, most_rows: int) -> tuple[Source, Sink]:
    """An instruction may end inside a tile, which must not disturb the next one's tiles."""
    random, config = bench.random, bench.config
    rows = random.octets(512, config.cols)
    jobs, expected = [], []
    for _ in range(instructions):
        depth, count = random.between(1, config.rows), random.between(1, most_rows)
        first = random.between(0, len(rows) - count)
        flags = {"packed": random.chance()} if config.int4_weights else {}
        jobs.append(
            ReadWeights(
                memory=first * config.cols, length=count * config.cols, depth=depth, **flags
            )
        )
        for n, row in enumerate(rows[first : first + count], start=1):
            last = n % depth == 0 or n == count
            unused = {"zero_points": {"used": 0}} if config.data_movement else {}
            expected.append({"data": row.tobytes(), "last": last} | flags | unused)
    source = Source(bench, "i", [encode([job], config) for job in jobs])
    FetchedMemory(bench, rows.ravel())
    return source, Sink(bench, "o", expected)


@testbench(cycles=2500, stalls=CROSSED)
async def marks_each_tile(bench: Bench) -> None:
    fetch(bench, instructions=8, most_rows=30)
    await bench.finish()


@testbench(cycles=1000)
async def runs_many_instructions_ahead(bench: Bench) -> None:
    _, sink = fetch(bench, instructions=2 * QUEUE_DEPTH, most_rows=3)
    sink.pause("always")
    await bench.tick(150)
    bench.expect(i_valid=1, i_ready=0)
    sink.pause("never")
    await bench.finish()


@testbench(cycles=1000, stalls=CROSSED)
async def computed_rows_follow_those_fetched_before_them(bench: Bench) -> None:
    if not bench.config.data_movement:
        return
    source, sink = fetch(bench, instructions=3, most_rows=12)
    await bench.until(lambda: not source.items)
    await bench.tick()
    random, rows = bench.random, list[Item]()
    for _ in range(10):
        zeros = {"used": 1, "weights": random.signed(8, 2), "inputs": random.signed(8, 2)}
        values = random.signed(8, bench.config.cols)
        rows.append({"data": values, "last": random.chance(), "zero_points": zeros})
    Source(bench, "computed", rows)
    sink.items += rows
    await bench.finish()
