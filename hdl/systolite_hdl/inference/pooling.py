"""How each tile's result joins those before it: by sum, or for max pooling by maximum."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import delay

VERDICT = data.StructLayout({"given": 1, "takes_new": 1})


def as_int16(low: Value, high: Value) -> Value:
    """The value whose bytes two columns hold, the low one as a signed number that is 128 less."""
    return Cat(low[:7], ~low[7], high[:8]).as_signed()


class Pool(wiring.Component):
    """Combines one column's ``new`` result with its ``old`` running value.

    Pooling needs no datapath of its own. It is a depthwise pass whose weights are one, and this
    is all that tells the two kinds apart: max pooling keeps the larger value, and average
    pooling keeps the sum, which the activation unit then divides. ``first`` ignores ``old``.

    ``o`` is a register, and ``input_cycles`` more come before the adder.

    An int16 lies in two columns, so a pool that is ``paired`` can be given the ``verdict`` on a
    maximum from outside. That comes ``input_cycles`` after the other inputs.
    """

    old: Signal
    new: Signal
    first: Signal
    maximum: Signal
    verdict: data.View
    o: Signal

    def __init__(self, *, new_bits: int, input_cycles: int, paired: bool = False) -> None:
        self._input_cycles, self._paired = input_cycles, paired
        super().__init__(
            {
                "old": In(signed(32)),
                "new": In(signed(new_bits)),
                "first": In(1),
                "maximum": In(1),
                "o": Out(signed(32)),
            }
            | ({"verdict": In(VERDICT)} if paired else {})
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
        takes_new = total < 0
        if self._paired:
            takes_new = Mux(self.verdict.given, self.verdict.takes_new, takes_new)
        joined = Mux(compares, Mux(first | takes_new, ~new, old), total[:32].as_signed())
        m.d.comb += self.o.eq(delay(m, joined, 1, name="joined"))
        return m
