"""The vector operations of the misc slot: functions, and moves and reductions across lanes."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import delay
from ..spec.training.config import TrainingConfig
from ..spec.training.isa import FUNCTIONS
from ..spec.training.timing import misc_cycles
from .cross_lane import Permuter, Reducer, Transposer
from .function_unit import FunctionLane
from .slots import IssuePort, Slot, issue_port


class MiscUnit(wiring.Component):
    """Takes ``operand`` in the cycle after its bundle issues. ``o`` is 0 but when a result is due.

    ::

                 ┌─► a sublane each cycle ─┬─► function lanes ─► gather ─┐
                 │                         ├─► reducer ────────► gather ─┤
        operand ─┤                         └─► permuter ───────► gather ─┼─► o
                 └─► transposer ─────────────────────────────────────────┘

    Those three are large and seldom the limit, so each is only one row wide.
    """

    SLOTS = ("misc",)

    i: IssuePort
    operand: Signal
    o: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        bits = 32 * config.words
        super().__init__({"i": In(issue_port(config, "misc")), "operand": In(bits), "o": Out(bits)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        slot = Slot("misc", self.i.misc, config).issued(m, self.i.issues)
        m.submodules.reducer = reducer = Reducer(config.lanes)
        m.submodules.permuter = permuter = Permuter(config.lanes)
        m.submodules.transposer = transposer = Transposer(
            lanes=config.lanes, sublanes=config.sublanes
        )

        rows = Signal.like(self.operand, reset_less=True)
        row = rows[: 32 * config.lanes]
        job = Slot("misc", Signal.like(slot.bits, name="job", reset_less=True), config)
        m.d.sync += rows.eq(rows[len(row) :])
        with m.If(slot.is_a(*FUNCTIONS, "reduce", "permute")):
            m.d.sync += [rows.eq(self.operand), job.bits.eq(slot.bits)]

        lanes = [FunctionLane() for _ in range(config.lanes)]
        for n, lane in enumerate(lanes):
            m.submodules[f"function{n}"] = lane
            m.d.comb += [lane.function.eq(job.code - 1), lane.i.eq(row.word_select(n, 32))]
        m.d.comb += [
            reducer.by.eq(job.numbers("reduce").by),
            reducer.i.eq(row),
            permuter.start.eq(job.numbers("permute").start),
            permuter.step.eq(job.numbers("permute").step),
            permuter.i.eq(row),
            transposer.fills.eq(slot.is_a("transpose_in")),
            transposer.empties.eq(slot.is_a("transpose_out")),
            transposer.i.eq(self.operand),
            self.i.ready.eq(1),
        ]

        def gathered(value: Value, name: str) -> list[Value]:
            """The last few values, oldest first."""
            found = [value := delay(m, value, 1, name=f"{name}{n}") for n in range(config.sublanes)]
            return found[::-1]

        results = {
            tuple(FUNCTIONS): Cat(gathered(Cat(lane.o for lane in lanes), "mapped")),
            ("reduce",): Cat(
                word.replicate(config.lanes) for word in gathered(reducer.o, "reduced")
            ),
            ("permute",): Cat(gathered(permuter.o, "permuted")),
            ("transpose_out",): transposer.o,
        }
        known = [name for names in results for name in names]
        if unknown := [form.name for form in slot.forms if form.d and form.name not in known]:
            raise NotImplementedError(f"The misc unit has no logic for {unknown[0]}")
        result: Value | int = 0
        for names, value in results.items():
            cycles = misc_cycles(names[0], config) - 2
            due = delay(m, slot.is_a(*names), cycles, name=f"{names[0]}_due", reset=True)
            result = Mux(due, value, result)
        m.d.comb += self.o.eq(result)
        return m
