"""The instruction-level model: the same bits as the RTL, much sooner."""

import contextlib
import gc
from collections import deque
from collections.abc import Iterator
from typing import assert_never

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.assembly import format_instruction
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import IllegalInstruction, decode
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit
from systolite_hdl.spec.registers import Fault

from ..machine import CoreFault, Hang, IndexFault, Machine, Timing
from ..timing import estimate
from .datapath import Datapath, OutOfRange
from .movement import BadIndex
from .races import RaceDetector
from .tensor_datapath import TensorDatapath

_Queued = isa.Sync | isa.Job
_Queue = deque[tuple[int, _Queued]]


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """A first run keeps many small objects, and searching them for cycles would add a tenth."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class ModelMachine(Machine):
    """Runs programs in numpy. Its cycles are estimates.

    Each program is checked for races and timed only once. Neither depends on data here: an indexed
    transfer counts as touching its whole table, and is timed as if its rows were spread evenly.
    """

    def __init__(self, config: Config, memory_bytes: int) -> None:
        super().__init__(config.bus, memory_bytes)
        self.config = config
        self.datapath = (TensorDatapath if config.format else Datapath)(config, self.memory)
        self._code = b""
        self._seen: dict[bytes, tuple[list[isa.Instruction], Timing]] = {}

    def start(self, start: int, end: int) -> None:
        self._code = self.read(start, max(end - start, 0))

    def wait(self) -> Timing:
        if self._code in self._seen:
            self.execute(self._seen[self._code][0], check_races=False)
        else:
            with _no_collection():
                program = self._decode()
                self.execute(program)
                timing = estimate(program, self.config, memory=self.memory)
            self._seen[self._code] = (program, timing)
        return self._seen[self._code][1]

    def _decode(self) -> list[isa.Instruction]:
        program: list[isa.Instruction] = []
        try:
            for instruction in decode(self._code, self.config):
                program.append(instruction)
                if isinstance(instruction, isa.Halt):
                    return program
        except IllegalInstruction as error:
            detail = f"at instruction {len(program)}: {error}"
            raise CoreFault(Fault.ILLEGAL_INSTRUCTION, Unit.SEQUENCER, detail) from None
        raise CoreFault(Fault.ADDRESS_OUT_OF_RANGE, Unit.SEQUENCER, "as the program has no `halt`.")

    def execute(self, program: list[isa.Instruction], *, check_races: bool = True) -> None:
        """Has a program's effect, without timing it."""
        races = RaceDetector() if check_races else None
        self.datapath.reset(races)
        queues: dict[Unit, _Queue] = {}  # Only those that have something in them.
        completed = dict.fromkeys(QUEUED_UNITS, 0)
        for number, instruction in enumerate(program):
            if isinstance(instruction, _Queued):
                if not queues and self._try(number, instruction, completed, races):
                    continue
                queues.setdefault(instruction.queue, deque()).append((number, instruction))
                while any(self._step(queue, completed, races) for queue in queues.values()):
                    queues = {unit: queue for unit, queue in queues.items() if queue}
            elif isinstance(instruction, isa.Halt | isa.Interrupt):
                if any(not isinstance(job, isa.Sync) for q in queues.values() for _, job in q):
                    raise Hang(queue[0] for queue in queues.values())
                if races:
                    races.barrier()
            elif not isinstance(instruction, isa.Tag | isa.Nop):
                assert_never(instruction)

    def _step(self, queue: _Queue, completed: dict[Unit, int], races: RaceDetector | None) -> bool:
        """Runs the head of a queue, if it can run."""
        return self._try(*queue[0], completed, races) and bool(queue.popleft())

    def _try(
        self, number: int, job: _Queued, completed: dict[Unit, int], races: RaceDetector | None
    ) -> bool:
        if isinstance(job, isa.Sync):
            if completed[job.on] < job.count:
                return False
            if races:
                races.sync(job)
        elif self.datapath.can_run(job):
            try:
                self.datapath.run(job)
            except (BadIndex, OutOfRange, SystoliteError) as error:
                place = f"instruction {number}, `{format_instruction(job)}`"
                if isinstance(error, BadIndex):
                    raise IndexFault(job.runs_on, completed[job.runs_on], f"at {place}.") from None
                if isinstance(error, OutOfRange):
                    raise CoreFault(
                        Fault.ADDRESS_OUT_OF_RANGE, job.runs_on, f"at {place}."
                    ) from None
                raise type(error)(f"{place}, has no defined result: {error}") from None
            completed[job.runs_on] += 1
        else:
            return False
        return True
