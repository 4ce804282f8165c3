"""Recording a run as a waveform."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_sim.machine import Machine
from systolite_sim.rtl.compiled_core import CompiledCore
from systolite_sim.wave_view import INFERENCE_VIEW, WaveView, view_files

from ..files import replacing
from ..names import own_name
from .attribution import layer_spans
from .program import Program
from .runner import Runner


@dataclass(frozen=True)
class Waves:
    """Asks for a VCD file of the first sample, and a GTKWave view beside it.

    ``layer`` (a number or a name) or ``cycles`` limits what is recorded.
    """

    path: str | Path
    layer: int | str | None = None
    cycles: range | None = None

    @property
    def view(self) -> Path:
        return Path(self.path).with_suffix(".gtkw")

    @property
    def files(self) -> list[Path]:
        """All that a recording writes."""
        lists = [Path(self.path).with_suffix(f".{kind}.txt") for kind in INFERENCE_VIEW.codes]
        return [Path(self.path), self.view, *lists]

    def check(self, program: Program | None) -> None:
        """Refuses what cannot work before any time is spent."""
        path = Path(self.path)
        if path.suffix.lower() != ".vcd":
            raise SystoliteError(f"waveforms are written as VCD, so {path} must end in .vcd.")
        if not path.parent.is_dir():
            raise SystoliteError(f"cannot write {path}: there is no folder {path.parent}.")
        if self.layer is not None and self.cycles is not None:
            raise SystoliteError("limit the waveform to a layer or to cycles, not to both.")
        if self.cycles is not None and not 0 <= self.cycles.start < self.cycles.stop:
            raise SystoliteError(
                "the waveform's range of cycles must start at 0 or later, and end after that."
            )
        if self.layer is not None:
            if program is None:
                raise SystoliteError("a function has no layers. Limit its waveform to cycles.")
            self._layer_number(program)

    def record(self, runner: Runner, sample: Sequence[NDArray]) -> list[NDArray]:
        """Runs a sample, and returns its outputs."""
        cycles = None
        if self.layer is not None or self.cycles is not None:
            runner.run(sample)  # Every run has the same timing, so this shows where things lie.
            runner.reset()
            spans = layer_spans(runner.program, runner.timings)
            cycles = self.cycles or spans[self._layer_number(runner.program)]
            if cycles.start >= runner.cycles:
                raise SystoliteError(
                    f"the run has no cycle {cycles.start:,}: it takes {runner.cycles:,}."
                )
        with self.recording(runner.machine, cycles, INFERENCE_VIEW):
            return runner.run(sample)

    @contextmanager
    def recording(self, machine: Machine, cycles: range | None, view: WaveView) -> Iterator[None]:
        assert isinstance(machine, CompiledCore)
        with (
            replacing(Path(self.path)) as file,
            machine.recording(file, cycles or range(sys.maxsize)),
        ):
            yield
        for path, text in view_files(Path(self.path), view).items():
            with replacing(path) as file:
                file.write(text.encode())

    def _layer_number(self, program: Program) -> int:
        on_core = dict.fromkeys(program.tagged_layers())
        for number in on_core:
            name = program.layers[number].name
            if str(self.layer) in (str(number), name, own_name(name)):
                return number
        raise SystoliteError(
            f"the core does no work for a layer {self.layer!r}. Give one of these layers' "
            f"numbers, or its name: {', '.join(map(str, on_core))}."
        )
