"""An instruction queue: order, depth, and waiting at a ``sync``."""

from systolite_hdl.queued.queue import InstructionQueue
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import QUEUE_DEPTH
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

DESIGN = InstructionQueue
VARIANTS = {"weights": small_config(2, 2) | {"unit": Unit.WEIGHTS}}
MOST = 2**24 - 1


def work(bench: Bench) -> bytes:
    return encode([bench.random.instruction(isa.ReadWeights, bench.config)], bench.config)


def sync(bench: Bench, on: Unit, count: int) -> bytes:
    return encode([isa.Sync(unit=Unit.WEIGHTS, on=on, count=count)], bench.config)


@testbench(cycles=1500, stalls=CROSSED)
async def passes_on_all_but_syncs(bench: Bench) -> None:
    random = bench.random
    bench.set(completed=[9] * len(QUEUED_UNITS))
    source, sink = Source[bytes](bench, "i"), Sink[bytes](bench, "o")
    for _ in range(40):
        while random.chance(0.4):
            source.items.append(sync(bench, random.choice(QUEUED_UNITS), random.between(0, 9)))
        source.items.append(work(bench))
        sink.items.append(source.items[-1])
    await bench.finish()


@testbench(cycles=500)
async def holds_at_a_sync_until_its_count(bench: Bench) -> None:
    source, sink = Source[bytes](bench, "i"), Sink[bytes](bench, "o")
    for on in QUEUED_UNITS:
        count, job = bench.random.choice([1, MOST, bench.random.between(1, MOST)]), work(bench)
        bench.set(completed=[count - 1 if unit is on else MOST for unit in QUEUED_UNITS])
        # A sync that is met must not let the one behind it through.
        source.items += [sync(bench, on, 0), sync(bench, on, count), job]
        await bench.tick(20)
        bench.set(completed=[count if unit is on else 0 for unit in QUEUED_UNITS])
        sink.items.append(job)
        bench.expect_at(bench.cycle + InstructionQueue.SYNC_CYCLES + 1, o_valid=0)
        bench.expect_at(bench.cycle + InstructionQueue.SYNC_CYCLES + 2, o_valid=1)
        await bench.finish()


@testbench(cycles=300)
async def holds_its_depth(bench: Bench) -> None:
    jobs = [work(bench) for _ in range(2 * QUEUE_DEPTH)]
    source, sink = Source(bench, "i", jobs), Sink(bench, "o", jobs)
    sink.pause("always")
    await bench.tick(2 * QUEUE_DEPTH)
    bench.check("the number of instructions taken", len(source.cycles), QUEUE_DEPTH)
    await bench.tick(10)
    sink.pause("never")
    await bench.finish()
    sink.check_gaps(InstructionQueue.ISSUE_CYCLES)
