"""The matrix unit: the array, with the delay lines and weight loading that it needs."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import delay, delay_line, fires
from .cells import INT8_CELL, Cell
from .taps import feed_rows_or_taps, neighbours_for
from .tiles import array_for


def weight_row(cols: int, cell: Cell = INT8_CELL) -> data.StructLayout:
    """One row of a tile. ``last`` ends the tile, and is the row for the array's top."""
    halves = {"packed": 1} if cell.swap_bits > 1 else {}
    return data.StructLayout({"data": data.ArrayLayout(cell.operand, cols), "last": 1, **halves})


def vector(rows: int, cols: int, taps: int, cell: Cell = INT8_CELL) -> data.StructLayout:
    """One input. ``swap`` takes the next tile. ``taps`` above zero asks for depthwise mode.

    With more than three taps, it also has the one or two ``neighbours`` that follow ``data``.
    """
    values = data.ArrayLayout(cell.operand, max(rows, cols) if taps else rows)
    more = {"addend": data.ArrayLayout(cell.sum(rows), cols)} if cell.takes_addend else {}
    if others := neighbours_for(taps) - 1:
        more["neighbours"] = data.ArrayLayout(data.ArrayLayout(cell.operand, cols), others)
    return data.StructLayout({"data": values, "swap": 1, "taps": range(taps + 1), **more})


class MatrixUnit(wiring.Component):
    """Multiplies a stream of vectors by a stream of weight tiles.

    ``sums`` is the product for the vector accepted ``latency`` cycles earlier. It cannot be
    stalled. The next tile shifts in behind the current one, starting in the very cycle of the
    swap, so a tile of ``n`` rows used for ``b`` vectors takes ``max(b, n)`` cycles::

        i:        A0 A1 A2 A3 B0 .  .  C0       (n = 3)
        weights:  b2 b1 b0 .  c2 c1 c0 d2

    Below a short tile the array keeps old weights, so those lanes of a vector must be zero.
    With floats even that is not enough, as zero times infinity is NaN: load whole tiles.

    In depthwise mode column ``c`` is a filter over lane ``c``: row ``r`` multiplies the value
    from ``r`` vectors ago. Past the third, rows also take the vector's neighbours, in the order of
    ``STENCIL_TAPS``. The history moves only with a vector, so gaps in the stream are harmless.
    """

    i: stream.Interface
    weights: stream.Interface
    sums: data.View

    def __init__(self, *, rows: int, cols: int, taps: int = 0, cell: Cell = INT8_CELL) -> None:
        self._rows, self._cols, self._taps, self._cell = rows, cols, taps, cell
        self.latency = self.latency_at(rows, cols, cell)
        super().__init__(
            {
                "i": In(stream.Signature(vector(rows, cols, taps, cell))),
                "weights": In(stream.Signature(weight_row(cols, cell))),
                "sums": Out(data.ArrayLayout(cell.sum(rows), cols)),
            }
        )

    @staticmethod
    def latency_at(rows: int, cols: int, cell: Cell) -> int:
        return 2 + rows // cell.lanes * cell.latency + cols - 1 + cell.product_cycles

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, cell = self._rows, self._cols, self._cell
        m.submodules.array = array = array_for(rows=rows, cols=cols, taps=self._taps, cell=cell)

        swap = self._load_weights(m, self._held_back(m, array.shift), self.i.p.swap)
        swaps = [array.swap.word_select(n, cell.swap_bits) for n in range(rows // cell.lanes - 1)]
        passed_on = (delay(m, each, cell.latency - 1, name="swap") for each in swaps)
        m.d.sync += array.swap.eq(Cat(swap, *passed_on))
        m.d.comb += array.weights.eq(
            Cat(
                delay_line(m, self.weights.p.data[c], 1 + c, name=f"weight{c}") for c in range(cols)
            )
        )

        # The swap takes one register to reach the array and the data two: it runs one ahead.
        lanes = [
            delay_line(m, value, 2 + lane // cell.lanes * cell.latency, name=f"lane{lane}")
            for lane, value in enumerate(self.i.p.data)
        ]
        if self._taps:
            feed_rows_or_taps(m, self.i, lanes, a=array.a, taps=array.taps)
        else:
            m.d.comb += array.a.eq(Cat(lanes))
        if cell.takes_addend:
            m.d.comb += array.sums_in.eq(
                Cat(
                    delay_line(m, addend, 2 + cell.product_cycles + c, name=f"addend{c}")
                    for c, addend in enumerate(self.i.p.addend)
                )
            )

        m.d.comb += self.sums.eq(
            Cat(delay_line(m, array.sums[c], cols - 1 - c, name=f"sum{c}") for c in range(cols))
        )
        return m

    def _held_back(self, m: Module, shift: Signal) -> Signal:
        """Slow cells hold weights back on their way down, so each row shifts that much later."""
        lanes, cycles = self._cell.lanes, self._cell.latency - self._cell.lanes
        if cycles <= 0:
            return shift
        early = Signal.like(shift, name="early_shift")
        late = (delay(m, bit, r // lanes * cycles, name=f"shift{r}") for r, bit in enumerate(early))
        m.d.comb += shift.eq(Cat(late))
        return early

    def _load_weights(self, m: Module, shift: Signal, wanted: Value) -> Value:
        """Drives ``shift`` with the rows that take a weight, a cycle late, and gives the swap."""
        loaded = Signal()  # A whole tile waits in the shadow registers.
        swap = Signal()
        m.d.comb += [
            self.i.ready.eq(loaded | ~wanted),
            swap.eq(fires(self.i) & wanted),
            self.weights.ready.eq(~loaded | swap),
        ]
        with m.If(swap):
            m.d.sync += loaded.eq(0)

        # Row r starts to shift at step r, by when the swap has reached it and freed its shadow.
        shifting = Signal(self._rows, init=1)
        m.d.sync += shift.eq(shifting & fires(self.weights).replicate(self._rows))
        with m.If(fires(self.weights)):
            m.d.sync += shifting.eq(Cat(1, shifting))
            with m.If(self.weights.p.last):
                m.d.sync += [shifting.eq(1), loaded.eq(1)]
        return swap
