"""One lane of the function unit: exp, log, reciprocals, and conversions to and from int32."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from ..lib.floats import ROUNDING_CYCLES, leading_zeros, round_and_pack, shift_right, unpack
from ..lib.pipeline import Pipeline, delay, named
from ..spec.formats import FP32
from ..spec.training.functions import (
    CURVES,
    FRACTION_BITS,
    INDEX_BITS,
    LN_2,
    LOG2_E,
    POINT,
    REST_BITS,
    segments,
)
from ..spec.training.isa import FUNCTIONS
from ..spec.training.timing import FUNCTION_STAGES

EXP, LOG, RECIP, RSQRT, ITOF, FTOI = map(
    list(FUNCTIONS).index, "exp log recip rsqrt itof ftoi".split()
)
SEGMENT = data.StructLayout({"c0": POINT + 1, "c1": signed(25), "c2": signed(18)})
SIZE_BITS = POINT + 8
"""They hold the largest logarithm."""


class FunctionLane(wiring.Component):
    """``o`` is a function of ``i``, ``FUNCTION_STAGES`` cycles later. It never stalls.

    ::

        i ─► normalise ─► × log₂e ─► to fixed point ─► table ─► parabola ─► + e ln 2 ─► round ─► o

    :mod:`functions` gives the arithmetic. ``ftoi`` borrows the first shifter, and ``itof`` the
    rounding. ``function`` is a place in ``isa.FUNCTIONS``.
    """

    function: Signal
    i: Signal
    o: Signal

    def __init__(self) -> None:
        super().__init__({"function": In(range(len(FUNCTIONS))), "i": In(32), "o": Out(32)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        x = unpack(m, self.i, FP32, "x")
        zeros = named(m, leading_zeros(m, x.significand), "zeros")
        p = Pipeline(m, 1, function=self.function, word=self.i, negative=x.negative)
        p.stage(
            m=(x.significand << zeros)[:24],
            e=(x.exponent - zeros - 127)[:9].as_signed(),
            zero=x.significand == 0,
            infinite=x.special,
            nan=x.nan,
        )
        # `scaled` has 30 fraction bits, as the multiplier's lower ones would always be shifted out.
        p.stage(scaled=Mux(p.function == FTOI, p.m << 7, p.m * LOG2_E >> 26)[:32])
        distance = Mux(p.function == FTOI, 30, 6) - p.e
        fixed = shift_right(m, p.scaled, distance, sticky=False, name="fixed")
        p.stage(t=Mux(p.negative, -fixed, fixed))

        self._parabola(m, p)
        is_log, is_itof = p.function == LOG, p.function == ITOF
        total = named(m, Mux(is_itof, p.word.as_signed(), p.y), "total")
        power = Mux(
            p.function == EXP, p.t >> FRACTION_BITS, -Mux(p.function == RSQRT, p.e >> 1, p.e)
        )
        power = Mux(is_itof, POINT, Mux(is_log, 0, power))
        p.stage(
            size=abs(total)[:SIZE_BITS],
            room=(power + (SIZE_BITS - 1 - POINT - FP32.least_exponent))[:10].as_signed(),
            minus=(total < 0) | (p.function == RECIP) & p.negative,
        )
        settled, value = self._exceptions(m, p)
        p.stage(
            size=shift_right(m, p.size, Mux(p.room < 0, -p.room, 0), sticky=True, name="raised"),
            room=Mux(p.room < 0, 0, p.room)[:9],
            settled=settled,
            value=value,
        )
        finite = round_and_pack(m, p.size, p.room, FP32, nearest=True)
        for _ in range(ROUNDING_CYCLES):
            p.stage()
        result = Mux(p.settled, p.value, Cat(finite, p.minus))
        m.d.comb += self.o.eq(delay(m, result, FUNCTION_STAGES - p.depth, name="result"))
        return m

    @staticmethod
    def _parabola(m: Module, p: Pipeline) -> None:
        """Takes three stages, and gives ``y``, with ``e ln 2`` added for a logarithm."""
        init: list[Any] = [
            dict(zip(SEGMENT.members, s, strict=True)) for c in CURVES for s in segments(c)
        ]
        m.submodules.table = table = memory.Memory(
            shape=SEGMENT, depth=len(init), init=init, attrs={"rom_style": "block"}
        )
        port = table.read_port()
        f = named(m, Mux(p.function == EXP, p.t[:FRACTION_BITS], p.m[:23] << 1), "f")
        # The curves are in the order of the functions, and rsqrt has two.
        curve = Mux(p.function == RSQRT, RSQRT + p.e[0], p.function[:2])
        m.d.comb += port.addr.eq(Cat(f[REST_BITS:][:INDEX_BITS], curve))
        p.stage(x=f[:REST_BITS])
        slope = port.data.c1 + (port.data.c2 * p.x >> REST_BITS)
        octaves = Mux(p.function == LOG, p.e, 0) * LN_2
        p.stage(base=port.data.c0 + octaves, slope=slope[:25].as_signed())
        p.stage(y=p.base + (p.slope * p.x >> REST_BITS))

    @staticmethod
    def _exceptions(m: Module, p: Pipeline) -> tuple[Signal, Signal]:
        """Whether the result is other than the rounded one, and what it then is."""
        settled, value = Signal(), Signal(32)
        infinity, sign = Const(FP32.infinity, 31), p.negative << 31
        undefined = p.nan | p.negative & ~p.zero
        rules = {
            EXP: [(p.nan, FP32.nan), (p.e >= 7, Mux(p.negative, 0, infinity))],
            LOG: [(undefined, FP32.nan), (p.zero, infinity | 1 << 31), (p.infinite, infinity)],
            RECIP: [(p.nan, FP32.nan), (p.zero, infinity | sign), (p.infinite, sign)],
            RSQRT: [(undefined, FP32.nan), (p.zero, infinity | sign), (p.infinite, 0)],
            FTOI: [(p.nan, 0), (p.e >= 31, Mux(p.negative, 1 << 31, (1 << 31) - 1)), (1, p.t)],
        }
        for function, cases in rules.items():
            for condition, result in reversed(cases):
                with m.If((p.function == function) & condition):
                    m.d.comb += [settled.eq(1), value.eq(result)]
        return settled, value
