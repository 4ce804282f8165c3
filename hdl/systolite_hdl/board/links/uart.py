"""A serial port of 8 data bits, no parity and one stop bit. A bit lasts ``divisor`` cycles."""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.build import Platform
from amaranth.lib import io, stream, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import fires, new_stream

from ..clocks import Source
from ..parts import ByteLine, Link

FRAME_BITS = 10


class Uart(Link):
    """The link over a board's ``uart`` resource."""

    KIND = "UART"

    def pins(self) -> dict[str, wiring.Member]:
        return {"rx": In(1, init=1), "tx": Out(1, init=1)}

    def wire_up(self, m: Module, platform: Platform, source: Source) -> dict[str, Value]:
        uart: Any = platform.request("uart", dir="-")  # Its members are the board's to name.
        m.submodules.rx = rx = io.Buffer(io.Direction.Input, uart.rx)
        m.submodules.tx = tx = io.Buffer(io.Direction.Output, uart.tx)
        return {"i_rx": rx.i, "o_tx": tx.o}

    def attach(self, m: Module, pins: Mapping[str, Signal], *, clock_hz: int) -> ByteLine:
        divisor = round(clock_hz / self.baud)
        m.submodules.uart_receiver = receiver = UartReceiver(divisor=divisor)
        m.submodules.uart_transmitter = transmitter = UartTransmitter(divisor=divisor)
        m.d.comb += [receiver.rx.eq(pins["rx"]), pins["tx"].eq(transmitter.tx)]
        arriving = new_stream(8, name="arriving")
        m.d.comb += [arriving.valid.eq(receiver.valid), arriving.payload.eq(receiver.data)]
        return ByteLine(arriving, transmitter.i)


class UartReceiver(wiring.Component):
    """Samples each bit in its middle. ``valid`` pulses for each byte that has its stop bit.

    ``rx`` may come straight from a pin.
    """

    rx: Signal
    data: Signal
    valid: Signal

    def __init__(self, *, divisor: int) -> None:
        self._divisor = divisor
        super().__init__({"rx": In(1, init=1), "data": Out(8), "valid": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        history = Signal(3, init=0b111)  # Two registers to settle, and one to see an edge.
        level, before = history[1], history[2]
        timer = Signal(range(self._divisor))
        left = Signal(range(FRAME_BITS + 1))
        m.d.sync += [history.eq(Cat(self.rx, history)), self.valid.eq(0), timer.eq(timer - 1)]
        with m.If(left == 0):
            m.d.sync += timer.eq(self._divisor // 2 - 1)
            with m.If(before & ~level):
                m.d.sync += left.eq(FRAME_BITS)
        with m.Elif(timer == 0):
            m.d.sync += [timer.eq(self._divisor - 1), left.eq(left - 1)]
            with m.If(left == 1):
                m.d.sync += self.valid.eq(level)
            with m.Elif((left == FRAME_BITS) & level):
                m.d.sync += left.eq(0)  # A glitch, and no start bit.
            with m.Else():
                m.d.sync += self.data.eq(Cat(self.data[1:], level))
        return m


class UartTransmitter(wiring.Component):
    """Sends bytes, with one cycle between them beyond the stop bit."""

    i: stream.Interface
    tx: Signal

    def __init__(self, *, divisor: int) -> None:
        self._divisor = divisor
        super().__init__({"i": In(stream.Signature(8)), "tx": Out(1, init=1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        timer = Signal(range(self._divisor))
        left = Signal(range(FRAME_BITS + 1))
        bits = Signal(8)
        m.d.comb += self.i.ready.eq(left == 0)
        m.d.sync += timer.eq(timer - 1)
        with m.If(fires(self.i)):
            m.d.sync += [Cat(self.tx, bits).eq(self.i.payload << 1), left.eq(FRAME_BITS)]
            m.d.sync += timer.eq(self._divisor - 1)
        with m.Elif((timer == 0) & (left != 0)):
            m.d.sync += [Cat(self.tx, bits).eq(Cat(bits, 1)), left.eq(left - 1)]
            m.d.sync += timer.eq(self._divisor - 1)
        return m
