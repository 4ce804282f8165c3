"""The bridge between packets on a link and single bytes on a bus."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import Out
from amaranth.utils import exact_log2

from systolite_hdl.lib.pipeline import fires

from ..parts import BYTE_BUS, ByteBus, Link
from .packets import PacketReceiver, PacketSender
from .protocol import HEADER, HEADER_BYTES


class Bridge(wiring.Component):
    """Speaks :mod:`.protocol` over a link, whose pins it has::

        link ─► receiver ─► header, then data ─► bus
        link ◄─ sender ◄─── the same header, the number that was due, then data

    A request reaches the bus only once its CRC is known to be sound, so a damaged address writes
    nothing. Later ones arrive meanwhile. ``registers`` says which address space the bus is in.
    """

    bus: ByteBus
    registers: Signal
    over_usb: Signal

    def __init__(self, link: Link, *, clock_hz: int) -> None:
        self._link, self._clock_hz = link, clock_hz
        own = {"bus": Out(BYTE_BUS), "registers": Out(1), "over_usb": Out(1)}
        super().__init__(link.pins() | own)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pins = {name: getattr(self, name) for name in self._link.pins()}
        line = self._link.attach(m, pins, clock_hz=self._clock_hz)
        m.submodules.receiver = receiver = PacketReceiver(depth=2 * self._link.page_bytes)
        m.submodules.sender = sender = PacketSender()
        wiring.connect(m, line.from_host, receiver.i)
        wiring.connect(m, sender.o, line.to_host)
        m.d.comb += self.over_usb.eq(line.over_usb)
        self._serve(m, receiver.o, sender.i)
        return m

    def _serve(self, m: Module, request: stream.Interface, reply: stream.Interface) -> None:
        bus, header = self.bus, Signal(HEADER, reset_less=True)
        coming = Signal(HEADER_BYTES, init=1)  # Which byte of the header, as one bit.
        due, is_due = Signal.like(header.number), Signal()
        offset = header.address[: exact_log2(self._link.page_bytes)]
        has_byte, has_ended = request.valid & ~request.p.end, request.valid & request.p.end
        m.d.comb += [
            bus.write.eq(header.write),
            bus.address.eq(header.address),
            bus.written.eq(request.p.byte),
            bus.last.eq(offset == header.last[: len(offset)]),
            self.registers.eq(header.registers),
        ]
        with m.FSM():
            with m.State("HEADER"):
                m.d.comb += [reply.valid.eq(has_byte), reply.p.byte.eq(request.p.byte)]
                with m.If(coming[0]):
                    m.d.sync += is_due.eq(request.p.byte == due)
                for place in range(1, HEADER_BYTES):
                    with m.If(coming[place]):
                        m.d.sync += header.as_value().word_select(place, 8).eq(request.p.byte)
                with m.If(fires(reply)):
                    m.d.comb += request.ready.eq(1)
                    m.d.sync += coming.eq(Cat(0, coming))
                    with m.If(coming[-1]):
                        m.next = "DUE"
                with m.If(has_ended):  # Noise that was short enough to have a sound CRC.
                    m.next = "FINISH"

            with m.State("DUE"):
                m.d.comb += [reply.valid.eq(1), reply.p.byte.eq(due)]
                with m.If(reply.ready & is_due):
                    m.d.sync += due.eq(due + 1)
                    m.next = "ACCESS"
                with m.Elif(reply.ready):
                    m.next = "FINISH"

            with m.State("ACCESS"):
                with m.If(header.write):
                    m.d.comb += [bus.valid.eq(has_byte), request.ready.eq(bus.done)]
                with m.Else():
                    m.d.comb += [bus.valid.eq(reply.ready), reply.valid.eq(bus.done)]
                m.d.comb += reply.p.byte.eq(bus.read)
                with m.If(bus.done):
                    m.d.sync += offset.eq(offset + 1)
                with m.If((bus.done & bus.last) | (has_ended & header.write)):
                    m.next = "FINISH"

            with m.State("FINISH"):  # Passes over the rest of the request, and ends the reply.
                m.d.comb += [reply.valid.eq(has_ended), reply.p.end.eq(1)]
                m.d.comb += request.ready.eq(reply.ready)
                m.d.sync += coming.eq(1)
                with m.If(fires(reply)):
                    m.next = "HEADER"
