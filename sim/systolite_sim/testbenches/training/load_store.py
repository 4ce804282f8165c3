"""Loads and stores: which words they touch in which cycle, fast and slow, and what is loaded."""

from collections import defaultdict

import numpy as np

from systolite_hdl.spec.training.isa import Op
from systolite_hdl.spec.training.timing import is_slow, latency
from systolite_hdl.training.load_store import LoadStoreUnit
from systolite_hdl.training.vector_memory import READ_CYCLES
from systolite_sim.training.arithmetic import ONES

from ..kit.bench import Agent, Bench, testbench
from ..kit.bundles import IDLING, Issuer, bits, core, places, random_op, small_core, words

DESIGN = LoadStoreUnit
VARIANTS = {"4x4": small_core(4, 4)}
ACCESS_CYCLES = 2
"""From a bundle's issue to its first access."""


class Memory(Agent):
    """Checks each cycle's accesses against ``due``, and answers reads from random contents."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.contents: dict[int, int] = defaultdict(lambda: bench.random.bits(32))
        self.due: dict[tuple[str, int], dict[int, int]] = {}

    def sample(self) -> None:
        bench, config = self.bench, core(self.bench)
        for port in ("read", "write"):
            expected = self.due.pop((port, bench.cycle), None)
            bench.expect(**{port: {"valid": expected is not None}})
            if expected is None:
                continue
            access = bench.fields(port)
            found = places(access, config)
            bench.check(f"where {port} goes", found, expected)
            if len({at - n % config.lanes & ONES for n, at in found.items()}) > 1:
                bench.check(f"{port}.stride modulo 2", access["stride"] % 2, 1)
            if port == "read":
                data = sum(self.contents[at] << 32 * n for n, at in found.items())
                bench.set_at(bench.cycle + READ_CYCLES, read_data=data)

    def plan(self, port: str, op: Op, base: int) -> tuple[list[int], dict[int, int]]:
        """Expects an operation that has just issued. Gives its cycles and its words' addresses."""
        config, numbers, found = core(self.bench), op.numbers, {}
        first, slow = self.bench.cycle + ACCESS_CYCLES, is_slow(op, config)
        cycles = [first + sublane * slow for sublane in range(config.sublanes)]
        lanes = range(numbers["lanes"])[: 1 if numbers.get("splat") else None]
        for sublane, cycle in enumerate(cycles):
            start = base + numbers["offset"] + sublane * numbers["stride"]
            used = lanes if sublane < numbers["sublanes"] else ()
            row = {sublane * config.lanes + lane: start + lane & ONES for lane in used}
            self.due.setdefault((port, cycle), {}).update(row)
            found |= row
        return cycles, found


@testbench(cycles=1000, stalls=IDLING)
async def touches_the_right_words(bench: Bench) -> None:
    random, config = bench.random, core(bench)
    issuer = Issuer(bench, junk=("load_base", "store_base", "stored", "read_data"))
    memory, lanes = Memory(bench), config.lanes
    for _ in range(70):
        ops = {}
        for slot in random.choice([["load"], ["store"], ["load", "store"]]):
            strides = [{}, {"stride": lanes * random.between(-3, 3)}, {"stride": random.bits(3)}]
            ops[slot] = random_op(bench, slot, **random.choice(strides))
        cycle, base = await issuer.issue(**ops), words(random, 2).tolist()
        if load := ops.get("load"):
            bench.set_at(cycle + 1, load_base=base[0])
            loaded = np.zeros((config.sublanes, lanes), np.uint32)
            for n, at in memory.plan("read", load, base[0])[1].items():
                loaded.flat[n] = memory.contents[at]
            if load.numbers["splat"]:
                loaded[:] = loaded[:, :1]
            bench.expect_at(cycle + latency(load, config) - 1, loaded=bits(loaded))
        if store := ops.get("store"):
            stored = random.bits(32 * config.words)
            bench.set_at(cycle + 1, store_base=base[1], stored=stored)
            for due in memory.plan("write", store, base[1])[0]:
                bench.expect_at(due, write_data=stored)
    await bench.finish()
