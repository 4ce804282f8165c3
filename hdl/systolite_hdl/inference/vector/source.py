"""One operand of the vector unit: reads a tensor's rows, and deals their values to the lanes."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port
from systolite_hdl.bus.buffer_reader import BufferReader
from systolite_hdl.lib.loops import CompactLoops
from systolite_hdl.lib.pipeline import choose, fires, named
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Stored


def in_bytes(values: Value, stored: Value) -> Value:
    """The bytes that so many values of a tensor take."""
    return choose(stored, [values, values, values << 1, values << 2])


def reads_ahead(source: str) -> int:
    """Words in flight. The others seldom need one every cycle, so they save storage with fewer."""
    return BufferReader.DEPTH // {"a": 1, "shift": 4}.get(source, 2)


def source_layout(config: Config) -> data.StructLayout:
    """An operand's fields, and the instruction's own ``length`` and ``rows``."""
    own = {"value": signed(32), "stored": 2, "step": config.size_bits, "repeats": 1}
    return data.StructLayout(own | {"length": config.size_bits, "rows": config.count_bits})


class VectorSource(wiring.Component):
    """Widens a tensor's values to int32, a step of the lanes at a time, or repeats a number.

    It takes ``job`` in the cycle of ``start``, and reads ahead. A word of the buffer has two bytes
    for each lane, so it lasts two steps of int8, and one of int16. A word of int32 fills only half
    the lanes, so with ``half`` every step is that short::

        int8         │a0 a1 a2 a3│a4 a5 a6 a7│      int32, half    │a0          a1         │
        int8, half   │a0 a1│a2 a3│a4 a5│a6 a7│      int16          │a0    a1    a2    a3   │

    ``take`` moves on to the next step, and with ``ends_row`` to the next row.
    """

    LATENCY = 1 + BufferReader.LATENCY
    """Cycles from ``start`` to the first values."""

    start: Signal
    job: data.View
    half: Signal
    valid: Signal
    values: data.View
    take: Signal
    ends_row: Signal
    buffer: BufferReadPort

    def __init__(self, config: Config, *, depth: int = BufferReader.DEPTH) -> None:
        self._config, self._depth = config, depth
        super().__init__(
            {
                "start": In(1),
                "job": In(source_layout(config)),
                "half": In(1),
                "valid": Out(1),
                "values": Out(data.ArrayLayout(signed(32), config.vector_lanes)),
                "take": In(1),
                "ends_row": In(1),
                "buffer": Out(buffer_read_port(config.bus)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, new = self._config, self.job
        word = 2 * config.vector_lanes
        m.submodules.reader = reader = BufferReader(
            config.bus, lanes=word, tag=0, depth=self._depth
        )
        m.submodules.walk = walk = CompactLoops(
            levels=2,
            count_bits=max(len(new.length) + 1, len(new.rows)),
            tracks=1,
            shape=config.offset_bits,
            tag=0,
        )
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))

        job = Signal.like(new, reset_less=True)
        words = Signal.like(walk.i.p.counts[0], reset_less=True)
        tail = Signal(range(word), reset_less=True)  # The last byte of a row's last word.
        final = named(m, in_bytes(Mux(new.repeats, 1, new.length), new.stored) - 1, "final")
        with m.If(self.start):
            m.d.sync += [job.eq(new), words.eq((final >> exact_log2(word)) + 1), tail.eq(final)]
            m.d.sync += walk.i.valid.eq(new.stored != Stored.NUMBER.value)
        with m.Elif(fires(walk.i)):
            m.d.sync += walk.i.valid.eq(0)
        track = job.value[: config.size_bits], [word, job.step]
        m.d.comb += [
            walk.describe(counts=[words, job.rows], tracks=[track]),
            reader.i.valid.eq(walk.o.valid),
            reader.i.p.address.eq(walk.o.p.at[0]),
            reader.i.p.stop.eq(Mux(walk.o.p.last[0], tail + 1, word)),
            walk.o.ready.eq(reader.i.ready),
        ]

        place = Signal(2)  # In quarters of the word, as is the stride.
        stride = Mux(job.repeats, 0, in_bytes(Mux(self.half, 1, 2), job.stored))
        moved = named(m, place + stride, "moved")
        is_number = job.stored == Stored.NUMBER.value
        with m.If(self.take):
            m.d.sync += place.eq(Mux(self.ends_row, 0, moved))
        m.d.comb += [
            self.valid.eq(reader.o.valid | is_number),
            reader.o.ready.eq(self.take & (self.ends_row | moved[2])),
        ]
        self._widen(m, job, Cat(reader.o.p.data), place)
        return m

    def _widen(self, m: Module, job: data.View, word: Value, place: Value) -> None:
        lanes = self._config.vector_lanes
        rest = named(m, choose(place, [word[len(word) // 4 * n :] for n in range(4)]), "rest")
        own = []
        for lane in range(lanes):
            stored = [
                job.value,
                rest.word_select(lane, 8).as_signed(),
                rest.word_select(lane, 16).as_signed(),
                word.word_select(lane % (lanes // 2), 32).as_signed(),
            ]
            own.append(named(m, choose(job.stored, stored), f"value{lane}"))
            m.d.comb += self.values[lane].eq(Mux(job.repeats, own[0], own[lane]))
