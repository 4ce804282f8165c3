"""The processing element for any number format: a dot-product unit and its weights."""

from dataclasses import dataclass

from amaranth import Module, Shape, Signal, Value, unsigned

from systolite_hdl.lib.pipeline import delay
from systolite_hdl.spec.formats import Variant

from ..cells import Cell
from ..element import Element
from .dot_product import dot_product_for


class DotElement(Element):
    """Computes ``sum_out = sum_in + a_in · weights`` over one block of lanes.

    It has the ports of the int8 processing element. ``a_in`` and ``shift_in`` have a part for each
    lane, and weights pass down through one lane's shadow after another. A sum takes several cycles
    to pass, so weights are held back on their way out, lest they overtake the swap.
    """

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        bits, lanes = 8 * variant.operands.lane_bytes, variant.block
        super().__init__(a=bits * lanes, sum=variant.sums.bits, weight=bits, shift=lanes)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        variant = self._variant
        m.submodules.dot_product = unit = dot_product_for(variant)(variant, chained=True)
        above = self.weight_in
        for lane in range(variant.block):
            shadow = Signal(len(above), name=f"shadow{lane}", reset_less=True)
            weight = Signal.like(shadow, name=f"weight{lane}")
            with m.If(self.shift_in[lane]):
                m.d.sync += shadow.eq(above)
            with m.If(self.swap_in):
                m.d.sync += weight.eq(shadow)
            m.d.comb += unit.b[lane].eq(weight)
            above = shadow

        waiting = max(unit.latency(variant) - variant.block, 0)
        m.d.comb += [unit.a.eq(self.a_in), unit.c.eq(self.sum_in)]
        self._pass_on(m, sum=unit.d, weight=delay(m, above, waiting, name="leaving"))
        return m


@dataclass(frozen=True, kw_only=True)
class DotCell(Cell):
    """Float sums must enter at the top of the array, or they would round in the wrong order."""

    variant: Variant

    takes_addend = True

    @classmethod
    def of(cls, variant: Variant) -> "DotCell":
        return cls(variant=variant, product_cycles=dot_product_for(variant).lead(variant))

    @property
    def lanes(self) -> int:
        return self.variant.block

    @property
    def latency(self) -> int:
        return dot_product_for(self.variant).latency(self.variant)

    @property
    def operand(self) -> Shape:
        return unsigned(8 * self.variant.operands.lane_bytes)

    @property
    def stored(self) -> Shape:
        return self.operand

    def store(self, weight: Value) -> Value:
        return weight

    def sum(self, rows: int) -> Shape:
        return unsigned(self.variant.sums.bits)

    def build(self, sum_bits: int) -> DotElement:
        return DotElement(self.variant)
