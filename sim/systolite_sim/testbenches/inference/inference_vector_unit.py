"""The whole vector unit, against the golden model and the estimator's rule."""

import numpy as np

from systolite_hdl.inference.vector.unit import VectorUnit
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.operands import TABLE_WORDS, Reduce, Stored
from systolite_hdl.spec.vector_isa import SOURCES, LoadVectorTable, Source, Vector
from systolite_sim.golden import walks
from systolite_sim.golden.datapath import Datapath
from systolite_sim.timing.vector import vector_cost

from ..kit import streams
from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.peers import BufferReads, BufferWrites
from ..kit.stimulus import small_config

DESIGN = VectorUnit
VARIANTS = {"2-lanes": small_config(2, 2, buffer_bytes=2048)}
VARIANTS["4-lanes"] = small_config(2, 8, buffer_bytes=2048)
READ_BYTES = 1200
"""Instructions read below this, and write above."""


def random_job(bench: Bench) -> Vector:
    random, config = bench.random, bench.config
    operands = {
        "address": random.between(READ_BYTES, READ_BYTES + 200),
        "length": random.between(1, 3 * config.vector_lanes + 1),
        "rows": random.between(1, 4),
        "step": random.between(60, 99),
        "reduce": random.choice([Reduce.NONE, *Reduce]),
        "first": random.choice([0, 31]),
    }
    if random.chance(0.7):
        operands |= {"low": -(2**31), "high": 2**31 - 1}
    for name in SOURCES:
        stored = random.choice([Stored.NUMBER, *Stored])
        high_bits = (name != "shift") * random.integer(32 - config.size_bits) << config.size_bits
        value, step = random.between(0, 800) + high_bits, random.between(0, 99)
        operands |= Source(value, stored, step, random.chance(0.3)).operands(name)
    return random.instruction(Vector, config, **operands)


@testbench(cycles=5000, stalls=CROSSED_BRIEFLY)
async def runs_instructions_in_order(bench: Bench) -> None:
    config, random = bench.config, bench.random
    model = Datapath(config, np.zeros(0, np.uint8))
    model.buffer[:] = BufferReads(bench).contents
    source, writes = streams.Source[bytes](bench, "i"), BufferWrites(bench, "o")
    bench.agents.remove(writes.done)
    done = streams.Recorder(bench, "done")
    whole = LoadVectorTable(address=random.between(0, 99), words=TABLE_WORDS)
    jobs = [whole, *(random_job(bench) for _ in range(16))]
    jobs.insert(9, LoadVectorTable(address=7, first=TABLE_WORDS - 30, words=40))
    for job in jobs:
        model.run(job)
        source.items.append(encode([job], config))
        if isinstance(job, Vector):
            nbytes = job.stored.nbytes * (job.length if job.reduce is Reduce.NONE else 1)
            addresses = walks.nest(job.address, (job.rows, job.step), (nbytes, 1)).ravel()
            writes.expect_instruction(addresses.tolist(), model.buffer[addresses].tolist())
    await bench.finish()

    bench.check("the number of pulses on done", len(done.seen), len(jobs))
    bench.check("the writes that end with no done", set(writes.done.due) - set(done.seen), set())
    if bench.idle == bench.backpressure == "never":
        costs = [vector_cost(job, config) for job in jobs[1:]]
        estimate = sum(cost.cycles + cost.drain for cost in costs)
        taken = sum(list(done.seen)[1:]) - sum(source.cycles[1:])
        if abs(taken - estimate) > 0.08 * taken:
            bench.fail(f"the instructions take {taken} cycles, and the estimator has {estimate}")
        first = vector_cost(whole, config)
        bench.check(
            "the table's cycles", min(done.seen) - source.cycles[0], first.cycles + first.drain
        )
