"""The one Verilog emitter: what is simulated and synthesised is what is exported."""

import re
from typing import Any

from amaranth import Value
from amaranth.back import verilog
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from .config import Config
from .errors import SystoliteError
from .inference.core import Core

TOP = "systolite"
MOST_CELLS = 64 * 64
"""Elaboration takes time and memory for every cell, so larger arrays are refused."""


def port_name(path: tuple[str | int, ...]) -> str:
    return "_".join(map(str, path))


def emit(component: wiring.Component, *, name: str) -> str:
    """Verilog-2005 for any block, clocked by ``clk`` and reset by ``rst``, with no source paths."""
    ports: Any = {}
    for path, member, value in component.signature.flatten(component):
        if len(Value.cast(value)):
            direction = PortDirection.Input if member.flow == wiring.In else PortDirection.Output
            ports[port_name(path)] = (Value.cast(value), direction)
    text = verilog.convert(component, name=name, ports=ports, emit_src=False)

    # Yosys wakes each `always @*` at time zero through a register's initialiser. That is too
    # early for a SystemVerilog simulator, whose blocks then start as X; `initial` suits both.
    text = re.sub(r"\\\$auto\$verilog_backend\S+ ", "wake", text)
    text = text.replace("reg wake = 0;", "reg wake;\n  initial wake = 0;")
    # No memory needs power-up contents, and they take Yosys minutes to read. Simulators alone
    # get zeros, so that unused lanes do not fill the waveforms with X.
    return re.sub(r"  initial begin\n(?:    words\[(\d+)\] = \d+'h0+;\n)+  end\n", _zero_loop, text)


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
