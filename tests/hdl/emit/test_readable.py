"""The Verilog for people means what Amaranth's does, for any expression."""

import itertools
import operator
import random
import re

import pytest
from amaranth import Cat, Const, Module, Mux, Shape, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from support.equivalence import assert_same_as_flat
from support.tools import needs
from systolite_hdl.emit.verilog import emit_for_people

FIELDS = data.StructLayout({"a": 1, "b": 1, "c": Shape(5, True), "d": 3, "e": Shape(1, True)})
BINARY = [getattr(operator, name) for name in "add sub mul and_ or_ xor eq ne lt ge".split()]
RESULTS = 120


class Random(wiring.Component):
    """Mostly logic of one bit, which is what gets written out, among wider and signed values."""

    def __init__(self, seed):
        self._random = rng = random.Random(seed)
        shapes = [Shape(rng.choice([1, 1, 2, 7]), rng.random() < 0.3) for _ in range(RESULTS)]
        super().__init__({"i": In(FIELDS)} | {f"o{n}": Out(each) for n, each in enumerate(shapes)})

    def _value(self, leaves, depth):
        rng = self._random
        if not depth or rng.random() < 0.1:
            return rng.choice(leaves)
        a, b, c = (self._value(leaves, depth - 1) for _ in range(3))
        bits = a[0], b[-1]
        return rng.choice(
            [
                lambda: rng.choice(BINARY)(a, b),
                lambda: rng.choice(BINARY[3:6])(*bits),
                lambda: rng.choice(BINARY[3:6])(~bits[0], Cat(~bits[1], Const(0, 2))),
                lambda: rng.choice([~a, ~bits[0], -a, a.any(), a.all(), a.xor(), a.as_signed()]),
                lambda: Mux(c, a, b),
                lambda: Mux(*bits, ~c[0]),
                lambda: a >> b.as_unsigned()[:2],
                lambda: a << b.as_unsigned()[:2],
            ]
        )()

    def _condition(self, leaves, depth):
        """Single bits alone, in every nesting of operators."""
        rng = self._random
        if not depth:
            a, b = rng.choices(leaves, k=2)
            return rng.choice([a[0], b[-1], a == b, a < b, a.any(), Cat(a, b).all()])
        a, b, c = (self._condition(leaves, rng.randrange(depth)) for _ in range(3))
        return rng.choice([a & b, a | b, a ^ b, ~a, Mux(a, b, c)])

    def elaborate(self, platform):
        m, rng = Module(), self._random
        held = Signal(FIELDS)
        m.d.sync += held.eq(self.i)
        leaves = [each[name] for each in (self.i, held) for name in FIELDS.members]
        for n in range(RESULTS):
            result, domain = getattr(self, f"o{n}"), m.d[rng.choice(["comb", "sync"])]
            domain += result.eq(rng.choice([self._value, self._condition])(leaves, 3))
            if rng.random() < 0.5:
                with m.If(self._value(leaves, 2).as_unsigned()):
                    domain += result[rng.randrange(len(result)) :].eq(self._value(leaves, 2))
        return m


@needs("iverilog")
@pytest.mark.parametrize("seed", range(6))
def test_random_expressions(seed, tmp_path):
    assert_same_as_flat(lambda: Random(seed), tmp_path, moves=[])


@needs("iverilog")
def test_each_operator_within_each_other_keeps_its_brackets(tmp_path):
    """Short names leave room for three levels on a line."""
    nests = list(itertools.product(BINARY[3:6], repeat=4))

    class Nested(wiring.Component):
        def __init__(self):
            inputs = dict.fromkeys("abcde", In(1))
            super().__init__(
                inputs | {f"{kind}{n}": Out(1) for kind in "on" for n in range(len(nests))}
            )

        def elaborate(self, platform):
            m = Module()
            for n, (outer, middle, left, right) in enumerate(nests):
                inner = middle(left(self.a, self.b), right(self.c, self.d))
                result, inverse = getattr(self, f"o{n}"), getattr(self, f"n{n}")
                m.d.comb += [result.eq(outer(inner, self.e)), inverse.eq(~inner)]
            return m

    assert_same_as_flat(Nested, tmp_path, moves=["o0"])


def test_a_register_reads_as_its_source_does():
    class Counter(wiring.Component):
        """Counts down from ``job.count``."""

        def __init__(self):
            job = data.StructLayout({"count": 4, "go": 1})
            super().__init__({"job": In(job), "ready": In(1), "left": Out(4)})

        def elaborate(self, platform):
            m = Module()
            with m.If(self.job.go & ~self.ready):
                m.d.sync += self.left.eq(self.job.count - 1)
            return m

    text = emit_for_people(Counter(), name="counter")
    assert text.startswith("/// Counts down from `job.count`.\nmodule counter(")
    assert re.search(r"if \(job_go & ~ready\) begin\s+left <= job_count - 1'h1;", text)
