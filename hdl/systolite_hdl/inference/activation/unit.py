"""The activation unit: from wide sums back to narrow tensors in the unified buffer."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port, buffer_write_port
from systolite_hdl.lib.pipeline import Pipeline, choose, delay, fires, new_stream, registered
from systolite_hdl.lib.sram import RowTable, share_tables
from systolite_hdl.queued.queue import longest_layout
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import view
from systolite_hdl.spec.isa import CHANNEL_ROWS, CHANNEL_ROWS_16, Opcode
from systolite_hdl.spec.operands import Unit

from ..accumulators import result_vector
from .joiner import Joiner, joined
from .record_chain import RecordChain
from .requantizer import TABLE_WRITE, Requantizer
from .requantizer16 import Requantizer16, lane_for
from .residual_add import ResidualAdd, add_lanes, add_layout
from .slices import job_layout, part_bits, slices, wide_bytes

_ADDS = (isa.Add, isa.AddRepeating, isa.Multiply)
"""What runs through :class:`ResidualAdd`."""


class Activation(wiring.Component):
    """Runs ``activate``, ``add``, their kin and ``load_table``, in order.

    ::

        results ─┬─────────────────┐
                 └─► joiner ───────┼─► a slice a cycle ─► requantisers ─► gather ─► o
        buffer ──► residual add ───┘                           ▲
        parameters ──► bias, multiplier and exponent; table ───┘

    A requantiser costs as much as a row of the array, and most layers finish a vector only every
    few cycles, so there are fewer lanes than columns. A vector passes through them in slices,
    skipping those with no channel in use. Loading a parameter record takes a cycle a row, and a
    table a cycle a byte.

    A core at ``full_rate`` has a lane for each column. Its next record shifts into a
    :class:`RecordChain` while the lanes use the last, and a table takes a cycle a row.

    Only a core with int16 has the joiner, through which the sums of an ``activate16`` come.
    ``done`` pulses as an instruction's last byte is written.
    """

    RUNS: tuple[type[isa.Instruction], ...] = (isa.Activate, isa.Activate16, *_ADDS, isa.LoadTable)
    LATENCY = Requantizer.LATENCY + 1
    """Cycles from a vector's last slice to its write."""

    i: stream.Interface
    results: stream.Interface
    parameters: stream.Interface
    buffer: BufferReadPort
    o: stream.Interface
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(longest_layout(Unit.ACTIVATION, config))),
                "results": In(stream.Signature(result_vector(config.cols))),
                "parameters": In(stream.Signature(data.ArrayLayout(8, config.cols))),
                "buffer": Out(buffer_read_port(config.bus, add_lanes(config))),
                "o": Out(buffer_write_port(config.bus)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.residual_add = adder = ResidualAdd(config)
        wiring.connect(m, adder.buffer, wiring.flipped(self.buffer))
        steps, adds = self._accept(m)
        step = steps.p
        advance = Signal()
        stepping = Signal()
        stale = Signal(init=1)  # The next vector needs a parameter record that is not here yet.
        opens = Signal(init=1) if config.full_rate else stale  # It is the first of its record.
        asking = steps.valid & ~stale & advance
        sums = self._join(m, steps) if config.int16_activations else self.results
        m.d.comb += [
            advance.eq(~self.o.valid | self.o.ready),
            stepping.eq(asking & Mux(step.adding, adder.o.valid, sums.valid)),
            sums.ready.eq(asking & step.takes_result),
            steps.ready.eq(stepping),
        ]
        with m.If(stepping):
            m.d.sync += opens.eq(step.ends_record)

        # An add starts once its record is here. Its sums then never wait, but for the buffer.
        started = Signal()
        due = steps.valid & step.adding & ~stale & ~started
        m.d.comb += [
            adder.i.valid.eq(adds.valid & due),
            adder.i.payload.eq(adds.payload),
            adds.ready.eq(adder.i.ready & due),
            adder.o.ready.eq(advance),
        ]
        m.d.sync += started.eq((started | fires(adds)) & ~(stepping & step.last))

        kind = lane_for(int16=config.int16_activations)
        lanes = [kind(full_rate=config.full_rate) for _ in range(config.lanes)]
        table_write = None
        if config.full_rate:
            m.submodules.record_chain = chain = RecordChain(cols=config.cols)
            records = self._prefetch_records(m, chain, steps, opens=opens, stale=stale)
            self._load_table_by_rows(m, chain.o, lanes)
            m.d.comb += [chain.take.eq(stepping & opens), *(n.opens.eq(opens) for n in lanes)]
        else:
            records = self._load_records(m, stale, steps)
            table_write = self._load_table(m)
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            columns = range(number, config.cols, config.lanes)
            total = choose(step.index, [sums.payload[col] for col in columns])
            if config.int16_activations and (
                pairs := range(2 * number, config.cols, 2 * config.lanes)
            ):
                low, high = (choose(step.index, [sums.p[c + n] for c in pairs]) for n in range(2))
                total = Mux(step.join_columns, joined(low, high), total)
            m.d.comb += [
                lane.advance.eq(advance),
                lane.value.eq(Mux(step.adding, adder.o.payload[number], total)),
                lane.channel.eq(choose(step.index, [records[col] for col in columns])),
                lane.settings.eq(step.settings),
            ]
            if table_write is not None and not config.int16_activations:
                m.d.comb += lane.table_write.eq(table_write)

        carried = {name: step[name] for name in ("step", "wide", "address", "stop", "last")}
        carried |= (
            {"short": step.short, "settings": step.settings} if config.int16_activations else {}
        )
        p = Pipeline(m, advance, valid=stepping & step.writes, stepping=stepping, **carried)
        if wide := [lane for lane in lanes if isinstance(lane, Requantizer16)]:
            while p.depth < Requantizer16.LATE:
                p.stage()
            m.d.comb += [lane.late_settings.eq(p.settings) for lane in wide]
        if wide and table_write is not None:
            write = table_write.enable, table_write.index, table_write.value
            share_tables(
                m, "table", [lane.table for lane in wide], depth=isa.TABLE_BYTES, write=write
            )
        while p.depth < Requantizer.LATENCY:
            p.stage()
        self._gather(m, p, lanes, advance=advance)
        return m

    def _accept(self, m: Module) -> tuple[stream.Interface, stream.Interface]:
        """Gives the steps of each instruction that makes a tensor, and each kind of add whole."""
        config, opcode = self._config, self.i.p.opcode
        jobs = new_stream(job_layout(config), name="job")
        adds = new_stream(add_layout(config), name="new_add")
        job = jobs.p

        def is_add() -> Value:
            if config.vector_unit:
                return Value.cast(opcode).matches(*(form.opcode.value for form in _ADDS))
            return opcode == Opcode.ADD

        def take_operands(form: type[isa.Instruction]) -> data.View:
            given = view(form, config, Value.cast(self.i.payload))
            m.d.comb += [job[name].eq(given[name]) for name, _ in given.shape()]
            return given

        if config.int16_activations:
            with m.If(opcode == Opcode.ACTIVATE16):
                given = take_operands(isa.Activate16)
                m.d.comb += [job.joining.eq(1), job.exact.eq(given.round_once)]
                m.d.comb += Cat(job.short, job.wide).eq(given.size)
            with m.Else():
                take_operands(isa.Activate)
        else:
            m.d.comb += job.eq(view(isa.Activate, config, Value.cast(self.i.payload)))
        m.d.comb += [adds.valid.eq(fires(jobs) & is_add()), adds.payload.eq(self.i.payload)]
        with m.If(is_add()):  # It lacks these flags.
            m.d.comb += [job.round_once.eq(0), job.wide.eq(0), job.each_vector.eq(0)]
            if config.vector_unit:
                product = view(isa.Multiply, config, Value.cast(self.i.payload))
                m.d.comb += [
                    job.opcode.eq(Opcode.ADD),
                    job.round_once.eq((opcode == Opcode.MULTIPLY) & product.round_once),
                ]
        with m.If((opcode != Opcode.LOAD_TABLE) & adds.ready):
            m.d.comb += [jobs.valid.eq(self.i.valid), self.i.ready.eq(jobs.ready)]
        return slices(m, config, jobs), registered(m, adds, name="add")

    def _join(self, m: Module, steps: stream.Interface) -> stream.Interface:
        """The sums for the step at hand: from the joiner, or else straight from the results."""
        m.submodules.joiner = joiner = Joiner(cols=self._config.cols)
        sums, step = new_stream(joiner.o.payload.shape(), name="sums"), steps.p
        m.d.comb += [
            joiner.i.valid.eq(self.results.valid),
            joiner.i.payload.eq(self.results.payload),
            # It works a vector ahead, but must leave the next instruction's sums alone.
            joiner.enable.eq(steps.valid & step.joining & ~(joiner.o.valid & step.last_vector)),
            joiner.pairs.eq(step.join_vectors),
            joiner.o.ready.eq(sums.ready),
            sums.valid.eq(Mux(step.joining, joiner.o.valid, self.results.valid)),
            self.results.ready.eq(Mux(step.joining, joiner.i.ready, sums.ready)),
        ]
        for total, *choices in zip(sums.p, joiner.o.p, self.results.p, strict=True):
            m.d.comb += total.eq(Mux(step.joining, *choices))
        return sums

    def _load_records(self, m: Module, stale: Signal, steps: stream.Interface) -> Sequence[Value]:
        """Shifts each column's record in, a byte a row, and gives each as a lane takes it."""
        config = self._config

        def registers(name: str, rows: int) -> list[Signal]:
            return [
                Signal(8 * rows, name=f"{name}{n}", reset_less=True) for n in range(config.cols)
            ]

        def shift_into(held: list[Signal]) -> None:
            for each, byte in zip(held, self.parameters.payload, strict=True):
                m.d.sync += each.eq(Cat(each[8:], byte))

        records = registers("record", CHANNEL_ROWS)
        bias_tops = registers("bias_top", CHANNEL_ROWS_16 - CHANNEL_ROWS)
        row, final_row = Signal(range(CHANNEL_ROWS_16), name="row"), CHANNEL_ROWS - 1
        with m.If(stale & steps.valid):
            m.d.comb += self.parameters.ready.eq(1)
            with m.If(self.parameters.valid):
                if config.int16_activations:
                    final_row = Mux(steps.p.joining, CHANNEL_ROWS_16 - 1, final_row)
                    with m.If(row < CHANNEL_ROWS):
                        shift_into(records)
                    shift_into(bias_tops)  # A short record leaves junk there, which is not used.
                else:
                    shift_into(records)
                m.d.sync += row.eq(row + 1)
                with m.If(row == final_row):
                    m.d.sync += [row.eq(0), stale.eq(0)]
        if not config.int16_activations:
            return records
        return [Cat(r[:32], top, r[32:]) for r, top in zip(records, bias_tops, strict=True)]

    def _prefetch_records(
        self, m: Module, chain: RecordChain, steps: stream.Interface, *, opens: Value, stale: Signal
    ) -> Sequence[Value]:
        """Gives each column's next record as a lane takes it, and drives ``stale``.

        The last two rows of a long record wait until its instruction is at hand.
        """
        wiring.connect(m, wiring.flipped(self.parameters), chain.i)
        rows, is_here = [chain.rows[n] for n in range(CHANNEL_ROWS)], chain.full
        if self._config.int16_activations:
            tops = [Signal.like(rows[0], name=f"bias_top{n}", reset_less=True) for n in range(2)]
            arrived = Signal(len(tops))
            with m.If(opens & steps.valid & steps.p.joining & chain.full & ~arrived[0]):
                m.d.comb += self.parameters.ready.eq(1)
                with m.If(self.parameters.valid):
                    m.d.sync += [arrived.eq(Cat(arrived[1], 1)), tops[0].eq(tops[1])]
                    m.d.sync += tops[1].eq(self.parameters.payload)
            with m.If(chain.take):
                m.d.sync += arrived.eq(0)
            rows, is_here = rows[:4] + tops + rows[4:], Mux(steps.p.joining, arrived[0], is_here)
        m.d.comb += stale.eq(opens & ~is_here)
        return [Cat(row[col] for row in rows) for col in range(self._config.cols)]

    def _table_is_due(self, m: Module) -> Value:
        """Whether a ``load_table`` waits, and earlier instructions have drained."""
        in_flight = Signal(range(2 * self.LATENCY))  # More than the pipeline and its walk can hold.
        m.d.sync += in_flight.eq(in_flight + fires(self.i) - self.done)
        return self.i.valid & (self.i.p.opcode == Opcode.LOAD_TABLE) & (in_flight == 0)

    def _load_table_by_rows(
        self, m: Module, rows: stream.Interface, lanes: Sequence[Requantizer]
    ) -> None:
        """Gives each lane a table, and writes a row of them all in each cycle."""
        cols = self._config.cols
        index = Signal(range(isa.TABLE_BYTES // cols))
        filling = Signal()
        m.d.comb += rows.ready.eq(filling)
        with m.If(self._table_is_due(m)):
            m.d.sync += filling.eq(1)
        with m.If(fires(rows)):
            m.d.comb += [self.i.ready.eq(index.all()), self.done.eq(index.all())]
            m.d.sync += [filling.eq(~index.all()), index.eq(index + 1)]
        writing = delay(m, fires(rows), 1, name="writing", reset=True)
        place, row = delay(m, index, 1, name="place"), delay(m, rows.payload, 1, name="table_row")
        for number, lane in enumerate(lanes):
            table = RowTable(entries=isa.TABLE_BYTES, row_bytes=cols)
            m.submodules[f"table{number}"] = table
            wiring.connect(m, lane.table, table.read)
            write = table.write
            m.d.comb += [write.enable.eq(writing), write.address.eq(place), write.data.eq(row)]

    def _load_table(self, m: Module) -> data.View:
        """Writes every lane's table, a byte a cycle."""
        write = Signal(TABLE_WRITE)
        index = Signal(8)
        filling = Signal()
        is_due = self._table_is_due(m)
        m.d.sync += write.enable.eq(0)
        column = index[: exact_log2(self._config.cols)]
        with m.If(is_due):
            m.d.sync += filling.eq(1)
        with m.If(filling):
            m.d.comb += self.parameters.ready.eq(column.all())
            with m.If(self.parameters.valid):
                m.d.comb += [self.i.ready.eq(index.all()), self.done.eq(index.all())]
                m.d.sync += [
                    filling.eq(~index.all()),
                    index.eq(index + 1),
                    write.enable.eq(1),
                    write.index.eq(index),
                    write.value.eq(choose(column, list(self.parameters.payload))),
                ]
        return write

    def _gather(self, m: Module, p: Pipeline, lanes: list[Requantizer], *, advance: Signal) -> None:
        """Collects a vector's slices into one write, which leaves the port free for DMA."""
        config = self._config
        gathered = Signal(8 * config.cols, reset_less=True)

        def take_part(values: Value, size: int) -> None:
            part = p.step[: part_bits(config, size)]
            m.d.sync += gathered.eq(values.word_select(part, 8 * wide_bytes(config, size)))

        with m.If(advance & p.wide):
            take_part(Cat(lane.word for lane in lanes), 4)
        if shorts := [lane.short for lane in lanes if isinstance(lane, Requantizer16)]:
            with m.Elif(advance & p.short):
                take_part(Cat(shorts), 2)
        with m.Elif(advance & p.stepping):
            for index in range(config.cols // config.lanes):
                with m.If(p.step == index):
                    place = gathered.word_select(index, 8 * config.lanes)
                    m.d.sync += place.eq(Cat(lane.byte for lane in lanes))
        p.stage()
        m.d.comb += [
            self.o.valid.eq(p.valid),
            self.o.p.address.eq(p.address),
            self.o.p.stop.eq(p.stop),
            self.o.p.data.eq(gathered),
        ]
        with m.If(fires(self.o) & p.last):
            m.d.comb += self.done.eq(1)
