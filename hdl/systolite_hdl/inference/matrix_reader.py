"""The way from the unified buffer to the weight FIFO, for a product of two computed tensors."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.buffer_port import BufferReadPort, buffer_read_port
from ..bus.buffer_reader import BufferReader
from ..bus.bursts import lane_mask
from ..lib.loops import Loops
from ..lib.pipeline import fires, new_stream, piped
from ..queued.queue import longest_layout
from ..queued.transposer import Transposer
from ..queued.weight_fetcher import tile_row
from ..spec.config import Config
from ..spec.encoding import layout
from ..spec.isa import Opcode, ReadMatrix, ReadWeights
from ..spec.operands import Unit


def reads_for_tile(config: Config, *, transposed: bool) -> int:
    """Accesses to the buffer, which is also the cycles that a tile takes."""
    return max(config.rows, config.cols) if transposed else config.rows


def _as_bytes(value: Value, *, is_int16: Value) -> Value:
    """A zero point as the array sees it: for an even column or vector, and for an odd one."""
    return Mux(is_int16, value ^ 0x80, value[:8].replicate(2))[:16]


class MatrixReader(wiring.Component):
    """Runs ``read_matrix``: walks a matrix in the buffer, and gives its tiles a row at a time.

    ::

        i ─► walk ─► buffer ─► fill the edges ─┬────────────────┬─► o
        │                                      └─► transposer ──┘
        └─► fetches

    A tile's bottom row comes first, as weights shift down into the array. So the walk goes
    backwards within a tile. If the matrix is transposed, the walk takes a square at a time: a piece
    of each of the tile's columns, which the transposer turns into as many of its rows.

    It takes the weights unit's instructions one at a time, and passes each ``read_weights`` on.
    ``done`` pulses as the last row of a ``read_matrix`` leaves.
    """

    LATENCY = 1 + Loops.LATENCY + 1 + BufferReader.LATENCY + 1
    """Cycles from taking an instruction to offering its first row, unless that is transposed."""

    i: stream.Interface
    fetches: stream.Interface
    buffer: BufferReadPort
    o: stream.Interface
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        self._piece = min(config.rows, config.cols)  # Bytes of a column that are read at once.
        super().__init__(
            {
                "i": In(stream.Signature(longest_layout(Unit.WEIGHTS, config))),
                "fetches": Out(stream.Signature(layout(ReadWeights, config))),
                "buffer": Out(buffer_read_port(config.bus)),
                "o": Out(stream.Signature(tile_row(config))),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        job = Signal(layout(ReadMatrix, config), reset_less=True)
        busy = Signal()
        starting = Signal()
        is_mine = self.i.p.opcode == Opcode.READ_MATRIX
        m.d.comb += [
            self.fetches.valid.eq(self.i.valid & ~is_mine & ~busy),
            self.fetches.payload.eq(self.i.payload),
            self.i.ready.eq(~busy & (is_mine | self.fetches.ready)),
        ]
        m.d.sync += starting.eq(fires(self.i) & is_mine)
        with m.If(fires(self.i) & is_mine):
            m.d.sync += [job.eq(self.i.payload), busy.eq(1)]
        with m.If(self.done):
            m.d.sync += busy.eq(0)

        zeros = self.o.p.zero_points
        m.d.comb += [
            zeros.used.eq(1),
            zeros.weights.eq(_as_bytes(job.zero_point, is_int16=job.int16.any())),
            zeros.inputs.eq(_as_bytes(job.input_zero_point, is_int16=job.int16_input.any())),
        ]
        words = self._read(m, job, self._walk(m, job, starting))
        self._deliver(m, job, self._filled(m, job, words))
        return m

    def _walk(self, m: Module, job: data.View, starting: Signal) -> stream.Interface:
        """A point has an address, and how many runs and how many bytes of its run are left.

        A run is a row of the matrix, or a column if that is transposed.
        """
        config, piece = self._config, self._piece
        rows, cols, step, is_int16 = config.rows, config.cols, job.step, job.int16.any()
        m.submodules.loops = loops = Loops(
            levels=4, count_bits=config.size_bits, tracks=3, shape=signed(config.offset_bits), tag=0
        )

        def in_bytes(values: Value | int) -> Value:
            return Mux(is_int16, values << 1, values)

        chunks = job.rows + (rows - 1) >> exact_log2(rows)
        groups = in_bytes(job.cols) + (cols - 1) >> exact_log2(cols)
        with m.If(job.transposed):
            runs, chunk = Mux(is_int16, cols // 2, cols), in_bytes(rows)
            group_step = step << exact_log2(cols) >> is_int16
            m.d.comb += loops.describe(
                counts=[runs, in_bytes(rows // piece), chunks, groups],
                tracks=[
                    (job.address + (chunk - piece), [step, -piece, chunk, group_step]),
                    (job.cols, [-1, 0, 0, -runs]),
                    (in_bytes(job.rows) - (chunk - piece), [0, piece, -chunk, 0]),
                ],
            )
        with m.Else():
            chunk_step = step << exact_log2(rows)
            m.d.comb += loops.describe(
                counts=[rows, 1, chunks, groups],
                tracks=[
                    (job.address + chunk_step - step, [-step, 0, chunk_step, cols]),
                    (job.rows - (rows - 1), [1, 0, -rows, 0]),
                    (in_bytes(job.cols), [0, 0, 0, -cols]),
                ],
            )
        m.d.comb += loops.i.valid.eq(starting)
        return loops.o

    def _read(self, m: Module, job: data.View, points: stream.Interface) -> stream.Interface:
        cols = self._config.cols
        tag = data.StructLayout({"stop": range(cols + 1), "last": 1})
        m.submodules.reader = reader = BufferReader(
            self._config.bus, lanes=cols, tag=tag, ready_is_slow=True
        )
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))
        address, runs_left, bytes_left = points.p.at
        lanes = Mux(job.transposed, self._piece, cols)
        inside = Mux(bytes_left > lanes, lanes, bytes_left[: len(lanes)])
        reads = new_stream(reader.i.payload.shape(), name="reading")
        m.d.comb += [
            reads.valid.eq(points.valid),
            points.ready.eq(reads.ready),
            reads.p.address.eq(address),
            reads.p.stop.eq(Mux((runs_left > 0) & (bytes_left > 0), inside, 0)),
            reads.p.tag.stop.eq(reads.p.stop),
            reads.p.tag.last.eq(points.p.last.all()),
        ]
        wiring.connect(m, piped(m, reads, name="read"), reader.i)
        return reader.o

    def _filled(self, m: Module, job: data.View, words: stream.Interface) -> stream.Interface:
        """Puts the zero point past the matrix's edges, and takes 128 from each low byte."""
        cols, zeros = self._config.cols, self.o.p.zero_points.weights
        filled = new_stream(data.StructLayout({"data": 8 * cols, "last": 1}), name="filling")
        inside, flips = lane_mask(0, words.p.tag.stop, cols), [job.int16.any() << 7, 0]
        values = (
            Mux(inside[lane], value ^ flips[lane % 2], zeros[lane % 2])[:8]
            for lane, value in enumerate(words.p.data)
        )
        m.d.comb += [
            filled.valid.eq(words.valid),
            words.ready.eq(filled.ready),
            filled.p.data.eq(Cat(values)),
            filled.p.last.eq(words.p.tag.last),
        ]
        return piped(m, filled, name="word")

    def _deliver(self, m: Module, job: data.View, words: stream.Interface) -> None:
        m.submodules.transposer = transposer = Transposer(word_bytes=self._config.cols)

        def backwards(size: int) -> Value:
            places = reversed(range(self._piece // size))
            return Cat(words.p.data.word_select(place, 8 * size) for place in places)

        m.d.comb += [
            transposer.i.valid.eq(words.valid & job.transposed),
            transposer.i.p.data.eq(Mux(job.int16.any(), backwards(2), backwards(1))),
            transposer.i.p.size.eq(job.int16),
            transposer.i.p.stop.eq(self._piece),
            transposer.i.p.length.eq(self._piece),
            transposer.i.p.last.eq(words.p.last),
            transposer.o.ready.eq(self.o.ready),
            words.ready.eq(Mux(job.transposed, transposer.i.ready, self.o.ready)),
        ]
        row = Signal(range(self._config.rows))
        turned = transposer.o
        m.d.comb += [
            self.o.valid.eq(turned.valid | (words.valid & ~job.transposed)),
            self.o.p.data.eq(Mux(job.transposed, turned.p.data, words.p.data)),
            self.o.p.last.eq(row.all()),
            self.done.eq(fires(self.o) & Mux(job.transposed, turned.p.last, words.p.last)),
        ]
        with m.If(fires(self.o)):
            m.d.sync += row.eq(row + 1)
