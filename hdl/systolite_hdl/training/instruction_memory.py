"""The instruction memory, and the fetch that reads it."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.bursts import ReadPort, read_port
from ..bus.fetcher import Fetcher
from ..lib.sram import Sram
from ..spec.training.config import TrainingConfig
from ..spec.training.encoding import BUNDLE_BYTES, bundle_layout

BYTE_BITS = exact_log2(BUNDLE_BYTES)


class InstructionMemory(wiring.Component):
    """Gives the bundles of the program from ``start`` to ``end``, from its first, one a cycle.

    It holds a window of the program, which streams in while its first bundles already run. If the
    next bundle lies outside, and the sequencer is ``starved``, the window moves to start there. So
    a program can have any length, and a loop that fits is fetched at most twice.

    ``jumps`` drops what is on offer, and ``target`` is offered two cycles later. ``overrun`` says
    that the sequencer is starved because the program has ended.
    """

    start: Signal
    end: Signal
    memory: ReadPort
    o: stream.Interface
    jumps: Signal
    target: Signal
    starved: Signal
    overrun: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        item = data.StructLayout({"bundle": bundle_layout(config), "number": 32})
        super().__init__(
            {
                "start": In(32),
                "end": In(32),
                "memory": Out(read_port(config.bus)),
                "o": Out(stream.Signature(item)),
                "jumps": In(1),
                "target": In(32),
                "starved": In(1),
                "overrun": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, size = self._config, self._config.instruction_bundles
        m.submodules.fetcher = fetcher = Fetcher(config.bus, row_bytes=BUNDLE_BYTES, rows=1)
        m.submodules.bundles = sram = Sram(width=bundle_layout(config).size, depth=size)
        wiring.connect(m, fetcher.memory, wiring.flipped(self.memory))

        pc = Signal(32)
        first, arrived, stop, total = (
            Signal(32 - BYTE_BITS, name=name) for name in ("first", "arrived", "stop", "total")
        )
        started = Signal()
        m.d.sync += started.eq(1)
        m.d.sync += total.eq(Mux(self.end > self.start, self.end - self.start >> BYTE_BITS, 0))

        with m.If(started & self.starved & ~self.o.valid & ~self.jumps):
            with m.If(pc >= total):
                m.d.comb += self.overrun.eq(1)
            with m.Elif(((pc < first) | (pc >= stop)) & (arrived == stop)):
                m.d.sync += [first.eq(pc), arrived.eq(pc), fetcher.i.valid.eq(1)]
                m.d.sync += stop.eq(Mux(pc + size < total, pc + size, total))
        with m.If(fetcher.i.valid & fetcher.i.ready):
            m.d.sync += fetcher.i.valid.eq(0)
        with m.If(fetcher.o.valid):
            m.d.sync += arrived.eq(arrived + 1)

        advances = ~self.o.valid | self.o.ready
        present = (pc >= first) & (pc < arrived)
        number = Signal.like(pc, reset_less=True)
        with m.If(advances):
            m.d.sync += [self.o.valid.eq(present), number.eq(pc), pc.eq(pc + present)]
        with m.If(self.jumps):
            m.d.sync += [self.o.valid.eq(0), pc.eq(self.target)]
        m.d.comb += [
            fetcher.i.p.address.eq(self.start[BYTE_BITS:] + first << BYTE_BITS),
            fetcher.i.p.length.eq(stop - first << BYTE_BITS),
            fetcher.o.ready.eq(1),
            sram.write.enable.eq(fetcher.o.valid),
            sram.write.address.eq(arrived),
            sram.write.data.eq(fetcher.o.p.data),
            sram.read.enable.eq(advances),
            sram.read.address.eq(pc),
            self.o.p.bundle.eq(sram.read.data),
            self.o.p.number.eq(number),
        ]
        return m
