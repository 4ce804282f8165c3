"""The kinds of operand that instructions have: how wide each is, and which values are legal."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from amaranth.lib import enum

from .bus import Bus
from .config import Config


class Unit(enum.Enum, shape=3):
    """The parts of the core that run side by side."""

    LOAD = 0
    WEIGHTS = 1
    PARAMETERS = 2
    MATRIX = 3
    ACTIVATION = 4
    STORE = 5
    SEQUENCER = 6
    VECTOR = 7

    __hash__ = object.__hash__  # An enum's own is slow, and the models look units up all the time.


QUEUED_UNITS = tuple(unit for unit in Unit if unit is not Unit.SEQUENCER)
"""In the order of their counts, and of their bits in ``retired``."""
TABLE_WORDS = 257
"""In the vector unit's table."""


def queued_units(core: Config | Bus) -> tuple[Unit, ...]:
    """Those that one core has."""
    return QUEUED_UNITS if core.vector_unit else QUEUED_UNITS[:-1]


class Stored(Enum):
    """What an operand of the vector unit is: a number in the instruction, or a tensor of a type."""

    NUMBER, INT8, INT16, INT32 = range(4)

    @property
    def nbytes(self) -> int:
        return 1 << self.value >> 1


class Alu(Enum):
    ADD, SUBTRACT, SHIFT_LEFT, MINIMUM, MAXIMUM, AND, OR, XOR = range(8)
    LESS, EQUAL, LEADING_ZEROS = range(8, 11)


class Table(Enum):
    NONE, LOOKUP, INTERPOLATE = range(3)


class Rounding(Enum):
    DOWN, TIES_UP, TIES_AWAY, TIES_EVEN = range(4)


class Reduce(Enum):
    NONE, SUM, LARGEST = range(3)


@dataclass(frozen=True)
class Kind:
    """A set of legal values. A range's step is a power of two."""

    name: str
    meaning: str
    values: Callable[[Config], range]
    names: tuple[Enum, ...] = ()
    """If its values have names. A number in the range that has none is not legal."""

    def legal(self, config: Config) -> Sequence[int] | Sequence[Enum]:
        """Each operand that an instruction can have."""
        values = self.values(config)
        return [each for each in self.names if each.value in values] or values


def _named(name: str, *names: Enum) -> Kind:
    words = [f"`{each.name.lower()}`" for each in names]
    values = range(names[0].value, names[-1].value + 1)
    meaning = f"{', '.join(words[:-1])} or {words[-1]}, counted from {values[0]}"
    return Kind(name, meaning, lambda _: values, names)


def _signed(bits: int) -> range:
    return range(-(1 << bits - 1), 1 << bits - 1)


FLAG = Kind("flag", "0 or 1", lambda _: range(2))
INT8 = Kind("int8", "-128 to 127", lambda _: _signed(8))
INT16 = Kind("int16", "-32,768 to 32,767", lambda _: _signed(16))
SIZE = Kind("size", "0 for int8, 1 for int16 or 2 for int32", lambda _: range(3))
SHIFT = Kind("shift", "0 to 31", lambda _: range(32))
MULTIPLIER = Kind("multiplier", "31 bits", lambda _: range(1 << 31))
COUNT = Kind("count", "`count_bits` bits, but not 0", lambda c: range(1, 1 << c.count_bits))
TALLY = Kind("tally", "`memory_bits` - 3 bits, 24 at most", lambda c: range(1 << c.tally_bits))
UNIT = Kind(
    "unit",
    "a unit with a queue, in 3 bits",
    lambda c: range(queued_units(c)[-1].value + 1),
    QUEUED_UNITS,
)
DEPTH = Kind(
    "depth",
    "1 to the array's rows; in a tensor core, all its rows",
    lambda c: range(c.rows, c.rows + 1, c.rows) if c.format else range(1, c.rows + 1),
)
ADDRESS = Kind("address", "log2(`buffer_bytes`) + 1 bits", lambda c: range(1 << c.size_bits))
LENGTH = Kind("length", "an address, but not 0", lambda c: range(1, 1 << c.size_bits))
OFFSET = Kind(
    "offset",
    "signed, and 3 bits wider than an address (1 if compact)",
    lambda c: _signed(c.offset_bits),
)
MEMORY = Kind("memory", "`memory_bits` bits, from `base`", lambda c: range(1 << c.memory_bits))
STEP = Kind("step", "signed, and 1 bit wider than an address", lambda c: _signed(c.size_bits + 1))
SIZE = Kind(
    "size",
    "0 to log2 of the bytes in a word of the buffer",
    lambda c: range(c.word_bytes.bit_length()),
)
NARROW_WORDS = 4
NARROW_LENGTH = Kind(
    "narrow length",
    f"1 to the bytes in {NARROW_WORDS} words of the buffer",
    lambda c: range(1, NARROW_WORDS * c.word_bytes + 1),
)
TABLE_ROWS = Kind("table rows", "`memory_bits` bits, but not 0", lambda c: MEMORY.values(c)[1:])
ROW_ADDRESS = Kind(
    "row address",
    "memory, a multiple of a row of weights",
    lambda c: range(0, 1 << c.memory_bits, c.row_bytes),
)
ROW_LENGTH = Kind("row length", "a row address, but not 0", lambda c: ROW_ADDRESS.values(c)[1:])
SUMS_ADDRESS = Kind(
    "sums address",
    "memory, a multiple of a vector of sums",
    lambda c: range(0, 1 << c.memory_bits, c.sums_bytes),
)
SUMS_LENGTH = Kind("sums length", "a sums address, but not 0", lambda c: SUMS_ADDRESS.values(c)[1:])
VECTORS = Kind("vectors", "1 to `accumulator_rows`", lambda c: range(1, c.accumulator_rows + 1))
PACKED = Kind(
    "int4 flag",
    "a flag with `int4_weights`; otherwise no bits",
    lambda c: range(1 + c.int4_weights),
)
WORD = Kind("int32", "32 bits, signed", lambda _: _signed(32))
SOURCE_TYPE = _named("source", *Stored)
TENSOR_TYPE = _named("type", Stored.INT8, Stored.INT16, Stored.INT32)
ALU = _named("function", *Alu)
TABLE = _named("table use", *Table)
ROUNDING = _named("rounding", *Rounding)
REDUCE = _named("reduction", *Reduce)
KNOT_BITS = Kind("knot bits", "0 to 15", lambda _: range(16))
TABLE_PLACE = Kind("table place", f"0 to {TABLE_WORDS - 1}", lambda _: range(TABLE_WORDS))
TABLE_LENGTH = Kind("table length", f"1 to {TABLE_WORDS}", lambda _: range(1, TABLE_WORDS + 1))
ZERO_POINT = Kind(
    "zero point",
    "int16 with `int16_activations`, else int8; for int8 values, its low byte counts",
    lambda c: _signed(16 if c.int16_activations else 8),
)
INT16_FLAG = Kind(
    "int16 flag",
    "a flag with `int16_activations`; otherwise no bits",
    lambda c: range(1 + c.int16_activations),
)


def operand(kind: Kind, meaning: str, default: int | Enum | None = None) -> Any:
    """Declares one field of an instruction. The field's annotation gives its type."""
    return dataclasses.field(
        default=dataclasses.MISSING if default is None else default,
        metadata={"kind": kind, "meaning": meaning},
    )
