"""One chip's end of a link, which cuts packets into words for the wires and counts credits."""

import enum

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..lib.fifo import Fifo
from ..lib.pipeline import choose, fires
from ..spec.pod.network import Network


class Kind(enum.IntEnum):
    """What the word on the wires is."""

    DEAD = 0
    IDLE = 1
    HEADER = 2
    DATA = 3


def receive_packets(network: Network) -> int:
    """The size of a receive buffer: a packet, and all that can follow before its credit is back.

    That way round has the wire twice, the buffer's three cycles at most, and three registers.
    """
    way_round = 2 * network.link_latency + 6
    return 1 << ceil_log2(1 + -(-way_round // network.data_cycles))


def link_cycles(network: Network) -> int:
    """From ``i`` taking a packet to the far ``o`` offering it, the wire aside."""
    return 2 + Fifo.latency_at(receive_packets(network))


def patience(network: Network) -> int:
    """The cycles of silence that make a link dead. A live one is heard a wire after reset."""
    return network.link_latency + 16


class Link(wiring.Component):
    """Sends the packets of ``i`` to the ``o`` of the link at the far end of the wires::

        i ─► words ─────────────────► outgoing ═══► incoming ─► packets ─► buffer ─► o
               ▲                                                                 │
            credits ◄──────────────── incoming ◄═══ outgoing ◄───────────────────┘

        outgoing.kind:  IDLE  HEADER DATA DATA  DATA DATA  HEADER DATA DATA  IDLE
        the header:           7                 8          3

    A header that is one more than the last is left out, and there are no gaps between packets.
    ``i`` takes a packet as its last word goes. ``outgoing`` is a register.

    A credit is a place in the far buffer. A packet spends one as it starts, and the far end gives
    it back as the packet leaves ``o``. ``stalled`` says that a packet waits for one.

    ``dead`` is set for good after ``patience`` cycles of silence. Both ends must leave reset
    together, with nothing from before it still on the wires.
    """

    i: stream.Interface
    o: stream.Interface
    incoming: data.View
    outgoing: data.View
    stalled: Signal
    dead: Signal

    def __init__(self, network: Network) -> None:
        self._network = network
        self._header_bits = network.packet["data"].offset
        packets = stream.Signature(network.packet)
        super().__init__(
            {
                "i": In(packets),
                "o": Out(packets),
                "incoming": In(network.wires),
                "outgoing": Out(network.wires),
                "stalled": Out(1),
                "dead": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._send(m)
        self._receive(m)
        self._watch(m)
        return m

    def _send(self, m: Module) -> None:
        network, width = self._network, len(self.outgoing.data)
        header = Value.cast(self.i.payload)[: self._header_bits]
        words = [
            part[start : start + width]
            for part in (header, self.i.p.data)
            for start in range(0, len(part), width)
        ]
        credits = Signal(range(receive_packets(network) + 1), init=receive_packets(network))
        implied = Signal.like(header, name="implied", init=1)
        following = Signal(range(len(words)))  # The next word of a packet that has begun, or 0.
        word = Signal.like(following)
        starts, sends = Signal(), Signal()
        m.d.comb += [
            starts.eq(self.i.valid & (following == 0) & (credits != 0)),
            sends.eq(starts | (following != 0)),
            word.eq(Mux(starts & (header == implied), network.header_cycles, following)),
            self.i.ready.eq(sends & (word == len(words) - 1)),
            self.stalled.eq(self.i.valid & ~sends),
        ]
        m.d.sync += [
            credits.eq(credits + self.incoming.credit - starts),
            self.outgoing.kind.eq(Kind.IDLE),
        ]
        with m.If(starts):
            m.d.sync += implied.eq(header + 1)
        with m.If(sends):
            m.d.sync += [
                following.eq(Mux(self.i.ready, 0, word + 1)),
                self.outgoing.kind.eq(Mux(word < network.header_cycles, Kind.HEADER, Kind.DATA)),
                self.outgoing.data.eq(choose(word, words)),
            ]

    def _receive(self, m: Module) -> None:
        network, word = self._network, self.incoming.data
        m.submodules.buffer = buffer = Fifo(network.packet, depth=receive_packets(network))
        header = Signal(len(word) * network.header_cycles)
        body = Signal(len(word) * network.data_cycles, reset_less=True)
        received = Signal(range(max(network.data_cycles, 2)))  # Words of data.
        has_header = Signal()

        m.d.sync += buffer.i.valid.eq(0)
        with m.If(self.incoming.kind == Kind.HEADER):
            m.d.sync += [header.eq(Cat(header, word)[len(word) :]), has_header.eq(1)]
        with m.If(self.incoming.kind == Kind.DATA):
            ends = received == network.data_cycles - 1
            m.d.sync += [
                header.eq(header + ~has_header),
                has_header.eq(~ends),
                body.eq(Cat(body, word)[len(word) :]),
                received.eq(Mux(ends, 0, received + 1)),
                buffer.i.valid.eq(ends),
            ]
        m.d.comb += buffer.i.payload.eq(Cat(header[: self._header_bits], body))
        wiring.connect(m, buffer.o, wiring.flipped(self.o))
        m.d.sync += self.outgoing.credit.eq(fires(self.o))

    def _watch(self, m: Module) -> None:
        silence = Signal(range(patience(self._network)))
        with m.If(self.incoming.kind != Kind.DEAD):
            m.d.sync += silence.eq(0)
        with m.Elif(silence == patience(self._network) - 1):
            m.d.sync += self.dead.eq(1)
        with m.Else():
            m.d.sync += silence.eq(silence + 1)
