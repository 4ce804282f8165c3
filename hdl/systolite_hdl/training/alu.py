"""The 32-bit ALU, of which each word of the vector unit has two."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..lib.floats import leading_zeros
from ..lib.pipeline import delay, named
from ..matrix.variants.dot_product import FloatDotProduct
from ..spec.formats import FP32, find_variant
from ..spec.training.isa import COMPARING, PASSING, ROUNDED

ONE, SIGN = 0x3F80_0000, 1 << 31
FUSED = find_variant("fp32")
ROUNDING_CYCLES = FloatDotProduct.lead(FUSED) + FloatDotProduct.latency(FUSED)


def exact_result(
    m: Module, names: Sequence[str], code: Value, a: Value, b: Value, *, others: Sequence[str] = ()
) -> Value:
    """The operations that round nothing, a cycle later. ``code`` counts ``names`` from 1.

    ``others`` are those of them that the caller has logic for.
    """

    def is_a(*wanted: str) -> Value:
        return code.matches(*(n for n, name in enumerate(names, start=1) if name in wanted))

    # Floats compare as integers do, once a negative one's size is inverted.
    keys = [x ^ (x[-1] & is_a(*COMPARING)).replicate(31) for x in (a, b)]
    less = named(m, keys[0].as_signed() < keys[1].as_signed(), "less")
    equal = named(m, a == b, "equal")
    zeros = named(m, (a | b)[:31] == 0, "both_zero")
    nan = named(m, Cat(x[23:31].all() & x[:23].any() for x in (a, b)).any(), "unordered")

    # One shifter serves all three shifts: to go left, the bits are reversed on both sides.
    fill = named(m, a[-1] & is_a("sra"), "fill")
    source = Cat(Mux(is_a("shl"), a[::-1], a), fill).as_signed()
    shifted = named(m, (source >> Cat(b[:5], b[5:].any()))[:32], "shifted")
    subtracts = named(m, is_a("sub"), "subtracts")
    total = named(m, (a + (b ^ subtracts.replicate(32)) + subtracts)[:32], "total")
    chosen = named(m, Mux(less ^ is_a("max", "fmax"), a, b), "chosen")

    results = {
        ("add", "sub"): total,
        ("min", "max"): chosen,
        ("fmin", "fmax"): Mux(nan, FP32.nan, chosen),
        ("lt",): less.as_signed(),
        ("eq",): equal.as_signed(),
        ("flt",): (less & ~zeros & ~nan).as_signed(),
        ("fle",): ((less | equal | zeros) & ~nan).as_signed(),
        ("feq",): ((equal | zeros) & ~nan).as_signed(),
        ("and",): a & b,
        ("or",): a | b,
        ("xor",): a ^ b,
        ("andn",): a & ~b,
        ("shl",): shifted[::-1],
        ("shr", "sra"): shifted,
        ("clz",): Mux(a.any(), leading_zeros(m, a), 32) if "clz" in names else 0,
    }
    known = {"mul", *ROUNDED, *PASSING, *others, *(name for group in results for name in group)}
    if unknown := [name for name in names if name not in known]:
        raise NotImplementedError(f"The ALU has no logic for {unknown[0]}")
    result = Signal(32)
    m.d.comb += result.eq(b)
    with m.Switch(code):
        for group, value in results.items():
            if codes := [n for n, name in enumerate(names, start=1) if name in group]:
                with m.Case(*codes):
                    m.d.comb += result.eq(value)
    result = delay(m, result, 1, name="result")
    if "mul" not in names:
        return result
    product = delay(m, (a * b)[:32], 1, name="product")  # It is too slow to share that register.
    return named(m, Mux(delay(m, is_a("mul"), 1, name="multiplied"), product, result), "exact")


class Alu(wiring.Component):
    """Does the operation that ``code`` picks from ``names``, counted from 1. It never stalls.

    A result that is rounded comes ``ROUNDING_CYCLES`` later, from the matrix unit's own datapath:
    a sum is ``a × 1 + b``, and a product ``a × b - 0``. Any other comes ``exact_cycles`` later, and
    is lost if a rounded one comes in that cycle. Those in ``PASSING`` give ``b``.
    """

    code: Signal
    a: Signal
    b: Signal
    o: Signal

    def __init__(self, names: Sequence[str], *, exact_cycles: int = 1) -> None:
        self._names, self._exact_cycles = tuple(names), exact_cycles
        super().__init__(
            {"code": In(range(len(names) + 1)), "a": In(32), "b": In(32), "o": Out(32)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fused = fused = FloatDotProduct(FUSED)
        chosen = {
            name: self.code == self._names.index(name) + 1 if name in self._names else Const(0)
            for name in ROUNDED
        }
        m.d.comb += [
            fused.a.eq(self.a),
            fused.b.eq(Mux(chosen["fmul"], self.b, ONE)),
            fused.c.eq(Mux(chosen["fmul"], SIGN, self.b ^ chosen["fsub"] << 31)),
        ]
        exact = exact_result(m, self._names, self.code, self.a, self.b)
        rounded = delay(m, Cat(*chosen.values()).any(), ROUNDING_CYCLES, name="rounded", reset=True)
        exact = delay(m, exact, self._exact_cycles - 1, name="exact")
        m.d.comb += self.o.eq(Mux(rounded, fused.d, exact))
        return m
