"""The blocks that move or join words across lanes."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.pipeline import delay, named
from ..spec.training.isa import REDUCTIONS
from .alu import ROUNDING_CYCLES, Alu


class Reducer(wiring.Component):
    """Joins a row's lanes in a tree of ALUs, which takes ``ROUNDING_CYCLES`` for each level.

    ``by`` is a place in ``isa.REDUCTIONS``.
    """

    by: Signal
    i: Signal
    o: Signal

    def __init__(self, lanes: int) -> None:
        super().__init__({"by": In(range(len(REDUCTIONS))), "i": In(32 * lanes), "o": Out(32)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        by, words = self.by, [self.i.word_select(n, 32) for n in range(len(self.i) // 32)]
        for level in range(exact_log2(len(words))):
            alus = [Alu(REDUCTIONS, exact_cycles=ROUNDING_CYCLES) for _ in words[::2]]
            for n, alu in enumerate(alus):
                m.submodules[f"node{level}_{n}"] = alu
                m.d.comb += [
                    alu.code.eq(by + 1),
                    alu.a.eq(words[2 * n]),
                    alu.b.eq(words[2 * n + 1]),
                ]
            by, words = delay(m, by, ROUNDING_CYCLES, name=f"by{level}"), [alu.o for alu in alus]
        m.d.comb += self.o.eq(words[0])
        return m


class Permuter(wiring.Component):
    """A crossbar: a cycle later, lane ``n`` of ``o`` is lane ``start + n * step`` of ``i``."""

    start: Signal
    step: Signal
    i: Signal
    o: Signal

    def __init__(self, lanes: int) -> None:
        ports = {"start": In(range(lanes)), "step": In(range(lanes))}
        super().__init__(ports | {"i": In(32 * lanes), "o": Out(32 * lanes)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sources = [
            named(m, (self.start + n * self.step)[: len(self.start)], f"source{n}")
            for n in range(len(self.i) // 32)
        ]
        moved = Cat(self.i.word_select(source, 32) for source in sources)
        m.d.comb += self.o.eq(delay(m, moved, 1, name="moved"))
        return m


class Transposer(wiring.Component):
    """A square of words that fills by rows and empties by columns, ``sublanes`` at a time::

    o ◄─ │ a0 a1 │ ▲        `fills` moves the rows up, and puts `i` below them. `empties`
         │ b0 b1 │ │        moves the columns left, and a cycle later `o` has those that left.
             i ────┘
    """

    fills: Signal
    empties: Signal
    i: Signal
    o: Signal

    def __init__(self, *, lanes: int, sublanes: int) -> None:
        self._lanes, self._sublanes = lanes, sublanes
        bits = 32 * lanes * sublanes
        super().__init__({"fills": In(1), "empties": In(1), "i": In(bits), "o": Out(bits)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, sublanes = self._lanes, self._sublanes
        rows = [Signal(32 * lanes, name=f"row{n}", reset_less=True) for n in range(lanes)]
        below = rows[sublanes:] + [self.i.word_select(n, 32 * lanes) for n in range(sublanes)]
        with m.If(self.fills):
            m.d.sync += [row.eq(other) for row, other in zip(rows, below, strict=True)]
        with m.If(self.empties):
            m.d.sync += [row.eq(row[32 * sublanes :]) for row in rows]
        columns = Cat(row.word_select(n, 32) for n in range(sublanes) for row in rows)
        m.d.comb += self.o.eq(delay(m, columns, 1, name="columns"))
        return m
