"""A frame for timing a block that has more ports than an FPGA has pins."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class TwoPins(wiring.Component):
    """Feeds every input from one shift register, and folds every output into another.

    No port is constant or unused, so synthesis removes nothing, and each meets a register, so
    the paths through the ports are timed too.
    """

    i: Signal
    o: Signal

    def __init__(self, block: Any) -> None:
        self._block = block
        super().__init__({"i": In(1), "o": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.block = block = self._block
        ports = [(member.flow, Value.cast(v)) for _, member, v in block.signature.flatten(block)]
        inputs = Cat(value for flow, value in ports if flow == In)
        outputs = Cat(value for flow, value in ports if flow == Out)
        driven = Signal(len(inputs), reset_less=True)
        folded = Signal(len(outputs), reset_less=True)
        m.d.sync += [driven.eq(Cat(self.i, driven)), folded.eq(folded << 1 ^ outputs)]
        m.d.comb += [inputs.eq(driven), self.o.eq(folded[-1])]
        return m
