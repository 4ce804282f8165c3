"""Systolic data setup for plain matrices: turns an ``mma`` into vectors."""

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.buffer_port import BufferReadPort, buffer_read_port
from ..bus.buffer_reader import BufferReader
from ..lib.loops import Loops
from ..lib.pipeline import fires
from ..matrix.recirculator import BOOKING
from ..spec.config import Config
from ..spec.encoding import layout
from ..spec.isa import Mma

ROW, CHUNK, GROUP = range(3)


class MatrixSetup(wiring.Component):
    """Walks down a matrix in the unified buffer once for each tile, one vector a cycle.

    ``done`` pulses as an instruction's last vector leaves.
    """

    LATENCY = Loops.LATENCY + BufferReader.LATENCY
    """Cycles from taking an instruction to offering its first vector."""

    i: stream.Interface
    o: stream.Interface
    buffer: BufferReadPort
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        item = {"data": 8 * config.vector_bytes, "swap": 1, "booking": BOOKING}
        super().__init__(
            {
                "i": In(stream.Signature(layout(Mma, config))),
                "o": Out(stream.Signature(data.StructLayout(item))),
                "buffer": Out(buffer_read_port(config.bus)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, job = self._config, self.i.p
        tag = data.StructLayout({"swap": 1, "booking": BOOKING, "last": 1})
        m.submodules.reader = reader = BufferReader(config.bus, lanes=config.vector_bytes, tag=tag)
        m.submodules.loops = loops = Loops(
            levels=3,
            count_bits=max(len(job.rows), len(job.chunks)),
            tracks=1,
            shape=config.offset_bits,
            tag=1,
        )
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))
        point, read, word = loops.o.p, reader.i.p, reader.o.p
        m.d.comb += [
            loops.describe(
                counts=[job.rows, job.chunks, job.groups],
                tracks=[(job.address, [job.row_step, config.vector_bytes, 0])],
            ),
            loops.i.p.tag.eq(job.add),
            loops.i.valid.eq(self.i.valid),
            self.i.ready.eq(loops.i.ready),
            reader.i.valid.eq(loops.o.valid),
            loops.o.ready.eq(reader.i.ready),
            read.address.eq(point.at[0]),
            read.stop.eq(config.vector_bytes),
            read.tag.swap.eq(point.first[ROW]),
            read.tag.booking.first.eq(point.first[CHUNK]),
            read.tag.booking.add.eq(point.tag),
            read.tag.booking.last.eq(point.last[CHUNK]),
            read.tag.last.eq(point.last.all()),
            self.o.valid.eq(reader.o.valid),
            reader.o.ready.eq(self.o.ready),
            self.o.p.data.eq(word.data),
            self.o.p.swap.eq(word.tag.swap),
            self.o.p.booking.eq(word.tag.booking),
            self.done.eq(fires(self.o) & word.tag.last),
        ]
        return m
