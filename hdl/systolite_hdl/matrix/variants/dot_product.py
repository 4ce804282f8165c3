"""The datapath of every number format: ``d = c + a·b`` over one block of lanes."""

from collections.abc import Callable
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from systolite_hdl.lib.floats import ROUNDING_CYCLES, round_and_pack, shift_right, unpack
from systolite_hdl.lib.pipeline import delay, named, pairwise
from systolite_hdl.spec.formats import Variant


class DotProduct(wiring.Component):
    """Computes ``d = c + a·b``, once a cycle, ``cycles`` after its inputs. It never stalls.

    With ``chained``, ``c`` comes ``lead(variant)`` cycles after ``a`` and ``b``, when it is first
    needed, so that a chain of units takes only ``latency(variant)`` cycles a link.
    """

    a: data.View
    b: data.View
    c: Signal
    d: Signal

    def __init__(self, variant: Variant, *, chained: bool = False) -> None:
        self._variant, self._chained = variant, chained
        self.cycles = self.lead(variant) + self.latency(variant)
        lanes = data.ArrayLayout(8 * variant.operands.lane_bytes, variant.block)
        bits = variant.sums.bits
        super().__init__({"a": In(lanes), "b": In(lanes), "c": In(bits), "d": Out(bits)})

    @staticmethod
    def lead(variant: Variant) -> int:
        return 1

    @staticmethod
    def latency(variant: Variant) -> int:
        return 1

    def elaborate(self, platform: object) -> Module:
        m = Module()
        c = delay(m, self.c, 0 if self._chained else self.lead(self._variant), name="c")
        m.d.comb += self.d.eq(delay(m, self._compute(m, c), 1, name="d"))
        return m

    def _compute(self, m: Module, c: Value) -> Value:
        raise NotImplementedError


class IntegerDotProduct(DotProduct):
    """Computes ``d = c + a·b`` exactly, but for wrapping at 32 bits, two cycles later.

    ``a`` and ``b`` are a byte each: one int8, two int4 or eight int1. The product of two int1 is
    their AND or their XOR.
    """

    def _compute(self, m: Module, c: Value) -> Value:
        bits, a, b = self._variant.operands.bits, self.a[0], self.b[0]
        if bits == 1:
            terms = list(named(m, a ^ b if self._variant.arithmetic == "xor" else a & b, "ones"))
        else:
            terms = [
                a[low : low + bits].as_signed() * b[low : low + bits].as_signed()
                for low in range(0, 8, bits)
            ]
        return (c + delay(m, pairwise(terms, _add), 1, name="products"))[: len(c)]


class _Term(NamedTuple):
    """A product, or ``c``."""

    negative: Value
    exponent: Value
    """With the bias of a sum. A zero product has one so low that it never sets the alignment."""
    significand: Value
    infinite: Value
    """Bit 0 for plus infinity, bit 1 for minus infinity, and both for NaN: an OR sums them."""

    def later(self, m: Module, cycles: int, name: str) -> "_Term":
        fields = self._asdict().items()
        return _Term(*(delay(m, value, cycles, name=f"{name}_{key}") for key, value in fields))


