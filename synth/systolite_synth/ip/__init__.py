"""The files of an IP core, which stand alone: its Verilog, and all that describes and tests it."""

import importlib.metadata
import re
import textwrap
from dataclasses import dataclass
from functools import cached_property

from amaranth.lib import wiring

from systolite_hdl.cores import AnyConfig
from systolite_hdl.emit.ip_core import IpCore
from systolite_hdl.emit.ports import ports_of
from systolite_hdl.emit.verilog import TOP, emit_for_people, for_silicon
from systolite_hdl.errors import SystoliteError
from systolite_hdl.matrix.multiplier import LutMultiplier, Multiplier
from systolite_hdl.pcie.endpoint import PcieEndpoint, check_bus

from . import constraints, ipxact
from .blocks import blocks_of, build_block
from .guide import guide, kind_of
from .memories import Memories, memories_in
from .register_files import HEADER_NAME, c_header
from .testbench import Script, testbench_files

HOSTS = {"axi": IpCore, "pcie": PcieEndpoint}
PERIOD_NS = {"axi": 10, "pcie": 4}
"""For the constraints. The hard block's clock is at most 250 MHz."""
_WAKE = "// `wake` is no logic. It changes at time zero, so that a simulator runs each `always @*`."
WAIVERS = {
    "WIDTH": "Amaranth extends and truncates operands as Verilog does, and leaves that implicit.",
    "UNUSED": "Blocks keep their whole interface, and sums their top bits. Synthesis trims both.",
    "DECLFILENAME": "All the modules are in one file.",
    "CASEINCOMPLETE": "Each `always @*` block sets a default before its `case`.",
    "UNOPTFLAT": "Some fields of a packed port feed others. No single bit is in a loop.",
    "CMPCONST": "In some configurations a field is too narrow to pass its upper bound.",
    "UNSIGNED": "Nor can an unsigned one pass a lower bound of zero.",
}
"""Verilator's warnings that the file turns off, and why."""


@dataclass(frozen=True, kw_only=True)
class Export:
    """A core, or one block of it, to be handed on. Making one refuses what cannot be."""

    config: AnyConfig
    name: str | None = None
    block: str | None = None
    host: str = "axi"
    lut_multipliers: bool = False

    def __post_init__(self) -> None:
        block, name, kind = self.block, self.name, kind_of(self.config)
        if block is not None and block not in (blocks := blocks_of(self.config)):
            raise SystoliteError(
                f"there is no block {block!r}. The blocks are {', '.join(blocks)}."
            )
        if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
            raise SystoliteError(
                f"the top cannot be called {name!r}. "
                "Use a letter, then up to 63 letters, digits and _."
            )
        if self.lut_multipliers and kind != "inference":
            raise SystoliteError(
                f"the multipliers of LUTs are for int8 models, not for a {kind} core."
            )
        if self.host not in HOSTS:
            raise SystoliteError(f"there is no host {self.host!r}. Use {' or '.join(HOSTS)}.")
        if self.host == "pcie":
            if block:
                raise SystoliteError("only a whole core goes on PCIe. Leave --block out.")
            check_bus(self.config)

    def check_runs_models(self) -> None:
        if self.block or self.host != "axi" or kind_of(self.config) != "inference":
            raise SystoliteError(
                "a model is run on a whole inference core, through its AXI ports. Leave the model "
                "out, or else --block, --host, --format and a training core's configuration."
            )

    @property
    def top(self) -> str:
        return self.name or (f"{TOP}_{self.block}" if self.block else TOP)

    @property
    def title(self) -> str:
        what = self.block.replace("_", " ") if self.block else f"{kind_of(self.config)} core"
        return f"The Systolite {what}"

    @cached_property
    def design(self) -> wiring.Component:
        multiplier = LutMultiplier if self.lut_multipliers else Multiplier
        if self.block:
            return build_block(self.block, self.config, multiplier)
        return HOSTS[self.host](self.config, multiplier=multiplier)

    @cached_property
    def _modules(self) -> str:
        verilog = emit_for_people(self.design, name=self.top)
        if f"module {self.top}(" not in verilog:
            raise SystoliteError(
                f"the top cannot be called {self.top}, which is a keyword of Verilog."
            )
        return verilog

    @cached_property
    def ports(self) -> ipxact.Ports:
        """A block's ``clk`` and ``rst``, if it has them, and then those of its signature."""
        own = {
            name: (len(value), goes_in) for name, (value, goes_in) in ports_of(self.design).items()
        }
        return {name: (1, True) for name in ("clk", "rst") if name in self._spelled} | own

    @cached_property
    def _header(self) -> str:
        return self._modules.partition(f"module {self.top}(")[2].partition(");")[0]

    @cached_property
    def _spelled(self) -> dict[str, str]:
        """Each port as Verilog has it, where a keyword needs a backslash."""
        return {name.strip("\\ "): name for name in re.findall(r"\\\w+ |\w+", self._header)}

    @property
    def inputs(self) -> list[str]:
        return [name for name, (_, is_input) in self.ports.items() if is_input]

    @cached_property
    def memories(self) -> list[Memories]:
        return memories_in(self._modules, self.top)

    def verilog(self, *, silicon: bool = False) -> str:
        """The top's ports are in the order of ``ports``."""
        start = f"module {self.top}("
        listed = ",".join(f"\n  {self._spelled[name]}" for name in self.ports)
        modules = self._modules.replace(start + self._header, f"{start}{listed}\n")
        banner = f"// {self.title}, configured as {self.config.spelled_out()}."
        lines = [banner, "// BSD-2-Clause licence.", _WAKE, ""]
        lines += [f"/* verilator lint_off {name} */  // {why}" for name, why in WAIVERS.items()]
        lines += ["", for_silicon(modules) if silicon else modules]
        return "\n".join([*lines, *(f"/* verilator lint_on {name} */" for name in WAIVERS), ""])

    def sdc(self, period_ns: float | None = None) -> str:
        return constraints.sdc(self.title, self.inputs, period_ns or PERIOD_NS[self.host])

    def files(self, *, silicon: bool = False, script: Script | None = None) -> dict[str, str]:
        """Each file's text, by name. The Verilog is first. With ``script`` there is a testbench."""
        top, title, bus = self.top, self.title, self.config.bus
        axi = bus if isinstance(self.design, IpCore) else None
        lists_registers = kind_of(self.config) != "training"
        files = {
            f"{top}.v": self.verilog(silicon=silicon),
            f"{top}.core": _fusesoc_core(top, title),
            f"{top}.md": guide(top, title, self.config, self.design, self.memories),
        }
        if not self.block:
            files[HEADER_NAME] = c_header()
            files[f"{top}.sdc"] = self.sdc()
            files[f"{top}.xml"] = ipxact.component(
                top, title, self.ports, axi, lists_registers=lists_registers
            )
        if script:
            files |= testbench_files(top, title, self.ports, bus, self.memories, script)
        return files


def _fusesoc_core(top: str, title: str) -> str:
    return textwrap.dedent(f"""\
        CAPI=2:
        name: "::{top}:{importlib.metadata.version("systolite")}"
        description: {title}

        filesets:
          rtl:
            files: [{top}.v]
            file_type: verilogSource-2005

        targets:
          default:
            filesets: [rtl]
            toplevel: "{top}"
          lint:
            filesets: [rtl]
            toplevel: "{top}"
            flow: lint
            flow_options: {{tool: verilator, verilator_options: [-Wall]}}
        """)
