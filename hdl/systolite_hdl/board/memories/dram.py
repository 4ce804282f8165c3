"""A board's DRAM, behind LiteDRAM's controller.

::

    core, bridge ◄─► port ◄─► controller ─┬─► DFI ◄─► PHY ◄─► pins
                              power-up ───┘

SDRAM's PHY is only registers, so it is inside the top, whose pins are the chip's. DDR3's is made of
the ECP5's own cells and clocks, so it is outside, and the top's pins are the DFI.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from amaranth import (
    Cat,
    ClockSignal,
    Const,
    Instance,
    Module,
    Mux,
    ResetSignal,
    Signal,
    Value,
)
from amaranth.build import Platform
from amaranth.hdl import IOBufferInstance, IOValue
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.spec.bus import Bus
from systolite_hdl.spec.drams import DRAMS, Dram

from ..clocks import Source, add_domain, ecp5_pll
from ..links.protocol import LANES, LEVELLING
from ..parts import Memory, MemoryBlock, require_extra
from .dfi import CONTROLLER, DATA_PINS, PHY, dfi_signals, is_ddr, pad_widths, phases
from .dram_port import DramPort
from .power_up import NO_OPERATION, PowerUp


def litedram() -> ModuleType:
    require_extra("litedram")
    from . import litedram_cores

    return litedram_cores


def _pins(dram: Dram) -> dict[str, wiring.Member]:
    if is_ddr(dram):
        dfi = {f"dfi_{name}": Out(width) for name, width in dfi_signals(dram).items()}
        steps = {f"phy_{name}": Out(field.width) for name, field in LEVELLING}
        return dfi | steps | {"dfi_rddata": dfi["dfi_rddata"].flip(), "phy_seen": In(LANES)}
    pads = {f"sdram_{name}": Out(n) for name, n in pad_widths(dram).items() if name != "dq"}
    data = {"i": In(DATA_PINS), "o": Out(DATA_PINS), "oe": Out(DATA_PINS)}
    return pads | {f"sdram_dq_{end}": member for end, member in data.items()}


def _instance_ports(members: Mapping[str, wiring.Member]) -> dict[str, Signal]:
    """A wire for each of the top's pins, by the name that its instance gives it."""
    return {
        f"{'i' if member.flow == In else 'o'}_{name}": Signal(member.shape, name=name)
        for name, member in members.items()
    }


