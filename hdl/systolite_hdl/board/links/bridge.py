"""The bridge between packets on a link and single bytes on a bus."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import Out

from systolite_hdl.lib.pipeline import delay
from systolite_hdl.lib.sram import Sram

from ..parts import BYTE_BUS, ByteBus, Link
from .protocol import CRC, END, ESCAPE, ESCAPED, HEADER, HEADER_BYTES, PAGE_BYTES


class Bridge(wiring.Component):
    """Speaks :mod:`.protocol` over a link, whose pins it has.

    ``registers`` says which address space the bus is in.

    A request waits in a memory until its CRC is known to be sound, so a damaged address writes
    nothing. It is then replayed: the header goes back to the host, and the data on to the bus.
    Bytes that arrive meanwhile are dropped.
    """

    bus: ByteBus
    registers: Signal

    def __init__(self, link: Link, *, clock_hz: int) -> None:
        self._link, self._clock_hz = link, clock_hz
        super().__init__(link.pins() | {"bus": Out(BYTE_BUS), "registers": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        packet = Sram(width=8, depth=2 * PAGE_BYTES)
        crc: Any = CRC(data_width=8).create()  # amaranth-stubs does not cover it.

        index = Signal.like(packet.read.address)
        header = Signal(HEADER, reset_less=True)
        byte = Signal(8, reset_less=True)  # The last one received, or the next one to send.
        stored = delay(m, packet.read.data, 1, name="stored")
        escaping = Signal()
        m.d.sync += crc.valid.eq(0)

        pins = {name: getattr(self, name) for name in self._link.pins()}
        line = self._link.attach(m, pins, clock_hz=self._clock_hz)
        m.submodules.packet = packet
        m.submodules.crc = crc
        m.d.comb += [
            crc.data.eq(byte),
            packet.write.address.eq(index),
            packet.write.data.eq(byte),
            packet.read.address.eq(index),
            packet.read.enable.eq(1),
            self.bus.write.eq(header.write),
            self.bus.address.eq(Cat(header.first, header.page)),
            self.bus.written.eq(byte),
            self.registers.eq(header.registers),
        ]

        def take(value: Value, then: str) -> None:
            m.d.sync += [byte.eq(value), crc.valid.eq(1)]
            m.next = then

        sending = Signal()
        sent = self._send(m, line.to_host, byte, sending, escaping)
        with m.FSM():
            with m.State("RESET"):
                m.d.comb += crc.start.eq(1)
                m.d.sync += [index.eq(0), escaping.eq(0)]
                m.next = "RECEIVE"

            with m.State("RECEIVE"), m.If(line.arrived):
                m.d.sync += escaping.eq(line.byte == ESCAPE)
                # Noise often reads as FF, and FF FF alone has a sound CRC.
                with m.If((line.byte == END) & crc.match_detected & (index > HEADER_BYTES)):
                    m.d.comb += crc.start.eq(1)
                    m.d.sync += index.eq(0)
                    m.next = "FETCH"
                with m.Elif(line.byte == END):
                    m.next = "RESET"
                with m.Elif(line.byte != ESCAPE):
                    take(Mux(escaping, Mux(line.byte[0], ESCAPE, END), line.byte), "STORE")

            with m.State("STORE"):
                m.d.comb += packet.write.enable.eq(1)
                m.d.sync += index.eq(index + 1)
                m.next = "RECEIVE"

            with m.State("FETCH"):
                m.next = "SETTLE"

            with m.State("SETTLE"):
                m.next = "REPLAY"

            with m.State("REPLAY"):
                m.d.sync += [index.eq(index + 1), byte.eq(stored)]
                m.next = "ACCESS"
                with m.If(index < HEADER_BYTES):
                    m.d.sync += header.eq(Cat(header.as_value()[8:], stored))
                    take(stored, "ECHO")

            with m.State("ECHO"):
                m.d.comb += sending.eq(1)
                with m.If(sent):
                    m.next = "FETCH"

            with m.State("ACCESS"):
                m.d.comb += self.bus.valid.eq(1)
                with m.If(self.bus.done & header.write):
                    m.next = "STEP"
                with m.Elif(self.bus.done):
                    take(self.bus.read, "ANSWER")

            with m.State("ANSWER"):
                m.d.comb += sending.eq(1)
                with m.If(sent):
                    m.next = "STEP"

            with m.State("STEP"):
                m.d.sync += header.first.eq(header.first + 1)
                m.next = "REPLAY"
                with m.If(header.first == header.last):
                    take(crc.crc[8:], "CRC_HIGH")

            with m.State("CRC_HIGH"):
                m.d.comb += sending.eq(1)
                with m.If(sent):
                    m.next = "CRC_NEXT"

            with m.State("CRC_NEXT"):  # Taking in its own high byte has moved the low byte up.
                take(crc.crc[8:], "CRC_LOW")

            with m.State("CRC_LOW"):
                m.d.comb += sending.eq(1)
                with m.If(sent):
                    m.next = "END"

            with m.State("END"):
                m.d.comb += [line.to_host.valid.eq(1), line.to_host.payload.eq(END)]
                with m.If(line.to_host.ready):
                    m.next = "RESET"
        return m

    @staticmethod
    def _send(
        m: Module, line: stream.Interface, byte: Signal, sending: Signal, escaping: Signal
    ) -> Value:
        """Sends ``byte``, as two if framing reserves it. The result is high once it has gone."""
        reserved = byte.matches(*ESCAPED)
        stand_in = Mux(byte[0], ESCAPED[ESCAPE], ESCAPED[END])
        m.d.comb += [
            line.valid.eq(sending),
            line.payload.eq(Mux(reserved, Mux(escaping, stand_in, ESCAPE), byte)),
        ]
        with m.If(sending & line.ready):
            m.d.sync += escaping.eq(reserved & ~escaping)
        return line.ready & (escaping | ~reserved)