class FloatDotProduct(DotProduct):
    """Computes ``d = c + a·b`` for any float format, as IEEE 754 or as a GPU does. It never stalls.

    ::

        a, b ─► multiply ─► largest ─► align ─► add ─► count zeros ─► normalise ─► round ─► d
                            exponent     ▲
        c ───────────────────────────────┘

    A GPU drops the bits that alignment shifts out of its window. A fused multiply-add is the same
    datapath with one product, a window so wide that only one sticky bit need stand for those, and
    rounding to nearest. Subnormal numbers are kept. A sum that overflows is infinite. A zero sum is
    negative only if it underflowed from below or every term is negative. Every NaN is the same.
    """

    @staticmethod
    def lead(variant: Variant) -> int:
        return 1 + _tree_cycles(variant.block)

    @staticmethod
    def latency(variant: Variant) -> int:
        for_gpu = 2 * (variant.aligned_bits is not None)
        return 1 + _tree_cycles(variant.block + 1) + for_gpu + ROUNDING_CYCLES + 1

    def _compute(self, m: Module, c: Value) -> Value:
        variant, sums = self._variant, self._variant.sums
        fused = variant.aligned_bits is None
        window = variant.aligned_bits or _fused_window(variant)
        lanes = range(variant.block)
        products = [self._multiply(m, n).later(m, 1, f"product{n}") for n in lanes]
        top = _tree(m, [each.exponent for each in products], lambda a, b: _larger(m, a, b), "top")
        terms = [products[n].later(m, _tree_cycles(len(lanes)), f"term{n}") for n in lanes]
        terms.append(self._addend(m, c))
        points = [2 * variant.operands.fraction_bits for _ in lanes] + [sums.fraction_bits]
        terms = [
            term._replace(significand=term.significand.shift_left(window - point))
            for term, point in zip(terms, points, strict=True)
        ]
        if fused:
            top, total, below_zero = self._add_two(m, *terms)
        else:  # The largest exponent goes to many shifters, so it gets a cycle of its own.
            top = delay(m, _larger(m, top, terms[-1].exponent), 1, name="largest")
            terms = [term.later(m, 1, f"waiting{n}") for n, term in enumerate(terms)]
            total = _tree(
                m, [self._aligned(m, *each, top) for each in enumerate(terms)], _add, "total"
            )
            below_zero = total < 0

        summing = 1 + _tree_cycles(len(terms))
        whole_bits = ceil_log2(4 * variant.block + 2)  # A product is under 4, and c under 2.
        magnitude = named(m, abs(total)[: window + whole_bits], "magnitude")
        room = delay(m, top + (whole_bits - 2), summing, name="spare")
        all_negative = Cat(term.negative for term in terms).all()
        negative = below_zero | delay(m, all_negative, summing, name="all_negative")
        infinite = pairwise([term.infinite for term in terms], lambda a, b: a | b)
        if not fused:  # With c at zero, the whole window can lie below the least exponent.
            under = Mux(room < 0, -room, 0)
            magnitude = Cat(Const(0, 2), magnitude)
            magnitude = shift_right(m, magnitude, under, sticky=True, name="raised")
            magnitude = delay(m, magnitude, 1, name="raised")
            room = delay(m, Mux(room < 0, 0, room), 1, name="raised_room")

        finite = round_and_pack(
            m,
            magnitude,
            room.as_unsigned(),
            sums,
            nearest=variant.rounds_to_nearest,
            dropped_bits=variant.dropped_bits,
        )
        rounding = (not fused) + ROUNDING_CYCLES
        negative = delay(m, negative, rounding, name="negative")
        infinite = delay(m, infinite, summing + rounding, name="infinite")
        special = Mux(
            infinite.all(), sums.nan, Cat(Const(sums.infinity, sums.bits - 1), infinite[1])
        )
        return Mux(infinite.any(), special, Cat(finite, negative))

    @staticmethod
    def _aligned(m: Module, number: int, term: _Term, top: Value) -> Value:
        name = f"aligned{number}"
        size = shift_right(m, term.significand, top - term.exponent, sticky=False, name=name)
        size = delay(m, size, 1, name=f"size{number}")
        return Mux(delay(m, term.negative, 1, name=f"negative{number}"), -size, size)

    @staticmethod
    def _add_two(m: Module, p: _Term, c: _Term) -> tuple[Value, Value, Value]:
        """Of two terms only one moves, so they share a shifter.

        Gives the larger exponent, and two cycles later the sum, but for its sign, and that sign.
        """
        apart = named(m, p.exponent - c.exponent, "apart")
        c_leads = apart < 0
        moved = Mux(c_leads, p.significand, c.significand)
        distance = Mux(c_leads, c.exponent - p.exponent, apart)
        moved = delay(
            m, shift_right(m, moved, distance, sticky=True, name="aligned"), 1, name="moved"
        )
        leader = delay(m, Mux(c_leads, c.significand, p.significand), 1, name="leader")
        opposed = delay(m, p.negative ^ c.negative, 1, name="opposed")
        total = leader + (moved ^ opposed.as_signed()) + opposed
        total = delay(m, total[: len(leader) + 2].as_signed(), 1, name="total")
        leader_negative = delay(m, Mux(c_leads, c.negative, p.negative), 2, name="leader_negative")
        below_zero = (leader_negative ^ (total < 0)) & total.any()
        return named(m, Mux(c_leads, c.exponent, p.exponent), "largest"), total, below_zero

    @property
    def _least_product(self) -> int:
        """Its exponent. Products take the bias of ``c``, which comes later and needs no adder."""
        return 2 * self._variant.operands.least_exponent - self._variant.sums.least_exponent + 1

    @property
    def _zero_exponent(self) -> int:
        return min(self._least_product - 1, 0)

    def _multiply(self, m: Module, lane: int) -> _Term:
        format = self._variant.operands
        a, b = (
            unpack(m, self.a[lane], format, f"a{lane}"),
            unpack(m, self.b[lane], format, f"b{lane}"),
        )
        zero = named(m, (a.significand == 0) | (b.significand == 0), f"zero{lane}")
        negative, special = a.negative ^ b.negative, a.special | b.special
        return _Term(
            negative,
            Mux(zero, self._zero_exponent, a.exponent + b.exponent + (self._least_product - 2)),
            a.significand * b.significand,
            _infinite(negative, special, nan=a.nan | b.nan | zero),
        )

    def _addend(self, m: Module, bits: Value) -> _Term:
        c = unpack(m, bits, self._variant.sums, "c")
        if self._variant.aligned_bits is None:
            # A subnormal is doubled and keeps its field of 0, so that no logic delays the exponent.
            exponent = bits[len(c.significand) - 1 : -1]
            significand = Mux(c.significand[-1], c.significand, Cat(0, c.significand[:-1]))
        else:
            exponent = Mux(c.significand == 0, self._zero_exponent, c.exponent)
            significand = c.significand
        return _Term(c.negative, exponent, significand, _infinite(c.negative, c.special, c.nan))


