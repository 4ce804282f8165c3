"""The host's side of the core: AXI4-Lite registers, the interrupt, and starting and stopping."""

from typing import Any

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..common.axi import axi4_lite
from ..config import Config
from ..encoding import WORD_BYTES
from ..operands import MEMORY_BITS, QUEUED_UNITS, TALLY_BITS, Unit
from ..registers import ADDRESS_BITS, IDENTITY, OFFSETS, START, STATUS, STOP, Fault
from .counters import ACTIVITY, Counters
from .queue import COMPLETED

SETUP = data.StructLayout(
    dict.fromkeys(("base", "size", "program_start", "program_end"), MEMORY_BITS)
)
PROGRESS = data.StructLayout({"pc": MEMORY_BITS, "tag": TALLY_BITS, "completed": COMPLETED})
EVENTS = data.StructLayout({"halted": 1, "interrupt": 1, "fault": Fault, "unit": Unit})


class Control(wiring.Component):
    """The registers of :mod:`systolite_hdl.registers`, and the life of a run::

        idle ──start──► running ──halt, fault or stop──► draining ──bus_idle──► idle, done

    The units work only while ``running``, and are held in reset otherwise, so every run starts
    clean however the last one ended. What they last reported stays readable. ``setup`` ignores
    writes during a run.
    """

    axi: Any
    irq: Signal
    setup: data.View
    running: Signal
    bus_idle: Signal
    events: data.View
    progress: data.View
    activity: data.View

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "axi": In(axi4_lite(address_bits=ADDRESS_BITS)),
                "irq": Out(1),
                "setup": Out(SETUP),
                "running": Out(1),
                "bus_idle": In(1),
                "events": In(EVENTS),
                "progress": In(PROGRESS),
                "activity": In(ACTIVITY),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.counters = counters = Counters()
        status = Signal(STATUS)
        progress = Signal(PROGRESS)
        enabled = Signal()
        pending = Signal()
        m.d.comb += [counters.running.eq(status.busy), counters.activity.eq(self.activity)]
        m.d.sync += self.irq.eq(enabled & pending)

        self._answer_reads(
            m,
            {"identity": Const(IDENTITY), "status": status, "pc": progress.pc, "tag": progress.tag}
            | {"interrupt_enable": enabled, "interrupt": pending}
            | {name: self.setup[name] for name in SETUP.members}
            | {name: counters.counts[name] for name, _ in counters.counts.shape()}
            | {f"completed_{u.name.lower()}": progress.completed[u.value] for u in QUEUED_UNITS},
        )

        bus = self.axi
        m.d.sync += bus.awready.eq(bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid)
        m.d.sync += bus.bvalid.eq(bus.awready | (bus.bvalid & ~bus.bready))
        m.d.comb += bus.wready.eq(bus.awready)

        def written(name: str, byte: int = 0) -> Any:
            return bus.awready & (bus.awaddr[2:] == OFFSETS[name] // 4) & bus.wstrb[byte]

        alignment = {"base": self._config.burst_bytes, "size": 1}
        for name in SETUP.members:
            zeros = exact_log2(alignment.get(name, WORD_BYTES))
            value = Cat(Const(0, zeros), bus.wdata[zeros:])
            for byte in range(4):
                with m.If(written(name, byte) & ~status.busy):
                    m.d.sync += self.setup[name].word_select(byte, 8).eq(value.word_select(byte, 8))
        with m.If(written("interrupt_enable")):
            m.d.sync += enabled.eq(bus.wdata[0])
        with m.If(written("interrupt") & bus.wdata[0]):
            m.d.sync += pending.eq(0)

        with m.If(~status.busy):
            with m.If(written("control") & (bus.wdata & START).any()):
                m.d.comb += counters.clear.eq(1)
                m.d.sync += [status.eq(STATUS.const({"busy": 1})), self.running.eq(1)]
                m.d.sync += pending.eq(0)
        with m.Elif(self.running):
            m.d.sync += progress.eq(self.progress)
            with m.If(self.events.interrupt):
                m.d.sync += pending.eq(1)
            with m.If(self.events.fault != Fault.NONE):
                m.d.sync += [status.fault.eq(self.events.fault), status.unit.eq(self.events.unit)]
                m.d.sync += self.running.eq(0)
            with m.Elif(self.events.halted):
                m.d.sync += self.running.eq(0)
            with m.Elif(written("control") & (bus.wdata & STOP).any()):
                m.d.sync += [status.fault.eq(Fault.STOPPED), status.unit.eq(Unit.SEQUENCER)]
                m.d.sync += self.running.eq(0)
        with m.Elif(self.bus_idle):
            m.d.sync += [status.busy.eq(0), status.done.eq(1), pending.eq(1)]
        return m

    def _answer_reads(self, m: Module, values: dict[Any, Any]) -> None:
        bus = self.axi
        m.d.comb += bus.arready.eq(~bus.rvalid)
        with m.If(bus.arready):
            m.d.sync += bus.rvalid.eq(bus.arvalid)
            with m.If(bus.arvalid), m.Switch(bus.araddr[2:]):
                for name, value in values.items():
                    with m.Case(OFFSETS[name] // 4):
                        m.d.sync += bus.rdata.eq(value)
                with m.Default():
                    m.d.sync += bus.rdata.eq(0)
        with m.Elif(bus.rready):
            m.d.sync += bus.rvalid.eq(0)
