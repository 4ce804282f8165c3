"""The files of an IP core, which stand alone: Verilog, a FuseSoC core, a C header and a guide."""

import importlib.metadata
import inspect
import re
import textwrap

from amaranth import Shape
from amaranth.hdl import ShapeLike
from amaranth.lib import data, wiring

from systolite_hdl.cores import AnyConfig
from systolite_hdl.emit.ip_core import IpCore
from systolite_hdl.emit.ports import port_name, ports_of
from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.errors import SystoliteError
from systolite_hdl.matrix.multiplier import LutMultiplier, Multiplier
from systolite_hdl.matrix.variants.dot_product import DotProduct
from systolite_hdl.spec.training.config import TrainingConfig

from .blocks import blocks_of, build_block
from .markdown import table
from .register_files import HEADER_NAME, c_header, register_map, training_differences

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


_PROGRAMS = {
    "inference": "`systolite compile MODEL --config C --emit-c -o DIR`, with this configuration, "
    "writes a C driver and the model for firmware.",
    "tensor": "Its programs are made of `read_host_memory`, `read_weights`, `read_addends`, `mma` "
    "and `write_sums`.",
    "training": "Its programs are bundles of 64 bytes, and start at a multiple of that.",
}


def _kind(config: AnyConfig) -> str:
    if isinstance(config, TrainingConfig):
        return "training"
    return "tensor" if config.format else "inference"


def check_request(config: AnyConfig, top: str | None, block: str | None) -> None:
    if block is not None and block not in (blocks := blocks_of(config)):
        raise SystoliteError(f"there is no block {block!r}. The blocks are {', '.join(blocks)}.")
    if top is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", top):
        raise SystoliteError(
            f"the top cannot be called {top!r}. Use a letter, then up to 63 letters, digits and _."
        )


def ip_files(
    config: AnyConfig,
    *,
    top: str | None = None,
    block: str | None = None,
    lut_multipliers: bool = False,
) -> dict[str, str]:
    """Each file's text, by name. The Verilog is first."""
    check_request(config, top, block)
    kind = _kind(config)
    if lut_multipliers and kind != "inference":
        raise SystoliteError(f"the multipliers of LUTs are for int8 models, not for a {kind} core.")
    top = top or (f"{TOP}_{block}" if block else TOP)
    multiplier = LutMultiplier if lut_multipliers else Multiplier
    design = (
        build_block(block, config, multiplier) if block else IpCore(config, multiplier=multiplier)
    )
    verilog = emit(design, name=top)
    if f"module {top}(" not in verilog:
        raise SystoliteError(f"the top cannot be called {top}, which is a keyword of Verilog.")

    verilog = _order_ports(verilog, top, list(ports_of(design)))
    title = f"The Systolite {block.replace('_', ' ') if block else f'{kind} core'}"
    banner = [f"// {title}, configured as {config.spelled_out()}.", "// BSD-2-Clause licence.", ""]
    banner += [f"/* verilator lint_off {name} */  // {why}" for name, why in WAIVERS.items()]
    closing = [f"/* verilator lint_on {name} */" for name in WAIVERS]
    files = {
        f"{top}.v": "\n".join([*banner, "", verilog, *closing, ""]),
        f"{top}.core": _fusesoc_core(top, title),
        f"{top}.md": _guide(top, title, config, design),
    }
    return files if block else files | {HEADER_NAME: c_header()}


def _order_ports(verilog: str, top: str, order: list[str]) -> str:
    """Lists the top's ports one a line, as its signature has them, after any clock and reset."""
    header = re.search(rf"module {top}\((.*?)\);", verilog, re.S)
    assert header
    spelled = {
        name.strip("\\ "): name for name in re.findall(r"\\\w+ |\w+", header[1])
    }  # Keywords.
    names = [spelled[name] for name in (*sorted(set(spelled) - set(order)), *order)]
    return verilog.replace(header[0], f"module {top}(\n  " + ",\n  ".join(names) + "\n);")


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


def _guide(top: str, title: str, config: AnyConfig, design: wiring.Component) -> str:
    ports = [
        (f"`{name}`", "in" if is_input else "out", len(value), _fields(design, name))
        for name, (value, is_input) in ports_of(design).items()
    ]
    parts = [f"# `{top}`", f"{title}, configured as `{config.spelled_out()}`."]
    if isinstance(design, IpCore):
        bus = config.bus
        parts.append(
            "Join `s_axi` (AXI4-Lite) to the processor's bus, and `m_axi` (AXI4) to its memory. "
            "`aresetn` is synchronous. `irq` is a level, active high. The master uses ID 0 and "
            f"aligned, full-width INCR bursts of up to {bus.burst_beats} beats.\n\n"
            + "`m_axi_weights` must reach the same memory, and only reads.\n\n" * bus.weight_port
            + _PROGRAMS[_kind(config)]
        )
    else:
        parts.append("A block with registers also has `clk`, and `rst`: synchronous, active high.")
        parts.append(f"```text\n{inspect.getdoc(design)}\n```")
        if isinstance(design, DotProduct):
            parts.append(f"`d` comes {design.cycles} cycles after `a`, `b` and `c`.")
    parts += ["## Ports", table("Port | Direction | Bits | Fields, from bit 0", ports)]
    if isinstance(design, IpCore):
        parts += ["## Registers", f"`{HEADER_NAME}` has these for C.", register_map()]
        parts += [training_differences()] * isinstance(config, TrainingConfig)
    return "\n\n".join(parts) + "\n"


def _fields(design: wiring.Component, port: str) -> str:
    def describe(shape: ShapeLike) -> str:
        if isinstance(shape, data.ArrayLayout):
            return f"{shape.length} × {describe(shape.elem_shape)}"
        if isinstance(shape, data.StructLayout):
            return f"({', '.join(f'{name} {describe(field.shape)}' for name, field in shape)})"
        return f"{'s' * Shape.cast(shape).signed}{Shape.cast(shape).width}"

    shapes = {port_name(path): member.shape for path, member, _ in design.signature.flatten(design)}
    return describe(shapes[port]) if isinstance(shapes[port], data.Layout) else ""
