"""Taps, by which an array works on a depthwise layer, where each column has a channel of its own.

Usually a row's cells share one activation, which passes from left to right. A tap gives one cell
in the top rows a value of its own: cell ``(r, c)`` gets lane ``c`` of the vector ``r`` back. Column
``c`` is then a filter over lane ``c``.
"""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream

from ..lib.pipeline import delay, fires

TAP = data.StructLayout({"value": signed(8), "use": 1})


def tap_layout(rows: int, cols: int) -> data.ArrayLayout:
    return data.ArrayLayout(data.ArrayLayout(TAP, cols), rows)


def tapped(taps: data.View, row: int, col: int, from_left: Value) -> Value:
    """A cell's activation: its tap, if it has one in use, and otherwise its neighbour's."""
    if row >= len(taps):
        return from_left
    tap = taps[row][col]
    return Mux(tap.use, tap.value, from_left.as_signed())


def feed_rows_or_taps(
    m: Module, vectors: stream.Interface, lanes: Sequence[Value], *, a: data.View, taps: data.View
) -> None:
    """Drives an array's ``a`` and ``taps`` from the skewed ``lanes`` of ``vectors``.

    The history moves only with a vector, so gaps in the stream are harmless.
    """
    depthwise = delay(m, vectors.p.taps.any(), 1, name="depthwise")
    for row in range(len(a)):
        depthwise = delay(m, depthwise, 1, name=f"depthwise_row{row}")
        m.d.comb += a[row].eq(Mux(depthwise, 0, lanes[row]))

    rows, cols = len(taps), len(taps[0])
    valid = delay(m, fires(vectors), 1, name="valid")
    use = [delay(m, vectors.p.taps > row, 1 + row, name=f"use{row}") for row in range(rows)]
    for col in range(cols):
        valid = delay(m, valid, 1, name=f"valid_col{col}")
        sample = lanes[col]
        for row in range(rows):
            if row > 0:
                older = Signal(signed(8), name=f"history{row}_col{col}", reset_less=True)
                with m.If(valid):
                    m.d.sync += older.eq(sample)
                sample = older
            use[row] = delay(m, use[row], 1, name=f"use{row}_col{col}")
            m.d.comb += [
                taps[row][col].value.eq(delay(m, sample, row, name=f"tap{row}_col{col}")),
                taps[row][col].use.eq(use[row]),
            ]
