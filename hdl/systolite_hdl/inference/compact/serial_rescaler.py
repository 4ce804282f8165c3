"""The arithmetic of a compact core's activation unit, a byte or a bit at a time."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out


class Step(enum.Enum, shape=3):
    WAIT = 0
    SUM = 1
    """Shifts a byte of ``x + y`` into ``total``, low byte first, and one out of ``scaled``."""
    LEFT = 2
    """Doubles ``total``."""
    CLEAR = 3
    """Readies ``scaled`` for a product."""
    MULTIPLY = 4
    """Takes ``y`` as the multiplier's next byte, low byte first, and acts a cycle later."""
    RIGHT = 5
    """Halves ``scaled``, and notes what fell off."""


class SerialRescaler(wiring.Component):
    """Two registers and the steps that take a value through TensorFlow Lite's rescaling::

        SUM ×4, LEFT ×exponent, CLEAR, MULTIPLY ×4, WAIT, RIGHT ×-exponent

    ``scaled + round_up`` is then the result. A sum's first step adds ``carry`` if ``first`` is
    set, which is how the caller rounds and subtracts. The two multipliers are 16×8.
    """

    step: Signal
    first: Signal
    x: Signal
    y: Signal
    carry: Signal
    round_once: Signal
    total: Signal
    scaled: Signal
    round_up: Signal

    def __init__(self) -> None:
        inputs = {"step": Step, "first": 1, "x": 8, "y": 8, "carry": 1, "round_once": 1}
        outputs = {"total": signed(32), "scaled": signed(33), "round_up": 1}
        super().__init__(
            {name: In(shape) for name, shape in inputs.items()}
            | {name: Out(shape) for name, shape in outputs.items()}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        total = Signal(signed(32), reset_less=True)
        product = Signal(signed(40), reset_less=True)  # All but the low 24 bits, in the end.
        carried = Signal(reset_less=True)
        half = Signal(reset_less=True)
        above_half = Signal(reset_less=True)

        byte_sum = Signal(9)
        factor = Signal(8, reset_less=True)
        multiplying = Signal()
        m.d.sync += [
            multiplying.eq(self.step == Step.MULTIPLY),
            factor.eq(Mux(self.step == Step.MULTIPLY, self.y, 0)),
        ]
        m.d.comb += [
            byte_sum.eq(self.x + self.y + Mux(self.first, self.carry, carried)),
            self.total.eq(total),
            self.scaled.eq(product >> 7),
            self.round_up.eq(Mux(self.round_once, product[6], half & (above_half | ~product[-1]))),
        ]
        with m.If(self.step == Step.SUM):
            m.d.sync += [total.eq(Cat(total[8:], byte_sum)), carried.eq(byte_sum[8])]
        with m.Elif(self.step == Step.LEFT):
            m.d.sync += total.eq(total << 1)

        with m.If(self.step == Step.CLEAR):
            # The first rounding's 2**30 goes in here, a byte up, since each step shifts first.
            m.d.sync += [product.eq(~self.round_once << 38), half.eq(0), above_half.eq(0)]
        with m.Elif(self.step == Step.RIGHT):
            m.d.sync += [product.eq(product >> 1), half.eq(product[7])]
            m.d.sync += above_half.eq(above_half | half)
        with m.Elif(multiplying | (self.step == Step.SUM)):
            low, high = total[:16] * factor, total[16:].as_signed() * factor
            m.d.sync += product.eq((product >> 8) + Cat(low[:16], low[16:] + high))
        return m
