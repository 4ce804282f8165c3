"""Each half of the DMA engine, with the blocks that ``data_movement`` puts around it."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port, buffer_write_port
from systolite_hdl.bus.bursts import ReadPort, WritePort, read_port, write_port
from systolite_hdl.bus.dma import LoadDma, StoreDma
from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.lib.pipeline import delay, fires, new_stream, offered_once
from systolite_hdl.queued.queue import longest_layout
from systolite_hdl.queued.transposer import Transposer, last_byte
from systolite_hdl.spec import isa, movement
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout, view
from systolite_hdl.spec.form import Opcode
from systolite_hdl.spec.operands import NARROW_WORDS, Unit

from .indexer import Indexer
from .row_reader import RowReader


def _share(m: Module, port: BufferReadPort, first: BufferReadPort, second: BufferReadPort) -> None:
    """Puts two readers on one port. ``first`` wins, but a request that waits keeps its place."""
    waiting = Signal()
    seconds_turn = Signal()
    m.d.sync += waiting.eq(seconds_turn & second.request.valid & ~port.request.ready)
    m.d.comb += [
        seconds_turn.eq(waiting | ~first.request.valid),
        port.request.valid.eq(first.request.valid | second.request.valid),
        port.request.payload.eq(Mux(seconds_turn, second.request.payload, first.request.payload)),
        first.request.ready.eq(port.request.ready & ~seconds_turn),
        second.request.ready.eq(port.request.ready & seconds_turn),
        first.data.eq(port.data),
        second.data.eq(port.data),
    ]


def _bad_index(m: Module, indexer: Indexer, order: Fifo, depth: int) -> Value:
    """The fault waits for all earlier transfers, so the unit's count names the instruction."""
    unfinished = Signal(range(depth + 2))
    m.d.sync += unfinished.eq(unfinished + fires(order.i) - fires(order.o))
    return delay(m, indexer.outside & (unfinished == 0), 1, name="bad_index", reset=True)


