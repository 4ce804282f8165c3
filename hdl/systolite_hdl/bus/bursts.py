"""Runs of bytes in memory, cut into bursts, and the streams that carry those to the bus."""

from typing import Protocol

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.pipeline import new_stream, registered
from ..lib.types import Port
from ..spec.bus import Bus


def burst(bus: Bus) -> data.StructLayout:
    """Bytes from ``address`` up to and with the one whose low address bits are ``final``.

    ``address`` is an offset plus the port's ``skew``. It has a spare bit, so that running off the
    end is seen rather than wrapped. ``last`` marks the burst that ends an instruction.
    """
    final = range(bus.burst_bytes)
    return data.StructLayout({"address": bus.memory_bits + 1, "final": final, "last": 1})


def beat(bus_bytes: int) -> data.StructLayout:
    """One bus word, of which the lanes from ``start`` to below ``stop`` count."""
    return data.StructLayout(
        {
            "data": 8 * bus_bytes,
            "start": range(bus_bytes),
            "stop": range(bus_bytes + 1),
            "ends_burst": 1,
            "last": 1,
        }
    )


class ReadPort(Port, Protocol):
    request: stream.Interface
    response: stream.Interface
    skew: Signal


class WritePort(Port, Protocol):
    request: stream.Interface
    done: Signal
    skew: Signal


def read_port(bus: Bus) -> wiring.Signature:
    """A reader's side of the memory port. Beats come back in the order asked for.

    ``skew`` is how far memory offset 0 lies past a burst boundary of the bus.
    """
    requests, beats = stream.Signature(burst(bus)), stream.Signature(beat(bus.bus_bytes))
    skew = range(bus.burst_bytes)
    return wiring.Signature({"request": Out(requests), "response": In(beats), "skew": In(skew)})


def write_port(bus: Bus) -> wiring.Signature:
    """A writer's side. Each beat names its burst; ``done`` pulses once a ``last`` has landed."""
    members = {"burst": burst(bus), "data": 8 * bus.bus_bytes, "strobes": bus.bus_bytes}
    beats, skew = stream.Signature(data.StructLayout(members)), range(bus.burst_bytes)
    return wiring.Signature({"request": Out(beats), "done": In(1), "skew": In(skew)})


def requests_to(m: Module, bus: Bus, port: ReadPort) -> stream.Interface:
    """A stream that feeds a read port, through a register unless the core is compact."""
    bursts = new_stream(burst(bus), name="wanted")
    sent = bursts if bus.compact else registered(m, bursts, name="request")
    wiring.connect(m, sent, wiring.flipped(port.request))
    return bursts


def extra_beats(request: data.View, bus_bytes: int) -> Value:
    """A burst's beats after its first, which is AXI's ``len``."""
    low, high = exact_log2(bus_bytes), len(request.final)
    return (request.final[low:] - request.address[low:high])[: high - low]


def lane_mask(start: Value | int, stop: Value, lanes: int) -> Value:
    """A bit for each lane from ``start`` to below ``stop``."""
    ones = Const((1 << lanes) - 1, lanes)
    return ((ones << start) & ~(ones << stop))[:lanes]


class Bursts(wiring.Component):
    """Cuts a run of bytes wherever its bus address is a multiple of the longest burst.

    No burst then crosses a 4 KiB boundary, wherever in memory the program lies.
    ``tag`` is the current run's. A run with ``last`` set passes that to its final burst.
    """

    i: stream.Interface
    o: stream.Interface
    skew: Signal
    tag: Signal

    def __init__(self, bus: Bus, *, tag_bits: int = 0) -> None:
        bits = bus.memory_bits
        run = {"address": bits + 1, "length": bits, "last": 1, "tag": tag_bits}
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout(run))),
                "o": Out(stream.Signature(burst(bus))),
                "skew": In(range(bus.burst_bytes)),
                "tag": Out(tag_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        low = len(self.o.p.final)
        address = Signal.like(self.o.p.address, reset_less=True)
        final = Signal.like(address, reset_less=True)
        last = Signal(reset_less=True)
        ends = Signal()
        m.d.comb += [
            ends.eq(address[low:] == final[low:]),
            self.o.p.address.eq(address),
            self.o.p.final.eq(Mux(ends, final, -1)),
            self.o.p.last.eq(ends & last),
            self.i.ready.eq(~self.o.valid),
        ]
        with m.If(self.i.ready):
            m.d.sync += [
                self.o.valid.eq(self.i.valid),
                address.eq(self.i.p.address + self.skew),
                final.eq(self.i.p.address + self.skew + self.i.p.length - 1),
                last.eq(self.i.p.last),
                self.tag.eq(self.i.p.tag),
            ]
        with m.Elif(self.o.ready):
            m.d.sync += [address.eq(Cat(Const(0, low), address[low:] + 1)), self.o.valid.eq(~ends)]
        return m
