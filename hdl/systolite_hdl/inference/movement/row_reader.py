"""The front of ``move`` and ``transpose``, which reads their source from the unified buffer."""

from amaranth import Module, Mux, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port
from systolite_hdl.bus.buffer_reader import BufferReader
from systolite_hdl.lib.loops import Loops
from systolite_hdl.lib.pipeline import fires, offered_once
from systolite_hdl.queued.transposer import last_byte
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout
from systolite_hdl.spec.form import Opcode
from systolite_hdl.spec.movement import Transpose


class RowReader(wiring.Component):
    """Cuts the source into *bands* a word wide, and reads each from its first row to its last.

    A word's tag has its ``length``, and its ``target``. In a ``transpose`` that is where the
    band's first element goes. The instruction is taken along with its last read.
    """

    LATENCY = Loops.LATENCY + BufferReader.LATENCY

    i: stream.Interface
    o: stream.Interface
    buffer: BufferReadPort

    def __init__(self, config: Config) -> None:
        self._config = config
        fields = {"target": signed(config.offset_bits), "length": range(config.word_bytes + 1)}
        self._tag = data.StructLayout(fields | {"ends_band": 1, "last": 1})
        word = {"data": data.ArrayLayout(signed(8), config.word_bytes), "tag": self._tag}
        super().__init__(
            {
                "i": In(stream.Signature(layout(Transpose, config))),
                "o": Out(stream.Signature(data.StructLayout(word))),
                "buffer": Out(buffer_read_port(config.bus)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, job, lanes = self._config, self.i.p, self._config.word_bytes
        lane_bits = exact_log2(lanes)
        m.submodules.loops = loops = Loops(
            levels=4,
            count_bits=max(config.count_bits, config.size_bits),
            tracks=2,
            shape=signed(config.offset_bits),
            tag=lane_bits,
        )
        m.submodules.reader = reader = BufferReader(
            config.bus, lanes=lanes, tag=self._tag, ready_is_slow=True
        )
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))
        wiring.connect(m, reader.o, wiring.flipped(self.o))

        transposes = job.opcode == Opcode.TRANSPOSE
        final = last_byte(job.length, Mux(transposes, job.size, 0))
        source_steps = [job.source_step, lanes, job.source_inner_step, job.source_outer_step]
        target_steps = [
            Mux(transposes, 0, job.target_step),
            Mux(transposes, (job.target_step << lane_bits) >> job.size, lanes),
            job.target_inner_step,
            job.target_outer_step,
        ]
        point, read = loops.o.p, reader.i.p
        m.d.comb += [
            loops.describe(
                counts=[job.rows, final[lane_bits:] + 1, job.inner, job.outer],
                tracks=[(job.source, source_steps), (job.target, target_steps)],
            ),
            loops.i.p.tag.eq(final),
            loops.i.valid.eq(offered_once(m, self.i, loops.i.ready)),
            reader.i.valid.eq(loops.o.valid),
            read.address.eq(point.at[0]),
            read.stop.eq(Mux(point.last[1], point.tag + 1, lanes)),
            read.tag.target.eq(point.at[1]),
            read.tag.length.eq(read.stop),
            read.tag.ends_band.eq(point.last[0]),
            read.tag.last.eq(point.last.all()),
            loops.o.ready.eq(reader.i.ready),
            self.i.ready.eq(fires(loops.o) & point.last.all()),
        ]
        return m
