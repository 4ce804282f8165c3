"""Runs of bytes in memory, cut into bursts, and the streams that carry those to the bus."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import BURST_BEATS
from ..operands import MEMORY_BITS

REACH_BITS = MEMORY_BITS + 1
"""One bit more than an address, so that running off the end is seen rather than wrapped."""


def burst(bus_bytes: int) -> data.StructLayout:
    """Bytes from ``address`` up to and with the one whose low address bits are ``final``.

    ``last`` marks the burst that ends an instruction.
    """
    final = range(BURST_BEATS * bus_bytes)
    return data.StructLayout({"address": REACH_BITS, "final": final, "last": 1})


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


def read_port(bus_bytes: int) -> wiring.Signature:
    """A reader's side of the memory port. Beats come back in the order asked for."""
    requests, beats = stream.Signature(burst(bus_bytes)), stream.Signature(beat(bus_bytes))
    return wiring.Signature({"request": Out(requests), "response": In(beats)})


def write_port(bus_bytes: int) -> wiring.Signature:
    """A writer's side. Each beat names its burst; ``done`` pulses once a ``last`` has landed."""
    members = {"burst": burst(bus_bytes), "data": 8 * bus_bytes, "strobes": bus_bytes}
    beats = stream.Signature(data.StructLayout(members))
    return wiring.Signature({"request": Out(beats), "done": In(1)})


def extra_beats(request: Any, bus_bytes: int) -> Value:
    """A burst's beats after its first, which is AXI's ``len``."""
    low, high = exact_log2(bus_bytes), len(request.final)
    return (request.final[low:] - request.address[low:high])[: high - low]


def lane_mask(start: Value, stop: Value, lanes: int) -> Value:
    """A bit for each lane from ``start`` to below ``stop``."""
    ones = Const((1 << lanes) - 1, lanes)
    return ((ones << start) & ~(ones << stop))[:lanes]


class Bursts(wiring.Component):
    """Cuts a run of bytes wherever its address is a multiple of the longest burst.

    ``tag`` is the current run's. A run with ``last`` set passes that to its final burst.
    """

    i: stream.Interface
    o: stream.Interface
    tag: Signal

    def __init__(self, *, bus_bytes: int, tag_bits: int = 0) -> None:
        run = {"address": REACH_BITS, "length": MEMORY_BITS, "last": 1, "tag": tag_bits}
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout(run))),
                "o": Out(stream.Signature(burst(bus_bytes))),
                "tag": Out(tag_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        low = len(self.o.p.final)
        address = Signal(REACH_BITS, reset_less=True)
        final = Signal(REACH_BITS, reset_less=True)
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
                address.eq(self.i.p.address),
                final.eq(self.i.p.address + self.i.p.length - 1),
                last.eq(self.i.p.last),
                self.tag.eq(self.i.p.tag),
            ]
        with m.Elif(self.o.ready):
            m.d.sync += [address.eq(Cat(Const(0, low), address[low:] + 1)), self.o.valid.eq(~ends)]
        return m
