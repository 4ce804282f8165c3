"""Runs quantised forms of a model on the samples that were held out."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence, Set
from typing import overload

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.machine import Timing

from ..data.samples import Samples, read_samples
from ..references import open_on_reals
from ..runtime.backends import Progress
from ..runtime.program import Program
from ..runtime.runner import Runner
from .quality import Judge, Outputs, by_output
from .search import Calibrated, Choice, FloatModel, Sample, counting

_HELD_OUT = range(8, 101)
_HELD_OUT_MACS = 2e10
"""Within that range, no more samples are held out than take about so many MACs."""
_FEWEST_FOR_SPREAD = 16
"""With fewer held out, others help to show how widely the float outputs vary."""
_CHECKED_MACS = 1.5e9
"""About those that the core's numpy model may take."""


@dataclasses.dataclass(frozen=True)
class Some(Sequence[Sample]):
    """Some of the samples, which are read as they are used."""

    samples: Samples
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, place: int) -> Sample: ...
    @overload
    def __getitem__(self, place: slice) -> "Some": ...
    def __getitem__(self, place: int | slice) -> "Sample | Some":
        if isinstance(place, slice):
            return Some(self.samples, self.numbers[place])
        return [stack[self.numbers[place]] for stack in self.samples.stacks]


def split(given: Samples, program: Program) -> tuple[Some, Some]:
    """Those that calibrate, and up to a quarter to hold out. A lone sample serves as both."""
    most = min(max(_samples_in(_HELD_OUT_MACS, program), _HELD_OUT[0]), _HELD_OUT[-1])
    held = range(min(3, len(given) - 1), len(given), max(4, -(-len(given) // most)))
    kept = [number for number in range(len(given)) if number not in held]
    return Some(given, kept or held), Some(given, held)


def judge_for(
    floats: FloatModel, name: str, kept: Some, held_out: Some, progress: Progress
) -> Judge:
    more = kept.numbers[: max(_FEWEST_FOR_SPREAD - len(held_out), 0)]
    samples = Some(kept.samples, [*held_out.numbers, *more])
    step = open_on_reals(*floats.reference())
    exact = by_output([*map(step, counting(samples, "the float model", progress))])
    for place, rows in enumerate(exact):
        if faulty := [n for n, row in zip(samples.numbers, rows, strict=True) if _is_faulty(row)]:
            raise SystoliteError(
                f"{name} itself gives NaN or infinity in output_{place}, for sample {faulty[0]}.\n"
                "Give samples on which its outputs are finite, scaled as in training."
            )
    return Judge(exact)


class Trials:
    """Each choice of bits runs only once."""

    def __init__(self, model: Calibrated, judge: Judge, samples: Some, progress: Progress) -> None:
        self._model, self._judge, self._samples, self._progress = model, judge, samples, progress
        self._outputs: dict[frozenset[Choice], Outputs] = {}

    @functools.cached_property
    def losses(self) -> Mapping[Choice, float]:
        self._progress("Finding what each tensor loses in 8 bits")
        return self._model.losses(self._samples, self._judge, self._progress)

    def error_with(self, wide: Set[Choice]) -> float:
        return self._judge.error(self._in_the_runtime(frozenset(wide)))

    def final_outputs(self, wide: Set[Choice], program: Program) -> Outputs:
        """Those of the core's numpy model, if it is quick enough for all the samples.

        If not, it runs the first few, and the runtime's stand unless the core's are far worse.
        """
        some = self._samples[: _samples_in(_CHECKED_MACS, program)]
        ours = _on_the_core(program, some, self._progress)
        if len(some) == len(self._samples):
            return ours
        theirs = self._in_the_runtime(frozenset(wide))
        expected = self._judge.error([rows[: len(some)] for rows in theirs])
        return ours if self._judge.error(ours) > 2 * expected + 0.01 else theirs

    def _in_the_runtime(self, wide: frozenset[Choice]) -> Outputs:
        if wide not in self._outputs:
            what = f"{len(wide)} of {len(self._model.choices)} tensors in 16 bits"
            step = open_on_reals(data := self._model.written(wide), self._model.outputs(data))
            rows = [*map(step, counting(self._samples, f"with {what}", self._progress))]
            self._outputs[wide] = by_output(rows)
            self._progress(f"With {what}: {self._judge.error(self._outputs[wide]):.1%} error")
        return self._outputs[wide]


class _Untimed(ModelMachine):
    """It neither estimates cycles nor looks for races, which take most of a first run's time."""

    def wait(self) -> Timing:
        if self._code not in self._seen:
            self._seen[self._code] = self._decode(), Timing(cycles=0, retired={}, counters={})
        return super().wait()


def _on_the_core(program: Program, samples: Some, progress: Progress) -> Outputs:
    as_codes = Some(read_samples(samples.samples, program.inputs, ()), samples.numbers)
    runner = Runner(program, _Untimed(program.config, program.memory_bytes))
    rows = [*map(runner.run, counting(as_codes, "the core's numpy model", progress))]
    return [
        (codes.astype(float) - tensor.zero_point) * tensor.scale
        for codes, tensor in zip(by_output(rows), program.outputs, strict=True)
    ]


def _samples_in(macs: float, program: Program) -> int:
    return max(int(macs / (1 + sum(layer.macs for layer in program.layers))), 1)


def _is_faulty(values: NDArray) -> bool:
    return not np.isfinite(values).all()
