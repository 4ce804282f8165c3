"""The host's side of the core: AXI4-Lite registers, the interrupt, and starting and stopping."""

import functools
from collections.abc import Mapping

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.axi import Axi4Lite, axi4_lite
from ..lib.pipeline import choose, delay
from ..spec.config import Config
from ..spec.encoding import WORD_BYTES
from ..spec.operands import QUEUED_UNITS, Unit
from ..spec.registers import (
    ADDRESS_BITS,
    CYCLE_KINDS,
    IDENTITY,
    OFFSETS,
    START,
    STATUS,
    STOP,
    Fault,
    setting_values,
)
from .counters import ACTIVITY, Counters

EVENTS = data.StructLayout({"halted": 1, "interrupt": 1, "fault": Fault, "unit": Unit})


def completed_layout(config: Config) -> data.ArrayLayout:
    """How many instructions each unit has completed."""
    return data.ArrayLayout(config.tally_bits, len(QUEUED_UNITS))


def setup_layout(config: Config) -> data.StructLayout:
    offsets = dict.fromkeys(("size", "program_start", "program_end"), config.memory_bits)
    return data.StructLayout({"base": config.address_bits} | offsets)


def progress_layout(config: Config) -> data.StructLayout:
    places = {"pc": config.memory_bits, "tag": config.tally_bits}
    return data.StructLayout(places | {"completed": completed_layout(config)})


class Control(wiring.Component):
    """The registers of :mod:`systolite_hdl.spec.registers`, and the life of a run::

        idle ──start──► running ──halt, fault or stop──► draining ──bus_idle──► idle, done

    The units work only while ``running``, and are held in reset otherwise, so every run starts
    clean however the last one ended. What they last reported stays readable. ``setup`` ignores
    writes during a run. A compact core reads zero for its progress and its split of cycles.
    ``description`` replaces the constant registers, by offset.
    """

    axi: Axi4Lite
    irq: Signal
    setup: data.View
    running: Signal
    bus_idle: Signal
    events: data.View
    progress: data.View
    activity: data.View

    def __init__(self, config: Config, description: dict[int, int] | None = None) -> None:
        own = {"identity": IDENTITY} | setting_values(config)
        self._config = config
        self._description = description or {OFFSETS[name]: value for name, value in own.items()}
        super().__init__(
            {
                "axi": In(axi4_lite(address_bits=ADDRESS_BITS)),
                "irq": Out(1),
                "setup": Out(setup_layout(config)),
                "running": Out(1),
                "bus_idle": In(1),
                "events": In(EVENTS),
                "progress": In(progress_layout(config)),
                "activity": In(ACTIVITY),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.counters = counters = Counters()
        status = Signal(STATUS)
        progress = Signal.like(self.progress)
        enabled = Signal()
        pending = Signal()
        m.d.comb += [counters.running.eq(status.busy), counters.activity.eq(self.activity)]
        m.d.sync += self.irq.eq(enabled & pending)

        setup = {name: self.setup[name] for name in ("size", "program_start", "program_end")}
        setup |= {"base": self.setup.base[:32], "base_high": self.setup.base[32:]}
        values = {"status": status, "cycles": counters.counts.cycles}
        values |= {"interrupt_enable": enabled, "interrupt": pending}
        if not self._config.compact:
            values |= {"pc": progress.pc, "tag": progress.tag}
            values |= {name: counters.counts[name] for name in CYCLE_KINDS}
            for unit in QUEUED_UNITS:
                values[f"completed_{unit.name.lower()}"] = progress.completed[unit.value]
        self._answer_reads(m, values | setup)

        bus = self.axi
        m.submodules.decoder = decoder = Module()
        accepting = bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid
        m.d.sync += bus.awready.eq(accepting)
        m.d.sync += bus.bvalid.eq(bus.awready | (bus.bvalid & ~bus.bready))
        m.d.comb += bus.wready.eq(bus.awready)

        @functools.cache
        def written(name: str, byte: int = 0) -> Value:
            """A write is decoded in the cycle before it is taken."""
            aimed = accepting & (bus.awaddr[2:] == OFFSETS[name] // 4) & bus.wstrb[byte]
            return delay(decoder, aimed, 1, name=f"{name}_written", reset=True)

        steps = {"base": self._config.alignment, "program_start": WORD_BYTES}
        steps["program_end"] = WORD_BYTES
        for name, register in setup.items():
            zeros = exact_log2(steps.get(name, 1))
            value = Cat(Const(0, zeros), bus.wdata[zeros:])
            for low in range(0, len(register), 8):
                with m.If(written(name, low // 8) & ~status.busy):
                    m.d.sync += register[low : low + 8].eq(value[low : low + 8])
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

    def _answer_reads(self, m: Module, values: Mapping[str, ValueLike]) -> None:
        bus = self.axi
        m.d.comb += bus.arready.eq(~bus.rvalid)
        with m.If(bus.arready):
            m.d.sync += bus.rvalid.eq(bus.arvalid)
            options: list[ValueLike] = [
                self._description.get(at, 0) for at in range(0, 1 << ADDRESS_BITS, 4)
            ]
            for name, value in values.items():
                options[OFFSETS[name] // 4] = value
            with m.If(bus.arvalid):
                m.d.sync += bus.rdata.eq(choose(bus.araddr[2:], options))
        with m.Elif(bus.rready):
            m.d.sync += bus.rvalid.eq(0)
