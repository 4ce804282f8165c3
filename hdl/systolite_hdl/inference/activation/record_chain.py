"""Where the next parameter record waits, in a core that requantises a vector every cycle."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import fires
from systolite_hdl.spec.isa import CHANNEL_ROWS


class RecordChain(wiring.Component):
    """A register for each row of a record. Rows move up a place a cycle, as far as there is room::

        i ─► row 8 ─► ··· ─► row 1 ─► row 0 ─► o
               ▼               ▼        ▼
                          rows

    It fills before any instruction asks, so it cannot know what its rows are. If they are a record,
    ``take`` empties it once it is ``full``, and the next can be there 10 cycles later. If they are
    a table's, they leave one by one through ``o``.
    """

    i: stream.Interface
    o: stream.Interface
    rows: data.View
    full: Signal
    take: Signal

    def __init__(self, *, cols: int) -> None:
        row = data.ArrayLayout(8, cols)
        super().__init__(
            {
                "i": In(stream.Signature(row)),
                "o": Out(stream.Signature(row)),
                "rows": Out(data.ArrayLayout(row, CHANNEL_ROWS)),
                "full": Out(1),
                "take": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows = [
            Signal.like(self.i.payload, name=f"row{n}", reset_less=True)
            for n in range(CHANNEL_ROWS)
        ]
        held = Signal(CHANNEL_ROWS)
        moves = Signal.like(held)
        after = Signal.like(held)
        m.d.comb += [
            moves.eq(Cat(self.o.ready | ~held[: n + 1].all() for n in range(CHANNEL_ROWS))),
            after.eq((moves & Cat(held[1:], fires(self.i))) | (~moves & held)),
            self.i.ready.eq(self.o.ready | ~self.full),
            self.o.valid.eq(held[0]),
            self.o.payload.eq(rows[0]),
            self.rows.eq(Cat(rows)),
        ]
        m.d.sync += [held.eq(Mux(self.take, 0, after)), self.full.eq(after.all() & ~self.take)]
        for move, row, behind in zip(moves, rows, [*rows[1:], self.i.payload], strict=True):
            with m.If(move):
                m.d.sync += row.eq(behind)
        return m
