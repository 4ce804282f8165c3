"""The one Verilog emitter: what is simulated and synthesised is what is exported."""

import re

from amaranth.back.verilog import _convert_rtlil_text  # pyright: ignore
from amaranth.lib import wiring

from . import hierarchy

TOP = "systolite"


def emit(component: wiring.Component, *, name: str) -> str:
    """Verilog-2005 for any block, clocked by ``clk`` and reset by ``rst``, with no source paths."""
    text = _convert_rtlil_text(hierarchy.convert(component, name), strip_internal_attrs=True)

    # Yosys wakes each `always @*` at time zero through a register's initialiser. That is too
    # early for a SystemVerilog simulator, whose blocks then start as X; `initial` suits both.
    text = re.sub(r"\\\$auto\$verilog_backend\S+ ", "wake", text)
    text = re.sub(r"^(  reg .*?(\S+ ?)) = (\S+);$", r"\1;\n  initial \2 = \3;", text, flags=re.M)
    # A field named `sums[0]` clashes with bit 0 of `sums` in netlists, which crashes Yosys's ABC9.
    text = re.sub(r"\\\S+", lambda name: re.sub(r"\[(\d+)\]", r".\1", name[0]), text)
    # Fields of no bits, and attributes that only Yosys reads, would just draw warnings.
    text = re.sub(r"^  (wire \[-1:0\] .*|\(\* (enum_|init =).*)\n", "", text, flags=re.M)
    # Simulators alone get zeros in each memory, so that unused lanes do not fill waveforms with X.
    return re.sub(r"^  reg .*\bwords \[(\d+):0\];\n", _zero_loop, text, flags=re.M)


def without_initial_values(verilog: str) -> str:
    """As a chip powers up: only a ROM holds anything, until the reset."""
    return re.sub(r"^  initial (?!begin).*\n", "", verilog, flags=re.M)


def _zero_loop(match: re.Match[str]) -> str:
    loop = f"  initial for (n = 0; n <= {match[1]}; n = n + 1) words[n] = 0;"
    return f"{match[0]}`ifndef SYNTHESIS\n  integer n;\n{loop}\n`endif\n"
