"""A unit's instruction queue, which is also where it waits for other units."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..common.fifo import Fifo
from ..common.pipeline import choose
from ..config import QUEUE_DEPTH, Config
from ..encoding import layout, view
from ..isa import INSTRUCTIONS, Opcode, Sync
from ..operands import QUEUED_UNITS, TALLY_BITS, Unit

COMPLETED = data.ArrayLayout(TALLY_BITS, len(QUEUED_UNITS))
"""How many instructions each unit has completed."""


def longest_layout(unit: Unit, config: Config) -> data.StructLayout:
    """The layout of a unit's longest instruction. Its others lie in the same bits."""
    layouts = [layout(form, config) for form in INSTRUCTIONS if form.runs_on is unit]
    return max(layouts, key=lambda candidate: candidate.size)


class InstructionQueue(wiring.Component):
    """Passes instructions on in order, but keeps each ``sync`` at its head until it is met.

    That takes two cycles at the least, during which the unit goes on with what it already has.
    """

    SYNC_CYCLES = 2

    i: stream.Interface
    o: stream.Interface
    completed: Any

    def __init__(self, config: Config, unit: Unit) -> None:
        self._config = config
        instruction = longest_layout(unit, config)
        self._width = max(instruction.size, layout(Sync, config).size)
        super().__init__(
            {
                "i": In(stream.Signature(self._width)),
                "o": Out(stream.Signature(instruction)),
                "completed": In(COMPLETED),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(self._width, depth=QUEUE_DEPTH)
        wiring.connect(m, wiring.flipped(self.i), fifo.i)

        sync = view(Sync, self._config, fifo.o.payload)
        head_opcode = Signal(Opcode)
        waiting = Signal()
        met = Signal()
        with m.If(fifo.o.valid):
            m.d.comb += head_opcode.eq(sync.opcode)
        m.d.comb += [
            waiting.eq(head_opcode == Opcode.SYNC),
            self.o.valid.eq(fifo.o.valid & ~waiting),
            self.o.payload.eq(fifo.o.payload),
            fifo.o.ready.eq(met | (self.o.ready & ~waiting)),
        ]
        reached = choose(sync.on, list(self.completed)) >= sync.count
        m.d.sync += met.eq(waiting & reached & ~met)
        return m
