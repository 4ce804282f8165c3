"""Running the outside programs that take the exported Verilog further."""

import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ..errors import SystoliteError
from . import checksums

_ending = threading.Event()
"""Set while a signal ends the program, so that no thread starts another tool."""


def python_script(name: str) -> list[str]:
    """The command for an installed package's script, which need not be on PATH."""
    call = (
        "import sys, importlib.metadata as m; "
        f"[script] = set(m.entry_points(group='console_scripts', name={name!r})); "
        "sys.exit(script.load()())"
    )
    return [sys.executable, "-c", call]


@functools.cache
def yowasp(name: str) -> tuple[str, ...]:
    """The command for a YoWASP tool, which takes relative paths only.

    The tool compiles itself on first use, and writes the result in place. That would crash another
    process that has begun to use it, so first uses take turns here. A result that has been
    damaged since is removed, and so is compiled again.
    """
    from filelock import FileLock
    from platformdirs import user_cache_dir

    cache = Path(os.environ.get("YOWASP_CACHE_DIR", user_cache_dir("YoWASP", appauthor=False)))
    command = python_script(f"yowasp-{name}")
    try:
        with FileLock(cache / "systolite.lock"):
            compiled = f"*/{name}.wasm/{'?' * 40}"  # Named by a SHA-1.
            for path in cache.glob(compiled):
                if checksums.record_of(path).exists() and not checksums.is_intact(path):
                    path.unlink()
                    checksums.record_of(path).unlink()
            _, lines = _run([*command, "--version"], Path.cwd())
            # The status tells nothing, as some tools have no --version. A traceback does.
            if found := re.search(r"\[Errno (\d+)\]", "".join(lines)):
                raise OSError(int(found[1]), os.strerror(int(found[1])))
            for path in cache.glob(compiled):
                if not checksums.record_of(path).exists():
                    checksums.record(path)
    except OSError as error:
        raise SystoliteError(
            f"cannot start {name}: {error.strerror}. It compiles itself on first use, and is kept "
            f"in {cache}. YOWASP_CACHE_DIR can name another folder."
        ) from None
    return tuple(command)


def run_tool(
    name: str,
    command: Sequence[str],
    *,
    folder: Path,
    watch: Callable[[str], None] = lambda line: None,
) -> str:
    """Runs a command in ``folder`` and returns what it printed. ``watch`` sees each line."""
    status, lines = _run(command, folder, watch)
    if status:
        tail = "\n".join(line.rstrip()[:300] for line in lines[-15:])
        raise SystoliteError(f"{name} failed with status {status}:\n{tail}")
    return "".join(lines)


def _run(
    command: Sequence[str], folder: Path, watch: Callable[[str], None] = lambda line: None
) -> tuple[int, list[str]]:
    """An interruption ends the tool with all that it started, and removes their scratch files."""
    lines = []
    with (
        tempfile.TemporaryDirectory(prefix="systolite-", ignore_cleanup_errors=True) as scratch,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            if _ending.is_set():
                raise SystemExit
            for line in process.stdout or ():
                lines.append(line)
                watch(line)
        except BaseException:
            _end_tree(process.pid, psutil.Process.kill)
            raise
    return process.returncode, lines


def _end_tree(pid: int, end: Callable[[psutil.Process], None]) -> None:
    """Each process is frozen first, so that it starts no child that the walk would miss."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        process.suspend()
        for child in process.children():
            _end_tree(child.pid, end)
        end(process)
        process.resume()


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP unwind the program as Ctrl-C does, with its tools ended first.

    Python would otherwise die on the spot, and leave its children and its half-written files.
    """

    def end(number: int, frame: object) -> None:
        if _ending.is_set():  # A second signal must not cut the cleaning short.
            return
        _ending.set()
        for child in psutil.Process().children():
            _end_tree(child.pid, psutil.Process.terminate)
        raise SystemExit(128 + number)

    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    numbers = [each for each in numbers if signal.getsignal(each) == signal.SIG_DFL]  # See nohup.
    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        if not _ending.is_set():
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)


def installed_version(program: str, flag: str = "--version") -> tuple[int, int]:
    """A program's major and minor version, or zeros if it is not on PATH."""
    if shutil.which(program) is None:
        return 0, 0
    found = re.search(r"(\d+)\.(\d+)", run_tool(program, [program, flag], folder=Path.cwd()))
    return (int(found[1]), int(found[2])) if found else (0, 0)
