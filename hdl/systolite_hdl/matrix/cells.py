"""What the array needs to know of its cell. Every port's width and every skew derives from it."""

from dataclasses import dataclass, replace
from typing import Self

from amaranth import Shape, Value, signed
from amaranth.utils import ceil_log2

from .element import Element
from .multiplier import Multiplier
from .pe import ProcessingElement


def sum_bits(rows: int) -> int:
    """Bits that hold any sum of ``rows`` int8 products."""
    return 16 + ceil_log2(rows)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The int8 processing element. Other cells have its ports, and override what differs."""

    product_cycles: int = 0
    """From an activation to the partial sum that its product joins."""
    multiplier: type[Multiplier] = Multiplier

    swap_bits = 1
    takes_addend = False
    """Whether the top of a column starts from a given sum, and not from zero."""

    @property
    def lanes(self) -> int:
        """The rows of the array that one cell spans."""
        return 1

    @property
    def latency(self) -> int:
        """From a partial sum coming in to its going out, and so from one cell to the next."""
        return 1

    @property
    def operand(self) -> Shape:
        return signed(8)

    @property
    def stored(self) -> Shape:
        """A weight on its way down the array."""
        return self.multiplier.STORED

    def in_column(self, col: int) -> Self:
        return replace(self, multiplier=self.multiplier.in_column(col))

    def store(self, weight: Value) -> Value:
        return self.multiplier.store(weight)[: self.stored.width]

    def sum(self, rows: int) -> Shape:
        return signed(sum_bits(rows))

    def build(self, sum_bits: int) -> Element:
        return ProcessingElement(
            sum_bits=sum_bits, product_cycles=self.product_cycles, multiplier=self.multiplier
        )


INT8_CELL = Cell()
