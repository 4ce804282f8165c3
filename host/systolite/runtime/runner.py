"""Takes a program through its steps on any machine, and accounts for the cycles."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.movement import IndexedTransfer
from systolite_sim.machine import IndexFault, Machine, Restarted, Timing

from .attribution import sample_cycles
from .host_kernels import run_kernel
from .program import DeviceStep, Entry, HostStep, LayerInfo, Program, TensorInfo

MOST_RESTARTS = 3
"""In one sample."""


@dataclass(frozen=True, kw_only=True)
class LayerResult(LayerInfo):
    cycles: int
    """Its turns on the core, as ``attribution`` shares them out. Zero on the host."""


@dataclass(frozen=True, kw_only=True)
class Result:
    backend: str
    config: Config
    batch: int
    """Samples that ran together. Cycles and MACs are one sample's share."""
    output_tensors: list[TensorInfo]
    outputs: list[NDArray]
    """For each of the model's outputs, one row a sample."""
    cycles: list[int]
    """For each sample. They are estimates if ``backend`` is ``model``."""
    layers: list[LayerResult]
    """Their cycles are estimates unless ``backend`` is ``rtl``: a board counts only whole runs."""
    counters: dict[str, int]
    """A batch's cycles as the RTL's counters split them. Empty if they are estimates."""
    program: Program = field(repr=False)
    timings: list[Timing] = field(repr=False)
    """One batch's, for each run of the core. A report is made from them."""

    def real_outputs(self) -> list[NDArray]:
        """The values that the outputs stand for."""
        pairs = zip(self.outputs, self.output_tensors, strict=True)
        return [(output.astype(np.float64) - t.zero_point) * t.scale for output, t in pairs]


class Runner:
    """A program in a machine's memory, ready for one sample after another."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.program, self.machine = program, machine
        self.timings: list[Timing] = []
        """The last sample's, for each run of the core."""
        self._steps_taken = 0
        self._entered: dict[Entry, Program] = {}
        self._load()

    def _load(self) -> None:
        program = self.program
        self.machine.load(program.image_address, program.image, program.state_bytes)

    def enter(self, entry: Entry) -> None:
        """Turns to another of a language model's entries. Memory stays as it is."""
        if entry not in self._entered:
            self._entered[entry] = self.program.entered_at(entry)
        self.program = self._entered[entry]

    def run(self, sample: Sequence[NDArray]) -> list[NDArray]:
        """Gives the outputs, in their tensors' shapes."""
        for _ in range(MOST_RESTARTS):
            try:
                return self._run(sample)
            except Restarted as cause:
                if self.program.state_bytes and self._steps_taken:
                    raise SystoliteError(f"{cause} The model's state is lost.") from None
                self._load()
        return self._run(sample)

    def _run(self, sample: Sequence[NDArray]) -> list[NDArray]:
        for tensor, value in zip(self.program.inputs, sample, strict=True):
            self.machine.write(tensor.address, value.tobytes())
        self.timings = []
        for step in self.program.steps:
            if isinstance(step, HostStep):
                value = self._compute(step)
                self.machine.write(step.output.address, value.tobytes())
            else:
                self.timings.append(self._run_on_core(step))
        outputs = [self._read(tensor) for tensor in self.program.outputs]
        self._steps_taken += 1
        return outputs

    @property
    def cycles(self) -> int:
        """The last sample's, over all its runs of the core."""
        return sum(timing.cycles for timing in self.timings)

    def detailed_timings(self) -> list[Timing]:
        """``timings``, with the cycle in which each instruction completed, counted or estimated."""
        pairs = zip(self.program.device_steps, self.timings, strict=True)
        return [self.machine.in_detail(timing, step.start, step.end) for step, timing in pairs]

    def reset(self) -> None:
        """Puts the model's state back as it was before the first sample."""
        program = self.program
        self.machine.write(program.image_address, program.image[: program.state_bytes])
        self._steps_taken = 0

    def _run_on_core(self, step: DeviceStep) -> Timing:
        self.machine.start(step.start, step.end)
        try:
            return self.machine.wait()
        except IndexFault as fault:
            layer, jobs = None, []
            for job in self.program.instructions(step):
                layer = self.program.layers[job.value] if isinstance(job, isa.Tag) else layer
                jobs += [(job, layer)] * (job.runs_on is fault.unit)
            job, layer = jobs[fault.completed] if fault.completed < len(jobs) else (None, None)
            if layer is None or not isinstance(job, IndexedTransfer):
                raise
            raise SystoliteError(
                f"{layer.op} {layer.name!r} cannot run: an index is outside an axis of length "
                f"{job.count}. Check the input that it comes from."
            ) from None

    def _compute(self, step: HostStep) -> NDArray:
        inputs = [self._read(tensor) for tensor in step.inputs]
        samples = zip(*inputs, strict=True) if self.program.batch > 1 else [inputs]
        try:
            values = [run_kernel(step.kernel, each, step.arguments) for each in samples]
            with np.errstate(over="ignore"):  # Beyond float32, infinity is the right result.
                return np.stack(values).astype(step.output.dtype).reshape(step.output.shape)
        except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
            raise SystoliteError(f"{step.op} {step.output.name!r} cannot run: {error}") from None

    def _read(self, tensor: TensorInfo) -> NDArray:
        data = self.machine.read(tensor.address, tensor.nbytes)
        return np.frombuffer(data, np.dtype(tensor.dtype).newbyteorder("<")).reshape(tensor.shape)


def layer_results(program: Program, timings: Sequence[Timing]) -> list[LayerResult]:
    """One sample's share of each layer."""
    shares = (dataclasses.replace(each, macs=each.macs // program.batch) for each in program.layers)
    return [
        LayerResult(**dataclasses.asdict(share), cycles=cycles)
        for share, cycles in zip(shares, sample_cycles(program, timings), strict=True)
    ]
