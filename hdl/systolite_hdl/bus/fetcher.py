"""Streams constants out of memory: weights, parameters and instructions."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.fifo import Fifo, has_room
from ..lib.pipeline import buffered, delay, fires, new_stream
from ..spec.bus import Bus
from .bursts import Bursts, ReadPort, extra_beats, read_port, requests_to


def fifo_beats(bus: Bus, *, row_bytes: int, rows: int) -> int:
    """A fetcher's FIFO holds the rows asked for, and never less than two bursts."""
    return max(2 * bus.burst_beats, rows * row_bytes // bus.bus_bytes)


class Fetcher(wiring.Component):
    """Reads runs of memory into a FIFO, and gives them out as rows of ``row_bytes``.

    A run is a whole number of aligned rows, which may be wider or narrower than the bus.
    ``o.last`` marks a run's final row, and ``done`` pulses when all of a run has arrived.
    A burst is requested only when it has room, so this reader never blocks the bus. ``far``
    buffers the output, for a consumer that may lie across the chip.
    """

    i: stream.Interface
    o: stream.Interface
    memory: ReadPort
    done: Signal

    def __init__(self, bus: Bus, *, row_bytes: int, rows: int, far: bool = False) -> None:
        self._far = far
        self._bus, self._bus_bytes, self._row_bytes = bus, bus.bus_bytes, row_bytes
        self._depth = fifo_beats(bus, row_bytes=row_bytes, rows=rows)
        run = data.StructLayout({"address": bus.memory_bits, "length": bus.memory_bits})
        row = data.StructLayout({"data": 8 * row_bytes, "last": 1})
        super().__init__(
            {
                "i": In(stream.Signature(run)),
                "o": Out(stream.Signature(row)),
                "memory": Out(read_port(bus)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, response = requests_to(m, self._bus, self.memory), self.memory.response
        stages = 0 if self._bus.compact else 1
        beat = delay(m, response.p, stages, name="beat")
        rows = range(max(1, self._bus_bytes // self._row_bytes))  # The rows in one beat.
        stored = {"data": 8 * self._bus_bytes, "first_row": rows, "final_row": rows, "last": 1}
        m.submodules.bursts = bursts = Bursts(self._bus)
        m.submodules.fifo = fifo = Fifo(data.StructLayout(stored), depth=self._depth)

        # A burst's room is counted off in the cycle after it is asked for.
        asked = delay(m, fires(request), 1, name="asked", reset=True)
        extra = delay(m, extra_beats(request.p, self._bus_bytes), 1, name="extra")
        reserved, most = Mux(asked, extra + 1, 0), self._bus.burst_beats
        room = has_room(m, fifo, depth=self._depth, reserve=reserved, needs=most) & ~asked
        row_bits = exact_log2(self._row_bytes)
        m.d.comb += [
            bursts.i.valid.eq(self.i.valid),
            bursts.i.p.address.eq(self.i.p.address),
            bursts.i.p.length.eq(self.i.p.length),
            bursts.i.p.last.eq(1),
            bursts.skew.eq(self.memory.skew),
            self.i.ready.eq(bursts.i.ready),
            request.valid.eq(bursts.o.valid & room),
            request.payload.eq(bursts.o.payload),
            bursts.o.ready.eq(request.ready & room),
            response.ready.eq(1),
            fifo.i.valid.eq(delay(m, response.valid, stages, name="arrived", reset=True)),
            fifo.i.p.data.eq(beat.data),
            fifo.i.p.first_row.eq(beat.start >> row_bits),
            fifo.i.p.final_row.eq(beat.stop - 1 >> row_bits),
            fifo.i.p.last.eq(beat.last),
            self.done.eq(response.valid & response.p.last),
        ]
        cut = new_stream(self.o.payload.shape(), name="cut")
        (self._split if self._row_bytes <= self._bus_bytes else self._gather)(m, fifo.o, cut)
        wiring.connect(
            m, buffered(m, cut, name="sent") if self._far else cut, wiring.flipped(self.o)
        )
        return m

    def _split(self, m: Module, beats: stream.Interface, rows: stream.Interface) -> None:
        given = Signal.like(beats.p.first_row)
        row = Signal.like(given)
        final = row == beats.p.final_row
        m.d.comb += [
            row.eq(beats.p.first_row + given),
            rows.valid.eq(beats.valid),
            rows.p.data.eq(beats.p.data.word_select(row, 8 * self._row_bytes)),
            rows.p.last.eq(beats.p.last & final),
            beats.ready.eq(rows.ready & final),
        ]
        with m.If(fires(rows)):
            m.d.sync += given.eq(Mux(final, 0, given + 1))

    def _gather(self, m: Module, beats: stream.Interface, rows: stream.Interface) -> None:
        count = Signal(range(self._row_bytes // self._bus_bytes))
        earlier = Signal(8 * (self._row_bytes - self._bus_bytes), reset_less=True)
        m.d.comb += [
            rows.valid.eq(beats.valid & count.all()),
            rows.p.data.eq(Cat(earlier, beats.p.data)),
            rows.p.last.eq(beats.p.last),
            beats.ready.eq(rows.ready | ~count.all()),
        ]
        with m.If(fires(beats)):
            m.d.sync += [count.eq(count + 1), earlier.eq(rows.p.data[8 * self._bus_bytes :])]