class LoadUnit(wiring.Component):
    """Runs the load queue's instructions, which write the buffer and complete in order::

        i ─┬─► indexer ─┐
           ├────────────┴─► load DMA ───┬─┬────────────────┬─► buffer
           └─────────────► row reader ──┘ └─► transposer ──┘

    A list of the work that has begun says whose words go next, and by which way. So a ``move`` can
    start to read while a load still waits for memory, and a load can ask for its bursts while the
    end of a ``move`` is written. ``read_host_memory`` takes no longer than on the DMA alone.
    """

    RUNS = (
        isa.ReadHostMemory,
        movement.Move,
        movement.Transpose,
        movement.ReadTransposed,
        movement.Gather,
    )
    ORDER_DEPTH = 16

    i: stream.Interface
    memory: ReadPort
    buffer: stream.Interface
    reads: BufferReadPort
    done: Signal
    bad_index: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(longest_layout(Unit.LOAD, config))),
                "memory": Out(read_port(config.bus)),
                "buffer": Out(buffer_write_port(config.bus)),
                "reads": Out(buffer_read_port(config.bus)),
                "done": Out(1),
                "bad_index": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        narrow = layout(movement.ReadTransposed, config)
        names = ("buffer", "buffer_step", "length", "size")
        work = {name: narrow[name].shape for name in names}
        work |= {"from_buffer": 1, "transposes": 1, "last": 1}
        m.submodules.order = order = Fifo(data.StructLayout(work), depth=self.ORDER_DEPTH)
        m.submodules.dma = dma = LoadDma(config.bus)
        m.submodules.indexer = indexer = Indexer(config)
        m.submodules.row_reader = reader = RowReader(config)
        wiring.connect(m, dma.memory, wiring.flipped(self.memory))
        _share(m, self.reads, reader.buffer, indexer.buffer)
        m.d.comb += self.bad_index.eq(_bad_index(m, indexer, order, self.ORDER_DEPTH))
        self._begin(m, order.i, dma, indexer, reader)
        self._write(m, order.o, dma, reader)
        return m

    def _begin(
        self, m: Module, order: stream.Interface, dma: LoadDma, indexer: Indexer, reader: RowReader
    ) -> None:
        """Hands each instruction to its block, and lists it."""
        bits, work, transfer = self.i.payload.as_value(), order.p, dma.i.p
        copy = view(movement.Transpose, self._config, bits)
        narrow = view(movement.ReadTransposed, self._config, bits)
        transferring = Signal()
        is_new = offered_once(m, self.i, order.ready)
        m.d.comb += [
            indexer.i.payload.eq(bits),
            reader.i.payload.eq(bits),
            transfer.eq(bits),
            transferring.eq(self.i.valid),
            dma.i.valid.eq(transferring & order.ready),
            order.valid.eq(fires(dma.i)),
            indexer.o.ready.eq(dma.i.ready & order.ready),
            self.i.ready.eq(fires(dma.i)),
            work.last.eq(1),
            work.buffer.eq(narrow.buffer),
            work.length.eq(last_byte(narrow.length, narrow.size) + 1),
        ]
        with m.Switch(self.i.p.opcode):
            with m.Case(Opcode.GATHER):
                m.d.comb += [
                    indexer.i.valid.eq(self.i.valid),
                    self.i.ready.eq(indexer.i.ready),
                    transferring.eq(indexer.o.valid),
                    transfer.eq(indexer.o.p.transfer),
                    work.last.eq(indexer.o.p.last),
                ]
            with m.Case(Opcode.READ_TRANSPOSED):  # Each row goes to address 0, of the transposer.
                m.d.comb += [
                    transfer.buffer.eq(0),
                    transfer.length.eq(work.length),
                    transfer.rows.eq(narrow.rows),
                    transfer.memory_step.eq(narrow.memory_step),
                    transfer.buffer_step.eq(0),
                    work.transposes.eq(1),
                    work.buffer_step.eq(narrow.buffer_step),
                    work.size.eq(narrow.size),
                ]
            with m.Case(Opcode.MOVE, Opcode.TRANSPOSE):
                m.d.comb += [
                    transferring.eq(0),
                    order.valid.eq(is_new),
                    reader.i.valid.eq(self.i.valid & ~is_new),
                    self.i.ready.eq(reader.i.ready),
                    work.from_buffer.eq(1),
                    work.transposes.eq(copy.opcode == Opcode.TRANSPOSE),
                    work.buffer_step.eq(copy.target_step),
                    work.size.eq(copy.size),
                ]

    def _write(self, m: Module, order: stream.Interface, dma: LoadDma, reader: RowReader) -> None:
        """Takes the words of the oldest work to the buffer."""
        config, work, read = self._config, order.p, reader.o.p.tag
        tag = {"target": signed(config.offset_bits), "step": work.buffer_step.shape(), "last": 1}
        m.submodules.transposer = transposer = Transposer(
            word_bytes=config.word_bytes, row_words=NARROW_WORDS, tag=data.StructLayout(tag)
        )
        words, piece = new_stream(self.buffer.payload.shape(), name="words"), transposer.i.p
        last = Mux(work.from_buffer, read.last, dma.done)
        inside = Signal(3)  # Instructions that the transposer has all the rows of, and still holds.
        direct = ~work.transposes & (inside == 0)
        m.d.comb += [
            words.valid.eq(order.valid & Mux(work.from_buffer, reader.o.valid, dma.buffer.valid)),
            words.ready.eq(Mux(work.transposes, transposer.i.ready, direct & self.buffer.ready)),
            reader.o.ready.eq(order.valid & work.from_buffer & words.ready),
            dma.buffer.ready.eq(order.valid & ~work.from_buffer & words.ready),
            order.ready.eq(fires(words) & last),
            transposer.i.valid.eq(words.valid & work.transposes),
            *(piece[name].eq(words.p[name]) for name in ("start", "stop", "data")),
            piece.size.eq(work.size),
            piece.tag.step.eq(work.buffer_step),
            piece.tag.last.eq(last),
        ]
        with m.If(work.from_buffer):
            m.d.comb += [words.p.address.eq(read.target), words.p.stop.eq(read.length)]
            m.d.comb += [words.p.data.eq(reader.o.p.data), piece.tag.target.eq(read.target)]
            m.d.comb += [piece.length.eq(read.length), piece.last.eq(read.ends_band)]
        with m.Else():
            m.d.comb += [words.payload.eq(dma.buffer.payload), piece.address.eq(words.p.address)]
            m.d.comb += [piece.length.eq(work.length), piece.last.eq(last)]
            m.d.comb += piece.tag.target.eq(work.buffer)

        columns, column = transposer.o, transposer.o.p
        address = self._column_address(m, columns)
        leaves = fires(columns) & column.last & column.tag.last
        with m.If((fires(transposer.i) & last) != leaves):
            m.d.sync += inside.eq(Mux(leaves, inside - 1, inside + 1))
        m.d.comb += [
            self.buffer.valid.eq(columns.valid | (words.valid & direct)),
            self.buffer.payload.eq(words.payload),
            columns.ready.eq(self.buffer.ready),
            self.done.eq(leaves | (fires(order) & work.last & ~work.transposes)),
        ]
        with m.If(columns.valid):
            write = self.buffer.p
            m.d.comb += [write.address.eq(address), write.data.eq(column.data)]
            m.d.comb += [write.start.eq(0), write.stop.eq(column.stop)]

    def _column_address(self, m: Module, columns: stream.Interface) -> Value:
        """A square's columns go to consecutive rows, and the next square's a word further on."""
        column, shape = columns.p, signed(self._config.offset_bits)
        square = Signal(shape)
        moved = Signal(shape)
        following = Mux(column.last, 0, square + self._config.word_bytes)
        with m.If(fires(columns) & column.ends_square):
            m.d.sync += [square.eq(following), moved.eq(following)]
        with m.Elif(fires(columns)):
            m.d.sync += moved.eq(moved + column.tag.step)
        return column.tag.target + moved


