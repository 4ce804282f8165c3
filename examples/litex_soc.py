"""The exported Verilog in a LiteX SoC: its registers on the bus, and its master beside the others.

``python examples/litex_soc.py DIR`` writes the SoC's gateware there. It needs LiteX.
"""

import sys
from pathlib import Path
from typing import Any

from litex.build.generic_platform import Pins, Subsignal
from litex.build.io import CRG
from litex.build.lattice import LatticeECP5Platform
from litex.gen import LiteXModule
from litex.soc.integration.builder import Builder
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from migen import ClockSignal, Instance, ResetSignal, Signal

import systolite
from systolite_hdl.bus import axi
from systolite_hdl.spec.registers import ADDRESS_BITS

REGISTERS_AT = 0x8000_0000
PINS = [  # A ULX3S's.
    ("sys_clk", 0, Pins("G2")),
    ("serial", 0, Subsignal("rx", Pins("M1")), Subsignal("tx", Pins("L4"))),
]


class Systolite(LiteXModule):
    def __init__(self, platform: Any, config: systolite.Config, folder: Path) -> None:
        platform.add_source(str(systolite.export_verilog(folder, config=config)[0]))
        self.registers = AXILiteInterface(data_width=32, address_width=32)
        self.memory = AXIInterface(data_width=8 * config.bus_bytes, address_width=32)
        self.irq = Signal()

        ports = {"i_aclk": ClockSignal(), "i_aresetn": ~ResetSignal(), "o_irq": self.irq}
        for prefix, bus, signature in (
            ("s_axi", self.registers, axi.axi4_lite(address_bits=ADDRESS_BITS).flip()),
            ("m_axi", self.memory, axi.axi4(config.bus)),
        ):
            for name, member in signature.members.items():
                channel = name[:2] if name[0] == "a" else name[0]  # Our awaddr is LiteX's aw.addr.
                signal = getattr(getattr(bus, channel), name.removeprefix(channel))
                ports[f"{member.flow.name[0].lower()}_{prefix}_{name}"] = signal[: member.shape]
        self.specials += Instance("systolite", **ports)


def build(folder: Path) -> None:
    """A UART drives the bus. With a processor in its place, wire up ``npu.irq`` too."""
    platform = LatticeECP5Platform("LFE5U-85F-6BG381C", PINS, name="soc", toolchain="trellis")
    soc = SoCCore(
        platform,
        clk_freq=25_000_000,
        cpu_type=None,
        uart_name="uartbone",
        integrated_main_ram_size=128 << 10,
        with_timer=False,
    )
    soc.crg = CRG(platform.request("sys_clk"))
    soc.npu = npu = Systolite(platform, systolite.Config(rows=4, cols=4), folder / "systolite")
    region = SoCRegion(origin=REGISTERS_AT, size=1 << ADDRESS_BITS, cached=False)
    soc.bus.add_slave("systolite", npu.registers, region)
    soc.bus.add_master("systolite", npu.memory)
    Builder(soc, output_dir=str(folder), compile_software=False).build(run=False)


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute())
