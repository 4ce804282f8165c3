"""One lane of the activation unit: int32 in, int8 out."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..common.pipeline import Pipeline
from ..common.sram import Sram
from ..isa import TABLE_BYTES

CHANNEL = data.StructLayout({"bias": signed(32), "multiplier": 32, "exponent": signed(6)})
SETTINGS = data.StructLayout(
    {"round_once": 1, "zero_point": signed(8), "low": signed(8), "high": signed(8), "table": 1}
)
TABLE_WRITE = data.StructLayout({"enable": 1, "index": 8, "value": signed(8)})


def rounding_offset(shift: Value, ties_down: Value) -> Value:
    """What to add before a right shift by up to 32, so that it rounds to nearest."""
    ones = Const(2**32 - 1, 32)
    dropped = ~(ones << shift)[:32]
    below_half = dropped >> 1
    return Mux(ties_down, below_half, dropped ^ below_half)


class Requantizer(wiring.Component):
    """Adds the bias, scales, offsets, clamps and looks up, with TensorFlow Lite's roundings.

    A positive exponent shifts left before the multiply, and a negative one right after it. The
    product's low 31 bits are rounded off with ties up, and the right shift rounds again with
    ties away from zero. ``round_once`` rounds only at the end, with ties up.

    ReLU and ReLU6 are the clamp; sigmoid and tanh are the table. ``word`` is the scaled value
    before any of that. Both outputs follow their inputs by ``LATENCY`` cycles with ``advance``
    high. The 32×32 multiply is four 16×16 ones, which every FPGA's DSP block can do.
    """

    LATENCY = 11

    advance: Signal
    value: Signal
    channel: data.View
    settings: data.View
    table_write: data.View
    byte: Signal
    word: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "advance": In(1),
                "value": In(signed(32)),
                "channel": In(CHANNEL),
                "settings": In(SETTINGS),
                "table_write": In(TABLE_WRITE),
                "byte": Out(signed(8)),
                "word": Out(signed(32)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings = {name: self.settings[name] for name in SETTINGS.members}
        p = Pipeline(m, self.advance, multiplier=self.channel.multiplier, **settings)
        self._scale(p)

        # Anything beyond ten bits clamps the same way whatever the zero point.
        overflows = p.word[9:].any() & ~p.word[9:].all()
        saturated = Mux(overflows, Mux(p.word < 0, -512, 511), p.word[:10].as_signed())
        p.stage(offset=saturated + p.zero_point)
        too_high = (p.offset > p.high) | (p.low > p.high)
        p.stage(byte=Mux(too_high, p.high, Mux(p.offset < p.low, p.low, p.offset))[:8])

        m.submodules.table = table = Sram(width=8, depth=TABLE_BYTES)
        m.d.comb += [
            table.write.enable.eq(self.table_write.enable),
            table.write.address.eq(self.table_write.index),
            table.write.data.eq(self.table_write.value),
            table.read.enable.eq(self.advance),
            table.read.address.eq(p.byte ^ 0x80),
        ]
        p.stage()
        p.stage(byte=Mux(p.table, table.read.data, p.byte))
        assert p.depth == self.LATENCY
        m.d.comb += [self.byte.eq(p.byte), self.word.eq(p.word)]
        return m

    def _scale(self, p: Any) -> None:
        exponent = self.channel.exponent
        p.stage(
            total=(self.value + self.channel.bias)[:32],
            left=Mux(exponent < 0, 0, exponent[:5]),
            right=Mux(exponent < 0, (-exponent)[:6], 0),
        )
        p.stage(total=(p.total << p.left)[:32])
        x_low, x_high = p.total[:16], p.total[16:].as_signed()
        m_low, m_high = p.multiplier[:16], p.multiplier[16:]
        p.stage(
            low_low=x_low * m_low,
            low_high=x_low * m_high,
            high_low=x_high * m_low,
            high_high=x_high * m_high,
            nudge=~p.round_once | (p.right == 0),
        )
        p.stage(
            middle=p.low_high + p.high_low + (p.nudge << 14),
            outer=Cat(p.low_low[16:], p.high_high).as_signed(),
        )
        p.stage(word=(p.outer + p.middle)[15:48].as_signed())
        p.stage(word=p.word + rounding_offset(p.right, (p.word < 0) & ~p.round_once))
        p.stage(word=p.word >> p.right)
