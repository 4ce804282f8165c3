"""The core with the clock, reset and port names that AXI tools expect."""

from typing import Any

from amaranth import ClockDomain, ClockSignal, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from ..config import Config
from .core import Core


class IpCore(wiring.Component):
    """``aresetn`` is active low and synchronous. Everything is clocked by ``aclk``."""

    aclk: Signal
    aresetn: Signal
    s_axi: Any
    m_axi: Any
    irq: Signal

    def __init__(self, config: Config) -> None:
        self._core = Core(config)
        ports = {name: self._core.signature.members[name] for name in ("s_axi", "m_axi", "irq")}
        super().__init__({"aclk": In(1), "aresetn": In(1)} | ports)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = ClockDomain(local=True)
        m.submodules.core = core = self._core
        wiring.connect(m, wiring.flipped(self.s_axi), core.s_axi)
        wiring.connect(m, wiring.flipped(self.m_axi), core.m_axi)
        m.d.comb += [
            ClockSignal().eq(self.aclk),
            ResetSignal().eq(~self.aresetn),
            self.irq.eq(core.irq),
        ]
        return m
