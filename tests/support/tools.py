"""Outside tools, for tests that give them the exported Verilog."""

import os
import shutil
from pathlib import Path

import pytest

from systolite_hdl.emit.tools import run_tool, yowasp


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def needs_asic_tools():
    """Gives the path of a small library of cells. Where ``CI`` is set, nothing may be missing."""
    cells = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
    if not (cells.exists() and shutil.which("sta")):
        reason = "Debian's opensta and qflow-tech-osu018 are not installed"
        (pytest.fail if "CI" in os.environ else pytest.skip)(reason)
    return cells


def yosys(script, folder):
    """Runs a script whose `select -assert` commands are the checks."""
    run_tool("yosys", [*yowasp("yosys"), "-q", "-p", script], folder=folder)
