"""The two halves of the DMA engine, which copy rows between memory and the unified buffer."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.fifo import Fifo
from ..lib.loops import loops_for
from ..lib.pipeline import buffered, fires, new_stream, registered
from ..spec.bus import Bus
from ..spec.encoding import layout
from ..spec.isa import ReadHostMemory, Transfer, WriteHostMemory
from .buffer_port import BufferReadPort, buffer_read_port, buffer_write_port
from .buffer_reader import buffer_reader
from .bursts import (
    Bursts,
    ReadPort,
    WritePort,
    burst,
    extra_beats,
    lane_mask,
    read_port,
    requests_to,
    write_port,
)


def _cut_into_bursts(
    m: Module, bus: Bus, jobs: stream.Interface, skew: Value
) -> tuple[stream.Interface, Value]:
    """Gives the transfers' bursts, and the buffer address that matches lane 0 of each one."""
    job = jobs.p
    m.submodules.rows = rows = loops_for(compact=bus.compact)(
        levels=1,
        count_bits=len(job.rows),
        tracks=2,
        shape=bus.memory_bits + 1,
        tag=len(job.length),
    )
    m.submodules.bursts = bursts = Bursts(bus, tag_bits=bus.offset_bits)
    tracks = [(job.memory, [job.memory_step]), (job.buffer, [job.buffer_step])]
    memory, buffer = rows.o.p.at
    m.d.comb += [
        rows.describe(counts=[job.rows], tracks=tracks),
        rows.i.p.tag.eq(job.length),
        rows.i.valid.eq(jobs.valid),
        jobs.ready.eq(rows.i.ready),
        bursts.i.valid.eq(rows.o.valid),
        bursts.i.p.address.eq(memory),
        bursts.i.p.length.eq(rows.o.p.tag),
        bursts.i.p.last.eq(rows.o.p.last),
        bursts.i.p.tag.eq(buffer - memory - skew),
        bursts.skew.eq(skew),
        rows.o.ready.eq(bursts.i.ready),
    ]
    lane_bits = exact_log2(bus.bus_bytes)
    return bursts.o, Cat(Const(0, lane_bits), bursts.o.p.address[lane_bits:]) + bursts.tag


class LoadDma(wiring.Component):
    """Runs ``read_host_memory``. ``done`` pulses as an instruction's last byte is written.

    The buffer takes any alignment, so each beat goes to it just as it came off the bus.
    """

    RUNS = (ReadHostMemory,)

    i: stream.Interface
    memory: ReadPort
    buffer: stream.Interface
    done: Signal

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        super().__init__(
            {
                "i": In(stream.Signature(layout(Transfer, bus))),
                "memory": Out(read_port(bus)),
                "buffer": Out(buffer_write_port(bus)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self._bus
        request, response = requests_to(m, bus, self.memory), self.memory.response
        bursts, address = _cut_into_bursts(m, bus, self.i, self.memory.skew)
        depth = bus.bursts_in_flight * (1 if bus.compact else 2)
        m.submodules.targets = targets = Fifo(bus.offset_bits, depth=depth)
        word = data.StructLayout({"write": self.buffer.payload.shape(), "last": 1})
        words = new_stream(word, name="arrived")
        written = words if bus.compact else buffered(m, words, name="word")
        write = words.p.write
        beat = Signal(range(self._bus.burst_beats))
        m.d.comb += [
            request.valid.eq(bursts.valid & targets.i.ready),
            request.payload.eq(bursts.payload),
            bursts.ready.eq(fires(request)),
            targets.i.valid.eq(fires(request)),
            targets.i.payload.eq(address),
            words.valid.eq(response.valid & targets.o.valid),
            write.address.eq(targets.o.payload + (beat << exact_log2(bus.bus_bytes))),
            write.start.eq(response.p.start),
            write.stop.eq(response.p.stop),
            write.data.eq(response.p.data),
            words.p.last.eq(response.p.last),
            response.ready.eq(words.ready & targets.o.valid),
            targets.o.ready.eq(fires(response) & response.p.ends_burst),
            self.buffer.valid.eq(written.valid),
            self.buffer.payload.eq(written.p.write),
            written.ready.eq(self.buffer.ready),
            self.done.eq(fires(written) & written.p.last),
        ]
        with m.If(fires(response)):
            m.d.sync += beat.eq(Mux(response.p.ends_burst, 0, beat + 1))
        return m


class StoreDma(wiring.Component):
    """Runs ``write_host_memory``. ``done`` pulses when memory has acknowledged all of it."""

    RUNS = (WriteHostMemory,)

    i: stream.Interface
    memory: WritePort
    buffer: BufferReadPort
    done: Signal

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        super().__init__(
            {
                "i": In(stream.Signature(layout(Transfer, bus))),
                "memory": Out(write_port(bus)),
                "buffer": Out(buffer_read_port(bus)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, lanes = self._bus, self._bus.bus_bytes
        lane_bits = exact_log2(lanes)
        bursts, address = _cut_into_bursts(m, bus, self.i, self.memory.skew)
        beats = range(bus.burst_beats)
        fields = {"burst": burst(bus), "address": bus.offset_bits, "extra": beats}
        cut = new_stream(data.StructLayout(fields), name="cut")
        current = cut if bus.compact else registered(m, cut, name="current")
        edges = range(lanes + 1)
        tag = data.StructLayout({"burst": burst(bus), "start": edges, "stop": edges})
        m.submodules.reader = reader = buffer_reader(bus, lanes=lanes, tag=tag)
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))

        beat = Signal(beats)
        final = beat == current.p.extra
        read = reader.i.p
        m.d.comb += [
            cut.valid.eq(bursts.valid),
            cut.p.burst.eq(bursts.payload),
            cut.p.address.eq(address),
            cut.p.extra.eq(extra_beats(bursts.p, lanes)),
            bursts.ready.eq(cut.ready),
            reader.i.valid.eq(current.valid),
            read.address.eq(current.p.address + (beat << lane_bits)),
            read.start.eq(Mux(beat == 0, current.p.burst.address[:lane_bits], 0)),
            read.stop.eq(Mux(final, current.p.burst.final[:lane_bits] + 1, lanes)),
            read.tag.burst.eq(current.p.burst),
            read.tag.start.eq(read.start),
            read.tag.stop.eq(read.stop),
            current.ready.eq(reader.i.ready & final),
        ]
        with m.If(fires(reader.i)):
            m.d.sync += beat.eq(Mux(final, 0, beat + 1))

        request = self.memory.request
        m.d.comb += [
            request.valid.eq(reader.o.valid),
            request.p.burst.eq(reader.o.p.tag.burst),
            request.p.strobes.eq(lane_mask(reader.o.p.tag.start, reader.o.p.tag.stop, lanes)),
            request.p.data.eq(reader.o.p.data),
            reader.o.ready.eq(request.ready),
            self.done.eq(self.memory.done),
        ]
        return m
