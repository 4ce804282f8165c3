"""Accumulators that take sums from the bottom of the array back to its top."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.fifo import Fifo, has_room
from ..lib.pipeline import delay, fires

BOOKING = data.StructLayout({"first": 1, "add": 1, "last": 1})
"""``first`` starts a total, from an addend if ``add`` and else from zero. ``last`` delivers it."""


class Recirculator(wiring.Component):
    """Gives each vector the sums to start from, and takes what the array makes of them.

    ::

        addends ─► FIFO ─┬─► start ─► (the array) ─► sums ─┬─► result FIFO ─► o
                         └──────────── FIFO ◄──────────────┘

    Rows come round in the order in which they left, so a FIFO stands in for addresses and an
    interlock. At most ``rows`` totals may be unfinished. A booking is accepted only when its
    ``start`` is here and a finished total has a place. ``sums`` must follow ``lead`` cycles later.

    A tile with fewer vectors than the cycles of one lap takes a whole lap.
    """

    book: stream.Interface
    start: Signal
    sums: Signal
    addends: stream.Interface
    o: stream.Interface

    def __init__(self, *, bits: int, rows: int, fifo_rows: int, lead: int) -> None:
        self._bits, self._rows, self._fifo_rows, self._lead = bits, rows, fifo_rows, lead
        super().__init__(
            {
                "book": In(stream.Signature(BOOKING)),
                "start": Out(bits),
                "sums": In(bits),
                "addends": In(stream.Signature(bits)),
                "o": Out(stream.Signature(bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # Addends are wider than the bus, yet a group's first tile takes one every cycle.
        m.submodules.addend_fifo = addends = Fifo(self._bits, depth=self._rows)
        m.submodules.partial_fifo = partial = Fifo(self._bits, depth=self._rows)
        m.submodules.result_fifo = results = Fifo(self._bits, depth=self._fifo_rows)
        wiring.connect(m, wiring.flipped(self.addends), addends.i)
        wiring.connect(m, results.o, wiring.flipped(self.o))

        wanted, booked = self.book.p, fires(self.book)
        room = has_room(m, results, depth=self._fifo_rows, reserve=booked & wanted.last)
        started = Mux(wanted.first, addends.o.valid | ~wanted.add, partial.o.valid)
        m.d.comb += [
            self.book.ready.eq(started & (room | ~wanted.last)),
            self.start.eq(Mux(wanted.first, Mux(wanted.add, addends.o.p, 0), partial.o.p)),
            addends.o.ready.eq(booked & wanted.first & wanted.add),
            partial.o.ready.eq(booked & ~wanted.first),
        ]
        for fifo, due, name in ((partial, ~wanted.last, "partial"), (results, wanted.last, "last")):
            m.d.comb += [
                fifo.i.valid.eq(delay(m, booked & due, self._lead, name=name, reset=True)),
                fifo.i.payload.eq(self.sums),
            ]
        return m
