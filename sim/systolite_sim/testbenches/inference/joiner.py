"""The joining of vectors of sums in pairs."""

from systolite_hdl.inference.activation.joiner import Joiner
from systolite_sim.golden.arithmetic import Integers

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.streams import Sink, Source

DESIGN = Joiner
VARIANTS = {"2-cols": {"cols": 2}}


@testbench(cycles=1500, stalls=CROSSED)
async def joins_pairs_or_passes_vectors_on(bench: Bench) -> None:
    source, sink = Source[Integers](bench, "i"), Sink[Integers](bench, "o")
    for pairs in (1, 0, 1):
        sums = bench.random.signed(32, 40, bench.argument("cols"))
        bench.set(enable=1, pairs=pairs)
        source.items.extend(sums)
        sink.items.extend(sums[::2] + 256 * sums[1::2] if pairs else sums)
        await bench.until(lambda: not sink.items)
    await bench.finish()


@testbench(cycles=100)
async def takes_a_vector_a_cycle_only_while_enabled(bench: Bench) -> None:
    sums = bench.random.signed(32, 12, bench.argument("cols"))
    bench.set(enable=0, pairs=1)
    source = Source(bench, "i", list(sums))
    Sink(bench, "o", list(sums[::2] + 256 * sums[1::2]))
    await bench.tick(10)
    bench.check("the number of vectors taken", len(source.cycles), 0)
    bench.set(enable=1)
    await bench.finish()
    source.check_gaps(1)


@testbench(cycles=100)
async def works_ahead_of_a_stalled_output_and_then_keeps_up(bench: Bench) -> None:
    for pairs, ahead in ((1, 3), (0, 1)):
        await bench.reset(enable=1, pairs=pairs)
        sums = bench.random.signed(32, 12, bench.argument("cols"))
        source = Source(bench, "i", list(sums))
        sink = Sink(bench, "o", list(sums[::2] + 256 * sums[1::2] if pairs else sums))
        sink.pause("always")
        await bench.tick(10)
        bench.check("the number of vectors taken", len(source.cycles), ahead)
        sink.pause("never")
        await bench.finish()
        if not pairs:
            sink.check_gaps(1)