class StoreUnit(wiring.Component):
    """Runs ``write_host_memory`` and ``scatter``, which the indexer makes a write for each row."""

    RUNS = (isa.WriteHostMemory, movement.Scatter)
    ORDER_DEPTH = 32

    i: stream.Interface
    memory: WritePort
    buffer: BufferReadPort
    done: Signal
    bad_index: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(longest_layout(Unit.STORE, config))),
                "memory": Out(write_port(config.bus)),
                "buffer": Out(buffer_read_port(config.bus)),
                "done": Out(1),
                "bad_index": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dma = dma = StoreDma(self._config.bus)
        m.submodules.indexer = indexer = Indexer(self._config)
        # For each transfer that has begun: whether it ends an instruction.
        m.submodules.order = order = Fifo(1, depth=self.ORDER_DEPTH)
        wiring.connect(m, dma.memory, wiring.flipped(self.memory))
        _share(m, self.buffer, dma.buffer, indexer.buffer)
        scatters, row = self.i.p.opcode == Opcode.SCATTER, indexer.o.p
        m.d.comb += [
            indexer.i.valid.eq(self.i.valid & scatters),
            indexer.i.payload.eq(self.i.payload),
            dma.i.valid.eq(Mux(scatters, indexer.o.valid, self.i.valid) & order.i.ready),
            dma.i.payload.eq(Mux(scatters, row.transfer, self.i.payload)),
            indexer.o.ready.eq(dma.i.ready & order.i.ready),
            self.i.ready.eq(Mux(scatters, indexer.i.ready, fires(dma.i))),
            order.i.valid.eq(fires(dma.i)),
            order.i.payload.eq(~scatters | row.last),
            order.o.ready.eq(dma.done),
            self.done.eq(dma.done & order.o.payload),
            self.bad_index.eq(_bad_index(m, indexer, order, self.ORDER_DEPTH)),
        ]
        return m
