"""A matrix unit of multipliers and adder trees, as in DianNao (Chen et al., ASPLOS 2014)."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from systolite_hdl.lib.pipeline import delay, fires
from systolite_hdl.spec.isa import STENCIL_TAPS

from ..cells import Cell, sum_bits
from ..matrix_unit import MatrixUnit
from ..multiplier import Multiplier
from ..taps import remembered


class TreeColumn(wiring.Component):
    """One dot product a cycle, with a register after each level of adders::

        a[0] × weight0 ─┬─ + ─┐
        a[1] × weight1 ─┘     ├─ + ─► sum
        a[2] × weight2 ─┬─ + ─┘
        a[3] × weight3 ─┘

    Weights shift down through shadow registers and are swapped in, as in a column of
    :class:`ProcessingElement`. ``sum`` comes ``1 + product_cycles // 2`` cycles after ``a``, and
    one more for each level.
    """

    a: list[Signal]
    weight: Signal
    shift: Signal
    swap: Signal
    sum: Signal

    def __init__(self, *, rows: int, product_cycles: int, multiplier: type[Multiplier]) -> None:
        self._rows, self._product_cycles, self._multiplier = rows, product_cycles, multiplier
        ports = {"a": In(signed(8)).array(rows), "weight": In(signed(8))}
        super().__init__(
            ports | {"shift": In(rows), "swap": In(1), "sum": Out(signed(sum_bits(rows)))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        form, before = self._multiplier, self._product_cycles // 2
        above, level = form.store(self.weight), []
        for row in range(self._rows):
            shadow = Signal(form.STORED, name=f"shadow{row}", reset_less=True)
            weight = Signal.like(shadow, name=f"weight{row}")
            with m.If(self.shift[row]):
                m.d.sync += shadow.eq(above)
            with m.If(self.swap):
                m.d.sync += weight.eq(shadow)
            a = delay(m, self.a[row], before, name=f"factor{row}")
            terms = form.terms(m, a, delay(m, weight, before, name=f"weight{row}"))
            level.append(Signal(signed(16), name=f"node0_{row}", reset_less=True))
            m.d.sync += level[-1].eq(sum(terms[1:], start=terms[0]))
            above = shadow

        for height in range(1, ceil_log2(self._rows) + 1):
            pairs = [level[n : n + 2] for n in range(0, len(level), 2)]
            level = [
                Signal(signed(16 + height), name=f"node{height}_{n}", reset_less=True)
                for n in range(len(pairs))
            ]
            for node, pair in zip(level, pairs, strict=True):
                m.d.sync += node.eq(sum(pair[1:], start=pair[0]))
        m.d.comb += self.sum.eq(level[0])
        return m


class TreeUnit(MatrixUnit):
    """The matrix unit's ports and rate, with no skew: a vector goes to every column at once.

    It needs no delay lines and answers sooner, but each input drives a wire across the whole unit.
    """

    @staticmethod
    def latency_at(rows: int, cols: int, cell: Cell) -> int:
        return 3 + cell.product_cycles // 2 + ceil_log2(rows)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shift = Signal(self._rows)
        swap = delay(m, self._load_weights(m, shift, self.i.p.swap), 1, name="swap")
        lanes = [delay(m, v, 1, name=f"lane{n}") for n, v in enumerate(self.i.p.data)]
        taps = delay(m, self.i.p.taps, 1, name="taps")
        shared = [
            delay(m, Mux(taps.any(), 0, lanes[row]), 1, name=f"shared{row}")
            for row in range(self._taps, self._rows)
        ]
        valid = delay(m, fires(self.i), 1, name="valid")

        sums = []
        for col in range(self._cols):
            m.submodules[f"column{col}"] = column = TreeColumn(
                rows=self._rows,
                product_cycles=self._cell.product_cycles,
                multiplier=self._cell.multiplier,
            )
            own, samples = [], {}
            for row, (neighbour, age) in enumerate(STENCIL_TAPS[: self._taps]):
                if age:
                    sample = remembered(m, samples[neighbour], valid, f"history{row}_col{col}")
                elif neighbour:
                    value = self.i.p.neighbours[neighbour - 1][col]
                    sample = delay(m, value, 1, name=f"neighbour{neighbour}_col{col}")
                else:
                    sample = lanes[col]
                samples[neighbour] = sample
                chosen = Mux(taps > row, sample, Mux(taps.any(), 0, lanes[row]))
                own.append(delay(m, chosen, 1, name=f"tap{row}_col{col}"))
            m.d.comb += [
                *(port.eq(value) for port, value in zip(column.a, own + shared, strict=True)),
                column.weight.eq(delay(m, self.weights.p.data[col], 1, name=f"weight{col}")),
                column.shift.eq(shift),
                column.swap.eq(swap),
            ]
            sums.append(column.sum)
        m.d.comb += self.sums.eq(Cat(sums))
        return m
