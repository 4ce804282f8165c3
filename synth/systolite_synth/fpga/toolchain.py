"""Finds the FPGA tools: those from pip, or on request those on PATH."""

import importlib.metadata
import shutil

from systolite_hdl.board.parts import INSTALL
from systolite_hdl.emit.tools import python_script, yowasp
from systolite_hdl.errors import SystoliteError


def find_tool(name: str, *, native: bool) -> list[str]:
    """The command for a tool, by its usual name."""
    if native:
        # A native nextpnr-himbaechel has every family in one program.
        found = shutil.which(name) or shutil.which(name.removesuffix("-gowin"))
        if found is None:
            raise SystoliteError(f"{name} is not on PATH. Install it, or do without native tools.")
        return [found]
    scripts = importlib.metadata.entry_points(group="console_scripts").names
    if f"yowasp-{name}" in scripts:
        return list(yowasp(name))
    if name in scripts:
        return python_script(name)
    raise SystoliteError(f"{name} is missing. {INSTALL}")
