"""The int32 accumulators below the array, and the result FIFO that drains them."""

from amaranth import Cat, Module, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.fifo import Fifo, has_room
from ..lib.pipeline import delay, fires, named
from ..lib.sram import Sram
from .pooling import Pool, as_int16

REUSE_CYCLES = 4
"""Cycles from reading a row until its new value can be read."""


def crossing_cycles(cols: int) -> int:
    """For word of a free place to come back. A wide core's activation lies across the chip."""
    return 2 if cols >= 16 else 0


def booking(rows: int, *, pairs: bool = False) -> data.StructLayout:
    """What to do with one vector of sums. ``first`` starts a total, and ``last`` delivers it.

    ``waits`` is needed if the row may have been booked in the last ``REUSE_CYCLES`` cycles.
    ``pairs``, in a core with int16, makes a ``maximum`` that of each two columns together.
    """
    flags = dict.fromkeys(("first", "last", "maximum", "waits", *["pairs"] * pairs), 1)
    return data.StructLayout({"row": range(rows), **flags})


def result_vector(cols: int) -> data.ArrayLayout:
    return data.ArrayLayout(signed(32), cols)


class Accumulators(wiring.Component):
    """Adds each vector of sums to a row of totals.

    The array cannot be stalled, so all waiting is done before a vector enters it. Its booking
    is accepted only when nothing can go wrong later: if it ``waits``, no row is being updated,
    and a finished total has a place in the result FIFO. ``sums`` must follow exactly ``lead``
    cycles after the booking::

        cycle:   0      lead-1   lead       lead+1   lead+2
                 book   read     register   pool     write, and on to the FIFO

    At a low clock, ``read_cycles`` can be 1, which saves that register.
    """

    book: stream.Interface
    sums: data.View
    o: stream.Interface

    def __init__(
        self,
        *,
        cols: int,
        rows: int,
        fifo_rows: int,
        sum_bits: int,
        lead: int,
        read_cycles: int = 2,
        pairs: bool = False,
    ) -> None:
        if lead < 1:
            raise ValueError("The sums cannot come before the read has ended")
        self._cols, self._rows, self._fifo_rows = cols, rows, fifo_rows
        self._sum_bits, self._lead, self._read_cycles = sum_bits, lead, read_cycles
        self._pairs = pairs
        super().__init__(
            {
                "book": In(stream.Signature(booking(rows, pairs=pairs))),
                "sums": In(data.ArrayLayout(signed(sum_bits), cols)),
                "o": Out(stream.Signature(result_vector(cols))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape = result_vector(self._cols)
        m.submodules.sram = sram = Sram(width=shape.size, depth=self._rows)
        m.submodules.result_fifo = fifo = Fifo(shape, depth=self._fifo_rows)
        wiring.connect(m, fifo.o, wiring.flipped(self.o))

        # Index n of each list is the booking of n cycles ago.
        read, written = self._lead - 1, self._lead + self._read_cycles
        valid, booked = [fires(self.book)], [self.book.payload]
        for age in range(max(written, REUSE_CYCLES)):
            valid.append(delay(m, valid[-1], 1, name=f"valid{age}", reset=True))
            booked.append(delay(m, booked[-1], 1, name=f"booked{age}"))

        wanted = self.book.p
        busy = delay(m, Cat(valid[: REUSE_CYCLES - 1]).any(), 1, name="busy", reset=True)
        reserve, late = valid[0] & wanted.last, crossing_cycles(self._cols)
        room = has_room(m, fifo, depth=self._fifo_rows, reserve=reserve, late=late)
        m.d.comb += self.book.ready.eq((~wanted.waits | ~busy) & (~wanted.last | room))

        m.d.comb += [sram.read.enable.eq(valid[read]), sram.read.address.eq(booked[read].row)]
        pools = [
            Pool(new_bits=self._sum_bits, input_cycles=self._read_cycles - 1, paired=self._pairs)
            for _ in range(self._cols)
        ]
        for col, pool in enumerate(pools):
            m.submodules[f"pool{col}"] = pool
            m.d.comb += [
                pool.old.eq(sram.read.data.word_select(col, 32)),
                pool.new.eq(self.sums[col]),
                pool.first.eq(booked[self._lead].first),
                pool.maximum.eq(booked[self._lead].maximum),
            ]
        if self._pairs:
            self._compare_pairs(m, pools, booked[written - 1].pairs)
        totals = Cat(pool.o for pool in pools)
        m.d.comb += [
            sram.write.enable.eq(valid[written]),
            sram.write.address.eq(booked[written].row),
            sram.write.data.eq(totals),
            fifo.i.valid.eq(valid[written] & booked[written].last),
            fifo.i.payload.eq(totals),
        ]
        return m

    def _compare_pairs(self, m: Module, pools: list[Pool], wanted: Value) -> None:
        for col in range(0, self._cols, 2):
            low, high = pools[col : col + 2]
            old, new = (
                delay(m, value, self._read_cycles - 1, name=f"{name}_pair{col}")
                for name, value in (
                    ("old", as_int16(low.old, high.old)),
                    ("new", as_int16(low.new, high.new)),
                )
            )
            takes_new = named(m, new >= old, f"takes_pair{col}")
            for pool in (low, high):
                m.d.comb += [pool.verdict.given.eq(wanted), pool.verdict.takes_new.eq(takes_new)]
