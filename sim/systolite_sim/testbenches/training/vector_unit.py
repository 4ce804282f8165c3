"""The vector unit: both ALU slots with every kind of operand, and all four write ports."""

from dataclasses import replace

import numpy as np

from systolite_hdl.spec.training.isa import REGISTERS, SLOTS, Op, Register
from systolite_hdl.spec.training.timing import latency
from systolite_hdl.training.vector_unit import ALUS, VectorUnit
from systolite_sim.training.arithmetic import ALU, Words

from ..kit.bench import Bench, testbench
from ..kit.bundles import Issuer, Slots, bits, core, is_legal, random_op, small_core, words

DESIGN = VectorUnit
VARIANTS = {"2x2": small_core(2, 2)}
GIVEN = {"load": "loaded", "pop": "returned"}
SHOWN = {"store": "stored", "push": "sent", "misc": "sent"}


class Model:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._shape = bench, (core(bench).sublanes, core(bench).lanes)
        junk = ("scalars_0", "scalars_1", *GIVEN.values())
        self._issuer = Issuer(bench, junk=junk, ports=(2, 3, 4, 5))
        self._registers: dict[object, Words] = {}

    async def run(self, ops: Slots) -> None:
        bench, results = self._bench, {}
        cycle = await self._issuer.issue(**ops)
        for slot, op in ops.items():
            if slot in SHOWN:
                bench.expect_at(cycle + 1, **{SHOWN[slot]: bits(self._registers[op.a])})
            elif slot in GIVEN:
                results[op.d] = value = words(bench.random, *self._shape)
                bench.set_at(cycle + latency(op, core(bench)) - 1, **{GIVEN[slot]: bits(value)})
            else:
                b = self._b(op, f"scalars_{ALUS.index(slot)}")
                results[op.d] = ALU[op.name](self._registers[op.a], b) if op.a else b
        self._registers |= results

    def _b(self, op: Op, scalar: str) -> Words:
        bench, word = self._bench, op.b
        if word is None:
            return np.indices(self._shape, np.uint32)[int(op.name == "lane")]
        if isinstance(word, Register):
            if word.file == "v":
                return self._registers[word]
            word = words(bench.random, 1)[0]
            bench.set_at(bench.cycle + 1, **{scalar: word})
        return np.full(self._shape, word, np.uint32)


@testbench(cycles=1000, stalls=[("bursty", "never")])
async def runs_both_slots(bench: Bench) -> None:
    random, model = bench.random, Model(bench)
    for n in range(0, REGISTERS, 2):
        await model.run(
            {"load": Op("vload", Register("v", n)), "pop": Op("pop", Register("v", n + 1))}
        )
    shown = [Register("v", 0), Register("v", 1)]
    for forms in zip(*(random.shuffled(SLOTS[slot]) for slot in ALUS), strict=True):
        for sender in (("push", "push"), ("misc", "transpose_in")):
            ops: Slots = {}
            while not ops or not is_legal(ops):
                ops = {s: random_op(bench, s, f.name) for s, f in zip(ALUS, forms, strict=True)}
                ops |= {slot: random_op(bench, slot) for slot in GIVEN if random.chance()}
            # The last bundle's results are shown as soon as they may be.
            ops["store"] = replace(random_op(bench, "store"), a=shown[0])
            ops[sender[0]] = replace(random_op(bench, *sender), a=shown[1])
            await model.run(ops)
            shown = [ops[slot].d for slot in ALUS]
    await bench.finish()
