"""Progress on standard error: one live line on a terminal, and a few plain ones in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

LOG_SECONDS = 10
"""How often a log hears that a simulation is still running. Other news goes in at once."""


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _logger()
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as live:
        task = live.add_task("Compiling", total=None)
        yield lambda text: live.update(task, description=text)


class SharedLine(ExitStack):
    """Progress that makes way for a command's own text, and comes back when there is news."""

    def __init__(self) -> None:
        super().__init__()
        self._show: Callable[[str], None] | None = None
        self._is_taken = False

    def __call__(self, text: str) -> None:
        if not self._is_taken:
            self._show = self._show or self.enter_context(showing_progress())
            self._show(text)

    def clear(self, *, take: bool = False) -> None:
        """With ``take``, a terminal shows no progress until the line is cleared again."""
        if sys.stderr.isatty():
            self.close()
            self._show, self._is_taken = None, take


def _logger() -> Callable[[str], None]:
    due = time.monotonic() + LOG_SECONDS

    def log(text: str) -> None:
        nonlocal due
        if not text.startswith("Running") or time.monotonic() >= due:
            print(text, file=sys.stderr, flush=True)
            due = time.monotonic() + LOG_SECONDS

    return log