def dot_product_for(variant: Variant) -> type[DotProduct]:
    return FloatDotProduct if variant.operands.is_float else IntegerDotProduct


def _fused_window(variant: Variant) -> int:
    """Fraction bits that round as the exact sum would.

    They hold a product that cancels against ``c``. They also hold a whole result below a product
    that has the larger exponent but leading zeros, with a guard bit. The last is the sticky bit.
    """
    operands, sums = variant.operands, variant.sums
    subnormal_factors = 1 if operands.exponent_bits == sums.exponent_bits else 2
    leading_zeros = subnormal_factors * operands.fraction_bits
    return max(2 * operands.fraction_bits + 2, leading_zeros + sums.fraction_bits + 2) + 1


def _infinite(negative: Value, special: Value, nan: Value) -> Value:
    return Mux(special, Cat(nan | ~negative, nan | negative), 0)


def _add(a: Value, b: Value) -> Value:
    return a + b


def _larger(m: Module, a: Value, b: Value) -> Value:
    a, b = named(m, a, "candidate"), named(m, b, "candidate")
    return Mux(a > b, a, b)


def _tree(
    m: Module, values: list[Value], join: Callable[[Value, Value], Value], name: str
) -> Value:
    """Joins four values a cycle."""
    while len(values) > 1:
        values = [
            delay(m, pairwise(values[n : n + 4], join), 1, name=f"{name}{len(values)}_{n // 4}")
            for n in range(0, len(values), 4)
        ]
    return values[0]


def _tree_cycles(count: int) -> int:
    return -(-ceil_log2(count) // 2)
