"""The front of the activation unit for ``activate16``: joins the sums of low and high bytes."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import fires

from ..accumulators import result_vector


def joined(low: Value, high: Value) -> Value:
    return low + (high << 8)


class Joiner(wiring.Component):
    """Passes vectors of sums on through a register, or with ``pairs`` makes one of every two.

    It takes a vector a cycle while ``enable`` is high. The first of a pair is taken even while the
    lanes still work on the last result, so they need never wait::

        i:  low0  high0  low1  high1  low2
        o:  .     .      sum0  sum0   sum1

    ``pairs`` must not change between the two.
    """

    i: stream.Interface
    o: stream.Interface
    enable: Signal
    pairs: Signal

    def __init__(self, *, cols: int) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(result_vector(cols))),
                "o": Out(stream.Signature(data.ArrayLayout(signed(41), cols))),
                "enable": In(1),
                "pairs": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lows = Signal.like(self.i.payload, name="lows", reset_less=True)
        sums = Signal.like(self.o.payload, name="sums", reset_less=True)
        has_lows = Signal()
        takes_lows = self.pairs & ~has_lows
        m.d.comb += [
            self.i.ready.eq(self.enable & (takes_lows | ~self.o.valid | self.o.ready)),
            self.o.payload.eq(sums),
        ]
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        with m.If(fires(self.i) & takes_lows):
            m.d.sync += [lows.eq(self.i.payload), has_lows.eq(1)]
        with m.Elif(fires(self.i)):
            m.d.sync += [self.o.valid.eq(1), has_lows.eq(0)]
            for total, low, new in zip(sums, lows, self.i.payload, strict=True):
                m.d.sync += total.eq(Mux(has_lows, joined(low, new), new))
        return m
