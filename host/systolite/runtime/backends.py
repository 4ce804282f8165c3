"""The machines that a program can run on.

Every program takes one way: :func:`open_backend`, then :meth:`Backend.load`, then ``Runner.run``.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from systolite_hdl.board.boards import boards_that_hold
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import TAPS, Config
from systolite_hdl.spec.drams import DRAMS
from systolite_hdl.spec.settings import array_size
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.machine import Machine
from systolite_sim.rtl.machine import RtlMachine

from .board.finding import find_port
from .board.link import Link
from .board.machine import Attached, BoardMachine
from .optional_units import has_all_of
from .program import Program
from .runner import Runner

ConfigLike = Config | str | Path
Progress = Callable[[str], None]
"""Is told, in a few words, what a long job is doing now."""


def silent(text: str) -> None:
    """The progress that shows nothing."""


@dataclass(frozen=True)
class CoreChoice:
    """The core that was asked for. A bare size, or nothing, leaves ``int4_weights`` open."""

    config: Config | None
    is_literal: bool
    given: ConfigLike | None = None
    """As the user put it, which may name a file."""

    @classmethod
    def parse(cls, config: ConfigLike | None) -> "CoreChoice":
        if config is None:
            return cls(None, is_literal=False)
        is_size = isinstance(config, str) and array_size(config)
        return cls(Config.parse(config), is_literal=not is_size, given=config)

    def core(self, *, int4_weights: bool) -> Config:
        """The one for a model that has such weights, or has none."""
        config = self.config or Config()
        return config if self.is_literal else dataclasses.replace(config, int4_weights=int4_weights)

    def allows(self, config: Config) -> bool:
        """Whether it names that core, or names it with more of the optional units."""
        return not self.config or has_all_of(self.core(int4_weights=config.int4_weights), config)

    def fitted(self, program: Program) -> Program | None:
        """The program as it runs on this choice, if it can. A bare size leaves it its own core."""
        if self.config == program.config or (self.allows(program.config) and not self.is_literal):
            return program
        if not self.allows(program.least_core()):
            return None
        return dataclasses.replace(
            program, config=self.core(int4_weights=program.config.int4_weights)
        )


@dataclass(frozen=True)
class Backend:
    name: str
    choice: CoreChoice
    progress: Progress
    board: Attached | None = None

    @property
    def config(self) -> Config | None:
        """The user's choice or the board's own, if there is either."""
        return self.choice.config

    def load(self, program: Program, running: Progress, *, waves: bool = False) -> Runner:
        """Puts a program on a machine of its own. ``running`` hears how far each run has come."""
        return Runner(program, self._machine(program, running, waves=waves))

    def _machine(self, program: Program, running: Progress, *, waves: bool) -> Machine:
        if self.board:
            return BoardMachine(self.board, program.memory_bytes, running)
        if (dram := program.config.dram) and program.memory_bytes > DRAMS[dram].size:
            raise SystoliteError(
                f"the program needs {program.memory_bytes:,} bytes of memory, but its {dram} has "
                f"{DRAMS[dram].size:,}. {boards_that_hold(program.memory_bytes)}"
            )
        if self.name == "model":
            return ModelMachine(program.config, program.memory_bytes)
        return RtlMachine(
            program.config,
            program.memory_bytes,
            waves=waves,
            announce=self.progress,
            on_cycle=lambda cycle: running(f"cycle {cycle:,}"),
        )


@contextlib.contextmanager
def open_backend(
    name: str, config: ConfigLike | None, port: str | None, progress: Progress = silent
) -> Iterator[Backend]:
    if name not in ("rtl", "model", "board"):
        raise SystoliteError(f"there is no backend {name!r}. Use rtl, model or board.")
    if port is not None and name != "board":
        raise SystoliteError("a port needs the board backend, as in: --backend board --port PORT")
    wanted = CoreChoice.parse(config)
    if name != "board":
        yield Backend(name, wanted, progress)
        return
    with contextlib.closing(Link(port or find_port())) as link:
        board = Attached(link)
        if not (
            wanted.allows(board.config) or wanted.allows(board.config.with_depthwise_rows(TAPS))
        ):
            raise SystoliteError(
                f"the board on {link.port} is {board.config}, not {wanted.config}. "
                "Leave the configuration out."
            )
        own = CoreChoice(board.config, is_literal=True, given=config)
        yield Backend(name, own, progress, board)
