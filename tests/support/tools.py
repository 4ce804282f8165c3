"""Outside tools, for tests that give them the exported Verilog."""

import shutil

import pytest

from systolite_hdl.emit.tools import run_tool, yowasp


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def yosys(script, folder):
    """Runs a script whose `select -assert` commands are the checks."""
    run_tool("yosys", [*yowasp("yosys"), "-q", "-p", script], folder=folder)
