"""The opcodes, and what every instruction declares. ``isa.py`` gathers the instructions."""

from dataclasses import dataclass
from typing import ClassVar

from amaranth.lib import enum

from .accesses import Access
from .config import Config
from .operands import Unit


class Opcode(enum.Enum, shape=8):
    """Neither zero nor all ones is an instruction, so running into blank memory is a fault."""

    BLANK = 0
    NOP = 1
    HALT = 2
    INTERRUPT = 3
    TAG = 4
    SYNC = 5
    READ_HOST_MEMORY = 6
    WRITE_HOST_MEMORY = 7
    READ_WEIGHTS = 8
    READ_PARAMETERS = 9
    MATMUL = 10
    ACTIVATE = 11
    ADD = 12
    LOAD_TABLE = 13
    READ_ADDENDS = 14
    MMA = 15
    WRITE_SUMS = 16
    VECTOR = 17
    LOAD_VECTOR_TABLE = 18
    READ_MATRIX = 19
    MOVE = 20
    TRANSPOSE = 21
    READ_TRANSPOSED = 22
    GATHER = 23
    SCATTER = 24
    MATMUL16 = 25
    ACTIVATE16 = 26
    MULTIPLY = 27
    ADD_REPEATING = 28
    STENCIL = 29


@dataclass(frozen=True, kw_only=True)
class Form:
    """What every instruction declares. It inherits operands, but never a declaration."""

    opcode: ClassVar[Opcode]
    runs_on: ClassVar[Unit]

    def __init_subclass__(cls) -> None:
        if "opcode" in vars(cls):
            uses_array = vars(cls).get("runs_on") is Unit.MATRIX
            for name in ("runs_on", "accesses", *["vectors"] * uses_array):
                if name not in vars(cls):
                    raise TypeError(f"The instruction {cls.__name__} must declare its `{name}`")

    def accesses(self, config: Config) -> list[Access]:
        """All that it reads and writes in memory and the buffer. Its tokens come from this."""
        raise NotImplementedError

    @property
    def vectors(self) -> int:
        """How many it sends through the array."""
        return 0

    @property
    def queue(self) -> Unit:
        """The unit that the sequencer deals this instruction to."""
        return self.runs_on
