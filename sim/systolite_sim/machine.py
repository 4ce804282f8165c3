"""What every way of running a program has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.assembly import format_instruction
from systolite_hdl.spec.bus import Bus
from systolite_hdl.spec.isa import Fetch, Instruction
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.registers import Fault

MEMORY_LATENCY = 20
"""Cycles from a request to its first beat, and from a burst's last write to its reply."""

Numbered = tuple[int, Instruction]
"""An instruction and its place in the program, from 0."""

TRACE = np.dtype([("kind", np.uint8), ("moving", np.uint8), ("retired", np.uint8)])
"""One cycle of the core's ``trace`` port: its place in ``CYCLE_KINDS``, and a bit for each unit."""


@dataclass(frozen=True, kw_only=True)
class Timing:
    """How long one run took."""

    cycles: int
    retired: dict[Unit, list[int]]
    """For each unit, the cycle in which each of its instructions completed."""
    counters: dict[str, int]
    """The RTL's split of ``cycles``. An estimate has none."""
    trace: NDArray[np.void] | None = field(default=None, compare=False)
    """A ``TRACE`` for each cycle but the last few, in which the bus drains. Simulated RTL only."""
    matmuls: list[range] = field(default_factory=list, compare=False)
    """For each ``matmul``, from its first vector's cycle to its last's. Estimates only."""
    tags: dict[int, int] = field(default_factory=dict, compare=False)
    """The cycles under each value of ``tag``, which starts as 0. The training model only."""


class CoreFault(SystoliteError):
    """A run that ended in a fault."""

    UNIT_NAMES: ClassVar = {unit: unit.name.lower() for unit in Unit}

    def __init__(self, fault: Fault, unit: Unit, detail: str) -> None:
        self.fault, self.unit = fault, unit
        what = fault.name.lower().replace("_", " ")
        super().__init__(f"the core halted: {what} in the {self.UNIT_NAMES[unit]} unit, {detail}")


class IndexFault(CoreFault):
    """An index outside its table, in the instruction that follows ``completed`` of its unit's."""

    def __init__(self, unit: Unit, completed: int, detail: str) -> None:
        self.completed = completed
        super().__init__(Fault.INDEX_OUT_OF_RANGE, unit, detail)


class TrainingFault(CoreFault):
    """The training core's vector unit has the activation unit's number."""

    UNIT_NAMES: ClassVar = CoreFault.UNIT_NAMES | {Unit.ACTIVATION: "vector"}


class Hang(SystoliteError):
    """A run in which units wait for something that will never come. The earliest is named."""

    def __init__(self, stuck: Iterable[Numbered]) -> None:
        # A fetcher with a full FIFO is only the victim, if the unit that drains it is stuck too.
        self.number, instruction = min(stuck, key=lambda at: (isinstance(at[1], Fetch), at[0]))
        self.unit = instruction.queue
        super().__init__(
            f"the program hangs: the {self.unit.name.lower()} unit never gets past instruction "
            f"{self.number}, `{format_instruction(instruction)}`."
        )


class Restarted(SystoliteError):
    """The machine was reset, and its memory may be lost. It is ready to be loaded again."""


class Machine(ABC):
    """A core and its memory: write a program and its input, start it, wait, and read."""

    def __init__(self, bus: Bus, memory_bytes: int) -> None:
        self.bus = bus
        # The last bus word must exist whole, even if a program uses only part of it.
        self.memory = np.zeros(memory_bytes + -memory_bytes % bus.bus_bytes, np.uint8)

    def load(self, address: int, image: bytes, state_bytes: int = 0) -> None:
        """Writes a program's image. Runs change only its first ``state_bytes``."""
        self.write(address, image)

    def write(self, address: int, data: bytes) -> None:
        self.memory[address : address + len(data)] = np.frombuffer(data, np.uint8)

    def read(self, address: int, length: int) -> bytes:
        return self.memory[address : address + length].tobytes()

    @abstractmethod
    def start(self, start: int, end: int) -> None:
        """Begins the program that lies between two memory offsets."""

    @abstractmethod
    def wait(self) -> Timing:
        """Returns when the program halts. Raises :class:`CoreFault` or :class:`Hang`."""

    def in_detail(self, timing: Timing, start: int, end: int) -> Timing:
        """The timing of a run that has ended, with ``retired`` filled in."""
        return timing
