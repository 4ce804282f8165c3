"""The systolic array: a grid of processing elements, each joined to its neighbours.

Beside it, ``taps.py`` feeds its top rows for depthwise layers, and ``tiles.py`` makes large ones.
"""

from collections.abc import Sequence

from amaranth import Cat, Module, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from .cells import INT8_CELL, Cell
from .element import Element
from .taps import tap_layout, tapped


class SystolicArray(wiring.Component):
    """Activations pass right, and partial sums and weights pass down, one cell a cycle::

                weights[0]  weights[1]
                    ▼           ▼
        a[0] ─► [ pe_0_0 ] ─► [ pe_0_1 ]
                    ▼           ▼
        a[1] ─► [ pe_1_0 ] ─► [ pe_1_1 ]
                    ▼           ▼
                 sums[0]     sums[1]

    The caller skews the inputs. If ``a[r]`` arrives in cycle ``t + r``, then ``sums[c]`` is the
    sum over ``r`` of ``a[r] * weight[r][c]`` in cycle ``t + rows + c + product_cycles``.
    ``shift[r]`` and ``swap[r]`` travel along row ``r`` as activations do.

    A cell in the top ``taps`` rows can take its activation from ``taps[r][c]`` instead of from
    its left. That lets each column work on a channel of its own, for depthwise convolution.

    That is the timing of the int8 cell. Another ``cell`` may span several rows, which then arrive
    together and share a ``swap``. It may take several cycles, by which each row of cells lags the
    one above. If it takes an addend, column ``c`` starts from ``sums_in[c]``.
    """

    a: data.View
    shift: Signal
    swap: Signal
    weights: data.View
    taps: data.View
    sums: data.View
    sums_in: data.View

    def __init__(self, *, rows: int, cols: int, taps: int = 0, cell: Cell = INT8_CELL) -> None:
        self._rows, self._cols, self._taps, self._cell = rows, cols, taps, cell
        super().__init__(self._ports())

    def _ports(self) -> dict[str, wiring.Member]:
        rows, cols, cell = self._rows, self._cols, self._cell
        sums = data.ArrayLayout(cell.sum(rows), cols)
        return {
            "a": In(data.ArrayLayout(cell.operand, rows)),
            "shift": In(rows),
            "swap": In(rows // cell.lanes * cell.swap_bits),
            "weights": In(data.ArrayLayout(cell.operand, cols)),
            "taps": In(tap_layout(self._taps, cols)),
            "sums": Out(sums),
            **({"sums_in": In(sums)} if cell.takes_addend else {}),
        }

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._grid(m, *self._top_edge())
        return m

    def _grid(
        self, m: Module, top_sums: Sequence[ValueLike], top_weights: Sequence[Value]
    ) -> list[list[Element]]:
        rows, cols = self._rows // self._cell.lanes, self._cols
        sums, weights = list(top_sums), list(top_weights)  # What comes down each column.
        grid: list[list[Element]] = []
        for row in range(rows):
            a, shift, swap = self._left_edge(row, rows)  # What comes along this row.
            grid.append([])
            for col in range(cols):
                pe = self._cell.in_column(col).build(len(self.sums[col]))
                m.submodules[f"pe_{row}_{col}"] = pe
                m.d.comb += [
                    pe.a_in.eq(tapped(self.taps, row, col, a)),
                    pe.shift_in.eq(shift),
                    pe.swap_in.eq(swap),
                    pe.sum_in.eq(sums[col]),
                    pe.weight_in.eq(weights[col]),
                ]
                a, shift, swap = pe.a_out, pe.shift_out, pe.swap_out
                sums[col], weights[col] = pe.sum_out, pe.weight_out
                grid[row].append(pe)
        m.d.comb += self.sums.eq(Cat(sums))
        return grid

    def _top_edge(self) -> tuple[list[ValueLike], list[Value]]:
        """The sum that each column starts from, and its weight in the form that cells store."""
        cell, cols = self._cell, range(self._cols)
        sums: list[ValueLike] = [self.sums_in[col] if cell.takes_addend else 0 for col in cols]
        return sums, [cell.in_column(col).store(self.weights[col]) for col in cols]

    def _left_edge(self, band: int, bands: int) -> list[Value]:
        """``a``, ``shift`` and ``swap`` for one of so many equal bands of rows."""
        ports = (self.a.as_value(), self.shift, self.swap)
        return [port.word_select(band, len(port) // bands) for port in ports]
