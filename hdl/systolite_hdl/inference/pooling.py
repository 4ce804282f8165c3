"""How each tile's result joins those before it: by sum, or for max pooling by maximum."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Pool(wiring.Component):
    """Combines one column's ``new`` result with its ``old`` running value, with no delay.

    Pooling needs no datapath of its own. It is a depthwise pass whose weights are one, and this
    is all that tells the two kinds apart: max pooling keeps the larger value, and average
    pooling keeps the sum, which the activation unit then divides. ``first`` ignores ``old``.
    """

    old: Signal
    new: Signal
    first: Signal
    maximum: Signal
    o: Signal

    def __init__(self, *, new_bits: int) -> None:
        super().__init__(
            {
                "old": In(signed(32)),
                "new": In(signed(new_bits)),
                "first": In(1),
                "maximum": In(1),
                "o": Out(signed(32)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # One adder serves both: for a maximum it gives old - new - 1, whose sign compares them.
        total = Signal(signed(33))
        m.d.comb += total.eq(self.old + Mux(self.maximum, ~self.new, self.new))
        with m.If(self.first | (self.maximum & (total < 0))):
            m.d.comb += self.o.eq(self.new)
        with m.Else():
            m.d.comb += self.o.eq(Mux(self.maximum, self.old, total))
        return m
