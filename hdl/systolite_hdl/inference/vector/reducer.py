"""The sum or the largest value of each row, from the vector unit's lanes."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.lib.pipeline import Pipeline


class Reducer(wiring.Component):
    """A tree that joins the first ``used`` lanes, and a register that joins a row's steps.

    In the step that ``ends_row``, ``o`` is the whole row's, ``latency`` cycles later with
    ``advance`` high. ``largest`` must not change meanwhile.
    """

    advance: Signal
    largest: Signal
    valid: Signal
    values: data.View
    used: Signal
    ends_row: Signal
    o: Signal

    def __init__(self, *, lanes: int) -> None:
        self._lanes, self.latency = lanes, self.latency_at(lanes)
        super().__init__(
            {
                "advance": In(1),
                "largest": In(1),
                "valid": In(1),
                "values": In(data.ArrayLayout(signed(32), lanes)),
                "used": In(range(lanes + 1)),
                "ends_row": In(1),
                "o": Out(signed(32)),
            }
        )

    @staticmethod
    def latency_at(lanes: int) -> int:
        return exact_log2(lanes) + 2

    def elaborate(self, platform: object) -> Module:
        m = Module()
        nothing = Mux(self.largest, -(2**31), 0)

        def join(a: Value, b: Value) -> Value:
            return Mux(self.largest, Mux(a < b, b, a), (a + b)[:32].as_signed())

        p = Pipeline(m, self.advance, valid=self.valid, ends_row=self.ends_row)
        level = [Mux(lane < self.used, self.values[lane], nothing) for lane in range(self._lanes)]
        while level:
            p.stage(**{f"node{n}": value for n, value in enumerate(level)})
            nodes = [getattr(p, f"node{n}") for n in range(len(level))]
            level = list(map(join, nodes[::2], nodes[1::2]))

        starts_row = Signal(init=1)
        total = Signal.like(self.o, reset_less=True)
        with m.If(self.advance & p.valid):
            m.d.sync += total.eq(Mux(starts_row, p.node0, join(total, p.node0)))
            m.d.sync += starts_row.eq(p.ends_row)
        m.d.comb += self.o.eq(total)
        return m
