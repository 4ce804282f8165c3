"""The sequencer: fetches bundles, and issues each when nothing stands in its way."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..bus.bursts import ReadPort, read_port
from ..frame.control import completed_layout
from ..lib.pipeline import named
from ..spec.operands import queued_units
from ..spec.training.config import TrainingConfig
from ..spec.training.encoding import bundle_layout
from ..spec.training.isa import REGISTERS
from ..spec.training.timing import LOAD_CYCLES
from .decoder import WRITE_PORTS, Decoder, needs_layout
from .instruction_memory import BYTE_BITS, InstructionMemory
from .register_file import WRITE
from .slots import Slot


class BundleSequencer(wiring.Component):
    """Runs the program from ``start`` to ``end``, once, on leaving reset, by the rules of `timing`.

    ::

        instruction memory ─► decoder ─► bundle ─► issues, if the units are ready and
                 ▲                                 the scoreboard has nothing against it
                 └────── jumps, a cycle later

    Nothing stalls once it has issued, so the scoreboard knows from the start in which cycle each
    result will come. ``writes`` tells each write port of both files, the scalar ones first.

    It stops for good at one of three outputs: ``halted``, ``illegal``, or ``overrun`` if the
    program ends without a ``halt``. ``pc`` is the offset of the bundle that is next to issue.
    """

    start: Signal
    end: Signal
    memory: ReadPort
    bundle: data.View
    units_ready: Signal
    issues: Signal
    writes: list[data.View]
    jumps: Signal
    target: Signal
    dma_idle: Signal
    retired: Signal
    completed: data.View
    pc: Signal
    tag: Signal
    interrupt: Signal
    halted: Signal
    illegal: Signal
    overrun: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        super().__init__(
            {
                "start": In(32),
                "end": In(32),
                "memory": Out(read_port(config.bus)),
                "bundle": Out(bundle_layout(config)),
                "units_ready": In(1),
                "issues": Out(1),
                "writes": Out(WRITE).array(sum(map(len, WRITE_PORTS.values()))),
                "jumps": In(1),
                "target": In(32),
                "dma_idle": In(1),
                "retired": In(len(queued_units(config.bus))),
                "completed": Out(completed_layout(config.bus)),
                "pc": Out(32),
                "tag": Out(config.bus.tally_bits),
                **{name: Out(1) for name in ("interrupt", "halted", "illegal", "overrun")},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.instruction_memory = fetch = InstructionMemory(config)
        m.submodules.decoder = decoder = Decoder(config)
        wiring.connect(m, fetch.memory, wiring.flipped(self.memory))
        bundle = Signal(bundle_layout(config), name="next", reset_less=True)
        needs = Signal(needs_layout(config), reset_less=True)
        present, halting = Signal(), Signal()
        deciding = Signal()  # A branch takes a cycle to decide.
        m.d.comb += [
            fetch.start.eq(self.start),
            fetch.end.eq(self.end),
            fetch.jumps.eq(self.jumps),
            fetch.target.eq(self.target),
            fetch.starved.eq(~present & ~deciding & ~halting),
            fetch.o.ready.eq(~present | self.issues),
            decoder.i.eq(fetch.o.p.bundle),
            self.bundle.eq(bundle),
            self.overrun.eq(fetch.overrun),
        ]
        with m.If(fetch.o.ready):
            m.d.sync += [present.eq(fetch.o.valid), bundle.eq(decoder.i), needs.eq(decoder.o)]
            with m.If(fetch.o.valid):
                m.d.sync += self.pc.eq(self.start + (fetch.o.p.number << BYTE_BITS))
        with m.If(self.jumps):
            m.d.sync += present.eq(0)

        pending, clashes = self._scoreboard(m, bundle, needs)
        busy = [
            self._occupied(m, "memory", needs.holds_memory) & needs.needs_memory,
            self._occupied(m, "rows", needs.needs_rows) & needs.needs_rows,
        ]
        waits = named(m, Cat((needs.touches & pending).any(), *clashes, *busy).any(), "waits")
        due = present & ~deciding & ~halting
        m.d.comb += [
            self.issues.eq(due & needs.legal & ~waits & self.units_ready),
            self.illegal.eq(due & ~needs.legal),
        ]
        m.d.sync += deciding.eq(self.issues & needs.branches)

        # The faults of the last bundle and of the last transfer have this long to show.
        draining = Signal(LOAD_CYCLES + config.sublanes)
        m.d.sync += [
            halting.eq(halting | self.issues & needs.halts),
            draining.eq(Cat(halting & self.dma_idle, draining)),
        ]
        m.d.comb += self.halted.eq(draining[-1] & ~pending.any() & self.dma_idle)

        misc = Slot("misc", bundle.misc, config)
        with m.If(self.issues & misc.is_a("tag")):
            m.d.sync += self.tag.eq(misc.numbers("tag").value)
        for n, retired in enumerate(self.retired):
            m.d.sync += self.completed[n].eq(self.completed[n] + retired)
        return m

    def _scoreboard(
        self, m: Module, bundle: data.View, needs: data.View
    ) -> tuple[Signal, list[Value]]:
        """The registers that have a result on its way, and the slots whose write port is taken."""
        pending, landing, clashes = Signal(2 * REGISTERS), [], []
        ports = iter(self.writes)
        for file, sharers in WRITE_PORTS.items():
            landed: Value = Const(0)
            for slots, port in zip(sharers, ports, strict=False):
                # Entry n is the write of n cycles from now.
                length = max(len(needs[slot]) for slot in slots) - 2
                plan = [Signal(WRITE, name=f"{slots[0]}_write{n}") for n in range(length)]
                for n, (entry, later) in enumerate(
                    zip(plan, [*plan[1:], WRITE.from_bits(0)], strict=True)
                ):
                    m.d.sync += entry.eq(later)
                    for slot in slots:
                        wanted = needs[slot][n + 2 : n + 3].any()
                        clashes.append(wanted & later.enable)
                        with m.If(self.issues & wanted):
                            m.d.sync += entry.eq(Cat(1, bundle[slot].d))
                m.d.comb += port.eq(plan[0])
                landed |= plan[0].enable << plan[0].register
            landing.append(named(m, landed, f"{file}_landing"))
        m.d.sync += pending.eq(pending & ~Cat(landing) | Mux(self.issues, needs.writes, 0))
        return pending, clashes

    def _occupied(self, m: Module, name: str, holds: Value) -> Value:
        """High until a unit has had a cycle for each sublane."""
        left = Signal(self._config.sublanes - 1, name=f"{name}_busy")
        m.d.sync += left.eq(Mux(self.issues & holds, -1, left >> 1))
        return left.any()
