"""The vector unit: 32 registers of sublanes × lanes words, and two ALUs for each word."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import delay, named
from ..spec.training.config import TrainingConfig
from ..spec.training.isa import SLOTS
from .alu import Alu
from .register_file import WRITE, RegisterFile
from .slots import IssuePort, Slot, issue_port

ALUS = ("alu0", "alu1")


class Sublane(wiring.Component):
    """One slot's ALUs for one row of a vector register.

    Operands wait a cycle in front of them, as the register file may be in slow block RAM.
    """

    code: Signal
    a: Signal
    b: Signal
    o: Signal

    def __init__(self, lanes: int) -> None:
        row = 32 * lanes
        code = range(len(SLOTS["alu0"]) + 1)
        super().__init__({"code": In(code), "a": In(row), "b": In(row), "o": Out(row)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        alus = [Alu([form.name for form in SLOTS["alu0"]]) for _ in range(len(self.a) // 32)]
        code = delay(m, self.code, 1, name="code", reset=True)
        a, b = delay(m, self.a, 1, name="a"), delay(m, self.b, 1, name="b")
        for lane, alu in enumerate(alus):
            m.submodules[f"lane{lane}"] = alu
            m.d.comb += [
                alu.code.eq(code),
                alu.a.eq(a.word_select(lane, 32)),
                alu.b.eq(b.word_select(lane, 32)),
            ]
        m.d.comb += self.o.eq(Cat(alu.o for alu in alus))
        return m


class VectorUnit(wiring.Component):
    """Runs the two ALU slots, and reads and writes vector registers for the others.

    ::

                  ┌───────────┐ ─► alu0 ─► ┌───────────┐
                  │   read    │ ─► alu1 ─► │   write   │ ◄─ loaded
         stored ◄─│           │            │           │ ◄─ returned, by pop and the misc slot
           sent ◄─└───────────┘            └───────────┘

    In the cycle after a bundle issues, ``stored`` is its store's register and ``sent`` that of its
    push or misc slot, and ``scalars`` must be the ALU slots' scalar operands. ``writes`` says when
    each result is due and where it goes. Word ``sublane * lanes + lane`` is that far up a register.
    """

    SLOTS = (*ALUS, "store", "push", "misc")

    i: IssuePort
    scalars: list[Signal]
    writes: list[data.View]
    stored: Signal
    sent: Signal
    loaded: Signal
    returned: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        bits = 32 * config.words
        super().__init__(
            {
                "i": In(issue_port(config, *self.SLOTS)),
                "scalars": In(32).array(2),
                "writes": In(WRITE).array(4),
                "stored": Out(bits),
                "sent": Out(bits),
                "loaded": In(bits),
                "returned": In(bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bundle = self.i
        m.submodules.registers = registers = RegisterFile(width=len(self.sent), reads=6, writes=4)
        reads = [getattr(bundle, slot)[field] for slot in ALUS for field in "ab"]
        reads += [bundle.store.a, Mux(bundle.push.code.any(), bundle.push.a, bundle.misc.a)]
        results = [self._alus(m, n, *registers.values[2 * n : 2 * n + 2]) for n in range(2)]
        results += [self.loaded, self.returned]
        m.d.comb += [
            *(port.eq(value) for port, value in zip(registers.reads, reads, strict=True)),
            *(port.eq(value) for port, value in zip(registers.writes, self.writes, strict=True)),
            *(port.eq(value) for port, value in zip(registers.results, results, strict=True)),
            self.stored.eq(registers.values[4]),
            self.sent.eq(registers.values[5]),
            bundle.ready.eq(1),
        ]
        return m

    def _alus(self, m: Module, number: int, a: Signal, b: Signal) -> Value:
        config, name = self._config, ALUS[number]
        slot = Slot(name, getattr(self.i, name), config).issued(m, self.i.issues)
        scalar = named(m, Mux(slot.takes_b_from("s"), self.scalars[number], slot.b), f"{name}_word")
        from_vector = named(m, slot.takes_b_from("v"), f"{name}_from_vector")
        lane_numbers = Cat(Const(lane, 32) for lane in range(config.lanes))
        rows = [Sublane(config.lanes) for _ in range(config.sublanes)]
        for n, row in enumerate(rows):
            m.submodules[f"{name}_sublane{n}"] = row
            word = named(m, Mux(slot.is_a("sublane"), n, scalar), f"{name}_word{n}")
            other = Mux(slot.is_a("lane"), lane_numbers, word.replicate(config.lanes))
            m.d.comb += [
                row.code.eq(slot.code),
                row.a.eq(a.word_select(n, len(row.a))),
                row.b.eq(Mux(from_vector, b.word_select(n, len(row.b)), other)),
            ]
        return Cat(row.o for row in rows)
