"""A large array, made of equal tiles so that its Verilog stays small. It behaves the same."""

from amaranth import Cat, Module, Shape, Signal
from amaranth.hdl import ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from .array import SystolicArray
from .cells import INT8_CELL, Cell

TILE = 16
"""Cells along each side of a tile."""


class Tile(SystolicArray):
    """Part of a large array, with ports on all four sides. Its sums are the whole array's."""

    a_out: data.View
    shift_out: Signal
    swap_out: Signal
    weights_out: data.View

    def __init__(self, *, rows: int, cols: int, taps: int, cell: Cell, sum: Shape) -> None:
        self._sum = sum
        super().__init__(rows=rows, cols=cols, taps=taps, cell=cell)

    def _ports(self) -> dict[str, wiring.Member]:
        sums = data.ArrayLayout(self._sum, self._cols)
        ports = {name: port for name, port in super()._ports().items() if name != "sums_in"}
        ports |= {"weights": In(data.ArrayLayout(self._cell.stored, self._cols)), "sums": Out(sums)}
        onward = {f"{name}_out": ports[name].flip() for name in ("a", "shift", "swap", "weights")}
        return ports | onward | {"sums_in": In(sums)}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        cols = range(self._cols)
        grid = self._grid(m, [self.sums_in[c] for c in cols], [self.weights[c] for c in cols])
        m.d.comb += [
            self.a_out.eq(Cat(row[-1].a_out for row in grid)),
            self.shift_out.eq(Cat(row[-1].shift_out for row in grid)),
            self.swap_out.eq(Cat(row[-1].swap_out for row in grid)),
            self.weights_out.eq(Cat(pe.weight_out for pe in grid[-1])),
        ]
        return m


class TiledArray(SystolicArray):
    __doc__ = SystolicArray.__doc__  # The data sheet of an exported block.

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, cell = self._rows, self._cols, self._cell
        tall, wide = min(rows, TILE * cell.lanes), min(cols, TILE)
        addends, stored = self._top_edge()
        sums: dict[int, ValueLike] = {}  # What comes down each column of tiles.
        weights: dict[int, ValueLike] = {}
        for col in range(0, cols, wide):
            sums[col] = Cat(addends[col : col + wide]) if cell.takes_addend else 0
            weights[col] = Cat(stored[col : col + wide])

        for row in range(0, rows, tall):
            a, shift, swap = self._left_edge(row // tall, rows // tall)
            taps = self._taps if row == 0 else 0
            for col in range(0, cols, wide):
                tile = Tile(rows=tall, cols=wide, taps=taps, cell=cell, sum=cell.sum(rows))
                m.submodules[f"tile_{row}_{col}"] = tile
                m.d.comb += [
                    tile.a.eq(a),
                    tile.shift.eq(shift),
                    tile.swap.eq(swap),
                    tile.sums_in.eq(sums[col]),
                    tile.weights.eq(weights[col]),
                    *(tile.taps[r].eq(self.taps[r][col : col + wide]) for r in range(taps)),
                ]
                a, shift, swap = tile.a_out, tile.shift_out, tile.swap_out
                sums[col], weights[col] = tile.sums, tile.weights_out
        m.d.comb += self.sums.eq(Cat(sums.values()))
        return m


def array_for(*, rows: int, cols: int, taps: int = 0, cell: Cell = INT8_CELL) -> SystolicArray:
    """The plain grid, or tiles if it would be larger than one."""
    kind = SystolicArray if max(rows // cell.lanes, cols) <= TILE else TiledArray
    return kind(rows=rows, cols=cols, taps=taps, cell=cell)
