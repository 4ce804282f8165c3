"""The activation unit: from int32 sums back to int8 tensors in the unified buffer."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..common.pipeline import Pipeline, choose, fires
from ..common.unified_buffer import buffer_read_port, buffer_write_port
from ..config import Config
from ..encoding import layout, view
from ..isa import CHANNEL_ROWS, Activate, Add, Opcode
from .accumulators import result_vector
from .requantizer import SETTINGS, TABLE_WRITE, Requantizer
from .residual_add import ResidualAdd
from .tensor_walk import GROUP, tensor_walk


def wide_bytes(config: Config) -> int:
    """Bytes of int32 output that are stored each cycle."""
    return min(4 * config.lanes, config.cols)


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

    LATENCY = Requantizer.LATENCY + 1
    """Cycles from a vector's last slice to its write."""

    i: stream.Interface
    results: stream.Interface
    parameters: stream.Interface
    buffer: Any
    o: stream.Interface
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(layout(Add, config))),  # The longest of the three.
                "results": In(stream.Signature(result_vector(config.cols))),
                "parameters": In(stream.Signature(data.ArrayLayout(8, config.cols))),
                "buffer": Out(buffer_read_port(config)),
                "o": Out(buffer_write_port(config)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.residual_add = adder = ResidualAdd(config)
        wiring.connect(m, adder.buffer, wiring.flipped(self.buffer))
        points, final_channel = self._accept(m, adder)
        job = points.p.tag
        adding = job.opcode == Opcode.ADD

        # A step is one slice, or as much of a wide slice as the buffer takes in a cycle.
        lane_bits, wide_bits = exact_log2(config.lanes), exact_log2(wide_bytes(config))
        part_bits = lane_bits + 2 - wide_bits
        final_byte = Mux(job.wide, Cat(1, 1, final_channel), final_channel)
        step = Signal(range(4 * config.cols // wide_bytes(config)))
        index = Signal(range(config.cols // config.lanes))
        advance = Signal()
        stepping = Signal()
        finishing = Signal()
        stale = Signal(init=1)  # The next vector needs a new parameter record.
        asking = points.valid & ~stale & advance
        m.d.comb += [
            advance.eq(~self.o.valid | self.o.ready),
            index.eq(Mux(job.wide, step >> part_bits, step)),
            finishing.eq(step == Mux(job.wide, final_byte >> wide_bits, final_byte >> lane_bits)),
            stepping.eq(asking & Mux(adding, adder.o.valid, self.results.valid)),
            adder.o.ready.eq(asking & adding),
            self.results.ready.eq(asking & ~adding & finishing),
            points.ready.eq(stepping & finishing),
        ]
        with m.If(stepping):
            m.d.sync += step.eq(Mux(finishing, 0, step + 1))
        with m.If(points.ready):
            group_ends = points.p.last[:GROUP].all() & ~adding
            m.d.sync += stale.eq(points.p.last.all() | group_ends | job.each_vector)

        records = self._load_records(m, stale, wanted=points.valid)
        table_write = self._load_table(m)
        lanes = [Requantizer() for _ in range(config.lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            columns = range(number, config.cols, config.lanes)
            total = choose(index, [self.results.payload[col] for col in columns])
            m.d.comb += [
                lane.advance.eq(advance),
                lane.value.eq(Mux(adding, adder.o.payload[number], total)),
                lane.channel.eq(choose(index, [records[col] for col in columns])),
                lane.settings.eq(Cat(job[name] for name in SETTINGS.members)),
                lane.table_write.eq(table_write),
            ]

        wide_stop = Mux(finishing, final_byte[:wide_bits] + 1, wide_bytes(config))
        p = Pipeline(m, advance)
        p.stage(
            valid=stepping & (finishing | job.wide),
            stepping=stepping,
            step=step,
            wide=job.wide,
            address=points.p.at[0] + Mux(job.wide, step << wide_bits, 0),
            stop=Mux(job.wide, wide_stop, final_channel + 1),
            last=finishing & points.p.last.all(),
        )
        while p.depth < Requantizer.LATENCY:
            p.stage()
        self._gather(m, p, lanes, advance=advance, part_bits=part_bits)
        return m

    def _accept(self, m: Module, adder: ResidualAdd) -> tuple[stream.Interface, Signal]:
        """Starts the walk for ``activate``, or for ``add``, which lacks the former's flags."""
        config, opcode = self._config, self.i.p.opcode
        job = Signal(layout(Activate, config))
        m.d.comb += job.eq(view(Activate, config, Value.cast(self.i.payload)))
        with m.If(opcode == Opcode.ADD):
            m.d.comb += [job.round_once.eq(0), job.wide.eq(0), job.each_vector.eq(0)]
        group_step = Mux(job.wide, 4 * config.cols, config.cols)
        tracks = [(job.address, [job.inner_step, job.outer_step, group_step])]
        walk, final_channel = tensor_walk(m, config, job, tracks)
        with m.If(opcode != Opcode.LOAD_TABLE):
            m.d.comb += [walk.i.valid.eq(self.i.valid), self.i.ready.eq(walk.i.ready)]
        m.d.comb += [
            adder.i.valid.eq(fires(walk.i) & (opcode == Opcode.ADD)),
            adder.i.payload.eq(self.i.payload),
        ]
        return walk.o, final_channel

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

    def _load_table(self, m: Module) -> Any:
        """Writes every lane's table, a byte a cycle, once earlier instructions have drained."""
        write = Signal(TABLE_WRITE)
        index = Signal(8)
        in_flight = Signal(range(self.LATENCY + 2))
        m.d.sync += [in_flight.eq(in_flight + fires(self.i) - self.done), write.enable.eq(0)]
        column = index[: exact_log2(self._config.cols)]
        with m.If(self.i.valid & (self.i.p.opcode == Opcode.LOAD_TABLE) & (in_flight == 0)):
            m.d.comb += self.parameters.ready.eq(column.all())
            with m.If(self.parameters.valid):
                m.d.comb += [self.i.ready.eq(index.all()), self.done.eq(index.all())]
                m.d.sync += [
                    index.eq(index + 1),
                    write.enable.eq(1),
                    write.index.eq(index),
                    write.value.eq(choose(column, list(self.parameters.payload))),
                ]
        return write

    def _gather(
        self, m: Module, p: Pipeline, lanes: list[Requantizer], *, advance: Signal, part_bits: int
    ) -> None:
        """Collects a vector's slices into one write, which leaves the port free for DMA."""
        config = self._config
        gathered = Signal(8 * config.cols, reset_less=True)
        words = Cat(lane.word for lane in lanes)
        with m.If(advance & p.wide):
            m.d.sync += gathered.eq(words.word_select(p.step[:part_bits], 8 * wide_bytes(config)))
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