class DramMemory(MemoryBlock):
    """Every access waits for the power-up, which takes under a millisecond from a reset."""

    def __init__(self, bus: Bus, *, dram: Dram, clock_hz: int) -> None:
        self._bus, self._dram, self._clock_hz = bus, dram, clock_hz
        super().__init__(bus, **_pins(dram))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.port = port = DramPort(self._bus, size=self._dram.size)
        steps = litedram().power_up_steps(self._dram, self._clock_hz)
        m.submodules.power_up = power_up = PowerUp(steps)
        wiring.connect(m, wiring.flipped(self.axi), port.axi)
        wiring.connect(m, wiring.flipped(self.host), port.host)

        wanted = {
            n: Signal(width, name=f"wanted_{n}") for n, width in dfi_signals(self._dram).items()
        }
        read, ready, native = wanted.pop("rddata"), Signal(), port.dram
        m.d.comb += native.commands.ready.eq(ready & power_up.done)
        m.submodules.controller = Instance(
            CONTROLLER,
            *(("o", f"dfi_{name}", signal) for name, signal in wanted.items()),
            i_dfi_rddata=read,
            i_sys_clk=ClockSignal(),
            i_sys_rst=~power_up.done,
            i_valid=native.commands.valid & power_up.done,
            i_word=native.commands.p.word,
            i_write=native.commands.p.write,
            o_ready=ready,
            i_written=native.writes.p.data,
            i_strobes=native.writes.p.strobes,
            o_taken=native.writes.ready,
            o_read_valid=native.read_valid,
            o_read_data=native.read_data,
        )
        dfi = wanted | self._from_power_up(power_up, wanted)
        (self._bring_out_dfi if is_ddr(self._dram) else self._add_phy)(m, dfi, read)
        return m

    def _from_power_up(self, power_up: PowerUp, wanted: dict[str, Signal]) -> dict[str, Value]:
        """Its commands take the first phase. Termination is off until it is over."""
        count, chosen = phases(self._dram), {}
        given = {name: power_up.command[name] for name, _ in power_up.command.shape()}
        for name, value in (given | {"cs_n": Const(0, 1), "odt": Const(0, 1)}).items():
            first = value[: len(wanted[name]) // count]
            later = Const(1) if name in NO_OPERATION else first
            chosen[name] = Mux(power_up.done, wanted[name], Cat(first, *[later] * (count - 1)))
        return chosen

    def _add_phy(self, m: Module, dfi: Mapping[str, Value], read: Signal) -> None:
        m.submodules.phy = Instance(
            PHY,
            *(("i", f"dfi_{name}", value) for name, value in dfi.items()),
            *(
                ("i" if pin.flow == In else "o", name.removeprefix("sdram_"), getattr(self, name))
                for name, pin in _pins(self._dram).items()
            ),
            o_dfi_rddata=read,
            i_sys_clk=ClockSignal(),
            i_sys_rst=ResetSignal(),
        )

    def _bring_out_dfi(self, m: Module, dfi: Mapping[str, Value], read: Signal) -> None:
        pins = {name: getattr(self, name) for name in _pins(self._dram)}
        m.d.comb += [pins[f"dfi_{name}"].eq(value) for name, value in dfi.items()]
        m.d.comb += [read.eq(pins["dfi_rddata"]), self.status.eq(pins["phy_seen"])]
        asked = LEVELLING(self.command[: LEVELLING.size])
        for name, _ in LEVELLING:
            otherwise = pins["phy_lanes"] if name == "lanes" else 0
            m.d.sync += pins[f"phy_{name}"].eq(Mux(self.commanded, asked[name], otherwise))


class OffChip(Memory):
    """The DRAM that ``dram`` names. Its ``wire_up`` also makes the core's clock."""

    MAPPED_ALONE = (CONTROLLER,)
    CLOCKS_MHZ = (50, 100)
    """The least and the most that LiteDRAM's PHYs are used at."""

    @property
    def chip(self) -> Dram:
        assert self.dram
        return DRAMS[self.dram]

    def pins(self) -> dict[str, wiring.Member]:
        return _pins(self.chip)

    def build(self, bus: Bus, *, clock_hz: int) -> MemoryBlock:
        return DramMemory(bus, dram=self.chip, clock_hz=clock_hz)

    def foreign_verilog(self, clock_hz: int) -> str:
        cores = litedram()
        return cores.controller_verilog(self.chip, clock_hz) + cores.phy_verilog(
            self.chip, clock_hz
        )


class Sdram(OffChip):
    """On the ``sdram`` resource. Its clock lags the core's by a quarter of a cycle."""

    dram = "sdram"
    LAG = 90

    def wire_up(self, m: Module, platform: Platform, source: Source) -> dict[str, Value]:
        mhz, ports, forwarded = source.core_mhz, _instance_ports(self.pins()), Signal()
        (clock, late), locked = ecp5_pll(m, "pll", source, mhz, mhz, lags=(0, self.LAG))
        add_domain(m, "sync", clock, reset=~locked | source.pressed)
        m.submodules.sdram_clock = Instance("ODDRX1F", i_SCLK=late, i_D0=1, i_D1=0, o_Q=forwarded)

        resource: Any = platform.lookup("sdram")
        resource.attrs["DRIVE"] = "8"  # As in LiteX's design for the ULX3S.
        pads = platform.request("sdram", dir="-")
        m.submodules += IOBufferInstance(_pad(pads, "clk"), o=forwarded)
        for name in pad_widths(self.chip):
            if name != "dq":
                pad = _pad(pads, "dqm" if name == "dm" else name)
                m.submodules += IOBufferInstance(pad, o=ports[f"o_sdram_{name}"])
        data = ports["i_sdram_dq_i"], ports["o_sdram_dq_o"], ports["o_sdram_dq_oe"]
        for bit, (i, o, oe) in enumerate(zip(*data, strict=True)):
            m.submodules += IOBufferInstance(_pad(pads, "dq")[bit], i=i, o=o, oe=oe)
        return dict(ports)


class Ddr3(OffChip):
    """On the ``ddr3`` resource. The core's clock is half of the PHY's edge clock.

    The PHY stops and restarts both, to bring its cells into step. A third clock times that.
    """

    dram = "ddr3"
    START_MHZ = 25

    def wire_up(self, m: Module, platform: Platform, source: Source) -> dict[str, Value]:
        (double, start), locked = ecp5_pll(m, "pll", source, 2 * source.core_mhz, self.START_MHZ)
        edge, clock, stop, restart = Signal(), Signal(), Signal(), Signal()
        m.submodules.stopper = Instance("ECLKSYNCB", i_ECLKI=double, i_STOP=stop, o_ECLKO=edge)
        m.submodules.divider = Instance(
            "CLKDIVF", p_DIV="2.0", i_ALIGNWD=0, i_CLKI=edge, i_RST=restart, o_CDIVX=clock
        )
        add_domain(m, "start", start, reset=~locked | source.pressed)
        add_domain(m, "sync", clock, reset=ResetSignal("start") | restart)

        ports, pads = _instance_ports(self.pins()), platform.request("ddr3", dir="-")
        m.submodules.phy = Instance(
            PHY,
            *(
                ("i" if port[0] == "o" else "o", wire.name.removeprefix("phy_"), wire)
                for port, wire in ports.items()
            ),
            *(
                ("io" if name.startswith("dq") else "o", name, _pad(pads, name))
                for name in pad_widths(self.chip)
            ),
            i_sys_clk=clock,
            i_sys_rst=ResetSignal(),
            i_sys2x_clk=edge,
            i_init_clk=start,
            i_init_rst=ResetSignal("start"),
            o_stop=stop,
            o_restart=restart,
        )
        return dict(ports)


OFF_CHIP = {"sdram": Sdram(DRAMS["sdram"].size), "ddr3": Ddr3(DRAMS["ddr3"].size)}
"""Each whole chip, by the value of the ``dram`` setting."""


def _pad(pads: object, name: str) -> IOValue:
    """By LiteDRAM's name, and with no inversion. Of a pair, an ECP5 takes the positive pin."""
    pad: Any = getattr(pads, "clk_en" if name == "cke" else name.split("_")[0])
    return pad.p if name.endswith("_p") else pad.io
