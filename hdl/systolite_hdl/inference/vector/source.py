"""One operand of the vector unit: reads a tensor's rows, and deals their values to the lanes."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port
from systolite_hdl.bus.buffer_reader import BufferReader
from systolite_hdl.lib.pipeline import choose, fires, named
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Stored

from .walk import RowWalk


def in_bytes(values: Value, stored: Value) -> Value:
    """The bytes that so many values of a tensor take."""
    return choose(stored, [values, values, values << 1, values << 2])


def reads_ahead(source: str) -> int:
    """Words in flight. The others seldom need one every cycle, so they save storage with fewer."""
    return BufferReader.DEPTH // {"a": 1, "shift": 4}.get(source, 2)


def _operand_fields(config: Config) -> dict[str, ShapeLike]:
    return {"value": signed(32), "stored": 2, "step": config.size_bits, "repeats": 1}


def source_layout(config: Config) -> data.StructLayout:
    """An operand's fields, and the instruction's own ``length`` and ``rows``."""
    shape = {"length": config.size_bits, "rows": config.count_bits}
    return data.StructLayout(_operand_fields(config) | shape)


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
            config.bus, lanes=word, tag=0, depth=self._depth, ready_is_slow=True
        )
        m.submodules.walk = walk = RowWalk(
            stride=word, length_bits=len(new.length) + 2, row_bits=len(new.rows)
        )
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))

        job = Signal(data.StructLayout(_operand_fields(config)), reset_less=True)
        is_number = Signal(reset_less=True)
        row = Signal(config.offset_bits, reset_less=True)
        address = Signal.like(row)
        first = new.value[: config.size_bits]
        with m.If(self.start):
            m.d.sync += [job.eq(new), is_number.eq(new.stored == Stored.NUMBER.value)]
            m.d.sync += [row.eq(first), address.eq(first)]
        with m.Elif(fires(walk.o) & walk.o.p.last[0]):
            m.d.sync += [row.eq(row + job.step), address.eq(row + job.step)]
        with m.Elif(fires(walk.o)):
            m.d.sync += address.eq(address + word)
        m.d.comb += [
            walk.start.eq(self.start & (new.stored != Stored.NUMBER.value)),
            walk.length.eq(in_bytes(Mux(new.repeats, 1, new.length), new.stored)),
            walk.rows.eq(new.rows),
            reader.i.valid.eq(walk.o.valid),
            reader.i.p.address.eq(address),
            reader.i.p.stop.eq(walk.o.p.used),
            walk.o.ready.eq(reader.i.ready),
        ]

        place = Signal(2)  # In quarters of the word, as is the stride.
        stride = Mux(job.repeats, 0, in_bytes(Mux(self.half, 1, 2), job.stored))
        moved = named(m, place + stride, "moved")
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
