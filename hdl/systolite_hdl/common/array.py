"""The systolic array: a grid of processing elements and nothing else."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from .pe import ProcessingElement

TAP = data.StructLayout({"value": signed(8), "use": 1})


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

    def __init__(self, *, rows: int, cols: int, taps: int = 0, product_cycles: int = 0) -> None:
        self._product_cycles = product_cycles
        self._rows, self._cols, self._taps = rows, cols, taps
        super().__init__(
            {
                "a": In(data.ArrayLayout(signed(8), rows)),
                "shift": In(rows),
                "swap": In(rows),
                "weights": In(data.ArrayLayout(signed(8), cols)),
                "taps": In(data.ArrayLayout(data.ArrayLayout(TAP, cols), taps)),
                "sums": Out(data.ArrayLayout(signed(sum_bits(rows)), cols)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        above: list[tuple[Any, Any]] = [(0, self.weights[col]) for col in range(self._cols)]
        for row in range(self._rows):
            a, shift, swap = self.a[row], self.shift[row], self.swap[row]
            for col in range(self._cols):
                pe = ProcessingElement(
                    sum_bits=sum_bits(self._rows), product_cycles=self._product_cycles
                )
                m.submodules[f"pe_{row}_{col}"] = pe
                if row < self._taps:
                    tap = self.taps[row][col]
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
        m.d.comb += [self.sums[col].eq(total) for col, (total, _) in enumerate(above)]
        return m
