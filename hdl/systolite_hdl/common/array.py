"""The systolic array: a grid of processing elements and nothing else."""

from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from .multiplier import Multiplier
from .pe import ProcessingElement

TAP = data.StructLayout({"value": signed(8), "use": 1})
TILE = 16
"""A larger array is made of tiles with this side, so that its Verilog stays small."""


def sum_bits(rows: int) -> int:
    """Bits that hold any sum of ``rows`` products."""
    return 16 + ceil_log2(rows)


class SystolicArray(wiring.Component):
    """Activations pass right, and partial sums and weights pass down, one cell a cycle.

    The caller skews the inputs. If ``a[r]`` arrives in cycle ``t + r``, then ``sums[c]`` is the
    sum over ``r`` of ``a[r] * weight[r][c]`` in cycle ``t + rows + c + product_cycles``.
    ``shift[r]`` and ``swap[r]`` travel along row ``r`` as activations do.

    A cell in the top ``taps`` rows can take its activation from ``taps[r][c]`` instead of from
    its left. That lets each column work on a channel of its own, for depthwise convolution.
    """

    a: data.View
    shift: Signal
    swap: Signal
    weights: data.View
    taps: data.View
    sums: data.View

    def __init__(
        self,
        *,
        rows: int,
        cols: int,
        taps: int = 0,
        product_cycles: int = 0,
        multiplier: type[Multiplier] = Multiplier,
    ) -> None:
        self._rows, self._cols, self._taps = rows, cols, taps
        self._cell: dict[str, Any] = {"product_cycles": product_cycles, "multiplier": multiplier}
        super().__init__(_ports(rows, cols, taps, sum_bits(rows), signed(8)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols = self._rows, self._cols
        cell = self._cell | {"sum_bits": sum_bits(rows)}
        form = self._cell["multiplier"]
        stored = [form.store(weight)[: form.STORED.width] for weight in self.weights]
        if max(rows, cols) <= TILE:
            _grid(m, self, [(0, weight) for weight in stored], cell)
            return m

        tall, wide = min(rows, TILE), min(cols, TILE)
        above: list[Any] = [(0, Cat(stored[c : c + wide])) for c in range(0, cols, wide)]
        for row in range(0, rows, tall):
            left = [port[row : row + tall] for port in (self.a, self.shift, self.swap)]
            for n, col in enumerate(range(0, cols, wide)):
                taps = self._taps if row == 0 else 0
                m.submodules[f"tile_{row}_{col}"] = tile = Tile(tall, wide, taps, cell)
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

    def __init__(self, rows: int, cols: int, taps: int, cell: dict[str, Any]) -> None:
        self._cell = cell
        ports = _ports(rows, cols, taps, cell["sum_bits"], cell["multiplier"].STORED)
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


def _ports(rows: int, cols: int, taps: int, bits: int, weight: Shape) -> dict[str, wiring.Member]:
    return {
        "a": In(data.ArrayLayout(signed(8), rows)),
        "shift": In(rows),
        "swap": In(rows),
        "weights": In(data.ArrayLayout(weight, cols)),
        "taps": In(data.ArrayLayout(data.ArrayLayout(TAP, cols), taps)),
        "sums": Out(data.ArrayLayout(signed(bits), cols)),
    }


def _grid(
    m: Module, edges: SystolicArray | Tile, above: list[Any], cell: dict[str, Any]
) -> list[list[ProcessingElement]]:
    """Joins each cell to the one on its left and the one above. ``above`` has sums and weights."""
    cells = [[ProcessingElement(**cell) for _ in above] for _ in edges.shift]
    for row, line in enumerate(cells):
        a, shift, swap = edges.a[row], edges.shift[row], edges.swap[row]
        for col, pe in enumerate(line):
            m.submodules[f"pe_{row}_{col}"] = pe
            if row < len(edges.taps):
                tap = edges.taps[row][col]
                a = Mux(tap.use, tap.value, a)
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
