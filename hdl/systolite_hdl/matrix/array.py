"""The systolic array: a grid of processing elements and nothing else."""

from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from .cells import INT8_CELL, Cell

TAP = data.StructLayout({"value": signed(8), "use": 1})
TILE = 16
"""A larger array is made of tiles with this many cells a side, so that its Verilog stays small."""


class SystolicArray(wiring.Component):
    """Activations pass right, and partial sums and weights pass down, one cell a cycle.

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
        ports = _ports(rows, cols, taps, cell, cell.sum(rows), cell.operand)
        super().__init__(ports | ({"sums_in": ports["sums"].flip()} if cell.takes_addend else {}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, cell = self._rows, self._cols, self._cell
        stored = [cell.store(weight) for weight in self.weights]
        addends: list[Any] = [self.sums_in[c] if cell.takes_addend else 0 for c in range(cols)]
        if max(rows // cell.lanes, cols) <= TILE:
            _grid(m, self, list(zip(addends, stored, strict=True)), cell)
            return m

        tall, wide = min(rows, TILE * cell.lanes), min(cols, TILE)
        above: list[Any] = [
            (Cat(addends[c : c + wide]) if cell.takes_addend else 0, Cat(stored[c : c + wide]))
            for c in range(0, cols, wide)
        ]
        for row in range(0, rows, tall):
            left = _share(self, row // tall, rows // tall)
            for n, col in enumerate(range(0, cols, wide)):
                taps = self._taps if row == 0 else 0
                m.submodules[f"tile_{row}_{col}"] = tile = Tile(
                    tall, wide, taps, cell, cell.sum(rows)
                )
                inputs = (tile.a, tile.shift, tile.swap, tile.sums_in, tile.weights)
                m.d.comb += [to.eq(v) for to, v in zip(inputs, (*left, *above[n]), strict=True)]
                m.d.comb += [tile.taps[r].eq(self.taps[r][col : col + wide]) for r in range(taps)]
                left = [tile.a_out, tile.shift_out, tile.swap_out]
                above[n] = (tile.sums, tile.weights_out)
        m.d.comb += self.sums.eq(Cat(sums for sums, _ in above))
        return m


class Tile(wiring.Component):
    """Part of a large array, with ports on all four sides."""

    a: data.View
    shift: Signal
    swap: Signal
    weights: data.View
    taps: data.View
    sums: data.View
    sums_in: data.View
    a_out: data.View
    shift_out: Signal
    swap_out: Signal
    weights_out: data.View

    def __init__(self, rows: int, cols: int, taps: int, cell: Cell, sum: Shape) -> None:
        self._cell = cell
        ports = _ports(rows, cols, taps, cell, sum, cell.stored)
        onward = {f"{name}_out": ports[name].flip() for name in ("a", "shift", "swap", "weights")}
        super().__init__(ports | onward | {"sums_in": ports["sums"].flip()})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        above = [(self.sums_in[col], self.weights[col]) for col in range(len(self.weights))]
        cells = _grid(m, self, above, self._cell)
        m.d.comb += [
            self.a_out.eq(Cat(row[-1].a_out for row in cells)),
            self.shift_out.eq(Cat(row[-1].shift_out for row in cells)),
            self.swap_out.eq(Cat(row[-1].swap_out for row in cells)),
            self.weights_out.eq(Cat(pe.weight_out for pe in cells[-1])),
        ]
        return m


def _ports(
    rows: int, cols: int, taps: int, cell: Cell, sum: Shape, weight: Shape
) -> dict[str, wiring.Member]:
    return {
        "a": In(data.ArrayLayout(cell.operand, rows)),
        "shift": In(rows),
        "swap": In(rows // cell.lanes * cell.swap_bits),
        "weights": In(data.ArrayLayout(weight, cols)),
        "taps": In(data.ArrayLayout(data.ArrayLayout(TAP, cols), taps)),
        "sums": Out(data.ArrayLayout(sum, cols)),
    }


def _share(edges: SystolicArray | Tile, number: int, count: int) -> list[Any]:
    """``a``, ``shift`` and ``swap`` for one of ``count`` equal bands of rows."""
    ports = (edges.a.as_value(), edges.shift, edges.swap)
    return [port.word_select(number, len(port) // count) for port in ports]


def _grid(m: Module, edges: SystolicArray | Tile, above: list[Any], cell: Cell) -> list[list[Any]]:
    """Joins each cell to the one on its left and the one above. ``above`` has sums and weights."""
    cells = [[cell.build(len(edges.sums[0])) for _ in above] for _ in edges.shift[:: cell.lanes]]
    for row, line in enumerate(cells):
        a, shift, swap = _share(edges, row, len(cells))
        for col, pe in enumerate(line):
            m.submodules[f"pe_{row}_{col}"] = pe
            if row < len(edges.taps):
                tap = edges.taps[row][col]
                a = Mux(tap.use, tap.value, a.as_signed())
            partial_sum, weight = above[col]
            m.d.comb += [
                pe.a_in.eq(a),
                pe.shift_in.eq(shift),
                pe.swap_in.eq(swap),
                pe.sum_in.eq(partial_sum),
                pe.weight_in.eq(weight),
            ]
            a, shift, swap = pe.a_out, pe.shift_out, pe.swap_out
            above[col] = (pe.sum_out, pe.weight_out)
    m.d.comb += edges.sums.eq(Cat(total for total, _ in above))
    return cells
