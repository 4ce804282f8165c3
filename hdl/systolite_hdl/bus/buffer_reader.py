"""Ways to read the unified buffer that can be stalled."""

from amaranth import Module, Signal, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.fifo import Fifo, has_room
from ..lib.pipeline import buffered, delay, fires, new_stream
from ..spec.bus import Bus
from .buffer_port import (
    COMPACT_READ_LATENCY,
    READ_LATENCY,
    BufferReadPort,
    buffer_read_port,
    read_latency,
    span,
)


class BufferReader(wiring.Component):
    """Turns a read port into a stream that can be stalled, with a tag beside each word.

    Only a banked buffer has ports for more ``lanes`` than a word's. ``ready_is_slow`` is for a
    consumer whose ``ready`` comes through deep logic. It costs a register, and no cycle.
    """

    DEPTH = 16
    """Reads in flight: enough for one a cycle."""
    LATENCY = 1 + READ_LATENCY + Fifo.latency_at(DEPTH)

    i: stream.Interface
    o: stream.Interface
    buffer: BufferReadPort

    def __init__(
        self,
        bus: Bus,
        *,
        lanes: int,
        tag: ShapeLike,
        depth: int = DEPTH,
        ready_is_slow: bool = False,
    ) -> None:
        self._latency, self._depth, self._ready_is_slow = read_latency(bus), depth, ready_is_slow
        self._word = data.StructLayout({"data": data.ArrayLayout(signed(8), lanes), "tag": tag})
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout(span(bus, lanes) | {"tag": tag}))),
                "o": Out(stream.Signature(self._word)),
                "buffer": Out(buffer_read_port(bus, lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(self._word, depth=self._depth)
        request = self.buffer.request
        late = int(self._ready_is_slow)
        room = has_room(m, fifo, depth=self._depth, reserve=fires(self.i), late=late)
        if late:  # The count has yet to hear of a word that left in the last cycle.
            room |= delay(m, fires(fifo.o), 1, name="left", reset=True)
        admitted = new_stream(self.i.payload.shape(), name="admitted")
        asking = buffered(m, admitted, name="asking")
        arrived = delay(m, fires(request), self._latency, name="valid", reset=True)
        tag = delay(m, asking.p.tag, self._latency, name="tag")
        m.d.comb += [
            admitted.valid.eq(self.i.valid & room),
            admitted.payload.eq(self.i.payload),
            self.i.ready.eq(admitted.ready & room),
            request.valid.eq(asking.valid),
            request.payload.eq(asking.payload),
            asking.ready.eq(request.ready),
            fifo.i.valid.eq(arrived),
            fifo.i.p.data.eq(self.buffer.data),
            fifo.i.p.tag.eq(tag),
        ]
        wiring.connect(m, fifo.o, wiring.flipped(self.o))
        return m


class CompactBufferReader(BufferReader):
    """Has one read in flight, and so needs no FIFO: a request is taken along with its word."""

    CYCLES = COMPACT_READ_LATENCY + 2
    """From one read to the next."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request = self.buffer.request
        asked = Signal()
        word = Signal.like(self.o.p.data, reset_less=True)
        m.d.comb += [
            request.valid.eq(self.i.valid & ~asked),
            request.payload.eq(self.i.payload),
            self.o.p.data.eq(word),
            self.o.p.tag.eq(self.i.p.tag),
            self.i.ready.eq(fires(self.o)),
        ]
        with m.If(fires(request)):
            m.d.sync += asked.eq(1)
        arrived = delay(m, fires(request), self._latency, name="valid", reset=True)
        with m.If(arrived):
            m.d.sync += [word.eq(self.buffer.data), self.o.valid.eq(1)]
        with m.If(fires(self.o)):
            m.d.sync += [asked.eq(0), self.o.valid.eq(0)]
        return m


def buffer_reader(bus: Bus, *, lanes: int, tag: ShapeLike) -> BufferReader:
    return (CompactBufferReader if bus.compact else BufferReader)(bus, lanes=lanes, tag=tag)
