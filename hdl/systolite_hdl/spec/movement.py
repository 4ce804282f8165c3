"""The instructions that ``data_movement`` adds: copies in the buffer, and indexed transfers."""

import math
from dataclasses import dataclass

from . import operands as kind
from .accesses import Access, Loop, Space, reach
from .config import Config
from .form import Form, Opcode
from .operands import Unit, operand

MEMORY, BUFFER = Space.MEMORY, Space.BUFFER


def _walked(start: int, length: int, *loops: Loop, writes: bool) -> Access:
    """An access to the buffer whose loops may step back."""
    lowest = start + sum((count - 1) * min(step, 0) for count, step in loops)
    span = reach(lowest, length, *((count, abs(step)) for count, step in loops))
    return Access(BUFFER, span, length * math.prod(count for count, _ in loops), writes)


def elements(length: int, size: int) -> int:
    """How many of ``2**size`` bytes a row has, counting a part of one as a whole."""
    return -(-length >> size)


@dataclass(frozen=True, kw_only=True)
class BufferCopy(Form):
    source: int = operand(kind.ADDRESS, "The first byte to read.")
    target: int = operand(kind.ADDRESS, "Where it goes.")
    length: int = operand(kind.LENGTH, "Bytes in each row of the source.")
    rows: int = operand(kind.COUNT, "Rows of the source.", 1)
    source_step: int = operand(kind.STEP, "Bytes from row to row in the source.", 0)
    target_step: int = operand(kind.STEP, "Bytes from row to row in the target.", 0)
    inner: int = operand(kind.COUNT, "Turns of a loop around all of that.", 1)
    source_inner_step: int = operand(kind.STEP, "Added to `source` for each.", 0)
    target_inner_step: int = operand(kind.STEP, "Added to `target` for each.", 0)
    outer: int = operand(kind.COUNT, "Turns of the outermost loop.", 1)
    source_outer_step: int = operand(kind.STEP, "Added to `source` for each.", 0)
    target_outer_step: int = operand(kind.STEP, "Added to `target` for each.", 0)

    def _accesses(self, length: int, target_rows: int, target_length: int) -> list[Access]:
        read = (self.outer, self.source_outer_step), (self.inner, self.source_inner_step)
        written = (self.outer, self.target_outer_step), (self.inner, self.target_inner_step)
        return [
            _walked(self.source, length, *read, (self.rows, self.source_step), writes=False),
            _walked(
                self.target, target_length, *written, (target_rows, self.target_step), writes=True
            ),
        ]


@dataclass(frozen=True, kw_only=True)
class Move(BufferCopy):
    """Copies rows of bytes within the unified buffer, a word a cycle, at any alignment.

    A step back reverses an axis, and a step of zero in the source repeats one. It must not write
    what it reads, or any byte twice.
    """

    opcode = Opcode.MOVE
    runs_on = Unit.LOAD

    def accesses(self, config: Config) -> list[Access]:
        return self._accesses(self.length, self.rows, self.length)


@dataclass(frozen=True, kw_only=True)
class Transpose(BufferCopy):
    """Like `move`, but each column of the source becomes a row of the target.

    It reads a word of each of as many rows as a word has elements, and writes a word for each of
    their columns. So it moves a word a cycle, unless the matrix is under a word tall or wide.
    """

    opcode = Opcode.TRANSPOSE
    runs_on = Unit.LOAD
    size: int = operand(
        kind.SIZE, "An element is `2**size` bytes. `length` is rounded up to one.", 0
    )

    def accesses(self, config: Config) -> list[Access]:
        cols = elements(self.length, self.size)
        return self._accesses(cols << self.size, cols, self.rows << self.size)


@dataclass(frozen=True, kw_only=True)
class ReadTransposed(Form):
    """Reads a narrow matrix from memory, and writes each column as a row in the unified buffer.

    That spares the buffer the write and the read that `read_host_memory` and `transpose` would
    add. It must not write any byte twice.
    """

    opcode = Opcode.READ_TRANSPOSED
    runs_on = Unit.LOAD
    memory: int = operand(kind.MEMORY, "First byte in memory.")
    buffer: int = operand(kind.ADDRESS, "First byte in the unified buffer.")
    length: int = operand(kind.NARROW_LENGTH, "Bytes in each row in memory.")
    rows: int = operand(kind.COUNT, "Rows in memory.", 1)
    memory_step: int = operand(kind.MEMORY, "Bytes from row to row in memory.", 0)
    buffer_step: int = operand(kind.STEP, "Bytes from row to row in the buffer.", 0)
    size: int = operand(
        kind.SIZE, "An element is `2**size` bytes. `length` is rounded up to one.", 0
    )

    def accesses(self, config: Config) -> list[Access]:
        cols = elements(self.length, self.size)
        return [
            MEMORY.read(self.memory, cols << self.size, (self.rows, self.memory_step)),
            _walked(self.buffer, self.rows << self.size, (cols, self.buffer_step), writes=True),
        ]


@dataclass(frozen=True, kw_only=True)
class IndexedTransfer(Form):
    memory: int = operand(kind.MEMORY, "The table's first byte in memory.")
    buffer: int = operand(kind.ADDRESS, "First byte in the unified buffer.")
    length: int = operand(kind.LENGTH, "Bytes in each row.")
    rows: int = operand(kind.COUNT, "Rows to copy, and so indices to read.", 1)
    memory_step: int = operand(kind.MEMORY, "Bytes from row to row in the table.")
    buffer_step: int = operand(kind.ADDRESS, "Bytes from row to row in the buffer.", 0)
    indices: int = operand(kind.ADDRESS, "The first index in the buffer. The others follow it.")
    count: int = operand(kind.TABLE_ROWS, "Rows in the table. An index outside them is a fault.")
    wide: int = operand(kind.FLAG, "The indices are int64, and not int32.", 0)
    from_end: int = operand(kind.FLAG, "Adds `count` to a negative index.", 0)

    @property
    def index_bytes(self) -> int:
        return 8 if self.wide else 4

    def _accesses(self, *, gathers: bool) -> list[Access]:
        """Any row may be named, so it declares the whole table."""
        table = reach(self.memory, self.length, (self.count, self.memory_step))
        rows = BUFFER.read(self.buffer, self.length, (self.rows, self.buffer_step))
        return [
            Access(MEMORY, table, rows.traffic, writes=not gathers),
            rows._replace(writes=gathers),
            BUFFER.read(self.indices, self.rows * self.index_bytes),
        ]


@dataclass(frozen=True, kw_only=True)
class Gather(IndexedTransfer):
    """Copies rows of a table in memory to the unified buffer: for each index, the row it names.

    It must not write its own indices.
    """

    opcode = Opcode.GATHER
    runs_on = Unit.LOAD

    def accesses(self, config: Config) -> list[Access]:
        return self._accesses(gathers=True)


@dataclass(frozen=True, kw_only=True)
class Scatter(IndexedTransfer):
    """Copies rows from the unified buffer, in order, to the places in a table that indices name."""

    opcode = Opcode.SCATTER
    runs_on = Unit.STORE

    def accesses(self, config: Config) -> list[Access]:
        return self._accesses(gathers=False)


Movement = Move | Transpose | ReadTransposed | Gather | Scatter
"""A core without ``data_movement`` has none of these."""
