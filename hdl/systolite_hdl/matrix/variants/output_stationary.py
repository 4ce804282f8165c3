"""An output-stationary array: both operands flow, and each sum stays in its cell."""

from functools import reduce
from operator import or_

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import delay, delay_line

from ..multiplier import Multiplier


class SummingCell(wiring.Component):
    """Adds ``a_in * b_in`` to its own total, and passes ``a`` right and ``b`` down.

    ``first_in`` and ``last_in`` mark the ends of a sum. ``result`` shows it for one cycle,
    ``1 + product_cycles`` after the last product, and is zero otherwise.
    """

    a_in: Signal
    a_out: Signal
    b_in: Signal
    b_out: Signal
    first_in: Signal
    first_out: Signal
    last_in: Signal
    last_out: Signal
    result: Signal

    def __init__(self, *, product_cycles: int, multiplier: type[Multiplier]) -> None:
        self._product_cycles, self._multiplier = product_cycles, multiplier
        shapes = {"a": signed(8), "b": multiplier.STORED, "first": 1, "last": 1}
        super().__init__(
            {f"{name}_in": In(shape) for name, shape in shapes.items()}
            | {f"{name}_out": Out(shape) for name, shape in shapes.items()}
            | {"result": Out(signed(32))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        total = Signal(signed(32), reset_less=True)
        before, after = self._product_cycles // 2, (self._product_cycles + 1) // 2
        a, b = (delay(m, x, before, name="factor") for x in (self.a_in, self.b_in))
        product = [delay(m, t, after, name="product") for t in self._multiplier.terms(m, a, b)]
        fresh = delay(m, self.first_in, self._product_cycles, name="fresh")
        done = delay(m, self.last_in, 1 + self._product_cycles, name="done", reset=True)
        m.d.sync += total.eq(sum(product, start=Mux(fresh, 0, total)))
        m.d.comb += [
            self.result.eq(Mux(done, total, 0)),
            self.a_out.eq(delay(m, self.a_in, 1, name="a")),
            self.b_out.eq(delay(m, self.b_in, 1, name="b")),
            self.first_out.eq(delay(m, self.first_in, 1, name="first")),
            self.last_out.eq(delay(m, self.last_in, 1, name="last", reset=True)),
        ]
        return m


class OutputStationaryArray(wiring.Component):
    """Takes a column of A and a row of B each cycle, and sums a ``rows`` × ``cols`` tile of A @ B.

    ``first`` and ``last`` mark a tile's ends, and zeros in ``a`` fill any gap between them.
    Row ``r`` of the tile is on ``sums`` in cycle ``latency + r`` after ``last``, with the
    ``addend`` of the cycle before added. One cell in a column finishes each cycle, and they share
    a bus, so two ``last`` must be ``rows`` cycles apart or more.
    """

    a: data.View
    b: data.View
    first: Signal
    last: Signal
    addend: data.View
    sums: data.View

    def __init__(
        self,
        *,
        rows: int,
        cols: int,
        product_cycles: int = 0,
        multiplier: type[Multiplier] = Multiplier,
    ) -> None:
        self._product_cycles, self._multiplier = product_cycles, multiplier
        self.latency = self.latency_at(cols, product_cycles)
        totals = data.ArrayLayout(signed(32), cols)
        super().__init__(
            {
                "a": In(data.ArrayLayout(signed(8), rows)),
                "b": In(data.ArrayLayout(signed(8), cols)),
                "first": In(1),
                "last": In(1),
                "addend": In(totals),
                "sums": Out(totals),
            }
        )

    @staticmethod
    def latency_at(cols: int, product_cycles: int) -> int:
        return 3 + cols + product_cycles

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, form = len(self.a), len(self.b), self._multiplier
        above = [form.store(delay_line(m, self.b[c], 1 + c, name=f"b{c}")) for c in range(cols)]
        results: list[list[Signal]] = [[] for _ in range(cols)]
        starting, ending = self.first, self.last
        for row in range(rows):
            a = delay_line(m, self.a[row], 1 + row, name=f"a{row}")
            first = starting = delay(m, starting, 1, name=f"first{row}")
            last = ending = delay(m, ending, 1, name=f"last{row}", reset=True)
            for col in range(cols):
                m.submodules[f"cell_{row}_{col}"] = cell = SummingCell(
                    product_cycles=self._product_cycles, multiplier=form
                )
                m.d.comb += [cell.a_in.eq(a), cell.b_in.eq(above[col])]
                m.d.comb += [cell.first_in.eq(first), cell.last_in.eq(last)]
                a, above[col], first, last = cell.a_out, cell.b_out, cell.first_out, cell.last_out
                results[col].append(cell.result)

        for col in range(cols):
            lined_up = delay_line(m, reduce(or_, results[col]), cols - col, name=f"sum{col}")
            total = Signal(signed(32), name=f"result{col}", reset_less=True)
            m.d.sync += total.eq(lined_up + self.addend[col])
            m.d.comb += self.sums[col].eq(total)
        return m
