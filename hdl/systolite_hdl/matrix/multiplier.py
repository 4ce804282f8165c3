"""The ways in which a processing element can multiply."""

from amaranth import Cat, Module, Mux, Signal, Value, signed

from ..lib.pipeline import choose


class Multiplier:
    """``a * weight``, left to the synthesis tool, which gives it a DSP block if it can."""

    STORED = signed(8)

    @classmethod
    def in_column(cls, col: int) -> "type[Multiplier]":
        """The kind that a column of the array gets."""
        return cls

    @staticmethod
    def store(weight: Value) -> Value:
        """The form that a weight takes as it enters the array."""
        return weight

    @staticmethod
    def terms(m: Module, a: Value, stored: Value) -> list[Value]:
        """Values that add up to the product."""
        return [a * stored]


class LutMultiplier(Multiplier):
    """The same product from four-input LUTs and carry chains, for when the DSP blocks run out.

    The weight is held as four digits in base 4. The lower three run from -1 to 2, so each bit of
    ``a * digit`` depends on two bits of the digit and two of ``a``: one LUT. The top digit runs
    from -2 to 2. A negative row is inverted, and the 1 that it lacks enters as an adder's carry::

        row 0 ─┬─ + ─┐
        row 1 ─┘     ├─ + ─► the product, but for row 0's carry
        row 2 ─┬─ + ─┘
        row 3 ─┘
    """

    STORED = signed(9)

    @staticmethod
    def store(weight: Value) -> Value:
        """Each of the lower digits is stored as one more than it is."""
        return weight + 0b01_01_01

    @staticmethod
    def terms(m: Module, a: Value, stored: Value) -> list[Value]:
        rows = [Signal(signed(9), name=f"row{n}") for n in range(4)]
        carries = Signal(4)
        for n in range(3):
            digit = stored[2 * n : 2 * n + 2]
            m.d.comb += [rows[n].eq(choose(digit, [~a, 0, a, a << 1])), carries[n].eq(digit == 0)]
        odd, twice, negative = stored[6:9]
        size = Mux(odd, a, Mux(twice, a << 1, 0))
        m.d.comb += [rows[3].eq(Mux(negative, ~size, size)), carries[3].eq(negative)]

        def add(low: Value, high: Value, shift: int, carry: Value) -> Value:
            """``low + (high + carry << shift)``, on a chain as short as it can be."""
            total = Signal(signed(len(high) + shift + 1), name="partial")
            m.d.comb += total.eq(Cat(low[:shift], low[shift:].as_signed() + high + carry))
            return total

        lower, upper = (add(rows[n], rows[n + 1], 2, carries[n + 1]) for n in (0, 2))
        return [add(lower, upper, 4, carries[2])[:16].as_signed(), carries[0]]


class HalfInLuts(LutMultiplier):
    """For a chip with DSP blocks for half of the array. Those go to its odd columns."""

    @classmethod
    def in_column(cls, col: int) -> type[Multiplier]:
        return cls.OddColumns if col % 2 else cls

    class OddColumns(Multiplier):
        """Their weights are as wide as their neighbours'."""

        STORED = LutMultiplier.STORED

        @staticmethod
        def store(weight: Value) -> Value:
            return Cat(weight, weight[-1])

        @staticmethod
        def terms(m: Module, a: Value, stored: Value) -> list[Value]:
            return [a * stored[:8].as_signed()]
