"""What one call of a function on the training core cost."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.registers import COUNTERS
from systolite_sim.machine import Timing

from .backend import Executable, KernelInfo


@dataclass(frozen=True, kw_only=True)
class KernelRun(KernelInfo):
    cycles: int


@dataclass(frozen=True, kw_only=True)
class Run:
    """Its cycles are estimates if ``backend`` is ``model``."""

    backend: str
    config: TrainingConfig
    cycles: int
    kernels: list[KernelRun]
    counters: dict[str, int]
    """The RTL's split of ``cycles``, and what it issued. Empty on the model."""
    bytes_sent: int
    """Of the arguments that were not on the device already."""
    memory_bytes: dict[str, int]
    """On the RTL, what crossed a core's memory port: ``program``, ``read`` and ``written``."""

    @property
    def macs(self) -> int:
        """Those of the dots and convolutions, in all of their passes, without padding."""
        return sum(kernel.macs for kernel in self.kernels)

    @property
    def utilisation(self) -> float:
        """The share of the array's multipliers and cycles that did useful work."""
        return self.macs / (self.cycles * self.config.products)


def describe(executable: Executable, timing: Timing, backend: str, bytes_sent: int) -> Run:
    movers = {"program": Unit.SEQUENCER, "read": Unit.LOAD, "written": Unit.STORE}
    beats, issued = {}, {}
    if timing.trace is not None:
        moving = timing.trace["moving"]
        beats = {name: np.count_nonzero(moving >> unit.value & 1) for name, unit in movers.items()}
        # The registers that count these wrap at 2**24, which a long run passes.
        for name, register in COUNTERS.items():
            issued[name] = len(timing.retired[Unit[register.removeprefix("completed_").upper()]])
    return Run(
        backend=backend,
        config=executable.config,
        cycles=timing.cycles,
        kernels=_kernel_runs(executable, timing),
        counters=timing.counters | issued,
        bytes_sent=bytes_sent,
        memory_bytes={name: int(n) * executable.config.bus_bytes for name, n in beats.items()},
    )


def _kernel_runs(executable: Executable, timing: Timing) -> list[KernelRun]:
    """The RTL shows when each ``tag`` issued, and the compiler knows whose turn that was."""
    cycles = Counter(timing.tags)
    if times := timing.retired.get(Unit.MATRIX):
        lengths = np.diff([0, *times[1:], timing.cycles]).tolist()
        for number, length in zip(executable.order, lengths, strict=True):
            cycles[number] += length
    return [KernelRun(**vars(each), cycles=cycles[n]) for n, each in enumerate(executable.kernels)]
