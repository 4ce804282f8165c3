"""One lane of the vector unit: five int32 in, and one out."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import Pipeline, choose, named, pairwise
from systolite_hdl.lib.sram import SramPort, read_port
from systolite_hdl.spec.operands import TABLE_WORDS, Alu, Rounding, Table
from systolite_hdl.spec.vector_isa import SOURCES

TAKEN_AT = {"a": 0, "b": 0, "factor": 7, "shift": 7, "addend": 13}
"""The stage that needs each source. None is carried down the lane to there."""
VALUES = data.StructLayout(dict.fromkeys(SOURCES, signed(32)))
SETTINGS = data.StructLayout(
    {"left": 5, "alu": 4, "table": 2, "bits": 4, "square": 1, "first": 5, "rounding": 2}
    | {"low": signed(32), "high": signed(32)}
)


def _low_bits(count: Value, width: int) -> Value:
    """A mask with ``count`` ones at its low end."""
    return ~(Const(2**width - 1, width) << count)[:width]


def _leading_zeros(m: Module, word: Value) -> Value:
    """Joins neighbouring runs of bits. Each has a count, whose top bit says that all are zero."""

    def join(low: Value, high: Value) -> Value:
        count = Mux(high[-1], Cat(low[:-1], ~low[-1], low[-1]), high)
        return named(m, count, "zeros")

    return pairwise([~bit for bit in word], join)


class VectorLane(wiring.Component):
    """Steps 1 to 4 of the ``vector`` instruction, in a pipeline::

        a ─► << ─► ALU ─► table ─► × ─► round, >> ─► + ─► clamp ─► o
                    ▲              ▲        ▲        ▲
                    b           factor    shift    addend

    Softmax, norms and gates are each a few passes through this, so it has nothing for any one of
    them. ``o`` follows ``a`` and ``b`` by ``LATENCY`` cycles with ``advance`` high, and the other
    sources come in between, by ``TAKEN_AT``. ``settings`` must not
    change meanwhile, so they need no registers here. ``even`` and ``odd`` read the low and the high
    halves of the table's words, so that any two neighbouring knots come at once.
    """

    LATENCY = 17

    advance: Signal
    i: data.View
    settings: data.View
    even: SramPort
    odd: SramPort
    o: Signal

    def __init__(self) -> None:
        ports = {"advance": In(1), "i": In(VALUES), "settings": In(SETTINGS)}
        halves = dict.fromkeys(("even", "odd"), Out(read_port(width=16, depth=TABLE_WORDS)))
        super().__init__(ports | halves | {"o": Out(signed(32))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings = self.settings
        p = Pipeline(m, self.advance, a=self.i.a, b=self.i.b)
        self._alu(m, p)
        self._table(m, p)
        self._scale(m, p)
        p.stage(x=(p.x + p.addend)[:32].as_signed())
        too_high = (p.x > settings.high) | (settings.low > settings.high)
        p.stage(too_high=too_high, too_low=p.x < settings.low)
        p.stage(x=Mux(p.too_high, settings.high, Mux(p.too_low, settings.low, p.x)))
        assert p.depth == self.LATENCY
        m.d.comb += self.o.eq(p.x)
        return m

    def _alu(self, m: Module, p: Pipeline) -> None:
        alu = self.settings.alu
        left = Mux(alu == Alu.SHIFT_LEFT.value, p.b[:5], self.settings.left)
        p.stage(a=(p.a << left)[:32].as_signed())

        a, b = p.a, p.b
        difference = named(m, a - b, "difference")
        less = difference[-1]
        results = {
            Alu.ADD: (a + b)[:32],
            Alu.SUBTRACT: difference[:32],
            Alu.SHIFT_LEFT: a,
            Alu.MINIMUM: Mux(less, a, b),
            Alu.MAXIMUM: Mux(less, b, a),
            Alu.AND: a & b,
            Alu.OR: a | b,
            Alu.XOR: a ^ b,
            Alu.LESS: less,
            Alu.EQUAL: a == b,
            Alu.LEADING_ZEROS: _leading_zeros(m, a),
        }
        p.stage(x=choose(alu, [results[each].as_unsigned() for each in Alu]).as_signed())

    def _table(self, m: Module, p: Pipeline) -> None:
        table, bits, even, odd = self.settings.table, self.settings.bits, self.even, self.odd
        knot = named(m, (p.x >> bits)[:9] ^ 0x100, "knot")
        place = Mux(table == Table.LOOKUP.value, Cat(0, p.x[:8]), knot)
        p.stage(even_place=place + 1 >> 1, odd_place=place[1:], is_odd=place[0])
        for half, place in ((even, p.even_place), (odd, p.odd_place)):
            m.d.comb += half.enable.eq(self.advance & (table != Table.NONE.value))
            m.d.comb += half.address.eq(place)
        p.stage()
        pair = Mux(p.is_odd, Cat(odd.data, even.data), Cat(even.data, odd.data))
        p.stage(
            x=Mux(table == Table.NONE.value, p.x.as_unsigned(), pair).as_signed(),
            between=p.x[:15] & _low_bits(bits, 15),
        )
        before, after = p.x[:16].as_signed(), p.x[16:].as_signed()
        interpolates = table == Table.INTERPOLATE.value
        p.stage(
            x=Mux(interpolates, before << bits, p.x), slope=Mux(interpolates, after - before, 0)
        )
        p.stage(rise=p.slope * p.between)
        x = named(m, (p.x + p.rise)[:32].as_signed(), "tabled")
        assert p.depth == TAKEN_AT["factor"] == TAKEN_AT["shift"]
        total = self.settings.first + self.i.shift[:6]
        p.stage(
            x=x,
            factor=Mux(self.settings.square, x, self.i.factor),
            right=Mux(total[6], 63, total[:6]),
        )

    def _scale(self, m: Module, p: Pipeline) -> None:
        """Both roundings are one nudge, added to the product before one shift."""
        rounding = self.settings.rounding
        early = named(m, _low_bits(self.settings.first, 31), "early")
        x_low, x_high = p.x[:16], p.x[16:].as_signed()
        f_low, f_high = p.factor[:16], p.factor[16:].as_signed()
        dropped = named(m, _low_bits(p.right, 63) & ~Cat(early, Const(0, 32)), "dropped")
        negative = p.x[-1] ^ p.factor[-1]
        # Of the bits that `shift` drops, the top one is a half, and all the others are just less.
        goes_down = negative & (rounding == Rounding.TIES_AWAY.value)
        half = dropped & Mux(goes_down, dropped >> 1, ~(dropped >> 1))
        p.stage(
            low_low=x_low * f_low,
            low_high=x_low * f_high,
            high_low=x_high * f_low,
            high_high=x_high * f_high,
            negative=negative,
            nudge=Mux(rounding == Rounding.DOWN.value, 0, half) | early & ~(early >> 1),
        )
        p.stage(
            middle=p.low_high + p.high_low,
            outer=(Cat(p.low_low, p.high_high) + p.nudge)[:64],
        )
        p.stage(nudged=(p.outer + (p.middle << 16))[:64])

        # With a negative value's bits inverted, one plain shift serves, and overflow is any 1.
        sign = named(m, p.nudged[-1] & p.negative, "sign")
        rest = p.nudged[:63] & _low_bits(p.right, 63) & ~Cat(early, Const(0, 32))
        may_tie = (rounding == Rounding.TIES_EVEN.value) & (p.right != self.settings.first)
        size = named(m, (p.nudged ^ sign.replicate(64)) >> Cat(0, 0, 0, p.right[3:]), "coarse")
        p.stage(size=Cat(size[:38], size[38:].any()), sign=sign, is_tie=may_tie & (rest == 0))
        size = named(m, p.size >> p.right[:3], "fine")
        p.stage(size=size[:31], overflows=size[31:].any())
        signs = p.sign.replicate(32)
        exact = (p.size ^ signs) & ~Cat(p.is_tie, Const(0, 31))
        assert p.depth == TAKEN_AT["addend"]
        p.stage(x=Mux(p.overflows, signs ^ 0x7FFF_FFFF, exact).as_signed(), addend=self.i.addend)
