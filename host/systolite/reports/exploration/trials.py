"""Tries one model on one core, here or on a cluster, and remembers the outcome."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import NamedTuple

import loky
import numpy as np

import systolite
import systolite_hdl
import systolite_sim
from systolite.api import run
from systolite.files import write_files
from systolite.importers import Model
from systolite.runtime.backends import CoreChoice, Progress
from systolite.runtime.program import Program
from systolite.workload import compile_model
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_sim.timing import estimate


class Ran(NamedTuple):
    cycles: int
    host_layers: int


Outcome = Ran | str
"""How a model ran, or why it does not compile."""


def _ran(program: Program, cycles: int) -> Ran:
    return Ran(cycles, sum(layer.where == "host" for layer in program.layers))


class Trial(NamedTuple):
    model: bytes
    config: Config
    keep_dead_channels: bool = False

    def compile(self) -> Program:
        model, choice = Model(self.model, "the model"), CoreChoice.parse(self.config)
        return compile_model(model, choice, keep_dead_channels=self.keep_dead_channels)

    def estimate(self) -> Outcome:
        try:
            program = self.compile()
        except SystoliteError as error:
            return str(error)
        memory = np.zeros(program.memory_bytes, np.uint8)  # A compact core's cycles depend on it.
        memory[program.image_address :] = np.frombuffer(program.image, np.uint8)
        runs = map(program.instructions, program.device_steps)
        cycles = sum(estimate(code, self.config, memory=memory).cycles for code in runs)
        return _ran(program, cycles)


@contextlib.contextmanager
def workers(scheduler: str | None) -> Iterator[Executor]:
    if scheduler is None:
        pool = loky.ProcessPoolExecutor()
        try:
            yield pool
        finally:
            pool.shutdown(kill_workers=True)
        return
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise SystoliteError('Dask is missing. From a clone, run: pip install ".[dask]"') from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise SystoliteError(f"cannot reach a Dask scheduler at {scheduler}: {error}.") from None
    with client:
        yield client.get_executor()


class Notebook:
    """A file for each outcome, named by a hash of the model, the core and Systolite's sources."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._sources = folder, hashlib.sha256()
        self._model_digest = functools.cache(lambda model: hashlib.sha256(model).hexdigest())
        write_files(folder, {})
        for package in (systolite, systolite_sim, systolite_hdl):
            for source in sorted(Path(package.__path__[0]).rglob("*.py")):
                self._sources.update(source.read_bytes())

    def run(
        self, trials: Sequence[Trial], pool: Executor, progress: Progress
    ) -> dict[Trial, Outcome]:
        found = {trial: self._recall(trial, "estimate") for trial in trials}
        known = {trial: outcome for trial, outcome in found.items() if outcome is not None}
        if known:
            progress(f"Resuming: {len(known):,} of {len(found):,} trials are done")
        futures = {pool.submit(Trial.estimate, t): t for t in found if t not in known}
        for future in as_completed(futures):
            known[futures[future]] = outcome = future.result()
            self._note(futures[future], "estimate", outcome)
            progress(f"Running: {len(known):,} of {len(found):,} trials are done")
        return known

    def verify(self, trial: Trial, progress: Progress) -> int:
        """The RTL's cycles for a random sample, whose outputs must be the numpy model's."""
        if isinstance(known := self._recall(trial, "rtl"), Ran):
            return known.cycles
        program = trial.compile()
        rtl, model = (run(program, backend=b, progress=progress) for b in ("rtl", "model"))
        if not all(map(np.array_equal, rtl.outputs, model.outputs)):
            raise SystoliteError(f"the RTL of {trial.config} and the numpy model disagree.")
        self._note(trial, "rtl", _ran(program, rtl.cycles[0]))
        return rtl.cycles[0]

    def _name(self, trial: Trial, kind: str) -> str:
        digest = self._sources.copy()
        digest.update(repr((self._model_digest(trial.model), *trial[1:])).encode())
        return f"{digest.hexdigest()[:24]}.{kind}"

    def _recall(self, trial: Trial, kind: str) -> Outcome | None:
        with contextlib.suppress(FileNotFoundError, TypeError, ValueError):
            found = json.loads((self._folder / self._name(trial, kind)).read_bytes())
            return found if isinstance(found, str) else Ran(*found)

    def _note(self, trial: Trial, kind: str, outcome: Outcome) -> None:
        write_files(self._folder, {self._name(trial, kind): json.dumps(outcome)})
