"""The one Verilog emitter: what is simulated and synthesised is what is exported."""

import re

from amaranth.back.verilog import _convert_rtlil_text  # pyright: ignore
from amaranth.lib import wiring

from . import hierarchy
from .config import Config
from .errors import SystoliteError
from .inference.core import Core

TOP = "systolite"
MOST_CELLS = 64 * 64
"""Elaboration takes time and memory for every cell, so larger arrays are refused."""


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
    # No memory needs power-up contents, and they take Yosys minutes to read. Simulators alone
    # get zeros, so that unused lanes do not fill the waveforms with X.
    return re.sub(
        r"  initial begin\n(?:    words\[(\d+)\] = \d+'[hd]0+;\n)+  end\n", _zero_loop, text
    )


def _zero_loop(match: re.Match[str]) -> str:
    loop = f"  initial for (n = 0; n <= {match[1]}; n = n + 1) words[n] = 0;"
    return f"`ifndef SYNTHESIS\n  integer n;\n{loop}\n`endif\n"


def check_size(config: Config) -> None:
    if config.rows * config.cols > MOST_CELLS:
        raise SystoliteError(
            f"a {config.rows}x{config.cols} array is too large to elaborate: the limit is "
            f"{MOST_CELLS} cells (64x64). The `model` backend runs any size."
        )


def core_verilog(config: Config) -> str:
    check_size(config)
    return emit(Core(config), name=TOP)
