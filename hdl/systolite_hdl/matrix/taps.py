"""Taps, by which an array works on a depthwise layer, where each column has a channel of its own.

Usually a row's cells share one activation, which passes from left to right. A tap gives one cell
in the top rows a value of its own: cell ``(r, c)`` gets lane ``c`` of the vector ``r`` back. Column
``c`` is then a filter over lane ``c``. Below the third row, taps also come from a vector's
neighbours, in the order of ``STENCIL_TAPS``.
"""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream

from ..lib.pipeline import delay, delay_line, fires
from ..spec.isa import STENCIL_TAPS

TAP = data.StructLayout({"value": signed(8), "use": 1})


def tap_layout(rows: int, cols: int) -> data.ArrayLayout:
    return data.ArrayLayout(data.ArrayLayout(TAP, cols), rows)


def tapped(taps: data.View, row: int, col: int, from_left: Value) -> Value:
    """A cell's activation: its tap, if it has one in use, and otherwise its neighbour's."""
    if row >= len(taps):
        return from_left
    tap = taps[row][col]
    return Mux(tap.use, tap.value, from_left.as_signed())


def neighbours_for(taps: int) -> int:
    """The vectors side by side that so many rows draw on."""
    return 1 + max((neighbour for neighbour, _ in STENCIL_TAPS[:taps]), default=0)


def remembered(m: Module, sample: Value, valid: Value, name: str) -> Signal:
    """``sample`` as it was for the vector before."""
    older = Signal(signed(8), name=name, reset_less=True)
    with m.If(valid):
        m.d.sync += older.eq(sample)
    return older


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
    valid = [delay(m, fires(vectors), 1, name="valid")]
    use = [delay(m, vectors.p.taps > row, 1 + row, name=f"use{row}") for row in range(rows)]

    for col in range(cols):
        # A vector is at cell (row, col) if `valid[1 + row + col]`.
        while len(valid) < 2 + col + max(rows - 3, 0):
            valid.append(delay(m, valid[-1], 1, name=f"valid_col{len(valid) - 1}"))
        # For each neighbour, its oldest sample so far, and the row with which that is in step.
        oldest: dict[int, tuple[Value, int]] = {}
        for row, (neighbour, age) in enumerate(STENCIL_TAPS[:rows]):
            name = f"{row}_col{col}"
            if age:
                sample, at = oldest[neighbour]
                sample = remembered(m, sample, valid[1 + at + col], f"history{name}")
            elif neighbour:
                value = vectors.p.neighbours[neighbour - 1][col]
                sample, at = delay_line(m, value, 2 + row + col, name=f"neighbour{name}"), row
            else:
                sample, at = lanes[col], 0
            use[row] = delay(m, use[row], 1, name=f"use{name}")
            tap = delay(m, sample, row - at, name=f"tap{name}")
            m.d.comb += [taps[row][col].value.eq(tap), taps[row][col].use.eq(use[row])]
            # Later ages lie several rows down, so they start from the tap that has come furthest.
            oldest[neighbour] = (sample, at) if age < 2 else (tap, row)
