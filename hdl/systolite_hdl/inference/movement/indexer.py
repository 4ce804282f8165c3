"""The indexer, which turns an indexed transfer into a plain one for each row."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port
from systolite_hdl.bus.buffer_reader import BufferReader
from systolite_hdl.lib.loops import Loops
from systolite_hdl.lib.pipeline import Pipeline, fires, new_stream, offered_once
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout
from systolite_hdl.spec.isa import Transfer
from systolite_hdl.spec.movement import Gather


def piece_bytes(config: Config) -> int:
    """Bytes of an index that are read in each cycle."""
    return min(config.word_bytes, 4)


def _saturated(address: Value, bits: int) -> Value:
    """One that is too large must not wrap. The highest is always out of range."""
    return Mux(address[bits:].any(), -1, address)


class Indexer(wiring.Component):
    """Reads the indices of a ``gather`` or a ``scatter``, and gives a transfer for each.

    It keeps no copy of the instruction, which is taken with its ``last`` transfer. At an index
    outside the table it stops for good, with ``outside`` high.
    """

    STAGES = 6
    LATENCY = Loops.LATENCY + BufferReader.LATENCY + STAGES
    """Cycles from the offer of an instruction to its first transfer, if an index is one piece."""

    i: stream.Interface
    o: stream.Interface
    buffer: BufferReadPort
    outside: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        row = data.StructLayout({"transfer": layout(Transfer, config), "last": 1})
        super().__init__(
            {
                "i": In(stream.Signature(layout(Gather, config))),
                "o": Out(stream.Signature(row)),
                "buffer": Out(buffer_read_port(config.bus)),
                "outside": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        job, transfer, indices = self.i.p, self.o.p.transfer, self._indices(m)
        p = Pipeline(m, indices.ready, valid=indices.valid, last=indices.p.last)
        p.stage(index=indices.p.index)
        p.stage(index=p.index + Mux(job.from_end & (p.index < 0), job.count, 0))
        p.stage(outside=(p.index < 0) | (p.index >= job.count), row=p.index[: len(job.count)])
        halves = [(a, b) for a in (0, 16) for b in (0, 16) if max(a, b) < len(job.count)]
        p.stage(
            **{f"part{a}_{b}": p.row[a : a + 16] * job.memory_step[b : b + 16] for a, b in halves}
        )
        parts = [getattr(p, f"part{a}_{b}") << a + b for a, b in halves]
        p.stage(low=job.memory + parts[0], high=sum(parts[1:], Value.cast(0)))
        p.stage(address=p.low + p.high)
        assert p.depth == self.STAGES

        moved = Signal(len(job.buffer) + 1)
        m.d.comb += [
            self.outside.eq(p.valid & p.outside),
            self.o.valid.eq(p.valid & ~p.outside),
            self.o.p.last.eq(p.last),
            transfer.memory.eq(_saturated(p.address, len(job.memory))),
            transfer.buffer.eq(_saturated(job.buffer + moved, len(job.buffer))),
            transfer.length.eq(job.length),
            transfer.rows.eq(1),
            indices.ready.eq(~p.valid | fires(self.o)),
            self.i.ready.eq(fires(self.o) & p.last),
        ]
        with m.If(fires(self.o)):
            m.d.sync += moved.eq(Mux(self.o.p.last, 0, moved + job.buffer_step))
        return m

    def _indices(self, m: Module) -> stream.Interface:
        """Each is read in pieces, low end first."""
        config, job, piece = self._config, self.i.p, piece_bytes(self._config)
        m.submodules.loops = loops = Loops(
            levels=2, count_bits=config.count_bits, tracks=1, shape=config.offset_bits, tag=0
        )
        m.submodules.reader = reader = BufferReader(
            config.bus, lanes=piece, tag=2, ready_is_slow=True
        )
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))
        size = Mux(job.wide, 8, 4)
        m.d.comb += [
            loops.describe(counts=[size // piece, job.rows], tracks=[(job.indices, [piece, size])]),
            loops.i.valid.eq(offered_once(m, self.i, loops.i.ready)),
            reader.i.valid.eq(loops.o.valid),
            reader.i.p.address.eq(loops.o.p.at[0]),
            reader.i.p.stop.eq(piece),
            reader.i.p.tag.eq(loops.o.p.last),
            loops.o.ready.eq(reader.i.ready),
        ]

        indices = new_stream(data.StructLayout({"index": signed(64), "last": 1}), name="indices")
        earlier = Signal(64 - 8 * piece, reset_less=True)
        bits = Cat(earlier, reader.o.p.data)
        with m.If(fires(reader.o)):
            m.d.sync += earlier.eq(bits[8 * piece :])
        m.d.comb += [
            indices.valid.eq(reader.o.valid & reader.o.p.tag[0]),
            indices.p.index.eq(Mux(job.wide, bits.as_signed(), bits[32:].as_signed())),
            indices.p.last.eq(reader.o.p.tag[1]),
            reader.o.ready.eq(indices.ready),
        ]
        return indices
