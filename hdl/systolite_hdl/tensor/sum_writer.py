"""The unit that takes finished sums to memory."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.bursts import Bursts, WritePort, extra_beats, write_port
from ..lib.pipeline import fires
from ..spec.config import Config
from ..spec.encoding import layout
from ..spec.isa import WriteSums


class SumWriter(wiring.Component):
    """Runs ``write_sums``. ``done`` pulses when memory has acknowledged all of it.

    The sums skip the unified buffer, whose one read port data setup needs in every cycle.
    """

    i: stream.Interface
    sums: stream.Interface
    memory: WritePort
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(layout(WriteSums, config))),
                "sums": In(stream.Signature(8 * config.sums_bytes)),
                "memory": Out(write_port(config.bus)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, request = self._config, self.memory.request
        m.submodules.bursts = bursts = Bursts(config.bus)
        beat = Signal(range(config.burst_beats))
        part = Signal(exact_log2(config.sums_bytes // config.bus_bytes))
        m.d.comb += [
            bursts.i.valid.eq(self.i.valid),
            bursts.i.p.address.eq(self.i.p.memory),
            bursts.i.p.length.eq(self.i.p.length),
            bursts.i.p.last.eq(1),
            bursts.skew.eq(self.memory.skew),
            self.i.ready.eq(bursts.i.ready),
            request.valid.eq(bursts.o.valid & self.sums.valid),
            request.p.burst.eq(bursts.o.payload),
            request.p.data.eq(self.sums.p.word_select(part, 8 * config.bus_bytes)),
            request.p.strobes.eq(-1),
            self.done.eq(self.memory.done),
        ]
        with m.If(fires(request)):
            m.d.comb += self.sums.ready.eq(part.all())
            m.d.sync += [part.eq(part + 1), beat.eq(beat + 1)]
            with m.If(beat == extra_beats(bursts.o.p, config.bus_bytes)):
                m.d.comb += bursts.o.ready.eq(1)
                m.d.sync += beat.eq(0)
        return m
