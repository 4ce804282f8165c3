"""Records what a host does for one sample, so that a testbench can do it with no Python."""

from systolite_sim.golden.machine import ModelMachine
from systolite_sim.machine import Timing
from systolite_synth.ip.testbench import Check, Run, Script, Write, check_size

from .batches import Batches
from .program import Program
from .runner import Runner


class _Recording(ModelMachine):
    """The golden model reads its own code while it runs, which is not the host's doing."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.config, program.memory_bytes)
        self.steps: list[Write | Run | Check] = []
        self._running: tuple[int, int] | None = None

    def write(self, address: int, data: bytes) -> None:
        self.steps.append(Write(address, data))
        super().write(address, data)

    def read(self, address: int, length: int) -> bytes:
        data = super().read(address, length)
        if not self._running:
            self.steps.append(Check(address, data))
        return data

    def start(self, start: int, end: int) -> None:
        self._running = start, end
        super().start(start, end)

    def wait(self) -> Timing:
        assert self._running
        timing = super().wait()
        self.steps.append(Run(*self._running, timing.cycles))
        self._running = None
        return timing


def script_for(program: Program, samples: Batches) -> Script:
    """For the first sample, or the first batch. The expected results are the golden model's."""
    check_size(program.memory_bytes)
    machine = _Recording(program)
    Runner(program, machine).run(samples.batch(0, program.batch))
    image, *steps = machine.steps
    assert isinstance(image, Write)
    return Script(memory_bytes=program.memory_bytes, image=image, steps=steps)
