"""The terms in which an instruction says what it reads and writes."""

import enum
import math
from typing import NamedTuple

Loop = tuple[int, int]
"""A count of turns, and the bytes from each turn to the next."""


class Space(enum.Enum):
    """Storage that several units address, so that only a ``sync`` orders their accesses.

    The FIFOs order their two ends, and the accumulators and the table each belong to one unit, so
    none of those is a space.
    """

    MEMORY = "memory"
    BUFFER = "buffer"

    def read(self, start: int, length: int, *loops: Loop) -> "Access":
        """A run of ``length`` bytes at each point of the loops."""
        traffic = length * math.prod(count for count, _ in loops)
        return Access(self, reach(start, length, *loops), traffic, writes=False)

    def write(self, start: int, length: int, *loops: Loop) -> "Access":
        return self.read(start, length, *loops)._replace(writes=True)


class Access(NamedTuple):
    space: Space
    span: slice
    """From the first byte touched to the last, gaps and all."""
    traffic: int
    """The bytes that move. One that is visited twice counts twice."""
    writes: bool


def reach(start: int, length: int, *loops: Loop) -> slice:
    return slice(start, start + length + sum((count - 1) * step for count, step in loops))
