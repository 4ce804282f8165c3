"""The processing element: one cell of the systolic array."""

from amaranth import Module, Signal, Value, signed

from ..lib.pipeline import delay
from .element import Element
from .multiplier import Multiplier


class ProcessingElement(Element):
    """Computes ``sum_out = sum_in + a_in * weight``, one cycle later.

    ::

                      sum_in   weight_in
                        │         │
                     ┌──▼─────────▼──┐
             a_in ──►│  weight ◄─┐   ├──► a_out
         shift_in ──►│        shadow ├──► shift_out
          swap_in ──►│               ├──► swap_out
                     └──┬─────────┬──┘
                        ▼         ▼
                     sum_out   weight_out

    The next weight waits in a shadow register, so that loading it costs no cycles. ``shift_in``
    takes ``weight_in`` into the shadow, and ``swap_in`` puts the shadow to work from the next
    cycle on. Every output is a register, and none needs a reset.

    ``product_cycles`` puts registers around the multiplier, for a faster clock. The product then
    joins the ``sum_in`` of that many cycles later. ``multiplier`` can be any class like
    :class:`Multiplier`, and weights come in the form that it stores.
    """

    def __init__(
        self, *, sum_bits: int, product_cycles: int = 0, multiplier: type[Multiplier] = Multiplier
    ) -> None:
        self._product_cycles, self._multiplier = product_cycles, multiplier
        super().__init__(a=signed(8), sum=signed(sum_bits), weight=multiplier.STORED)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shadow = Signal(self._multiplier.STORED, reset_less=True)
        weight = Signal.like(shadow)
        total = self.multiply_add(
            m, self.a_in, weight, self.sum_in, self._product_cycles, self._multiplier
        )
        with m.If(self.shift_in):
            m.d.sync += shadow.eq(self.weight_in)
        with m.If(self.swap_in):
            m.d.sync += weight.eq(shadow)

        self._pass_on(m, sum=total, weight=shadow)
        return m

    @staticmethod
    def multiply_add(
        m: Module, a: Value, w: Value, addend: Value, cycles: int, multiplier: type[Multiplier]
    ) -> Signal:
        total = Signal(addend.shape(), reset_less=True)
        before, after = cycles // 2, (cycles + 1) // 2
        a, w = delay(m, a, before, name="factor"), delay(m, w, before, name="weight")
        product = [delay(m, t, after, name="product") for t in multiplier.terms(m, a, w)]
        m.d.sync += total.eq(sum(product, start=addend))
        return total
