"""The vector unit's instructions. The docstrings and descriptions are the text of the manual."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from . import operands as kind
from .accesses import Access, Space
from .config import Config
from .form import Form, Opcode
from .operands import Alu, Reduce, Rounding, Stored, Table, Unit, operand

SOURCES = ("a", "b", "factor", "shift", "addend")
"""The operands of a `vector` that may be tensors."""


class Source(NamedTuple):
    """One of the ``SOURCES``."""

    value: int
    """The number itself, or the tensor's address."""
    stored: Stored = Stored.NUMBER
    step: int = 0
    repeats: int = 0

    def operands(self, name: str) -> dict[str, int | enum.Enum]:
        """As a `vector` takes it."""
        return dict(zip(field_names(name), self, strict=True))


def field_names(source: str) -> list[str]:
    return [source, *(f"{source}_{part}" for part in Source._fields[1:])]


_STORED = "Whether that is a number, or else the type of the tensor there."
_STEP = "Bytes from row to row of that tensor."
_REPEATS = "That tensor has one value for each row."


@dataclass(frozen=True, kw_only=True)
class Vector(Form):
    """Passes rows of integers through the vector unit's lanes, and stores the results.

    Each value takes these steps, in int32. The defaults leave it as it is.

    1. `x = alu(a << left, b)`. Sums and left shifts wrap, and comparisons give 0 or 1.
       `shift_left` gives `a << b` instead, by the low five bits of `b`.
    2. With `table=lookup`, `x` becomes the table's word `x & 255`. With `interpolate`, the table
       is 513 int16 knots, `2**bits` apart, whose middle one is at 0 and which repeat after 512.
       `x` becomes the height of the line between its two knots, times `2**bits`.
    3. `x = x * factor / 2**(first + shift)`, saturating. The exact product loses `first` bits
       with ties up, and then the others by `rounding`. Only the low six bits of `shift` count,
       and no more than 63 bits go in all.
    4. `x = clamp(x + addend)`. The sum wraps.
    5. With `reduce`, a row becomes its one sum, which wraps, or its largest value.

    It must not write what it reads. It begins when the unit's instruction before it is complete,
    so no `sync` is needed between them.
    """

    opcode = Opcode.VECTOR
    runs_on = Unit.VECTOR
    address: int = operand(kind.ADDRESS, "Where the first result goes in the unified buffer.")
    stored: Stored = operand(kind.TENSOR_TYPE, "The results' type. Higher bits are dropped.")
    step: int = operand(kind.ADDRESS, "Bytes from row to row of the results.", 0)
    length: int = operand(kind.LENGTH, "Values in each row, before any `reduce`.")
    rows: int = operand(kind.COUNT, "Rows.", 1)
    a: int = operand(kind.WORD, "A number, or in its low bits a tensor's address.", 0)
    a_stored: Stored = operand(kind.SOURCE_TYPE, _STORED, Stored.NUMBER)
    a_step: int = operand(kind.ADDRESS, _STEP, 0)
    a_repeats: int = operand(kind.FLAG, _REPEATS, 0)
    left: int = operand(kind.SHIFT, "The left shift of `a`.", 0)
    alu: Alu = operand(kind.ALU, "The function of `a` and `b`.", Alu.ADD)
    b: int = operand(kind.WORD, "Like `a`.", 0)
    b_stored: Stored = operand(kind.SOURCE_TYPE, _STORED, Stored.NUMBER)
    b_step: int = operand(kind.ADDRESS, _STEP, 0)
    b_repeats: int = operand(kind.FLAG, _REPEATS, 0)
    table: Table = operand(kind.TABLE, "The use of the vector unit's table.", Table.NONE)
    bits: int = operand(kind.KNOT_BITS, "Bits of `x` that lie between two knots.", 0)
    factor: int = operand(kind.WORD, "Like `a`.", 1)
    factor_stored: Stored = operand(kind.SOURCE_TYPE, _STORED, Stored.NUMBER)
    factor_step: int = operand(kind.ADDRESS, _STEP, 0)
    factor_repeats: int = operand(kind.FLAG, _REPEATS, 0)
    square: int = operand(kind.FLAG, "Takes `x` itself for the factor.", 0)
    first: int = operand(kind.SHIFT, "31 gives TensorFlow Lite's first rounding.", 0)
    shift: int = operand(kind.ADDRESS, "A number, or a tensor's address.", 0)
    shift_stored: Stored = operand(kind.SOURCE_TYPE, _STORED, Stored.NUMBER)
    shift_step: int = operand(kind.ADDRESS, _STEP, 0)
    shift_repeats: int = operand(kind.FLAG, _REPEATS, 0)
    rounding: Rounding = operand(kind.ROUNDING, "Of the bits that `shift` drops.", Rounding.DOWN)
    addend: int = operand(kind.WORD, "Like `a`.", 0)
    addend_stored: Stored = operand(kind.SOURCE_TYPE, _STORED, Stored.NUMBER)
    addend_step: int = operand(kind.ADDRESS, _STEP, 0)
    addend_repeats: int = operand(kind.FLAG, _REPEATS, 0)
    low: int = operand(kind.WORD, "The lowest result.", -(2**31))
    high: int = operand(kind.WORD, "The highest result, which wins over `low`.", 2**31 - 1)
    reduce: Reduce = operand(kind.REDUCE, "What is kept of a row.", Reduce.NONE)

    @property
    def sources(self) -> list[Source]:
        return [Source(*(getattr(self, part) for part in field_names(name))) for name in SOURCES]

    @property
    def tensors(self) -> list[Source]:
        return [source for source in self.sources if source.stored is not Stored.NUMBER]

    def steps(self, config: Config) -> int:
        """The lanes' cycles. A word of int32 fills only half of them."""
        moving = [source.stored for source in self.tensors if not source.repeats]
        moving += [self.stored] * (self.reduce is Reduce.NONE)
        return self.rows * -(-self.length // (config.vector_lanes >> (Stored.INT32 in moving)))

    def accesses(self, config: Config) -> list[Access]:
        results = self.length if self.reduce is Reduce.NONE else 1
        return [
            Space.BUFFER.write(self.address, results * self.stored.nbytes, (self.rows, self.step)),
            *(
                Space.BUFFER.read(
                    value % (1 << config.size_bits),
                    (1 if repeats else self.length) * stored.nbytes,
                    (self.rows, step),
                )
                for value, stored, step, repeats in self.tensors
            ),
        ]


@dataclass(frozen=True, kw_only=True)
class LoadVectorTable(Form):
    """Fills the vector unit's table, of 257 words, from int32 in the unified buffer.

    A word is one entry to look up, or two knots with the earlier in its low half. Words that
    would lie past the table's end are dropped.
    """

    opcode = Opcode.LOAD_VECTOR_TABLE
    runs_on = Unit.VECTOR
    address: int = operand(kind.ADDRESS, "The first word's place in the unified buffer.")
    first: int = operand(kind.TABLE_PLACE, "Its place in the table.", 0)
    words: int = operand(kind.TABLE_LENGTH, "How many words are loaded.")

    def accesses(self, config: Config) -> list[Access]:
        return [Space.BUFFER.read(self.address, 4 * self.words)]
