"""One lane of the activation unit in a core with int16: 48 bits in, and up to 16 out."""

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import Pipeline

from .requantizer import TABLE_READ, Requantizer, rounding, saturated, shift_right_rounding, shifts


class Requantizer16(Requantizer):
    """A wider requantiser with the same latency, which also does all that the other does.

    With ``exact``, all 48 bits of a sum are scaled, and where the narrow lane would wrap this
    saturates: in the left shift, and in ``word``. Without, only the low 32 count. ``short`` is the
    clamped value, and ``byte`` its low half or the table's entry. The multiply is six of 16×16.

    It leaves to the unit what lanes can share. The ``table`` lies outside, and the settings of the
    last stages are taken from ``late_settings``, ``LATE`` cycles after their value.
    """

    LATE = 11
    SUM_BITS, CLAMP_BITS = 48, 16
    CHANNEL = data.StructLayout({**Requantizer.CHANNEL.members, "bias": signed(SUM_BITS)})
    SETTINGS = data.StructLayout(
        {
            **Requantizer.SETTINGS.members,
            **dict.fromkeys(("zero_point", "low", "high"), signed(CLAMP_BITS)),
            "exact": 1,
        }
    )

    late_settings: data.View
    short: Signal

    def _own_ports(self) -> dict[str, wiring.Member]:
        results = {"byte": 8, "short": self.CLAMP_BITS, "word": 32}
        ports = {"late_settings": In(self.SETTINGS), "table": Out(TABLE_READ)}
        return ports | {name: Out(signed(bits)) for name, bits in results.items()}

    def _drive(self, m: Module, p: Pipeline) -> None:
        super()._drive(m, p)
        m.d.comb += self.short.eq(p.byte)

    def _offset(self, p: Pipeline) -> None:
        assert p.depth == self.LATE
        p.stage(
            **{name: self.late_settings[name] for name in ("zero_point", "low", "high", "table")},
            offset=saturated(p.word, self.CLAMP_BITS + 2),
            word=Mux(self.late_settings.exact, saturated(p.word, 32), p.word)[:32],
        )

    def _scale(self, p: Pipeline) -> None:
        p.stage(total=(p.value + p.bias)[:48], **shifts(p.exponent))
        negative = p.total[-1]
        shifted_out = ~(Const(2**31 - 1, 31) >> p.left)
        p.stage(
            total=(p.total << p.left[:3])[:48],
            negative=negative,
            overflows=((p.total[16:47] ^ negative.replicate(31)) & shifted_out).any(),
        )
        p.stage(total=(p.total << Cat(0, 0, 0, p.left[3:]))[:48])
        held = Mux(p.overflows, Cat((~p.negative).replicate(47), p.negative), p.total)
        p.stage(total=Mux(p.exact, held.as_signed(), p.total[:32].as_signed()))

        # Product xn_mk has a weight of 2**(16 * (n + k)). The sums below leave out 16 low bits.
        x = p.total[:16], p.total[16:32], p.total[32:].as_signed()
        m = p.multiplier[:16], p.multiplier[16:]
        p.stage(
            **{f"x{n}_m{k}": x[n] * m[k] for n in range(3) for k in range(2)},
            nudge=~p.round_once | (p.right == 0),
        )
        p.stage(
            middle=Cat(p.x0_m1, p.x2_m1).as_signed() + Cat(p.x0_m0[16:], p.x1_m1),
            outer=p.x1_m0 + (p.x2_m0 << 16) + (p.nudge << 14),
        )
        p.stage(word=(p.outer + p.middle)[15:64].as_signed(), **rounding(p.right))
        shift_right_rounding(p, "word", ties_away=~p.round_once)


def lane_for(*, int16: bool) -> type[Requantizer]:
    return Requantizer16 if int16 else Requantizer
