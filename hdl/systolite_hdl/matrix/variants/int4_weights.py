"""An int8 matrix unit that also takes two tiles of int4 weights in one load."""

from dataclasses import dataclass

from amaranth import Module, Mux, Shape, Signal, Value, signed

from systolite_hdl.lib.pipeline import choose, fires

from ..cells import Cell
from ..element import Element
from ..matrix_unit import MatrixUnit
from ..multiplier import Multiplier
from ..pe import ProcessingElement

KEEP, WHOLE, LOW, HIGH = range(4)
"""What a swap puts to work: nothing new, the shadow, its low half, or the half left from that."""


class Int4Element(Element):
    """A processing element whose shadow holds an int8 weight or two int4 ones.

    The high half is set aside when the low half goes to work, which frees the shadow at once.
    """

    def __init__(self, *, sum_bits: int, product_cycles: int, multiplier: type[Multiplier]) -> None:
        self._product_cycles, self._multiplier = product_cycles, multiplier
        super().__init__(a=signed(8), sum=signed(sum_bits), weight=signed(8), swap=2)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shadow = Signal(signed(8), reset_less=True)
        high = Signal(signed(4), reset_less=True)
        weight = Signal(self._multiplier.STORED, reset_less=True)
        chosen = choose(self.swap_in, [shadow, shadow, shadow[:4].as_signed(), high])
        with m.If(self.shift_in):
            m.d.sync += shadow.eq(self.weight_in)
        with m.If(self.swap_in != KEEP):
            m.d.sync += [weight.eq(self._multiplier.store(chosen)), high.eq(shadow[4:])]
        total = ProcessingElement.multiply_add(
            m, self.a_in, weight, self.sum_in, self._product_cycles, self._multiplier
        )
        self._pass_on(m, sum=total, weight=shadow)
        return m


@dataclass(frozen=True, kw_only=True)
class Int4Cell(Cell):
    swap_bits = 2

    @property
    def stored(self) -> Shape:
        return signed(8)

    def store(self, weight: Value) -> Value:
        return weight

    def build(self, sum_bits: int) -> Int4Element:
        return Int4Element(
            sum_bits=sum_bits, product_cycles=self.product_cycles, multiplier=self.multiplier
        )


class Int4MatrixUnit(MatrixUnit):
    """A matrix unit of :class:`Int4Cell`, for which a tile whose rows are ``packed`` is two.

    The low halves of its bytes serve until the next swap, and the high halves until the one after.
    With few vectors to a tile, the rate of loading is the limit, and this doubles it.
    """

    def _load_weights(self, m: Module, shift: Signal, wanted: Value) -> Value:
        packed = Signal()  # The tile in the shadow registers is.
        halfway = Signal()  # High halves are set aside.
        swap = super()._load_weights(m, shift, wanted & ~halfway)
        turns = fires(self.i) & wanted
        with m.If(fires(self.weights)):
            m.d.sync += packed.eq(self.weights.p.packed)
        with m.If(turns):
            m.d.sync += halfway.eq(swap & packed)
        return Mux(swap, Mux(packed, LOW, WHOLE), Mux(turns, HIGH, KEEP))
