"""The FIFO: order, capacity, latency and rate."""

from systolite_hdl.lib.fifo import Fifo

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.streams import Sink, Source

DESIGN = Fifo
VARIANTS = {"shallow": {"shape": 12, "depth": 4}, "deep": {"shape": 12, "depth": 32}}


def stream(bench: Bench) -> tuple[Source[int], Sink[int]]:
    items = [bench.random.bits(bench.argument("shape")) for _ in range(100)]
    return Source(bench, "i", items), Sink(bench, "o", items)


@testbench(cycles=1000, stalls=CROSSED)
async def keeps_order(bench: Bench) -> None:
    stream(bench)
    await bench.finish()


@testbench(cycles=200)
async def moves_one_item_a_cycle(bench: Bench) -> None:
    source, sink = stream(bench)
    await bench.finish()
    bench.check("the latency", sink.cycles[0] - source.cycles[0], bench.latency)
    source.check_gaps(1)
    sink.check_gaps(1)


@testbench(cycles=300)
async def fills_and_loses_nothing(bench: Bench) -> None:
    depth = bench.argument("depth")
    source, sink = stream(bench)
    sink.pause("always")
    await bench.tick(2 * depth + 10)
    bench.expect(i_ready=0, o_valid=1)
    # Each register after the memory holds one more.
    bench.check("the capacity", len(source.cycles), depth + bench.latency - 1)
    sink.pause("never")
    await bench.finish()
    sink.check_gaps(1)


@testbench(cycles=1000)
async def has_room_after_giving_an_item_at_any_level(bench: Bench) -> None:
    async def pulse(port: str) -> None:
        bench.set(**{port: 1})
        await bench.tick()
        bench.set(**{port: 0})
        await bench.tick(bench.latency + 1)

    bench.set(i_valid=0, i_payload=0, o_ready=0)
    for _ in range(bench.argument("depth") + bench.latency - 1):
        await pulse("i_valid")
        await pulse("o_ready")
        bench.expect(i_ready=1)
        await pulse("i_valid")
    bench.expect(i_ready=0)
