"""From the bytes on a line to sound packets, and back."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import choose, fires, new_stream, registered
from systolite_hdl.lib.sram import Sram

from .protocol import CRC, END, ESCAPE, ESCAPED

PIECE = data.StructLayout({"byte": 8, "end": 1})
"""A byte of a packet or, with ``end``, the mark that follows its last."""


class PacketReceiver(wiring.Component):
    """Gives out each packet whose CRC is sound, with that CRC, and drops the others.

    A packet waits in a ring until its END, and those before it leave meanwhile::

        ··· │ sound packets │ the one arriving │ ···
            tail            sound              head

    It moves a byte every second cycle at each end. A packet that would fill the ring is dropped.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, *, depth: int) -> None:
        self._depth = depth
        super().__init__({"i": In(stream.Signature(8)), "o": Out(stream.Signature(PIECE))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = Sram(width=PIECE.size, depth=self._depth)
        crc: Any = CRC(data_width=8).create()  # amaranth-stubs does not cover it.
        m.submodules.crc = crc
        head, sound, tail = (Signal(range(self._depth), name=n) for n in ("head", "sound", "tail"))
        after = (head + 1)[:-1]
        full, empty = after == tail, tail == sound

        # A byte is taken in one cycle, and stored in the next.
        byte, ending = Signal(8, reset_less=True), Signal()
        storing, escaping = Signal(), Signal()
        given = self.i.payload
        m.d.comb += self.i.ready.eq(~storing & ~full)
        m.d.sync += storing.eq(fires(self.i) & (given != ESCAPE))
        with m.If(fires(self.i)):
            m.d.sync += [
                byte.eq(Mux(escaping, Mux(given[0], ESCAPE, END), given)),
                ending.eq(given == END),
                escaping.eq(given == ESCAPE),
            ]

        dropping = (storing & ending & ~crc.match_detected) | (full & empty)
        m.d.comb += [
            ring.write.enable.eq(storing),
            ring.write.address.eq(head),
            ring.write.data.eq(Cat(byte, ending)),
            crc.data.eq(byte),
            crc.valid.eq(storing & ~ending),
            crc.start.eq((storing & ending) | (full & empty)),
        ]
        with m.If(dropping):
            m.d.sync += head.eq(sound)
        with m.Elif(storing):
            m.d.sync += head.eq(after)
            with m.If(ending):
                m.d.sync += sound.eq(after)

        fetched = new_stream(PIECE, name="fetched")
        m.d.comb += [
            ring.read.enable.eq(~fetched.valid & ~empty),
            ring.read.address.eq(tail),
            fetched.payload.eq(ring.read.data),
        ]
        m.d.sync += fetched.valid.eq(ring.read.enable | (fetched.valid & ~fetched.ready))
        with m.If(ring.read.enable):
            m.d.sync += tail.eq(tail + 1)
        wiring.connect(m, registered(m, fetched, name="piece"), wiring.flipped(self.o))
        return m


class PacketSender(wiring.Component):
    """Gives each packet its CRC and its END, and sends a byte that framing reserves as two.

    Once ``i.ready`` is high, it stays so until a piece comes.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(PIECE)), "o": Out(stream.Signature(8))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        crc: Any = CRC(data_width=8).create()
        m.submodules.crc = crc
        byte = Signal(8, reset_less=True)
        closing = Signal(2)  # After a packet's end: 1 and 2 for the CRC's bytes, and 3 for END.
        escaping = Signal()
        reserved = byte.matches(*ESCAPED) & (closing != 3)
        stand_in = Mux(byte[0], ESCAPED[ESCAPE], ESCAPED[END])
        sent = fires(self.o) & (escaping | ~reserved)
        m.d.comb += [
            self.i.ready.eq(~self.o.valid & (closing == 0)),
            self.o.payload.eq(Mux(reserved, Mux(escaping, stand_in, ESCAPE), byte)),
            crc.data.eq(byte),
            crc.valid.eq(sent & (closing == 0)),
            crc.start.eq(closing == 3),
        ]
        with m.If(fires(self.o)):
            m.d.sync += escaping.eq(reserved & ~escaping)
        with m.If(~self.o.valid):
            m.d.sync += byte.eq(choose(closing, [self.i.p.byte, crc.crc[8:], crc.crc[:8], END]))
        with m.If(sent):
            m.d.sync += [self.o.valid.eq(0), closing.eq(closing + (closing != 0))]
        with m.Elif(~self.o.valid & (closing != 0)):
            m.d.sync += self.o.valid.eq(1)
        with m.Elif(fires(self.i)):
            m.d.sync += [self.o.valid.eq(~self.i.p.end), closing.eq(self.i.p.end)]
        return m
