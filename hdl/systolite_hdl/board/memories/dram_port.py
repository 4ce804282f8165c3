"""What stands between a DRAM controller and its two users: the core's bursts and the bridge."""

from typing import Protocol

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.bus.axi import Axi4, axi4
from systolite_hdl.lib.fifo import Fifo, has_room
from systolite_hdl.lib.pipeline import buffered, choose, fires, new_stream, registered
from systolite_hdl.lib.types import Port
from systolite_hdl.spec.bus import Bus

from ..parts import BYTE_BUS, ByteBus

READS, WRITES = 32, 16
"""Words in flight. So many cover the controller's latency."""


class Native(Port, Protocol):
    """LiteDRAM's own kind of port, which keeps the order of its commands.

    It takes ``writes`` when it needs them, and cannot wait. Nor can ``reads`` be stalled.
    """

    commands: stream.Interface
    writes: stream.Interface
    read_valid: Signal
    read_data: Signal


def native(*, words: int, word_bytes: int) -> wiring.Signature:
    command = data.StructLayout({"word": range(words), "write": 1})
    written = data.StructLayout({"data": 8 * word_bytes, "strobes": word_bytes})
    streams = {"commands": Out(stream.Signature(command)), "writes": Out(stream.Signature(written))}
    return wiring.Signature(streams | {"read_valid": In(1), "read_data": In(8 * word_bytes)})


