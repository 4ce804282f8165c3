"""Opens a language model, from a checkpoint or a program, and keeps the programs that it builds."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

import systolite_hdl
from systolite_hdl.board.boards import boards_that_hold
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_sim.rtl.build import cache_folder

from ..runtime.backends import CoreChoice, Progress
from ..runtime.optional_units import lacking
from ..runtime.program import MOST_MEMORY, Program
from ..workload import program_for
from .checkpoint import Checkpoint
from .text import Tokeniser

USUAL_CONTEXT = 1024


class Compiled:
    """A language model that is a program already."""

    def __init__(
        self, source: str | Path | Program, choice: CoreChoice, context: int | None
    ) -> None:
        self.name = "the program" if isinstance(source, Program) else str(source)
        program = source if isinstance(source, Program) else Program.load(source)
        if not program.language:
            raise SystoliteError(f"{self.name} is no language model. `systolite run` takes it.")
        self.program = program_for(program, choice, name=self.name)
        longest = program.language.context
        self.context = _context(
            longest if context is None else context, longest, self.name, "was compiled for"
        )
        self.tokeniser = Tokeniser(program.language.vocabulary, self.name)
        self.for_more = "compile the model with" if self.context == longest else "give"
        """What to do with a longer ``--context``, if there can be one."""


class Uncompiled:
    """A checkpoint. All that can be refused is, before any weights are fetched."""

    def __init__(
        self, source: str | Path, config: Config, context: int | None, room: int, progress: Progress
    ) -> None:
        self.checkpoint = checkpoint = Checkpoint(source, progress)
        self.name, self._config, self._progress = checkpoint.name, config, progress
        self.context = _context(context, checkpoint.decoder.longest, self.name, "was made for")
        self.for_more = "give" if self.context < checkpoint.decoder.longest else ""
        room = min(room, MOST_MEMORY, 1 << config.memory_bits)
        if (needed := checkpoint.decoder.memory_bytes(self.context)) > room:
            helps = checkpoint.decoder.memory_bytes(16) < room
            raise SystoliteError(
                f"{self.name} is too large: it needs {needed / 2**20:,.1f} MiB of memory with a "
                f"context of {self.context:,}, and there are {room / 2**20:,.1f}.\n"
                f"Use a {'shorter --context' if helps else 'smaller model'}. "
                f"{boards_that_hold(needed)}"
            )
        if config.format or lacking(config):
            raise SystoliteError(
                f"a language model needs every optional unit, and the core {config} lacks "
                f"{', '.join(lacking(config))}.\nUse another, as in --config 16x16."
            )
        self.tokeniser = Tokeniser(checkpoint.vocabulary, self.name)

    @functools.cached_property
    def program(self) -> Program:
        """From the cache, which keeps only the last one built of each model and settings."""
        self.checkpoint.fetch_weights()
        settings = dataclasses.astuple(self._config), self.context
        model = _digest(self.checkpoint.files, repr(settings))
        path = cache_folder() / "language" / f"{model}-{_digest(_own_source())}.systolite"
        with contextlib.suppress(SystoliteError):
            return Program.load(path)
        from .building import build  # It is slow to import.

        self._progress(f"Quantising and compiling {self.name} for {self._config}. It is done once.")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        program = build(self.checkpoint, self._config, self.context, self._progress)
        for stale in path.parent.glob(f"{model}-*.systolite"):
            stale.unlink(missing_ok=True)
        program.save(path)
        return program


def _own_source() -> list[Path]:
    """The files of Systolite that a program depends on."""
    folders = Path(__file__).parents[1], Path(systolite_hdl.__file__).with_name("spec")
    return sorted(path for f in folders for path in f.rglob("*") if path.suffix in (".py", ".txt"))


def _digest(files: Iterable[Path], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


def _context(wanted: int | None, longest: int, name: str, verb: str) -> int:
    if wanted is None:
        return min(USUAL_CONTEXT, longest)
    if not 2 <= wanted <= longest:
        raise SystoliteError(
            f"the context is {wanted:,}, but must be from 2 to {longest:,}, which {name} {verb}."
        )
    return wanted
