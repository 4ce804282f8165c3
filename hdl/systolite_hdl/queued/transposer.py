"""The transposer, which turns a stream of a matrix's rows into a stream of its columns."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.bursts import lane_mask
from ..lib.pipeline import buffered, choose, fires, new_stream, piped
from ..lib.sram import Sram
from .unified_buffer import rotate


def _within_element(size: Value) -> Value:
    """The bits of a byte's place that lie within an element of ``2**size`` bytes."""
    return ~(Const(-1, signed(2 ** len(size))) << size)[: 2 ** len(size)]


def last_byte(length: Value, size: Value) -> Value:
    """Its place in a row that is rounded up to whole elements of ``2**size`` bytes."""
    return ((length - 1) | _within_element(size))[: len(length)]


class Transposer(wiring.Component):
    """Takes rows of ``length`` bytes and gives columns, a word a cycle on both sides.

    An element is ``2**size`` bytes, a word at most. A *square* is as many rows as a word has
    elements, or fewer if a row with ``last`` ends it. Each of its columns comes out as one word,
    whose lanes from ``stop`` up are zero. The next square goes in meanwhile.

    Each lane has a memory of its own, and each row lies one element further round than the one
    before. So a column has an element in every memory, and can be read at once::

        in:  a0 a1 a2 a3      stored:  a0 a1 a2 a3      out:  a0 b0 c0 .
             b0 b1 b2 b3               b3 b0 b1 b2            a1 b1 c1 .
             c0 c1 c2 c3 last          c2 c3 c0 c1            a2 b2 c2 .
                                                              a3 b3 c3 .  ends_square, last

    A row is up to ``row_words`` words long, and may come in pieces at any alignment, as writes to
    the buffer do: lane ``k``, from ``start`` to below ``stop``, is the row's byte ``address + k``.
    The piece that reaches ``length`` ends the row. ``size`` and ``length`` are the same in all of a
    square, and its ``tag`` is that of its final piece.
    """

    LATENCY = 4
    """Cycles from taking a square's final piece to offering its first column."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self, *, word_bytes: int, row_words: int = 1, tag: ShapeLike = 0) -> None:
        self._lanes, self._row_words = word_bytes, row_words
        edges, row_bytes = range(word_bytes + 1), word_bytes * row_words
        sizes = range(exact_log2(word_bytes) + 1)
        shape = {"size": sizes, "length": range(row_bytes + 1)}
        place = {"address": signed(exact_log2(row_bytes) + 1), "start": edges, "stop": edges}
        word = {"data": 8 * word_bytes, "last": 1, "tag": tag}
        self._square = data.StructLayout(
            {"size": sizes, "final": range(row_bytes), "stop": edges, "last": 1, "tag": tag}
        )
        column = data.StructLayout(word | {"stop": edges, "ends_square": 1})
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout(place | shape | word))),
                "o": Out(stream.Signature(column)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows = 2 * self._lanes
        banks = [Sram(width=8, depth=rows * self._row_words) for _ in range(self._lanes)]
        for lane, bank in enumerate(banks):
            m.submodules[f"lane{lane}"] = bank

        # The memories are a ring of rows. The pointers' extra bit tells full from empty.
        head = Signal(exact_log2(rows) + 1)
        tail = Signal.like(head)
        full = Signal()
        pieces, filled = self._skewed(m), new_stream(self._square, name="filled")
        m.d.comb += [
            pieces.ready.eq(~full & filled.ready),
            filled.valid.eq(fires(pieces) & pieces.p.ends_square),
            filled.payload.eq(pieces.p.square),
        ]
        for lane, bank in enumerate(banks):
            word = (pieces.p.word + pieces.p.carries[lane])[: len(pieces.p.word)]
            m.d.comb += [
                bank.write.enable.eq(fires(pieces) & pieces.p.enables[lane]),
                bank.write.address.eq(Cat(word, tail)),
                bank.write.data.eq(pieces.p.data.word_select(lane, 8)),
            ]
        with m.If(fires(pieces) & pieces.p.ends_row):
            m.d.sync += [tail.eq(tail + 1), full.eq(((tail + 1)[:-1] ^ head) == rows)]

        squares = buffered(m, filled, name="square")
        with m.If(fires(squares)):
            m.d.sync += [head.eq(head + (squares.p.stop >> squares.p.size)), full.eq(0)]
        columns = buffered(m, self._columns(m, squares, banks, head), name="column")
        wiring.connect(m, columns, wiring.flipped(self.o))
        return m

    def _skewed(self, m: Module) -> stream.Interface:
        """The pieces a cycle later, with each byte in the lane of the memory that it goes to."""
        lanes, lane_bits, piece = self._lanes, exact_log2(self._lanes), self.i.p
        fields = {"data": 8 * lanes, "enables": lanes, "carries": lanes}
        fields |= {"word": exact_log2(self._row_words), "ends_row": 1, "ends_square": 1}
        skewed = new_stream(data.StructLayout({**fields, "square": self._square}), name="skewing")
        skew = Signal(lane_bits)
        turn = Signal(lane_bits)
        square = skewed.p.square
        in_next_word = ~lane_mask(0, (lanes - piece.address[:lane_bits]).as_unsigned(), lanes)
        enables = lane_mask(piece.start, piece.stop, lanes)
        m.d.comb += [
            skewed.valid.eq(self.i.valid),
            self.i.ready.eq(skewed.ready),
            turn.eq(piece.address + skew),
            skewed.p.data.eq(rotate(m, piece.data, turn, step=8, name="data")),
            skewed.p.enables.eq(rotate(m, enables, turn, step=1, name="enables")),
            skewed.p.carries.eq(rotate(m, in_next_word, turn, step=1, name="carries")),
            skewed.p.word.eq(piece.address[lane_bits:]),
            skewed.p.ends_row.eq(piece.address + piece.stop == piece.length),
            skewed.p.ends_square.eq(skewed.p.ends_row & (piece.last | square.stop[-1])),
            square.stop.eq(skew + (1 << piece.size)),
            square.final.eq(last_byte(piece.length, piece.size)),
            *(square[name].eq(piece[name]) for name in ("size", "last", "tag")),
        ]
        with m.If(fires(self.i) & skewed.p.ends_row):
            m.d.sync += skew.eq(Mux(piece.last, 0, square.stop))
        return piped(m, skewed, name="piece")

    def _columns(
        self, m: Module, squares: stream.Interface, banks: list[Sram], head: Value
    ) -> stream.Interface:
        """Reads each column of the square whose first row is at ``head``."""
        lanes, lane_bits, square = self._lanes, exact_log2(self._lanes), squares.p
        fields = {"turn": lane_bits, "ends": 1, "square": self._square}
        reads = new_stream(data.StructLayout(fields), name="reading")
        place = Signal(exact_log2(lanes * self._row_words))  # The column's first byte in a row.
        following = place + (1 << square.size)
        m.d.comb += [
            reads.valid.eq(squares.valid),
            reads.p.turn.eq(place),
            reads.p.ends.eq((place | _within_element(square.size)) == square.final),
            reads.p.square.eq(square),
            squares.ready.eq(reads.ready & reads.p.ends),
        ]
        with m.If(fires(reads)):
            m.d.sync += place.eq(Mux(reads.p.ends, 0, following))
        for lane, bank in enumerate(banks):
            # A table, as a subtraction would be a slower carry chain.
            row = (
                choose(reads.p.turn, [(lane - turn) % lanes for turn in range(lanes)])
                >> square.size
            )
            m.d.comb += [
                bank.read.enable.eq(fires(reads)),
                bank.read.address.eq(Cat(place[lane_bits:], head + row)),
            ]

        read = piped(m, reads, name="read")
        columns = new_stream(self.o.payload.shape(), name="straightened")
        stored = Cat(bank.read.data for bank in banks)
        kept = Cat(bit.replicate(8) for bit in lane_mask(0, read.p.square.stop, lanes))
        m.d.comb += [
            columns.valid.eq(read.valid),
            read.ready.eq(columns.ready),
            columns.p.data.eq(rotate(m, stored, read.p.turn, step=-8, name="stored") & kept),
            columns.p.stop.eq(read.p.square.stop),
            columns.p.ends_square.eq(read.p.ends),
            columns.p.last.eq(read.p.ends & read.p.square.last),
            columns.p.tag.eq(read.p.square.tag),
        ]
        return columns
