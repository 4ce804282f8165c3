"""How each tile's result joins those before it: by sum, or for max pooling by maximum."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import delay


class Pool(wiring.Component):
    """Combines one column's ``new`` result with its ``old`` running value.

    Pooling needs no datapath of its own. It is a depthwise pass whose weights are one, and this
    is all that tells the two kinds apart: max pooling keeps the larger value, and average
    pooling keeps the sum, which the activation unit then divides. ``first`` ignores ``old``.

    ``o`` is a register, and ``input_cycles`` more come before the adder.
    """

    old: Signal
    new: Signal
    first: Signal
    maximum: Signal
    o: Signal

    def __init__(self, *, new_bits: int, input_cycles: int) -> None:
        self._input_cycles = input_cycles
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
        compares = self.maximum | self.first
        old, new, compares, first = (
            delay(m, value, self._input_cycles, name=name)
            for name, value in (
                ("running", self.old),
                ("addend", Mux(compares, ~self.new, self.new)),
                ("compares", compares),
                ("starts", self.first),
            )
        )
        total = Signal(signed(33))
        m.d.comb += total.eq(old + new)
        joined = Mux(compares, Mux(first | (total < 0), ~new, old), total[:32].as_signed())
        m.d.comb += self.o.eq(delay(m, joined, 1, name="joined"))
        return m
