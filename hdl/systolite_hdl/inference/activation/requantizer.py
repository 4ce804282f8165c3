"""One lane of the activation unit: int32 in, int8 out."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import Pipeline
from systolite_hdl.lib.sram import Sram, SramPort, read_port
from systolite_hdl.spec.isa import TABLE_BYTES

TABLE_WRITE = data.StructLayout({"enable": 1, "index": 8, "value": signed(8)})
TABLE_READ = read_port(width=8, depth=TABLE_BYTES)


def shift_right_rounding(p: Pipeline, name: str, *, ties_away: Value | int) -> None:
    """Three stages that shift a value of the pipeline right by its ``right``, to nearest.

    The stage before must have registered :func:`rounding`. Ties go up, or else away from 0.
    """
    value = getattr(p, name)
    p.stage(**{name: value + p.below_half + (p.rounds & ~((value < 0) & ties_away))})
    p.stage(**{name: getattr(p, name) >> p.right[:3]})
    p.stage(**{name: getattr(p, name) >> Cat(0, 0, 0, p.right[3:])})


def rounding(right: Value) -> dict[str, Value]:
    """One less than half of what a right shift by up to 32 divides by, and whether it is any."""
    dropped = ~(Const(2**32 - 1, 32) << right)[:32]
    return {"below_half": dropped[1:], "rounds": right.any()}


def shifts(exponent: Value) -> dict[str, Value]:
    """How far to shift left before the multiply, and right after it."""
    return {
        "left": Mux(exponent < 0, 0, exponent[:5]),
        "right": Mux(exponent < 0, (-exponent)[:6], 0),
    }


def saturated(value: Value, bits: int) -> Value:
    """The nearest signed number of that many bits."""
    top, half = value[bits - 1 :], 1 << bits - 1
    overflows = top.any() & ~top.all()
    return Mux(overflows, Mux(value < 0, -half, half - 1), value[:bits].as_signed())


class Requantizer(wiring.Component):
    """Adds the bias, scales, offsets, clamps and looks up, with TensorFlow Lite's roundings.

    A positive exponent shifts left before the multiply, and a negative one right after it. The
    product's low 31 bits are rounded off with ties up, and the right shift rounds again with
    ties away from zero. ``round_once`` rounds only at the end, with ties up.

    ReLU and ReLU6 are the clamp; sigmoid and tanh are the table. ``word`` is the scaled value
    before any of that. Both outputs follow their inputs by ``LATENCY`` cycles with ``advance``
    high. The 32×32 multiply is four 16×16 ones, which every FPGA's DSP block can do.

    At ``full_rate`` it takes ``channel`` only while ``opens`` is high, and keeps it for the values
    that follow, so that the next can shift in meanwhile. Its ``table`` then lies outside.
    """

    LATENCY = 17
    SUM_BITS, CLAMP_BITS = 32, 8
    CHANNEL = data.StructLayout({"bias": signed(32), "multiplier": 32, "exponent": signed(6)})
    SETTINGS = data.StructLayout(
        {"round_once": 1, "zero_point": signed(8), "low": signed(8), "high": signed(8), "table": 1}
    )

    advance: Signal
    value: Signal
    channel: data.View
    settings: data.View
    opens: Signal
    table_write: data.View
    table: SramPort
    byte: Signal
    word: Signal

    def __init__(self, *, full_rate: bool = False) -> None:
        self._full_rate = full_rate
        super().__init__(
            {
                "advance": In(1),
                "value": In(signed(self.SUM_BITS)),
                "channel": In(self.CHANNEL),
                "settings": In(self.SETTINGS),
                **({"opens": In(1)} if full_rate else {}),
                **self._own_ports(),
            }
        )

    def _own_ports(self) -> dict[str, wiring.Member]:
        table = {"table": Out(TABLE_READ)} if self._full_rate else {"table_write": In(TABLE_WRITE)}
        return table | {"byte": Out(signed(8)), "word": Out(signed(32))}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings = {name: self.settings[name] for name in self.SETTINGS.members}
        channel = {name: self.channel[name] for name in self.CHANNEL.members}
        p = Pipeline(m, self.advance, value=self.value, **channel, **settings)
        p.stage()
        if self._full_rate:
            kept = Signal(self.CHANNEL, reset_less=True)
            with m.If(self.advance & self.opens):
                m.d.sync += kept.eq(self.channel)
            p.join(**{name: kept[name] for name in channel})
        self._scale(p)
        self._offset(p)
        p.stage(offset=p.offset + p.zero_point)
        p.stage(too_high=(p.offset > p.high) | (p.low > p.high), too_low=p.offset < p.low)
        clamped = Mux(p.too_high, p.high, Mux(p.too_low, p.low, p.offset))
        p.stage(byte=clamped[: self.CLAMP_BITS])

        table = self._table(m)
        m.d.comb += [table.enable.eq(self.advance), table.address.eq(p.byte[:8] ^ 0x80)]
        p.stage()
        p.stage(byte=Mux(p.table, table.data, p.byte))
        assert p.depth == self.LATENCY
        self._drive(m, p)
        return m

    def _table(self, m: Module) -> SramPort:
        if "table" in self.signature.members:
            return self.table
        m.submodules.table = table = Sram(width=8, depth=TABLE_BYTES)
        m.d.comb += [
            table.write.enable.eq(self.table_write.enable),
            table.write.address.eq(self.table_write.index),
            table.write.data.eq(self.table_write.value),
        ]
        return table.read

    def _drive(self, m: Module, p: Pipeline) -> None:
        m.d.comb += [self.byte.eq(p.byte), self.word.eq(p.word)]

    def _offset(self, p: Pipeline) -> None:
        """Anything beyond two more bits clamps the same way whatever the zero point."""
        p.stage(offset=saturated(p.word, self.CLAMP_BITS + 2))

    def _scale(self, p: Pipeline) -> None:
        exponent = p.exponent
        p.stage(total=(p.value + p.bias)[:32], **shifts(exponent))
        p.stage(total=(p.total << p.left[:3])[:32])
        p.stage(total=(p.total << Cat(0, 0, 0, p.left[3:]))[:32])
        p.stage()  # To reach the DSP blocks, which may lie far away.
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
        p.stage(word=(p.outer + p.middle)[15:48].as_signed(), **rounding(p.right))
        shift_right_rounding(p, "word", ties_away=~p.round_once)
