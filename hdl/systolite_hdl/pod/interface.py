"""The network interface, which makes packets of a core's remote DMA and lands those of others."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.buffer_port import buffer_write_port
from ..bus.bursts import WritePort, extra_beats, write_port
from ..lib.pipeline import fires, new_stream, piped
from ..spec.pod.config import PodConfig
from ..spec.training.isa import FLAGS

LANDED = data.StructLayout({"valid": 1, "flag": range(FLAGS)})


def route_layout(pod: PodConfig) -> data.StructLayout:
    """The top of a ``dma_out``'s address, and its flag."""
    fields = {name: shape for name, shape in pod.remote_layout.members.items() if name != "address"}
    return data.StructLayout(fields | {"flag": range(FLAGS)})


class NetworkInterface(wiring.Component):
    """Stands between the DMA engines and what they write to::

        store DMA ─► beats ─┬─► memory           load DMA ─► loaded ─┬─► vector memory
                  routes ─► └─► o, to the router       the router ─► i ┘

    Each ``dma_out`` comes with one of ``routes``. A remote one's beats become packets, one each. It
    waits for earlier writes to memory to be answered, so that ``beats.done`` pulses in order.
    Packets that come in go before DMA, as they hold up the network. ``landed`` follows a last one.
    """

    routes: stream.Interface
    beats: WritePort
    memory: WritePort
    o: stream.Interface
    loaded: stream.Interface
    i: stream.Interface
    vector_memory: stream.Interface
    landed: data.View

    def __init__(self, pod: PodConfig, *, core: int) -> None:
        self._pod, self._core = pod, core
        bus, packets = pod.core.bus, stream.Signature(pod.network.packet)
        super().__init__(
            {
                "routes": In(stream.Signature(route_layout(pod))),
                "beats": In(write_port(bus)),
                "memory": Out(write_port(bus)),
                "o": Out(packets),
                "loaded": In(buffer_write_port(bus)),
                "i": In(packets),
                "vector_memory": Out(buffer_write_port(bus)),
                "landed": Out(LANDED),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._send(m)
        self._receive(m)
        return m

    def _send(self, m: Module) -> None:
        bus, route, request = self._pod.core.bus, self.routes.p, self.beats.request
        burst, bits = request.p.burst, exact_log2(bus.bus_bytes)
        packets = new_stream(self.o.payload.shape(), name="packet")
        wiring.connect(m, piped(m, packets, name="sent"), wiring.flipped(self.o))
        beat = Signal(range(bus.burst_beats))
        unanswered = Signal(range(2 * bus.bursts_in_flight + 4))
        ends = beat == extra_beats(burst, bus.bus_bytes)
        sends, writes = route.remote & (unanswered == 0), ~route.remote
        tag = Signal(self._pod.tag)
        # The engine cuts bursts for a memory that starts `skew` past a boundary.
        place = (burst.address - self.memory.skew >> bits) + beat
        m.d.comb += [
            self.beats.skew.eq(self.memory.skew),
            tag.beat.eq(place),
            tag.first.eq(Mux(beat == 0, burst.address[2:bits], 0)),
            tag.final.eq(Mux(ends, burst.final[2:bits], -1)),
            tag.flag.eq(route.flag),
            tag.last.eq(ends & burst.last),
            packets.valid.eq(request.valid & self.routes.valid & sends),
            packets.payload.eq(Cat(tag, route.dx, route.dy)),
            packets.p.core.eq(route.sibling ^ self._core),
            packets.p.data.eq(request.p.data),
            self.memory.request.valid.eq(request.valid & self.routes.valid & writes),
            self.memory.request.payload.eq(request.payload),
            request.ready.eq(fires(packets) | fires(self.memory.request)),
            self.routes.ready.eq(request.ready & tag.last),
        ]
        m.d.sync += [
            unanswered.eq(unanswered + (self.routes.ready & writes) - self.memory.done),
            self.beats.done.eq(self.memory.done | fires(packets) & tag.last),
        ]
        with m.If(request.ready):
            m.d.sync += beat.eq(Mux(ends, 0, beat + 1))

    def _receive(self, m: Module) -> None:
        awake = Signal()  # Between runs this block is held in reset, and must take nothing.
        arriving = new_stream(self.i.payload.shape(), name="arriving")
        packets, write = piped(m, arriving, name="arrived"), self.vector_memory
        tag = self._pod.tag(packets.p.tag)
        m.d.sync += [awake.eq(1), self.landed.eq(Cat(fires(packets) & tag.last, tag.flag))]
        m.d.comb += [
            arriving.valid.eq(self.i.valid & awake),
            arriving.payload.eq(self.i.payload),
            self.i.ready.eq(arriving.ready & awake),
            write.valid.eq(packets.valid | self.loaded.valid),
            write.payload.eq(self.loaded.payload),
            packets.ready.eq(write.ready),
            self.loaded.ready.eq(write.ready & ~packets.valid),
        ]
        with m.If(packets.valid):
            m.d.comb += [
                write.p.address.eq(tag.beat << exact_log2(self._pod.core.bus_bytes)),
                write.p.start.eq(tag.first << 2),
                write.p.stop.eq(tag.final + 1 << 2),
                write.p.data.eq(packets.p.data),
            ]
