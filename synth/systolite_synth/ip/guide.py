"""The guide that goes with an export: its ports, its memories and its registers."""

import inspect
from collections.abc import Sequence

from amaranth import Shape
from amaranth.hdl import ShapeLike
from amaranth.lib import data, wiring

from systolite_hdl.cores import AnyConfig
from systolite_hdl.emit.ip_core import IpCore
from systolite_hdl.emit.ports import port_name, ports_of
from systolite_hdl.emit.ram import RULES, ram_guard, ram_name
from systolite_hdl.matrix.variants.dot_product import DotProduct
from systolite_hdl.pcie.endpoint import PcieEndpoint
from systolite_hdl.spec.training.config import TrainingConfig

from .markdown import table
from .memories import Memories
from .register_files import HEADER_NAME, register_map, training_differences

_PROGRAMS = {
    "inference": "`systolite compile MODEL --config C --emit-c -o DIR`, with this configuration, "
    "writes a C driver and the model for firmware.",
    "tensor": "Its programs are made of `read_host_memory`, `read_weights`, `read_addends`, `mma` "
    "and `write_sums`.",
    "training": "Its programs are bundles of 64 bytes, and start at a multiple of that.",
}


def kind_of(config: AnyConfig) -> str:
    if isinstance(config, TrainingConfig):
        return "training"
    return "tensor" if config.format else "inference"


def guide(
    top: str, title: str, config: AnyConfig, design: wiring.Component, memories: Sequence[Memories]
) -> str:
    ports = [
        (f"`{name}`", "in" if is_input else "out", len(value), _fields(design, name))
        for name, (value, is_input) in ports_of(design).items()
    ]
    is_core = isinstance(design, IpCore | PcieEndpoint)
    parts = [f"# `{top}`", f"{title}, configured as `{config.spelled_out()}`."]
    parts += [*_joining(config, design), *[_PROGRAMS[kind_of(config)]] * is_core]
    parts += ["## Ports", table("Port | Direction | Bits | Fields, from bit 0", ports)]
    parts += _memories(ram_name(top), memories) if memories else []
    if is_core:
        parts += ["## Registers", f"`{HEADER_NAME}` has these for C.", register_map()]
        parts += [training_differences()] * isinstance(config, TrainingConfig)
    return "\n\n".join(parts) + "\n"


def _joining(config: AnyConfig, design: wiring.Component) -> list[str]:
    bus = config.bus
    if isinstance(design, IpCore):
        return [
            "Join `s_axi` (AXI4-Lite) to the processor's bus, and `m_axi` (AXI4) to its memory. "
            "`aresetn` is synchronous. `irq` is a level, active high. The master uses ID 0 and "
            f"aligned, full-width INCR bursts of up to {bus.burst_beats} beats.",
            *["`m_axi_weights` must reach the same memory, and only reads."] * bus.weight_port,
        ]
    if isinstance(design, PcieEndpoint):
        return [
            "Join each port to the one of the same name on AMD's UltraScale+ Integrated Block for "
            f"PCI Express. Give that block streams of {8 * bus.bus_bytes} bits, aligned to dwords, "
            "with no straddling and no parity; tags from the client; one function, with one MSI "
            "vector; and one BAR of 4 KiB that is not prefetchable. The registers are in that BAR, "
            "and take accesses of 32 bits or fewer. It has only been simulated."
        ]
    parts = ["A block with registers also has `clk`, and `rst`: synchronous, active high."]
    parts.append(f"```text\n{inspect.getdoc(design)}\n```")
    if isinstance(design, DotProduct):
        parts.append(f"`d` comes {design.cycles} cycles after `a`, `b` and `c`.")
    return parts


def _memories(ram: str, memories: Sequence[Memories]) -> list[str]:
    rows = [
        (
            f"`{each.place}`",
            copies,
            shape.depth,
            shape.width,
            shape.enables,
            shape.reads,
            f"{each.bits:,}",
        )
        for each in memories
        for _, shape, copies in [each]
    ]
    return [
        "## Memories",
        f"They hold {sum(each.bits for each in memories):,} bits. Each is an instance of `{ram}`. "
        f"To use macros, define `{ram_guard(ram)}`, and write a module of that name which chooses "
        "one by its parameters. It must keep these rules:",
        "\n".join(f"- {rule}" for rule in RULES),
        table("Instance | Copies | `DEPTH` | `WIDTH` | `ENABLES` | `READS` | Bits in all", rows),
    ]


def _fields(design: wiring.Component, port: str) -> str:
    def describe(shape: ShapeLike) -> str:
        if isinstance(shape, data.ArrayLayout):
            return f"{shape.length} × {describe(shape.elem_shape)}"
        if isinstance(shape, data.StructLayout):
            return f"({', '.join(f'{name} {describe(field.shape)}' for name, field in shape)})"
        return f"{'s' * Shape.cast(shape).signed}{Shape.cast(shape).width}"

    shapes = {port_name(path): member.shape for path, member, _ in design.signature.flatten(design)}
    return describe(shapes[port]) if isinstance(shapes[port], data.Layout) else ""
