"""A unit's instruction queue, which is also where it waits for other units."""

from amaranth import Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..frame.control import completed_layout
from ..lib.fifo import Fifo
from ..lib.pipeline import choose, fires
from ..spec.config import QUEUE_DEPTH, Config
from ..spec.encoding import layout, view
from ..spec.isa import Opcode, Sync, instructions_of
from ..spec.operands import Unit


def is_met(sync: data.View, completed: data.View) -> Value:
    """The vector unit's number lies past the last count, and so chooses that."""
    return choose(sync.on, [completed[place] for place in range(len(completed))]) >= sync.count


def queue_depth(unit: Unit) -> int:
    """The vector unit's instructions are twice as long as most, so its queue holds half as many."""
    return QUEUE_DEPTH // (2 if unit is Unit.VECTOR else 1)


def longest_layout(unit: Unit, config: Config) -> data.StructLayout:
    """The layout of a unit's longest instruction. Its others lie in the same bits."""
    layouts = [layout(form, config) for form in instructions_of(config) if form.runs_on is unit]
    return max(layouts, key=lambda candidate: candidate.size, default=layout(Sync, config))


class InstructionQueue(wiring.Component):
    """Passes instructions on in order, but keeps each ``sync`` at its head until it is met.

    That takes two cycles at the least, and any other instruction three, during which the unit goes
    on with what it already has. ``i.ready`` and ``o.valid`` are registers.
    """

    SYNC_CYCLES = 2
    ISSUE_CYCLES = 3

    i: stream.Interface
    o: stream.Interface
    completed: data.View

    def __init__(self, config: Config, unit: Unit) -> None:
        self._config, self._depth = config, queue_depth(unit)
        instruction = longest_layout(unit, config)
        self._width = max(instruction.size, layout(Sync, config).size)
        super().__init__(
            {
                "i": In(stream.Signature(self._width)),
                "o": Out(stream.Signature(instruction)),
                "completed": In(completed_layout(config.bus)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(self._width, depth=self._depth)
        m.d.comb += [fifo.i.valid.eq(fires(self.i)), fifo.i.payload.eq(self.i.payload)]
        m.d.sync += self.i.ready.eq(fifo.i.ready & ~fires(self.i))

        sync = view(Sync, self._config, fifo.o.payload)
        head_opcode = Signal(Opcode)
        leaving = Signal()
        with m.If(fifo.o.valid):
            m.d.comb += head_opcode.eq(sync.opcode)
        m.d.comb += [self.o.payload.eq(fifo.o.payload), fifo.o.ready.eq(leaving)]
        present, waiting = fifo.o.valid & ~leaving, sync.opcode == Opcode.SYNC
        m.d.sync += [
            self.o.valid.eq(present & ~waiting & ~fires(self.o)),
            leaving.eq(fires(self.o) | (present & waiting & is_met(sync, self.completed))),
        ]
        return m
