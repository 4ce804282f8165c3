"""Takes both operands' zero points out of a product of two computed tensors."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.pipeline import delay, delay_line, fires
from ..matrix.cells import sum_bits
from ..matrix.matrix_unit import MatrixUnit, vector
from ..queued.weight_fetcher import ZERO_POINTS
from ..spec.config import Config

TILE = data.StructLayout({"loaded": 1, "packed": 1, "zero_points": ZERO_POINTS})
"""``loaded`` pulses as a tile's last row enters the matrix unit, and the rest describes it."""


def centred_bits(rows: int) -> int:
    """Bits that hold any sum of ``rows`` products of two differences between int8."""
    return sum_bits(rows) + 1


class ZeroPoints(wiring.Component):
    """Stands on both sides of the matrix unit, whose cells stay int8, and corrects its sums.

    With zero points ``u`` and ``v``, a column's ``sum((a - u) * (w - v))`` is::

        sum(a * w) - v * sum(a)  -  (sum(u * w) - v * sum(u))

    The array gives the first term. The second is the same in every column, and comes from a tree of
    adders here. The bracket is what those two make of a vector that is all ``u``, so one is sent
    ahead of each tile's own vectors, and its sums are kept.

    The two bytes of an int16 have different zero points. So there is a ``v`` for even columns and
    one for odd, and likewise a ``u`` for even vectors and one for odd::

        i:  A0 A0 A0 A1 A2 A3       A0 asks for the next tile, and waits
        o:  u0 u1 A0 A1 A2 A3

    ``raw`` follows ``o`` by ``latency`` cycles, and ``sums`` comes in that same cycle. A tile whose
    zero points are not ``used`` is left alone, and so is a ``packed`` one, which counts as two.
    """

    i: stream.Interface
    o: stream.Interface
    tile: data.View
    raw: data.View
    sums: data.View

    def __init__(self, config: Config, *, latency: int) -> None:
        if latency < exact_log2(config.rows) + 3:
            raise ValueError("The sums cannot come before their correction")
        self._config, self.latency = config, latency
        vectors = stream.Signature(vector(config.rows, config.cols, config.tapped_rows))
        super().__init__(
            {
                "i": In(vectors),
                "o": Out(vectors),
                "tile": In(TILE),
                "raw": In(data.ArrayLayout(signed(sum_bits(config.rows)), config.cols)),
                "sums": Out(data.ArrayLayout(signed(centred_bits(config.rows)), config.cols)),
            }
        )

    def surround(self, m: Module, matrix: MatrixUnit, rows: stream.Interface) -> None:
        """Joins this block and the weight fetcher's ``rows`` to a matrix unit, in their parent."""
        wiring.connect(m, self.o, matrix.i)
        m.d.comb += [
            matrix.weights.valid.eq(rows.valid),
            matrix.weights.payload.eq(rows.payload),
            rows.ready.eq(matrix.weights.ready),
            self.tile.loaded.eq(fires(rows) & rows.p.last),
            self.tile.packed.eq(rows.p.packed if self._config.int4_weights else 0),
            self.tile.zero_points.eq(rows.p.zero_points),
            self.raw.eq(matrix.sums),
        ]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows = self._config.rows
        entered = Signal(data.StructLayout({"corrected": 1, "kept": 1, "odd": 1}), reset_less=True)
        corrected, weight_zeros = self._send(m, entered)

        level = [Signal(signed(8), name=f"lane{row}", reset_less=True) for row in range(rows)]
        with m.If(corrected):
            m.d.sync += [lane.eq(self.o.p.data[row]) for row, lane in enumerate(level)]
        for height in range(exact_log2(rows)):
            pairs = enumerate(zip(level[::2], level[1::2], strict=True))
            level = [delay(m, a + b, 1, name=f"node{height}_{n}") for n, (a, b) in pairs]

        # The vector entered a cycle ago. Its correction is ready a cycle before its sums.
        total = delay_line(m, level[0], self.latency - 3 - exact_log2(rows), name="total")
        products = [
            delay(m, total * delay_line(m, v, self.latency - 3, name=f"v{n}"), 1, name=f"term{n}")
            for n, v in enumerate(weight_zeros)
        ]
        late = delay_line(m, entered.as_value(), self.latency - 2, name="coming")
        self._correct(m, data.View(entered.shape(), late), products)
        return m

    def _send(self, m: Module, entered: data.View) -> tuple[Value, list[Value]]:
        """Passes vectors on, and describes each in ``entered`` a cycle later.

        Gives whether one that needs a correction is entering, and the last one's two ``v``.
        """
        waiting = Signal(TILE)  # The tile in the shadow registers.
        working = Signal(ZERO_POINTS)
        halfway = Signal()  # The second half of a packed tile is still to come.
        ahead = Signal(range(3))  # Vectors that have been sent ahead of the one that waits.
        odd = Signal()
        with m.If(self.tile.loaded):
            m.d.sync += waiting.eq(self.tile)

        swaps, zeros = self.o.p.swap, waiting.zero_points
        opens = swaps & zeros.used & ~halfway
        inserts = opens | (ahead == 1)
        corrected = fires(self.o) & Mux(swaps, opens, working.used)
        m.d.comb += [
            self.o.valid.eq(self.i.valid),
            self.i.ready.eq(self.o.ready & ~inserts),
            self.o.payload.eq(self.i.payload),
            swaps.eq(self.i.p.swap & (ahead == 0)),
        ]
        with m.If(inserts):
            u = Mux(ahead == 0, zeros.inputs[0], working.inputs[1])
            m.d.comb += self.o.p.data.eq(u.replicate(len(self.o.p.data)))
        m.d.sync += entered.eq(Mux(corrected, Cat(1, inserts, odd & ~swaps), 0))
        with m.If(fires(self.o)):
            m.d.sync += [ahead.eq(Mux(inserts, ahead + 1, 0)), odd.eq(swaps | ~odd)]
            with m.If(swaps & halfway):
                m.d.sync += halfway.eq(0)
            with m.Elif(swaps):
                m.d.sync += [working.eq(zeros), halfway.eq(waiting.packed)]
        return corrected, [working.weights[0], working.weights[1]]

    def _correct(self, m: Module, coming: data.View, products: list[Value]) -> None:
        """``coming`` and ``products`` belong to the vector whose sums arrive in the next cycle."""
        here = delay(m, coming, 1, name="here")
        for col in range(self._config.cols):
            raw, result = self.raw[col], self.sums[col]
            offset, even, odd = (
                Signal(result.shape(), name=f"{name}{col}", reset_less=True)
                for name in ("offset", "even", "odd")
            )
            bracket = Mux(coming.kept, 0, Mux(coming.odd, odd, even))
            m.d.sync += offset.eq(Mux(coming.corrected, products[col % 2] + bracket, 0))
            m.d.comb += result.eq(raw - offset)
            with m.If(here.kept & here.odd):
                m.d.sync += odd.eq(result)
            with m.Elif(here.kept):
                m.d.sync += even.eq(result)
