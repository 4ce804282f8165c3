"""LiteDRAM's controller and PHYs, as Verilog modules. It needs the ``fpga`` extra.

They are written in Migen. Each gets the DFI as one port for each signal, with its phases side by
side::

    native port ◄─► controller ◄─► DFI ◄─► PHY ◄─► the chip's pins
"""

import functools
import math
from types import SimpleNamespace
from typing import Any

import migen
from litedram import modules
from litedram.core.controller import ControllerSettings, LiteDRAMController
from litedram.core.crossbar import LiteDRAMCrossbar
from litedram.init import get_sdram_phy_init_sequence
from litedram.phy.ecp5ddrphy import ECP5DDRPHY
from litedram.phy.gensdrphy import GENSDRPHY
from litex.build.lattice.common import lattice_ecp5_trellis_special_overrides
from migen.fhdl import verilog
from migen.fhdl.specials import Tristate

from systolite_hdl.spec.drams import Dram

from .dfi import CONTROLLER, PHY, dfi_signals, pad_widths
from .power_up import NO_OPERATION, Step

REFRESH_INTERVAL_NS = 7800
"""Both data sheets'. LiteDRAM rounds 7,812.5 ns up to whole cycles, which is too seldom."""
DDR3_REFRESH_NS = 260
"""A 4 Gbit chip's. LiteDRAM counts that in clocks of 800 MHz, and would wait five times as long."""
POWER_UP_NS = 200_000
"""With the clock running, before anything else."""
LEAST_WAIT = 512
"""Cycles after a step of the power-up. No mode register or calibration asks for more."""


class _Block:
    """A Migen module, and the ports that it is to have."""

    def __init__(self, *parts: object) -> None:
        self.module: Any = migen.Module()
        self.module.submodules += parts
        self.ports: set[object] = set()

    def port(self, name: str, width: int) -> Any:
        signal = migen.Signal(width, name_override=name)
        self.ports.add(signal)
        return signal

    def takes(self, **inputs: Any) -> None:
        self.module.comb += [x.eq(self.port(name, len(x))) for name, x in inputs.items()]

    def gives(self, **outputs: Any) -> None:
        self.module.comb += [self.port(name, len(x)).eq(x) for name, x in outputs.items()]

    def verilog(self, name: str, overrides: dict[Any, Any]) -> str:
        text = str(verilog.convert(self.module, self.ports, name, special_overrides=overrides))
        return text[text.index("module ") :]


def _phy(dram: Dram, clock_hz: int) -> tuple[_Block, Any, Any]:
    """The block, the PHY in it, and that PHY's pads."""
    block, widths = _Block(), pad_widths(dram)
    pads = SimpleNamespace(**{name: block.port(name, width) for name, width in widths.items()})
    phy = (ECP5DDRPHY if "dqs_p" in widths else GENSDRPHY)(pads, sys_clk_freq=clock_hz)
    block.module.submodules += phy
    return block, phy, pads


@functools.cache
def settings(dram: Dram, clock_hz: int) -> tuple[Any, Any, Any]:
    """The PHY's, the chip's geometry, and its timings in cycles."""
    phy = _phy(dram, clock_hz)[1].settings
    chip = getattr(modules, dram.chip)(clock_hz, f"1:{phy.nphases}")
    chip.timing_settings.tREFI = REFRESH_INTERVAL_NS * clock_hz // 10**9
    if phy.memtype == "DDR3":
        chip.timing_settings.tRFC = chip.ns_to_cycles(DDR3_REFRESH_NS)
    return phy, chip.geom_settings, chip.timing_settings


def _flattened(dram: Dram, dfi: Any) -> dict[str, Any]:
    names = dfi_signals(dram)
    return {f"dfi_{n}": migen.Cat(*(getattr(phase, n) for phase in dfi.phases)) for n in names}


def controller_verilog(dram: Dram, clock_hz: int) -> str:
    # Rows of one bank seldom follow each other, so closing a row early would only cost logic.
    options = ControllerSettings(cmd_buffer_depth=4, with_auto_precharge=False)
    controller = LiteDRAMController(*settings(dram, clock_hz), clock_hz, options)
    crossbar = LiteDRAMCrossbar(controller.interface)
    port: Any = crossbar.get_port()
    block, dfi = _Block(controller, crossbar), _flattened(dram, controller.dfi)
    block.takes(valid=port.cmd.valid, word=port.cmd.addr, write=port.cmd.we)
    block.takes(written=port.wdata.data, strobes=port.wdata.we, dfi_rddata=dfi.pop("dfi_rddata"))
    block.gives(ready=port.cmd.ready, taken=port.wdata.ready, **dfi)
    block.gives(read_valid=port.rdata.valid, read_data=port.rdata.data)
    return block.verilog(CONTROLLER, {})


def phy_verilog(dram: Dram, clock_hz: int) -> str:
    block, phy, pads = _phy(dram, clock_hz)
    dfi = _flattened(dram, phy.dfi)
    block.gives(dfi_rddata=dfi.pop("dfi_rddata"))
    block.takes(**dfi)
    overrides: dict[Any, Any] = dict(lattice_ecp5_trellis_special_overrides)
    if phy.settings.read_leveling:
        block.takes(lanes=phy._dly_sel.storage, clear=phy._burstdet_clr.re)
        block.takes(first_delay=phy._rdly_dq_rst.re, next_delay=phy._rdly_dq_inc.re)
        block.takes(first_slip=phy._rdly_dq_bitslip_rst.re, next_slip=phy._rdly_dq_bitslip.re)
        block.gives(seen=phy._burstdet_seen.status, stop=phy.init.stop, restart=phy.init.reset)
    else:
        overrides[Tristate] = _SplitData(block, pads.dq)
    return block.verilog(PHY, overrides)


class _SplitData:
    """Gives SDRAM's data pins three ports in place of buffers, so that they can be simulated."""

    def __init__(self, block: _Block, dq: Any) -> None:
        block.ports.remove(dq)
        self._ports = [block.port(f"dq_{end}", len(dq)) for end in ("i", "o", "oe")]

    def lower(self, buffer: Any) -> Any:
        i, o, oe = (port[buffer.target.start] for port in self._ports)
        wires: Any = migen.Module()
        wires.comb += [buffer.i.eq(i), o.eq(buffer.o), oe.eq(buffer.oe)]
        return wires


def power_up_steps(dram: Dram, clock_hz: int) -> list[Step]:
    """LiteDRAM gives each wait as turns of a processor's loop, of 10 ns or more."""

    def cycles(nanoseconds: int) -> int:
        return max(math.ceil(nanoseconds * clock_hz / 1e9), LEAST_WAIT)

    phy, _, timings = settings(dram, clock_hz)
    levels = {"cke": 0, "reset_n": 0}
    steps = [Step(levels | NO_OPERATION, cycles(POWER_UP_NS))]
    for _, address, bank, names, turns in get_sdram_phy_init_sequence(phy, timings)[0]:
        flags = {name.split("_", 2)[2].lower() for name in names.split("|")}
        levels = {name: level | (name in flags) for name, level in levels.items()}
        command = {f"{name}_n": int(name not in flags) for name in ("ras", "cas", "we")}
        steps.append(
            Step(levels | command | {"bank": bank, "address": address}, cycles(10 * turns))
        )
    return steps
