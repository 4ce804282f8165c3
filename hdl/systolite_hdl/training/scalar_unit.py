"""The scalar unit: 32 registers, two ALUs, the scalar memory and the branch condition."""

from typing import Protocol

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import delay, named
from ..lib.sram import Sram
from ..spec.training.config import TrainingConfig
from .alu import exact_result
from .register_file import WRITE, RegisterFile
from .slots import IssuePort, Slot, issue_port

OPERANDS = (
    ("alu0", "b"),
    ("alu1", "b"),
    ("load", "b"),
    ("store", "b"),
    ("misc", "a"),
    ("misc", "b"),
)
"""The fields of other slots that can name a scalar register."""


class Operands(Protocol):
    """A word for each of ``OPERANDS``, named like ``alu0_b``."""

    def __getattr__(self, name: str) -> Signal: ...


class ScalarUnit(wiring.Component):
    """Runs the two scalar slots, and reads scalar registers for the others.

    In the cycle after a bundle issues, each of ``operands`` has its value, and ``jumps`` says that
    a branch to ``target`` is taken. ``out_of_range`` pulses for an address beyond the scalar
    memory.
    """

    SLOTS = ("scalar0", "scalar1", "alu0", "alu1", "load", "store", "misc")

    i: IssuePort
    writes: list[data.View]
    operands: Operands
    jumps: Signal
    target: Signal
    out_of_range: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(issue_port(config, *self.SLOTS)),
                "writes": In(WRITE).array(2),
                "operands": Out(wiring.Signature({f"{s}_{f}": Out(32) for s, f in OPERANDS})),
                "jumps": Out(1),
                "target": Out(32),
                "out_of_range": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        fields = [(slot, field) for slot in self.SLOTS[:2] for field in "ab"] + list(OPERANDS)
        m.submodules.registers = registers = RegisterFile(width=32, reads=len(fields), writes=2)
        m.submodules.memory = memory = Sram(width=32, depth=config.scalar_memory_words)
        values = {}
        for n, (slot, field) in enumerate(fields):
            m.d.comb += registers.reads[n].eq(getattr(self.i, slot)[field])
            is_zero = delay(m, registers.reads[n] == 0, 1, name=f"{slot}_{field}_is_s0")
            values[slot, field] = named(m, Mux(is_zero, 0, registers.values[n]), f"{slot}_{field}")
        m.d.comb += [getattr(self.operands, f"{s}_{f}").eq(values[s, f]) for s, f in OPERANDS]

        for n, name in enumerate(self.SLOTS[:2]):
            slot = Slot(name, getattr(self.i, name), config).issued(m, self.i.issues)
            a = values[name, "a"]
            b = named(m, Mux(slot.takes_b_from("s"), values[name, "b"], slot.b), f"{name}_operand")
            names = [form.name for form in slot.forms]
            result = exact_result(
                m, names, slot.code, a, b, others=("sload", "sstore", "bz", "bnz")
            )
            if n == 0:
                self._control(m, slot, memory, a, b)
                result = Mux(
                    delay(m, memory.read.enable, 1, name="loaded"), memory.read.data, result
                )
            m.d.comb += [registers.writes[n].eq(self.writes[n]), registers.results[n].eq(result)]
        m.d.comb += self.i.ready.eq(1)
        return m

    def _control(self, m: Module, slot: Slot, memory: Sram, a: Signal, b: Signal) -> None:
        outside = b >= self._config.scalar_memory_words
        m.d.comb += [
            memory.read.enable.eq(slot.is_a("sload")),
            memory.read.address.eq(b),
            memory.write.enable.eq(slot.is_a("sstore") & ~outside),
            memory.write.address.eq(b),
            memory.write.data.eq(a),
            self.jumps.eq(Mux(a.any(), slot.is_a("bnz"), slot.is_a("bz"))),
            self.target.eq(b),
        ]
        m.d.sync += self.out_of_range.eq(slot.is_a("sload", "sstore") & outside)
