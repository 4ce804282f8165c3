"""The scalar unit: both ALUs, the scalar memory, branches, and the other slots' operands."""

from dataclasses import replace

from systolite_hdl.spec.training.isa import REGISTERS, Op, Register
from systolite_hdl.training.scalar_unit import OPERANDS, ScalarUnit
from systolite_sim.training.arithmetic import SCALAR

from ..kit.bench import Bench, testbench
from ..kit.bundles import IDLING, Issuer, Slots, core, is_legal, random_op, small_core, words
from ..kit.streams import Pulse

DESIGN = ScalarUnit
VARIANTS = {"2x1": small_core(2, 1)}
READERS = {"alu0": "mov", "alu1": "mov", "load": "vload", "store": "vstore", "misc": "dma_in"}


class Model:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._issuer = bench, Issuer(bench, junk=(), ports=(0, 1))
        self._jumps, self._out_of_range = Pulse(bench, "jumps"), Pulse(bench, "out_of_range")
        self._registers, self._memory = [0] * REGISTERS, [0] * core(bench).scalar_memory_words

    def value(self, operand: Register | int | None) -> int:
        return self._registers[operand.number] if isinstance(operand, Register) else operand or 0

    async def run(self, ops: Slots) -> None:
        cycle = await self._issuer.issue(**ops)
        for slot, field in OPERANDS:
            if slot in ops:
                value = self.value(getattr(ops[slot], field))
                self._bench.expect_at(cycle + 1, **{f"operands_{slot}_{field}": value})
        results = [(op.d, self._result(op, cycle)) for s, op in ops.items() if s not in READERS]
        for register, result in results:
            if register and register.number:
                self._registers[register.number] = result

    def _result(self, op: Op, cycle: int) -> int:
        a, b = self.value(op.a), self.value(op.b)
        if op.name in ("bz", "bnz"):
            self._jumps.due[cycle + 1] = (a == 0) == (op.name == "bz")
            self._bench.expect_at(cycle + 1, target=b)
        elif op.name in ("sload", "sstore") and b >= len(self._memory):
            self._out_of_range.due[cycle + 2] = 1
        elif op.name == "sload":
            return self._memory[b]
        elif op.name == "sstore":
            self._memory[b] = a
        return SCALAR[op.name](a, b) if op.name in SCALAR else b


@testbench(cycles=1500, stalls=IDLING)
async def runs_both_slots(bench: Bench) -> None:
    random, model, size = bench.random, Model(bench), core(bench).scalar_memory_words
    for n, value in enumerate(words(random, REGISTERS).tolist()):
        ops = {"scalar1": Op("mov", Register("s", n), b=value)}
        await model.run(ops | {"scalar0": Op("sstore", a=Register("s", n // 2), b=n % size)})
    before: list[Register] = []
    for _ in range(130):
        first = random_op(bench, "scalar0", *random.choice([(), (), ("sload", "sstore", "bz")]))
        if first.name in ("sload", "sstore") and random.chance(0.8):
            first = replace(first, b=random.between(0, size))
        if first.name == "sload" and model.value(first.b) >= size:
            first = replace(first, d=Register("s", 0))  # What it loads is not defined.
        ops = {"scalar0": first, "scalar1": random_op(bench, "scalar1")}
        ops |= {slot: random_op(bench, slot, name) for slot, name in READERS.items()}
        # The ALU slots show the last bundle's results, as soon as they may.
        shown = [*before, Register("s", 0), Register("s", 0)]
        ops |= {f"alu{n}": replace(ops[f"alu{n}"], b=shown[n]) for n in range(2)}
        if is_legal(ops):
            await model.run(ops)
            before = [op.d for op in ops.values() if op.d and op.d.file == "s"]
    await bench.finish()
