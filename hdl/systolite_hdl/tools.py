"""Running the outside programs that take the exported Verilog further."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .errors import SystoliteError


def python_script(name: str) -> list[str]:
    """The command for an installed package's script, which need not be on PATH.

    Give a YoWASP tool relative paths only.
    """
    call = (
        "import sys, importlib.metadata as m; "
        f"[script] = set(m.entry_points(group='console_scripts', name={name!r})); "
        "sys.exit(script.load()())"
    )
    return [sys.executable, "-c", call]


def run_tool(
    name: str,
    command: Sequence[str],
    *,
    folder: Path,
    watch: Callable[[str], None] = lambda line: None,
) -> str:
    """Runs a command in ``folder`` and returns what it printed. ``watch`` sees each line."""
    lines = []
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                lines.append(line)
                watch(line)
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        tail = "\n".join(line.rstrip()[:300] for line in lines[-15:])
        raise SystoliteError(f"{name} failed with status {process.returncode}:\n{tail}")
    return "".join(lines)


def installed_version(program: str, flag: str = "--version") -> tuple[int, int]:
    """A program's major and minor version, or zeros if it is not on PATH."""
    if shutil.which(program) is None:
        return 0, 0
    found = re.search(r"(\d+)\.(\d+)", run_tool(program, [program, flag], folder=Path.cwd()))
    return (int(found[1]), int(found[2])) if found else (0, 0)
