"""The two loops of a ``vector`` instruction: its rows, and the strides along each."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.lib.pipeline import fires


def _at_most(value: Value, limit: int) -> Value:
    """For a power of two. A comparison would be a carry chain, which is slower."""
    bit = exact_log2(limit)
    return ~value[bit + 1 :].any() & (~value[bit] | ~value[:bit].any())


class RowWalk(wiring.Component):
    """Cuts each of ``rows`` rows of ``length`` into strides, and gives one a cycle.

    It takes the two numbers, which are at least 1, in the cycle of ``start``, and offers the first
    stride in the next. ``used`` is short of ``stride`` only at the end of a row. The two bits of
    ``last`` mark the end of a row, and the last row. They are registers, as every stall in the
    vector unit depends on them.
    """

    start: Signal
    length: Signal
    rows: Signal
    o: stream.Interface

    def __init__(self, *, stride: int, length_bits: int, row_bits: int) -> None:
        self._stride = stride
        point = data.StructLayout({"used": range(stride + 1), "last": 2})
        super().__init__(
            {
                "start": In(1),
                "length": In(length_bits),
                "rows": In(row_bits),
                "o": Out(stream.Signature(point)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        stride = self._stride
        length = Signal(len(self.length), name="kept", reset_less=True)
        left = Signal.like(length)
        rows_left = Signal(len(self.rows), reset_less=True)
        ends_row = Signal(reset_less=True)
        last_row = Signal(reset_less=True)
        m.d.comb += [
            self.o.p.used.eq(Mux(ends_row, left, stride)),
            self.o.p.last.eq(Cat(ends_row, last_row)),
        ]
        with m.If(self.start):
            m.d.sync += [self.o.valid.eq(1), length.eq(self.length), left.eq(self.length)]
            m.d.sync += [ends_row.eq(_at_most(self.length, stride)), last_row.eq(self.rows == 1)]
            m.d.sync += rows_left.eq(self.rows)
        with m.Elif(fires(self.o) & ends_row):
            m.d.sync += [self.o.valid.eq(~last_row), left.eq(length), rows_left.eq(rows_left - 1)]
            m.d.sync += [ends_row.eq(_at_most(length, stride)), last_row.eq(rows_left == 2)]
        with m.Elif(fires(self.o)):
            m.d.sync += [left.eq(left - stride), ends_row.eq(_at_most(left, 2 * stride))]
        return m
