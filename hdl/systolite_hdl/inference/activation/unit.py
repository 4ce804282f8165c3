"""The activation unit: from int32 sums back to int8 tensors in the unified buffer."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port, buffer_write_port
from systolite_hdl.lib.pipeline import Pipeline, choose, fires, new_stream, registered
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout, view
from systolite_hdl.spec.isa import CHANNEL_ROWS, Activate, Add, Instruction, LoadTable, Opcode

from ..accumulators import result_vector
from .requantizer import TABLE_WRITE, Requantizer
from .residual_add import ResidualAdd
from .slices import part_bits, slices, wide_bytes


class Activation(wiring.Component):
    """Runs ``activate``, ``add`` and ``load_table``, in order.

    ::

        results ───────────────────┐
                                   ├─► a slice a cycle ─► requantisers ─► gather ─► o
        buffer ──► residual add ───┘                           ▲
        parameters ──► bias, multiplier and exponent; table ───┘

    A requantiser costs as much as a row of the array, and most layers finish a vector only every
    few cycles, so there are fewer lanes than columns. A vector passes through them in slices,
    skipping those with no channel in use. Loading a parameter record takes nine cycles.
    ``done`` pulses as an instruction's last byte is written.
    """

    RUNS: tuple[type[Instruction], ...] = (Activate, Add, LoadTable)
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
                "i": In(stream.Signature(layout(Add, config))),  # The longest of the three.
                "results": In(stream.Signature(result_vector(config.cols))),
                "parameters": In(stream.Signature(data.ArrayLayout(8, config.cols))),
                "buffer": Out(buffer_read_port(config.bus)),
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
        stale = Signal(init=1)  # The next vector needs a new parameter record.
        asking = steps.valid & ~stale & advance
        m.d.comb += [
            advance.eq(~self.o.valid | self.o.ready),
            stepping.eq(asking & Mux(step.adding, adder.o.valid, self.results.valid)),
            self.results.ready.eq(asking & step.takes_result),
            steps.ready.eq(stepping),
        ]
        with m.If(stepping):
            m.d.sync += stale.eq(step.ends_record)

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

        records = self._load_records(m, stale, wanted=steps.valid)
        table_write = self._load_table(m)
        lanes = [Requantizer() for _ in range(config.lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            columns = range(number, config.cols, config.lanes)
            total = choose(step.index, [self.results.payload[col] for col in columns])
            m.d.comb += [
                lane.advance.eq(advance),
                lane.value.eq(Mux(step.adding, adder.o.payload[number], total)),
                lane.channel.eq(choose(step.index, [records[col] for col in columns])),
                lane.settings.eq(step.settings),
                lane.table_write.eq(table_write),
            ]

        carried = {name: step[name] for name in ("step", "wide", "address", "stop", "last")}
        p = Pipeline(m, advance, valid=stepping & step.writes, stepping=stepping, **carried)
        while p.depth < Requantizer.LATENCY:
            p.stage()
        self._gather(m, p, lanes, advance=advance)
        return m

    def _accept(self, m: Module) -> tuple[stream.Interface, stream.Interface]:
        """Gives the steps of each ``activate`` and ``add``, and each ``add`` whole."""
        config, opcode = self._config, self.i.p.opcode
        jobs = new_stream(layout(Activate, config), name="job")
        adds = new_stream(layout(Add, config), name="new_add")
        m.d.comb += [
            jobs.payload.eq(view(Activate, config, Value.cast(self.i.payload))),
            adds.valid.eq(fires(jobs) & (opcode == Opcode.ADD)),
            adds.payload.eq(self.i.payload),
        ]
        with m.If(opcode == Opcode.ADD):  # It lacks these flags.
            m.d.comb += [jobs.p.round_once.eq(0), jobs.p.wide.eq(0), jobs.p.each_vector.eq(0)]
        with m.If((opcode != Opcode.LOAD_TABLE) & adds.ready):
            m.d.comb += [jobs.valid.eq(self.i.valid), self.i.ready.eq(jobs.ready)]
        return slices(m, config, jobs), registered(m, adds, name="add")

    def _load_records(self, m: Module, stale: Signal, *, wanted: Value) -> list[Signal]:
        """Shifts each column's record in, a byte a row."""
        records = [
            Signal(8 * CHANNEL_ROWS, name=f"record{col}", reset_less=True)
            for col in range(self._config.cols)
        ]
        row = Signal(range(CHANNEL_ROWS))
        with m.If(stale & wanted):
            m.d.comb += self.parameters.ready.eq(1)
            with m.If(self.parameters.valid):
                for record, byte in zip(records, self.parameters.payload, strict=True):
                    m.d.sync += record.eq(Cat(record[8:], byte))
                m.d.sync += row.eq(row + 1)
                with m.If(row == CHANNEL_ROWS - 1):
                    m.d.sync += [row.eq(0), stale.eq(0)]
        return records

    def _load_table(self, m: Module) -> data.View:
        """Writes every lane's table, a byte a cycle, once earlier instructions have drained."""
        write = Signal(TABLE_WRITE)
        index = Signal(8)
        in_flight = Signal(range(2 * self.LATENCY))  # More than the pipeline and its walk can hold.
        filling = Signal()
        m.d.sync += [in_flight.eq(in_flight + fires(self.i) - self.done), write.enable.eq(0)]
        column = index[: exact_log2(self._config.cols)]
        with m.If(self.i.valid & (self.i.p.opcode == Opcode.LOAD_TABLE) & (in_flight == 0)):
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
        words = Cat(lane.word for lane in lanes)
        with m.If(advance & p.wide):
            m.d.sync += gathered.eq(
                words.word_select(p.step[: part_bits(config)], 8 * wide_bytes(config))
            )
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