class DramPort(wiring.Component):
    """Turns bursts into a command for each word, and gathers the bridge's bytes into words.

    Between bursts the bridge goes first, and then writes, so that the DRAM seldom turns round.
    Reads follow each other with no gap. A write is answered once its commands are in the queue,
    as nothing can overtake them. No AXI output depends on an AXI input in the same cycle.
    """

    axi: Axi4
    host: ByteBus
    dram: Native

    def __init__(self, bus: Bus, *, size: int) -> None:
        self._lanes, self._words = bus.bus_bytes, size // bus.bus_bytes
        dram = native(words=self._words, word_bytes=self._lanes)
        super().__init__({"axi": In(axi4(bus)), "host": In(BYTE_BUS), "dram": Out(dram)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi, dram = self.axi, self.dram
        m.submodules.writes = writes = Fifo(dram.writes.payload.shape(), depth=WRITES)
        m.submodules.words = words = Fifo(8 * self._lanes, depth=READS)
        m.submodules.owed = owed = Fifo(data.StructLayout({"last": 1, "host": 1}), depth=READS)
        commands = new_stream(dram.commands.payload.shape(), name="issued")
        wiring.connect(m, buffered(m, commands, name="command"), wiring.flipped(dram.commands))
        wiring.connect(m, writes.o, wiring.flipped(dram.writes))
        m.d.comb += [
            words.i.valid.eq(dram.read_valid),
            words.i.payload.eq(dram.read_data),
            words.o.ready.eq(axi.rready | owed.o.p.host),
            owed.o.ready.eq(fires(words.o)),
            axi.rvalid.eq(words.o.valid & ~owed.o.p.host),
            axi.rdata.eq(words.o.payload),
            axi.rlast.eq(owed.o.p.last),
            writes.i.valid.eq(commands.valid & commands.p.write),
            owed.i.valid.eq(commands.valid & ~commands.p.write),
        ]
        can_read = commands.ready & has_room(m, words, depth=READS, reserve=owed.i.valid)
        can_write = commands.ready & writes.i.ready
        reading, writing = self._bursts(m, "ar"), self._bursts(m, "aw")
        host = self._gather(m, arrived=words.o.valid & owed.o.p.host, word=words.o.payload)

        word = Signal(range(self._words), reset_less=True)
        left = Signal(8, reset_less=True)
        m.d.comb += [commands.p.word.eq(word), owed.i.p.last.eq(left == 0)]
        m.d.comb += writes.i.payload.eq(Cat(axi.wdata, axi.wstrb))
        with m.If(commands.valid):
            m.d.sync += [word.eq(word + 1), left.eq(left - 1)]
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)

        def begin(burst: stream.Interface, state: str) -> None:
            m.d.comb += burst.ready.eq(1)
            m.d.sync += [word.eq(burst.p.word), left.eq(burst.p.extra)]
            m.next = state

        with m.FSM():
            with m.State("IDLE"):
                with m.If(host.valid):
                    m.d.sync += word.eq(host.p.word)
                    m.next = "HOST"
                with m.Elif(writing.valid):
                    begin(writing, "WRITE")
                with m.Elif(reading.valid & ~axi.awvalid):
                    begin(reading, "READ")

            with m.State("READ"), m.If(can_read):
                m.d.comb += commands.valid.eq(1)
                with m.If((left == 0) & reading.valid & ~writing.valid & ~host.valid):
                    begin(reading, "READ")
                with m.Elif(left == 0):
                    m.next = "IDLE"

            with m.State("WRITE"):
                m.d.comb += [axi.wready.eq(can_write & ~axi.bvalid), commands.p.write.eq(1)]
                m.d.comb += commands.valid.eq(axi.wready & axi.wvalid)
                with m.If(commands.valid & axi.wlast):
                    m.d.sync += axi.bvalid.eq(1)
                    m.next = "IDLE"

            with m.State("HOST"):
                m.d.comb += [
                    commands.valid.eq(Mux(host.p.write, can_write, can_read)),
                    commands.p.write.eq(host.p.write),
                    writes.i.payload.eq(Cat(host.p.data, host.p.strobes)),
                    owed.i.p.host.eq(1),
                    host.ready.eq(commands.valid),
                ]
                with m.If(host.ready):
                    m.next = "IDLE"
        return m

    def _bursts(self, m: Module, channel: str) -> stream.Interface:
        valid, ready, address, extra = (
            getattr(self.axi, channel + name) for name in ("valid", "ready", "addr", "len")
        )
        asked = new_stream(
            data.StructLayout({"word": range(self._words), "extra": 8}), name=f"{channel}_asked"
        )
        m.d.comb += [asked.valid.eq(valid), ready.eq(asked.ready), asked.p.extra.eq(extra)]
        m.d.comb += asked.p.word.eq(address >> exact_log2(self._lanes))
        return registered(m, asked, name=f"{channel}_burst")

    def _gather(self, m: Module, *, arrived: Signal, word: Signal) -> stream.Interface:
        """The bridge's accesses, a word at a time. One register holds the word either way."""
        host, lane_bits = self.host, exact_log2(self._lanes)
        fields = {"word": range(self._words), "write": 1, "data": len(word), "strobes": self._lanes}
        access = new_stream(data.StructLayout(fields), name="access")
        held = Signal(data.ArrayLayout(8, self._lanes), reset_less=True)
        strobes, awaited, holding = Signal(self._lanes), Signal(), Signal()
        lane = host.address[:lane_bits]
        ends = lane.all() | host.last
        m.d.comb += [
            access.p.data.eq(held),
            access.p.strobes.eq(strobes),
            host.read.eq(choose(lane, [held[n] for n in range(self._lanes)])),
            host.done.eq(host.valid & ~access.valid & (host.write | holding)),
        ]
        with m.If(fires(access)):
            m.d.sync += [access.valid.eq(0), strobes.eq(0)]
        with m.Elif(host.valid & ~access.valid):
            m.d.sync += [access.p.word.eq(host.address[lane_bits:]), access.p.write.eq(host.write)]
            with m.If(host.write):
                m.d.sync += [held[lane].eq(host.written), strobes.bit_select(lane, 1).eq(1)]
                m.d.sync += access.valid.eq(ends)
            with m.Elif(holding):
                m.d.sync += holding.eq(~ends)
            with m.Elif(~awaited):
                m.d.sync += [access.valid.eq(1), awaited.eq(1)]
        with m.If(arrived):
            m.d.sync += [held.eq(word), awaited.eq(0), holding.eq(1)]
        return access
