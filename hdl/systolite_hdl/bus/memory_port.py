"""The AXI4 master, which every unit that touches memory shares."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.fifo import Fifo
from ..lib.pipeline import buffered, choose, delay, fires, new_stream, piped
from ..spec.bus import Bus
from .axi import INCREMENTING, NON_BUFFERABLE, Axi4, axi4
from .bursts import ReadPort, WritePort, burst, extra_beats, read_port, write_port

READ_OVERHEAD = 3
"""Cycles that the port adds to the memory's latency."""


class MemoryPort(wiring.Component):
    """Puts several readers' bursts, lowest number first, and one writer's on the bus.

    Addresses are offsets from ``base``, which is a multiple of the bus's width. A burst that
    reaches ``size`` is never sent. That, or an error from the slave, pulses the client's bit of
    ``out_of_range`` or ``bus_error``; the writer's bit is the highest. ``base`` and ``size`` must
    be steady from two cycles before the first request.

    On a bus with ``flash``, a burst that starts at ``flash_start`` or above is read at its offset
    from ``flash_base``, and is out of range if written. The two bases lie equally far past a burst
    boundary. A ``flash_start`` of 0 turns this off.

    While ``abort`` is high the clients are ignored, and what has begun on the bus is finished
    by the rules: read data is dropped, and a write burst is filled with beats that write
    nothing. ``idle`` then says that the bus is quiet. No AXI output depends on an AXI input in
    the same cycle.
    """

    axi: Axi4
    readers: list[ReadPort]
    writer: WritePort
    base: Signal
    size: Signal
    flash_start: Signal
    flash_base: Signal
    abort: Signal
    idle: Signal
    out_of_range: Signal
    bus_error: Signal

    def __init__(self, bus: Bus, *, readers: int) -> None:
        self._bus, self._bus_bytes, self._readers = bus, bus.bus_bytes, readers
        flash = {"flash_start": In(bus.memory_bits), "flash_base": In(bus.address_bits)}
        super().__init__(
            {
                "axi": Out(axi4(bus)),
                "readers": In(read_port(bus)).array(readers),
                "writer": In(write_port(bus)),
                "base": In(bus.address_bits),
                "size": In(bus.memory_bits),
                **(flash if bus.flash else {}),
                "abort": In(1),
                "idle": Out(1),
                "out_of_range": Out(readers + 1),
                "bus_error": Out(readers + 1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.sync += [self.out_of_range.eq(0), self.bus_error.eq(0)]
        reads = Signal(range(self._bus.reads_in_flight + 2))
        writes = Signal(range(self._bus.bursts_in_flight + 2))
        skew = self.base[: len(self.writer.skew)]
        limit = delay(m, self.size + skew, 0 if self._bus.compact else 1, name="limit")
        m.d.comb += [port.skew.eq(skew) for port in (*self.readers, self.writer)]
        writable = limit
        if self._bus.flash:
            lower = (self.flash_start != 0) & (self.flash_start < self.size)
            end = Mux(
                delay(m, lower, 0 if self._bus.compact else 1, name="has_flash"),
                self.flash_start,
                self.size,
            )
            writable = delay(m, end + skew, 0 if self._bus.compact else 1, name="writable")
        self._read(m, reads, limit, writable)
        self._write(m, writes, writable)
        m.d.comb += self.idle.eq((reads == 0) & (writes == 0))
        return m

    @staticmethod
    def _inside(request: data.View, limit: Value) -> Value:
        return Cat(request.final, request.address[len(request.final) :]) < limit

    def _address_channel(
        self, m: Module, name: str, request: data.View, send: Value, base: Value
    ) -> None:
        def signal(field: str) -> Signal:
            return getattr(self.axi, name + field)

        lane_bits, low = exact_log2(self._bus_bytes), len(request.final)
        page = request.address[low:] + base[low:]
        m.d.comb += [
            signal("size").eq(lane_bits),
            signal("burst").eq(INCREMENTING),
            signal("cache").eq(NON_BUFFERABLE),
        ]
        with m.If(~signal("valid")):
            m.d.sync += [
                signal("valid").eq(send),
                signal("addr").eq(Cat(Const(0, lane_bits), request.address[lane_bits:low], page)),
                signal("len").eq(extra_beats(request, self._bus_bytes)),
            ]
        with m.Elif(signal("ready")):
            m.d.sync += signal("valid").eq(0)

    def _read(self, m: Module, in_flight: Signal, limit: Value, writable: Value) -> None:
        axi, lanes = self.axi, range(self._bus_bytes)
        owed = {"reader": range(self._readers), "start": lanes, "final": lanes, "last": 1}
        m.submodules.read_order = order = Fifo(
            data.StructLayout(owed), depth=self._bus.reads_in_flight
        )

        # One request at a time is chosen, then checked and sent.
        chosen = Signal()
        reader = Signal(range(self._readers), reset_less=True)
        request = Signal(burst(self._bus), reset_less=True)
        stages = 0 if self._bus.compact else 1
        checked = delay(m, chosen, stages, name="checked", reset=True)
        inside = delay(m, self._inside(request, limit), stages, name="inside")
        with m.If(self.abort):
            m.d.sync += chosen.eq(0)
        with m.Elif(~chosen):
            for number, port in enumerate(self.readers):
                with (m.Elif if number else m.If)(port.request.valid):
                    m.d.comb += port.request.ready.eq(1)
                    m.d.sync += [chosen.eq(1), reader.eq(number), request.eq(port.request.p)]
        with m.Elif(checked & ~inside):
            m.d.sync += [self.out_of_range[: self._readers].eq(1 << reader), chosen.eq(0)]
        with m.Elif(checked & order.i.ready & ~axi.arvalid):
            m.d.comb += order.i.valid.eq(1)
            m.d.sync += chosen.eq(0)
        base = self.base
        if self._bus.flash:
            in_flash = delay(m, request.address >= writable, stages, name="in_flash")
            base = Mux(in_flash, self.flash_base, self.base)
        self._address_channel(m, "ar", request, order.i.valid, base)
        m.d.comb += [
            order.i.p.reader.eq(reader),
            order.i.p.start.eq(request.address),
            order.i.p.final.eq(request.final),
            order.i.p.last.eq(request.last),
        ]

        shape = data.StructLayout({"data": len(axi.rdata), "ends": 1, "failed": 1})
        arriving = new_stream(shape, name="arriving")
        beats = (piped if self._bus.compact else buffered)(m, arriving, name="beat")
        held, word, ends, failed = beats.valid, beats.p.data, beats.p.ends, beats.p.failed
        first = Signal(init=1)
        head = order.o.p
        taken = Signal()
        ready = choose(head.reader, [port.response.ready for port in self.readers])
        m.d.comb += [
            arriving.valid.eq(axi.rvalid),
            arriving.payload.eq(Cat(axi.rdata, axi.rlast, axi.rresp[1])),
            axi.rready.eq(arriving.ready),
            beats.ready.eq(order.o.valid & (ready | self.abort)),
            taken.eq(fires(beats)),
            order.o.ready.eq(taken & ends),
        ]
        with m.If(taken):
            m.d.sync += [first.eq(ends), self.bus_error[: self._readers].eq(failed << head.reader)]
        for number, port in enumerate(self.readers):
            m.d.comb += [
                port.response.valid.eq(held & order.o.valid & (head.reader == number)),
                port.response.p.data.eq(word),
                port.response.p.start.eq(Mux(first, head.start, 0)),
                port.response.p.stop.eq(Mux(ends, head.final + 1, self._bus_bytes)),
                port.response.p.ends_burst.eq(ends),
                port.response.p.last.eq(ends & head.last),
            ]
        m.d.sync += in_flight.eq(in_flight + order.i.valid - order.o.ready)

    def _write(self, m: Module, in_flight: Signal, limit: Value) -> None:
        axi, request = self.axi, self.writer.request
        m.submodules.write_order = order = Fifo(1, depth=self._bus.bursts_in_flight)

        # A burst's address goes out a cycle before its data is taken.
        left = Signal(range(self._bus.burst_beats + 1))
        sending = Signal()
        with m.If(~sending & request.valid & ~self.abort):
            with m.If(~self._inside(request.p.burst, limit)):
                m.d.sync += self.out_of_range[-1].eq(1)
            with m.Elif(order.i.ready & ~axi.awvalid):
                m.d.comb += order.i.valid.eq(1)
                m.d.sync += left.eq(extra_beats(request.p.burst, self._bus_bytes) + 1)
                m.d.sync += sending.eq(1)
        m.d.comb += order.i.payload.eq(request.p.burst.last)
        self._address_channel(m, "aw", request.p.burst, order.i.valid, self.base)

        with m.If(~axi.wvalid | axi.wready):
            m.d.comb += request.ready.eq(sending)
            m.d.sync += axi.wvalid.eq(0)
            with m.If(sending & (request.valid | self.abort)):
                m.d.sync += [
                    left.eq(left - 1),
                    sending.eq(left != 1),
                    axi.wvalid.eq(1),
                    axi.wdata.eq(request.p.data),
                    axi.wstrb.eq(Mux(self.abort, 0, request.p.strobes)),
                    axi.wlast.eq(left == 1),
                ]

        m.d.comb += [axi.bready.eq(order.o.valid), order.o.ready.eq(axi.bvalid)]
        m.d.sync += [
            self.writer.done.eq(fires(order.o) & order.o.payload),
            self.bus_error[-1].eq(fires(order.o) & axi.bresp[1]),
            in_flight.eq(in_flight + order.i.valid - fires(order.o)),
        ]
