"""A board's top: the core, with the board's link and memory plugged in."""

from typing import Self

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.axi import Axi4Lite
from ..cores import AnyConfig, core_for
from ..lib.pipeline import choose
from ..matrix.multiplier import Multiplier
from ..spec.drams import DRAMS
from .boards import Board
from .links.bridge import Bridge
from .links.protocol import FACTS, FACTS_AT
from .parts import ByteBus, Link, Memory, Part


class BoardTop(wiring.Component):
    """Needs its parts' pins and a clock of ``clock_hz``. ``busy`` is for an LED::

    link ◄─► bridge ─┬─► core's registers
                     └─► memory ◄─► core's AXI master
    """

    busy: Signal

    def __init__(
        self,
        config: AnyConfig,
        *,
        link: Link,
        memory: Memory,
        clock_hz: int,
        multiplier: type[Multiplier] = Multiplier,
    ) -> None:
        self._config, self._multiplier = config, multiplier
        self._link, self._memory, self._clock_hz = link, memory, clock_hz
        super().__init__(dict(**link.pins(), **memory.pins(), busy=Out(1)))

    @classmethod
    def of(
        cls,
        board: Board,
        *,
        core: AnyConfig | None = None,
        multiplier: type[Multiplier] = Multiplier,
    ) -> Self:
        """``core`` takes the place of the board's own."""
        return cls(
            core or board.config,
            link=board.link,
            memory=board.memory,
            clock_hz=board.clock_hz,
            multiplier=multiplier,
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bridge = bridge = Bridge(self._link, clock_hz=self._clock_hz)
        m.submodules.core = core = core_for(self._config, multiplier=self._multiplier, flash=False)
        m.submodules.memory = memory = self._memory.build(self._config.bus, clock_hz=self._clock_hz)
        wiring.connect(m, core.m_axi, memory.axi)

        bus, host = bridge.bus, memory.host
        of_facts = bus.address[exact_log2(FACTS_AT)]
        of_core, answered = self._access_register(
            m, bus, core.s_axi, bridge.registers, may_write=~of_facts
        )
        fact = choose(bus.address, self._facts(bridge.over_usb, memory.status))
        register = Mux(of_facts, fact, of_core)
        self._bring_out(m, self._link, bridge)
        self._bring_out(m, self._memory, memory)
        m.d.comb += [
            self.busy.eq(core.trace.running),
            host.valid.eq(bus.valid & ~bridge.registers),
            host.write.eq(bus.write),
            host.address.eq(bus.address),
            host.written.eq(bus.written),
            host.last.eq(bus.last),
            memory.command.eq(bus.written),
            memory.commanded.eq(answered & bus.write & of_facts),
            bus.done.eq(host.done | answered),
            bus.read.eq(Mux(bridge.registers, register, host.read)),
        ]
        return m

    def _facts(self, over_usb: Value, status: Value) -> list[Value]:
        """Their bytes."""
        known: dict[int | str, int] = {
            "memory_bytes": self._memory.size,
            "clock_hz": self._clock_hz,
        }
        known["dram"] = [None, *DRAMS].index(self._memory.dram)
        constant = FACTS.const(known).as_bits().to_bytes(FACTS["over_usb"].offset // 8, "little")
        return [*map(Const, constant), over_usb, status]

    def _bring_out(self, m: Module, part: Part, block: wiring.Component) -> None:
        for name, pin in part.pins().items():
            outer, inner = getattr(self, name), getattr(block, name)
            m.d.comb += inner.eq(outer) if pin.flow == In else outer.eq(inner)

    @staticmethod
    def _access_register(
        m: Module, bus: ByteBus, axi: Axi4Lite, selected: Signal, *, may_write: Value
    ) -> tuple[Value, Value]:
        """Makes each byte an AXI4-Lite transfer. The core takes address and data together."""
        asking = bus.valid & selected & ~axi.bvalid & ~axi.rvalid
        writing = bus.write & may_write
        m.d.comb += [
            axi.awvalid.eq(asking & writing),
            axi.awaddr.eq(bus.address),
            axi.wvalid.eq(asking & writing),
            axi.wdata.eq(bus.written.replicate(4)),
            axi.wstrb.eq(1 << bus.address[:2]),
            axi.bready.eq(1),
            axi.arvalid.eq(asking & ~writing),
            axi.araddr.eq(bus.address),
            axi.rready.eq(1),
        ]
        byte = choose(bus.address, [axi.rdata[low : low + 8] for low in (0, 8, 16, 24)])
        return byte, axi.bvalid | axi.rvalid
