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
from ..spec.bus import Bus
from ..spec.encoding import WORD_BYTES
from ..spec.operands import Unit, queued_units
from ..spec.registers import ADDRESS_BITS, CYCLE_KINDS, OFFSETS, START, STATUS, STOP, Fault
from .counters import ACTIVITY, Counters

EVENTS = data.StructLayout({"halted": 1, "interrupt": 1, "fault": Fault, "unit": Unit})


def completed_layout(bus: Bus) -> data.ArrayLayout:
    """How many instructions each unit has completed."""
    return data.ArrayLayout(bus.tally_bits, len(queued_units(bus)))


def setup_layout(bus: Bus) -> data.StructLayout:
    offsets = dict.fromkeys(("size", "program_start", "program_end"), bus.memory_bits)
    flash = {"flash_start": bus.memory_bits, "flash_base": bus.address_bits} if bus.flash else {}
    return data.StructLayout({"base": bus.address_bits} | offsets | flash)


def progress_layout(bus: Bus) -> data.StructLayout:
    places = {"pc": bus.memory_bits, "tag": bus.tally_bits}
    return data.StructLayout(places | {"completed": completed_layout(bus)})


class Control(wiring.Component):
    """The registers of :mod:`systolite_hdl.spec.registers`, and the life of a run::

        idle ──start──► running ──halt, fault or stop──► draining ──bus_idle──► idle, done

    The units work only while ``running``, and are held in reset otherwise, so every run starts
    clean however the last one ended. What they last reported stays readable. ``setup`` ignores
    writes during a run. A compact core reads zero for its progress and its split of cycles.
    ``description`` has the constant registers, by offset.
    """

    axi: Axi4Lite
    irq: Signal
    setup: data.View
    running: Signal
    bus_idle: Signal
    events: data.View
    progress: data.View
    activity: data.View

    def __init__(self, bus: Bus, description: Mapping[int, int]) -> None:
        self._bus, self._description = bus, description
        super().__init__(
            {
                "axi": In(axi4_lite(address_bits=ADDRESS_BITS)),
                "irq": Out(1),
                "setup": Out(setup_layout(bus)),
                "running": Out(1),
                "bus_idle": In(1),
                "events": In(EVENTS),
                "progress": In(progress_layout(bus)),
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
        if self._bus.flash:
            setup["flash_start"], flash_base = self.setup.flash_start, self.setup.flash_base
            setup |= {"flash_base": flash_base[:32], "flash_base_high": flash_base[32:]}
        values = {"status": status, "cycles": counters.counts.cycles}
        values |= {"interrupt_enable": enabled, "interrupt": pending}
        if not self._bus.compact:
            values |= {"pc": progress.pc, "tag": progress.tag}
            values |= {name: counters.counts[name] for name in CYCLE_KINDS}
            for place, unit in enumerate(queued_units(self._bus)):
                values[f"completed_{unit.name.lower()}"] = progress.completed[place]
        self._answer_reads(m, values | setup)

        axi = self.axi
        m.submodules.decoder = decoder = Module()
        accepting = axi.awvalid & axi.wvalid & ~axi.awready & ~axi.bvalid
        m.d.sync += axi.awready.eq(accepting)
        m.d.sync += axi.bvalid.eq(axi.awready | (axi.bvalid & ~axi.bready))
        m.d.comb += axi.wready.eq(axi.awready)

        @functools.cache
        def written(name: str, byte: int = 0) -> Value:
            """A write is decoded in the cycle before it is taken."""
            aimed = accepting & (axi.awaddr[2:] == OFFSETS[name] // 4) & axi.wstrb[byte]
            return delay(decoder, aimed, 1, name=f"{name}_written", reset=True)

        steps = {"base": self._bus.alignment, "program_start": WORD_BYTES}
        steps |= {"program_end": WORD_BYTES, "flash_base": self._bus.alignment}
        for name, register in setup.items():
            zeros = exact_log2(steps.get(name, 1))
            value = Cat(Const(0, zeros), axi.wdata[zeros:])
            for low in range(0, len(register), 8):
                with m.If(written(name, low // 8) & ~status.busy):
                    m.d.sync += register[low : low + 8].eq(value[low : low + 8])
        with m.If(written("interrupt_enable")):
            m.d.sync += enabled.eq(axi.wdata[0])
        with m.If(written("interrupt") & axi.wdata[0]):
            m.d.sync += pending.eq(0)

        with m.If(~status.busy):
            with m.If(written("control") & (axi.wdata & START).any()):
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
            with m.Elif(written("control") & (axi.wdata & STOP).any()):
                m.d.sync += [status.fault.eq(Fault.STOPPED), status.unit.eq(Unit.SEQUENCER)]
                m.d.sync += self.running.eq(0)
        with m.Elif(self.bus_idle):
            m.d.sync += [status.busy.eq(0), status.done.eq(1), pending.eq(1)]
        return m

    def _answer_reads(self, m: Module, values: Mapping[str, ValueLike]) -> None:
        axi = self.axi
        m.d.comb += axi.arready.eq(~axi.rvalid)
        with m.If(axi.arready):
            m.d.sync += axi.rvalid.eq(axi.arvalid)
            options: list[ValueLike] = [
                self._description.get(at, 0) for at in range(0, 1 << ADDRESS_BITS, 4)
            ]
            for name, value in values.items():
                options[OFFSETS[name] // 4] = value
            with m.If(axi.arvalid):
                m.d.sync += axi.rdata.eq(choose(axi.araddr[2:], options))
        with m.Elif(axi.rready):
            m.d.sync += axi.rvalid.eq(0)
