"""The core with the clock, reset and port names that AXI tools expect."""

from amaranth import ClockDomain, ClockSignal, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from ..bus.axi import Axi4, Axi4Lite
from ..cores import AnyConfig, core_for
from ..matrix.multiplier import Multiplier


class IpCore(wiring.Component):
    """A core with AXI ports: registers on ``s_axi``, and a master to memory on ``m_axi``.

    ``aresetn`` is active low and synchronous. Everything is clocked by ``aclk``.
    """

    aclk: Signal
    aresetn: Signal
    s_axi: Axi4Lite
    m_axi: Axi4
    irq: Signal

    def __init__(self, config: AnyConfig, *, multiplier: type[Multiplier] = Multiplier) -> None:
        self._core = core_for(config, multiplier=multiplier)
        ports = {
            name: port for name, port in self._core.signature.members.items() if name != "trace"
        }
        super().__init__({"aclk": In(1), "aresetn": In(1)} | ports)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = ClockDomain(local=True)
        m.submodules.core = core = self._core
        for name in filter(lambda name: "axi" in name, self.signature.members):
            wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(core, name))
        m.d.comb += [
            ClockSignal().eq(self.aclk),
            ResetSignal().eq(~self.aresetn),
            self.irq.eq(core.irq),
        ]
        return m
