"""The DMA queues and the sync flags: what each engine is given, and when a bundle must wait."""

from collections import deque

from systolite_hdl.spec.training.isa import FLAGS, Op
from systolite_hdl.spec.training.timing import DMA_QUEUE
from systolite_hdl.training.sync_flags import DIRECTIONS, SyncFlags

from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.bundles import Issuer, core, random_op, slot_bits, small_core
from ..kit.reference import Fields
from ..kit.streams import Pulse, Sink

DESIGN = SyncFlags
VARIANTS = {"2x1": small_core(2, 1)}
QUEUE_CYCLES = 3
"""From a DMA's issue to the offer of its transfer."""


def start(bench: Bench, op: Op, engine: Sink[Fields]) -> None:
    """Gives a DMA that has just issued its registers, and expects its transfer."""
    numbers, memory = op.numbers, bench.random.bits(30)
    vector = bench.random.between(0, core(bench).vector_memory_words - 1)
    bench.set_at(bench.cycle + 1, memory=memory, vector=vector)
    if not engine.items:
        bench.expect_at(bench.cycle + QUEUE_CYCLES - 1, **{engine.valid: 0})
        bench.expect_at(bench.cycle + QUEUE_CYCLES, **{engine.valid: 1})
    words = {"memory": memory, "buffer": vector, "length": numbers["length"]}
    words |= {"memory_step": numbers["memory_step"], "buffer_step": numbers["vector_step"]}
    engine.items.append({name: 4 * n for name, n in words.items()} | {"rows": numbers["rows"]})


@testbench(cycles=600, stalls=CROSSED_BRIEFLY[::3])
async def waits_for_room_and_for_flags(bench: Bench) -> None:
    random, pauses = bench.random, bench.random.pauses(bench.idle)
    engines = [Sink[Fields](bench, f"transfers_{n}") for n in range(2)]
    Pulse(bench, "out_of_range")
    owed: list[deque[int]] = [deque(), deque()]
    flags, used, started = [0] * FLAGS, random.shuffled(range(FLAGS))[:3], False
    op, met = Op("halt"), None  # `met` is the last cycle's wait, if it could have issued.
    # The queues fill, then they flow, and then they drain.
    for landing, starting in [(0, 1)] * 90 + [(0.5, 0.5)] * 250 + [(1, 0)] * 60:
        flag, count = (
            random.choice([*used, *random.shuffled(range(FLAGS))[:4]]),
            random.between(0, 4),
        )
        if met and random.chance(0.7):
            op, ready = met, True
        elif random.chance(starting):
            op = random_op(bench, "misc", *DIRECTIONS, flag=flag)
            ready = len(owed[DIRECTIONS.index(op.name)]) < DMA_QUEUE
        elif random.chance(0.8):
            count = random.choice([count, flags[flag], flags[flag] + 1])
            if op.name != "wait" or random.chance(0.7):
                op = Op("wait", numbers={"flag": flag, "count": count})
            ready = op == met
        else:
            op, ready = random_op(bench, "misc", "tag", "permute", "halt"), True
        issues = ready and not next(pauses)
        flag, count = op.numbers.get("flag", 0), op.numbers.get("count", 0)
        met = op if op.name == "wait" and flags[flag] >= count and not issues else None
        done = [len(owed[n]) > len(engines[n].items) and random.chance(landing) for n in range(2)]
        bench.set(i_misc=slot_bits(bench, "misc", op), i_issues=issues, done=done[0] + 2 * done[1])
        bench.set(memory=random.bits(32), vector=random.bits(32))
        await bench.tick()
        # A DMA counts from the second cycle after its issue.
        bench.expect(i_ready=ready, idle=sum(map(len, owed)) == started)
        for n in range(2):
            if done[n]:
                flags[owed[n].popleft()] += 1
        if started := issues and op.name in DIRECTIONS:
            owed[DIRECTIONS.index(op.name)].append(flag)
            start(bench, op, engines[DIRECTIONS.index(op.name)])
        elif issues and op.name == "wait":
            flags[flag] -= count
    for flag, total in enumerate(flags):
        for count in (total, total + 1):
            op = Op("wait", numbers={"flag": flag, "count": count})
            bench.set(i_misc=slot_bits(bench, "misc", op), i_issues=0, done=0)
            await bench.tick(2)
            bench.expect(i_ready=count == total, idle=1)


@testbench(cycles=100)
async def starts_nothing_that_is_out_of_range(bench: Bench) -> None:
    issuer, out_of_range = Issuer(bench, junk=()), Pulse(bench, "out_of_range")
    size = core(bench).vector_memory_words
    for n, name in enumerate(DIRECTIONS):
        Sink[Fields](bench, f"transfers_{n}")
        for memory, vector in ((1 << 30, 0), (1 << 31, 0), (0, size), (0, 1 << 31)):
            cycle = await issuer.issue(misc=random_op(bench, "misc", name))
            bench.set_at(cycle + 1, memory=memory, vector=vector)
            out_of_range.due[cycle + 2] = 1 << n
    await bench.finish()
