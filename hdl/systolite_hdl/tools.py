"""Running the outside programs that take the exported Verilog further."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .errors import SystoliteError


def yowasp(package: str, tool: str) -> list[str]:
    """The command for a YoWASP tool, which need not be on PATH. Give it relative paths only."""
    call = f"import sys, yowasp_{package} as y; sys.exit(y.run_{tool}(sys.argv[1:]))"
    return [sys.executable, "-c", call]


def run_tool(name: str, command: Sequence[str], *, folder: Path) -> str:
    """Runs a command in ``folder`` and returns what it printed."""
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        tail = "\n".join(line[:300] for line in done.stdout.splitlines()[-15:])
        raise SystoliteError(f"{name} failed with status {done.returncode}:\n{tail}")
    return done.stdout


def installed_version(program: str, flag: str = "--version") -> tuple[int, int]:
    """A program's major and minor version, or zeros if it is not on PATH."""
    if shutil.which(program) is None:
        return 0, 0
    found = re.search(r"(\d+)\.(\d+)", run_tool(program, [program, flag], folder=Path.cwd()))
    return (int(found[1]), int(found[2])) if found else (0, 0)
