"""The vector unit, wired up."""

from collections.abc import Sequence
from operator import or_

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port, buffer_write_port
from systolite_hdl.lib.pipeline import (
    Pipeline,
    buffered,
    choose,
    fires,
    named,
    new_stream,
    pairwise,
)
from systolite_hdl.lib.sram import share_tables
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout, view
from systolite_hdl.spec.form import Opcode
from systolite_hdl.spec.operands import TABLE_WORDS, Reduce, Stored
from systolite_hdl.spec.vector_isa import (
    SOURCES,
    LoadVectorTable,
    Source,
    Vector,
    field_names,
)

from .lane import SETTINGS, TAKEN_AT, VectorLane
from .reducer import Reducer
from .source import VectorSource, in_bytes, reads_ahead
from .walk import RowWalk


class VectorUnit(wiring.Component):
    """Runs ``vector`` and ``load_vector_table``, from the unified buffer and back to it.

    ::

                   ┌─► a ──────┐
                   ├─► b ──────┤            ┌────────────┐
        buffer ────┼─► factor ─┼─► lanes ───┤            ├─► o
        (in turns) ├─► shift ──┤            └─► reducer ─┘
                   └─► addend ─┘

    The lanes move on in each cycle in which no stage lacks its source's values. The unit holds one
    instruction at a time. That costs its latency each time, but most instructions read the
    results of the one before anyway, and no setting has to travel down the lanes.
    ``done`` pulses as an instruction's last byte is written.
    """

    RUNS = (Vector, LoadVectorTable)
    LATENCY = VectorSource.LATENCY + VectorLane.LATENCY + 1
    """Cycles from taking an instruction to its first write, without the reducer's."""

    i: stream.Interface
    buffer: BufferReadPort
    o: stream.Interface
    done: Signal
    moving: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(layout(Vector, config))),
                "buffer": Out(buffer_read_port(config.bus)),
                "o": Out(buffer_write_port(config.bus)),
                "done": Out(1),
                "moving": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        new, start = self._as_vector(m), fires(self.i)
        kept = ("opcode", "stored", "step", "length", "rows", "reduce", *SETTINGS.members)
        job = Signal(data.StructLayout({name: new[name].shape() for name in kept}), reset_less=True)
        busy = Signal()
        half = Signal()
        advance = Signal()
        m.d.comb += self.i.ready.eq(~busy)
        m.d.sync += busy.eq((busy | start) & ~self.done)

        with m.If(start):
            m.d.sync += [*(job[name].eq(new[name]) for name in kept), half.eq(self._has_int32(new))]
        steps, used = self._steps(m, job, half)
        step = steps.p

        sources = {name: VectorSource(config, depth=reads_ahead(name)) for name in SOURCES}
        for name, source in sources.items():
            m.submodules[name] = source
            fields = zip(Source._fields, field_names(name), strict=True)
            m.d.comb += [
                *(source.job[own].eq(new[theirs]) for own, theirs in fields),
                source.job.length.eq(new.length),
                source.job.rows.eq(new.rows),
                source.start.eq(start),
                source.half.eq(half),
            ]
        self._take_turns(m, [source.buffer for source in sources.values()])
        m.d.comb += [
            steps.ready.eq(advance & sources["a"].valid & sources["b"].valid),
            self.moving.eq(fires(steps)),
        ]

        lanes = [VectorLane() for _ in range(config.vector_lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            m.d.comb += [
                lane.advance.eq(advance),
                lane.i.eq(Cat(source.values[number] for source in sources.values())),
                lane.settings.eq(Cat(job[name] for name in SETTINGS.members)),
            ]
        loading = job.opcode == Opcode.LOAD_VECTOR_TABLE
        carried = {"used": used, "ends": step.last}
        p = Pipeline(m, advance, valid=self.moving & ~loading, **carried)
        lacking = []
        for name, source in sources.items():
            while p.depth < TAKEN_AT[name]:
                p.stage()
            is_due = p.valid if p.depth else self.moving
            m.d.comb += [source.take.eq(advance & is_due), source.ends_row.eq(p.ends[0])]
            lacking += [is_due & ~source.valid] if p.depth else []
        while p.depth < VectorLane.LATENCY:
            p.stage()

        results = self._results(m, job, p, [lane.o for lane in lanes], advance=advance)
        moves = Mux(loading, self.moving, fires(results))
        address = self._addresses(
            m, new, job, half, moves=moves, ends_row=loading | results.p.ends_row
        )
        loaded = self._load_table(
            m, lanes, loading, address, step.last.all(), sources["a"].values[0]
        )
        written = buffered(m, results, name="written")
        m.d.comb += [
            results.p.write.address.eq(address),
            # An idle unit's registers stand still.
            advance.eq(busy & results.ready & ~Cat(lacking).any()),
            self.o.valid.eq(written.valid),
            self.o.payload.eq(written.p.write),
            written.ready.eq(self.o.ready),
            self.done.eq(fires(written) & written.p.last | loaded),
        ]
        return m

    def _load_table(
        self,
        m: Module,
        lanes: list[VectorLane],
        loading: Value,
        at: Value,
        last: Value,
        word: Value,
    ) -> Value:
        """The words come as the rows of ``a``, and the results' address counts their places."""
        enable = Signal()
        place = Signal(range(TABLE_WORDS), reset_less=True)
        held = Signal(32, reset_less=True)
        loaded = Signal()
        m.d.sync += [
            enable.eq(self.moving & loading & (at < TABLE_WORDS)),
            loaded.eq(self.moving & loading & last),
        ]
        with m.If(loading):
            m.d.sync += [place.eq(at), held.eq(word)]
        for name, half in (("even", held[:16]), ("odd", held[16:])):
            readers = [getattr(lane, name) for lane in lanes]
            share_tables(m, name, readers, depth=TABLE_WORDS, write=(enable, place, half))
        return loaded

    def _as_vector(self, m: Module) -> data.View:
        """The offered instruction. A table's words become rows of one value."""
        new = Signal(layout(Vector, self._config))
        table = view(LoadVectorTable, self._config, Value.cast(self.i.payload))
        with m.If(table.opcode == Opcode.LOAD_VECTOR_TABLE):
            fixed = {"step": 1, "length": 1, "a_stored": Stored.INT32.value, "a_step": 4}
            taken = {"opcode": table.opcode, "address": table.first, "a": table.address}
            m.d.comb += [new[name].eq(value) for name, value in (fixed | taken).items()]
            m.d.comb += new.rows.eq(table.words)
        with m.Else():
            m.d.comb += new.eq(self.i.payload)
        return new

    @staticmethod
    def _has_int32(job: data.View) -> Value:
        """Whether a tensor that moves with every step has them."""
        moving = [(job.stored, job.reduce == Reduce.NONE.value)]
        moving += [(job[f"{name}_stored"], ~job[f"{name}_repeats"]) for name in SOURCES]
        return Cat((stored == Stored.INT32.value) & moves for stored, moves in moving).any()

    def _steps(self, m: Module, job: data.View, half: Value) -> tuple[stream.Interface, Value]:
        """The steps of each row, and the lanes that each uses.

        They start a cycle after the sources, whose values take longer than that to come.
        """
        m.submodules.walk = walk = RowWalk(
            stride=self._config.vector_lanes,
            length_bits=len(job.length) + 1,
            row_bits=len(job.rows),
        )
        m.d.sync += walk.start.eq(fires(self.i))
        m.d.comb += [walk.length.eq(job.length << half), walk.rows.eq(job.rows)]
        return walk.o, walk.o.p.used >> half

    def _width(self, half: Value) -> Value:
        return Mux(half, self._config.vector_lanes // 2, self._config.vector_lanes)

    def _addresses(
        self,
        m: Module,
        new: data.View,
        job: data.View,
        half: Value,
        *,
        moves: Value,
        ends_row: Value,
    ) -> Value:
        """Where the next result goes."""
        address = Signal(self._config.offset_bits, reset_less=True)
        row = Signal.like(address)
        with m.If(fires(self.i)):
            m.d.sync += [address.eq(new.address), row.eq(new.address)]
        with m.Elif(moves & ends_row):
            m.d.sync += [address.eq(row + job.step), row.eq(row + job.step)]
        with m.Elif(moves):
            m.d.sync += address.eq(address + in_bytes(self._width(half), job.stored))
        return address

    def _take_turns(self, m: Module, ports: Sequence[BufferReadPort]) -> None:
        """Shares the read port. After a source has had it, those that follow it go first."""
        request = self.buffer.request
        asking = named(m, Cat(port.request.valid for port in ports), "asking")
        later = Signal.like(asking)
        turns = Signal.like(asking)
        for number, port in enumerate(ports):
            ahead = [later[k] | ~later[number] for k in range(number)]
            ahead += [later[k] & ~later[number] for k in range(number, len(ports))]
            m.d.comb += [
                turns[number].eq(asking[number] & ~(asking & Cat(ahead)).any()),
                port.request.ready.eq(turns[number] & request.ready),
                port.data.eq(self.buffer.data),
            ]

        def of_winner(values: Sequence[ValueLike]) -> Value:
            return pairwise([Mux(*each, 0) for each in zip(turns, values, strict=True)], or_)

        m.d.comb += request.valid.eq(asking.any())
        m.d.comb += request.payload.eq(of_winner([port.request.payload for port in ports]))
        with m.If(request.valid):
            # One that has to wait keeps its turn, so that the request stays as it is.
            from_winner = of_winner([-1 << number for number in range(len(ports))])
            m.d.sync += later.eq(from_winner << request.ready)

    def _results(
        self, m: Module, job: data.View, p: Pipeline, values: list[Signal], *, advance: Value
    ) -> stream.Interface:
        """Each write: a step's values, narrowed to their type, or one value for a whole row."""
        m.submodules.reducer = reducer = Reducer(lanes=len(values))
        results = new_stream(
            data.StructLayout({"write": self.o.payload.shape(), "ends_row": 1, "last": 1}),
            name="results",
        )
        write, reduces = results.p.write, job.reduce != Reduce.NONE.value
        narrowed = [Cat(value[:bits] for value in values) for bits in (8, 8, 16)]
        narrowed.append(Cat(values[: len(values) // 2]))
        m.d.comb += [
            reducer.advance.eq(advance & reduces),
            reducer.largest.eq(job.reduce == Reduce.LARGEST.value),
            reducer.valid.eq(p.valid),
            reducer.values.eq(Cat(values)),
            reducer.used.eq(p.used),
            reducer.ends_row.eq(p.ends[0]),
            results.valid.eq(p.valid & advance),
            results.p.last.eq(p.ends.all()),
            results.p.ends_row.eq(p.ends[0] | reduces),
            write.stop.eq(in_bytes(p.used, job.stored)),
            write.data.eq(choose(job.stored, narrowed)),
        ]
        rows_ending = Signal(reducer.latency)  # A bit for each of the reducer's stages.
        last_rows = Signal(reducer.latency, reset_less=True)
        with m.If(advance):
            m.d.sync += rows_ending.eq(Cat(p.valid & p.ends[0] & reduces, rows_ending))
            m.d.sync += last_rows.eq(Cat(p.ends[1], last_rows))
        with m.If(reduces):
            m.d.comb += [
                results.valid.eq(rows_ending[-1] & advance),
                results.p.last.eq(last_rows[-1]),
                write.stop.eq(in_bytes(Value.cast(1), job.stored)),
                write.data.eq(reducer.o),
            ]
        return results
