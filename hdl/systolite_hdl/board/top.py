"""A board's top: the core, its memory and the bridge to the host."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..cores import AnyConfig, core_for
from ..lib.pipeline import choose
from ..matrix.multiplier import Multiplier
from .links.bridge import Bridge
from .links.protocol import BAUD, FACTS, FACTS_PAGE
from .memories.on_chip import OnChipMemory


class BoardTop(wiring.Component):
    """Needs two pins and a clock of ``clock_hz``. ``busy`` is for an LED::

    rx, tx ◄─► bridge ─┬─► core's registers
                       └─► on-chip memory ◄─► core's AXI master
    """

    rx: Signal
    tx: Signal
    busy: Signal

    def __init__(
        self,
        config: AnyConfig,
        *,
        memory_bytes: int,
        clock_hz: int,
        baud: int = BAUD,
        multiplier: type[Multiplier] = Multiplier,
    ) -> None:
        self._config, self._multiplier = config, multiplier
        self._divisor = round(clock_hz / baud)
        self._facts = FACTS.const({"memory_bytes": memory_bytes, "clock_hz": clock_hz})
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "busy": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bridge = bridge = Bridge(divisor=self._divisor)
        m.submodules.core = core = core_for(self._config, multiplier=self._multiplier)
        m.submodules.memory = memory = OnChipMemory(self._config.bus, size=self._facts.memory_bytes)
        wiring.connect(m, core.m_axi, memory.axi)

        bus, host = bridge.bus, memory.host
        register, answered = self._access_register(m, bus, core.s_axi, bridge.registers)
        facts = self._facts.as_bits().to_bytes(FACTS.size // 8, "little")
        fact = choose(bus.address, list(facts))
        m.d.comb += [
            bridge.rx.eq(self.rx),
            self.tx.eq(bridge.tx),
            self.busy.eq(core.trace.running),
            host.valid.eq(bus.valid & ~bridge.registers),
            host.write.eq(bus.write),
            host.address.eq(bus.address),
            host.written.eq(bus.written),
            bus.done.eq(host.done | answered),
            bus.read.eq(Mux(bridge.registers, Mux(bus.address[8], fact, register), host.read)),
        ]
        return m

    @staticmethod
    def _access_register(m: Module, bus: Any, axi: Any, selected: Signal) -> tuple[Any, Any]:
        """Makes each byte an AXI4-Lite transfer. The core takes address and data together."""
        asking = bus.valid & selected & ~axi.bvalid & ~axi.rvalid
        writing = bus.write & (bus.address[8] != FACTS_PAGE)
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
