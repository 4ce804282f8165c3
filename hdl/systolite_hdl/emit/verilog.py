"""The one Verilog emitter: what is simulated and synthesised is what is exported."""

import re

from amaranth.lib import wiring

from ..lib.sram import NO_CONTENTS
from . import hierarchy
from .internals import rtlil_to_verilog

TOP = "systolite"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_ATTRIBUTES = r"(?:  \(\* .*\n)*"


def emit(component: wiring.Component, *, name: str) -> str:
    """Verilog-2005 for any block, clocked by ``clk`` and reset by ``rst``, with no source paths."""
    text = rtlil_to_verilog(hierarchy.convert(component, name), strip_internal_attrs=True)

    # Yosys wakes each `always @*` at time zero through a register's initialiser. That is too
    # early for a SystemVerilog simulator, whose blocks then start as X; `initial` suits both.
    wake = _unused_name("wake", text)
    text = re.sub(r"\\\$auto\$verilog_backend\S+ ", wake, text)
    text = re.sub(r"^(  reg .*?(\S+ ?)) = (\S+);$", r"\1;\n  initial \2 = \3;", text, flags=re.M)
    # It forgets to wake the one that sets a register's constant bits, which then never runs.
    woken = rf"  always @* begin\n    if ({wake}) begin end\n\1  end\n"
    text = re.sub(r"^  always @\*\n(    .* = \d+'\w+;\n)", woken, text, flags=re.M)
    # A field named `sums[0]` clashes with bit 0 of `sums` in netlists, which crashes Yosys's ABC9.
    text = re.sub(rf"{_STRING}|\.?\\\S+", _without_brackets, text)
    # Fields of no bits, and attributes of wires that only Yosys reads, would just draw warnings.
    of_wire = rf"(?={_ATTRIBUTES}  (?:wire|reg|input|output) )"
    text = re.sub(rf"^  \(\* (?:enum_|init =).*\n{of_wire}", "", text, flags=re.M)
    text = re.sub(r"^  wire \[-1:0\] .*\n", "", text, flags=re.M)
    # Simulators alone get zeros in each memory, so that unused lanes do not fill waveforms with X.
    memory = rf"^  \(\* {NO_CONTENTS} = .*\n({_ATTRIBUTES}  reg (?:\[\S+ )?(\S+) +\[(\d+):0\];\n)"
    return re.sub(memory, _zero_loop, text, flags=re.M)


def without_initial_values(verilog: str) -> str:
    """As a chip powers up: only a ROM holds anything, until the reset."""
    return re.sub(r"^  initial (?!begin).*\n", "", verilog, flags=re.M)


def _unused_name(name: str, text: str) -> str:
    while re.search(rf" {name}\b", text):
        name += "_"
    return name


def _without_brackets(match: re.Match[str]) -> str:
    """A string, or a pin of an instance, means something to others and stays as it is."""
    return re.sub(r"\[(\d+)\]", r".\1", match[0]) if match[0][0] == "\\" else match[0]


def _zero_loop(match: re.Match[str]) -> str:
    declaration, name, last = match.groups()
    n = "n" if name == "words" else "\\" + name.removeprefix("\\") + "$n "
    name += " " * name.startswith("\\")
    loop = f"  initial for ({n} = 0; {n} <= {last}; {n} = {n} + 1) {name}[{n}] = 0;"
    return f"{declaration}`ifndef SYNTHESIS\n  integer {n};\n{loop}\n`endif\n"
