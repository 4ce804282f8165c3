"""The core's writes to the host's memory."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.axi import SLAVE_ERROR, Axi4, axi4
from ..lib.fifo import Fifo
from ..lib.pipeline import choose
from ..spec.bus import Bus
from . import streams
from .streams import HEAD, PIECE_WORDS, piece_mask


class Writes(wiring.Component):
    """Gathers AXI beats into packets, each a head and its ``words``.

    A head has the packet's length, so it follows the words. A burst's strobes are one run of
    bytes, as the core's are. If that starts past a word's first dword, the word is moved down and
    is a packet of its own, so that no other has to be moved. A beat with no strobe is an empty
    write.

    The host never answers a write. A burst is answered when the block has ``sent`` its last
    packet, as no interrupt or register's value can then overtake it. While ``enabled`` is low, no
    packet is made and the answer is an error.
    """

    axi: Axi4
    heads: stream.Interface
    words: stream.Interface
    sent: Signal
    enabled: Signal
    size_code: Signal

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        super().__init__(
            {
                "axi": In(axi4(bus, channels="aw w b")),
                "heads": Out(stream.Signature(HEAD)),
                "words": Out(stream.Signature(8 * bus.bus_bytes)),
                "sent": In(1),
                "enabled": In(1),
                "size_code": In(2),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi, low = self.axi, exact_log2(self._bus.bus_bytes)
        m.submodules.word_fifo = words = Fifo(len(axi.wdata), depth=2 * PIECE_WORDS)
        m.submodules.head_fifo = heads = Fifo(HEAD, depth=2)
        wiring.connect(m, words.o, wiring.flipped(self.words))
        wiring.connect(m, heads.o, wiring.flipped(self.heads))

        in_burst = Signal()
        refused = Signal()
        address = Signal(len(axi.awaddr) - low, reset_less=True)  # In words.
        gathered = Signal(range(PIECE_WORDS))  # The open packet's words.
        first_enables = Signal(4, reset_less=True)
        enables = [axi.wstrb.word_select(lane, 4) for lane in range(len(axi.wstrb) // 4)]
        lowest, highest = self._ends(m, enables)
        mask = piece_mask(self.size_code, self._bus.bus_bytes)

        has_room = in_burst & words.i.ready & heads.i.ready
        breaks = (gathered != 0) & ~axi.wstrb[0]  # The open packet ends before this beat.
        closes = (
            axi.wlast | ~axi.wstrb[-1] | (lowest != 0) | ((address[: len(mask)] & mask) == mask)
        )
        taken = axi.wvalid & axi.wready
        head, request = heads.i.p, heads.i.p.request
        m.d.comb += [
            axi.awready.eq(~in_burst),
            axi.wready.eq(has_room & ~(axi.wvalid & breaks)),
            words.i.valid.eq(taken & ~refused),
            words.i.payload.eq(axi.wdata >> Cat(Const(0, 5), lowest)),
            heads.i.valid.eq(axi.wvalid & has_room & (breaks | closes) & ~refused),
            request.address.eq(Cat(Const(0, 2), Mux(breaks, 0, lowest), address - gathered)),
            request.dwords.eq((gathered << low - 2) + Mux(breaks, 0, highest - lowest + 1)),
            request.kind.eq(streams.WRITE),
            head.first_enables.eq(Mux(gathered, first_enables, choose(lowest, enables))),
            head.last_enables.eq(
                Mux(request.dwords == 1, 0, Mux(breaks, 0xF, choose(highest, enables)))
            ),
            head.reports.eq(axi.wlast & ~breaks),
        ]
        with m.If(~in_burst):
            m.d.sync += [in_burst.eq(axi.awvalid), address.eq(axi.awaddr[low:])]
            m.d.sync += refused.eq(~self.enabled)
        with m.Elif(taken):
            m.d.sync += [in_burst.eq(~axi.wlast), address.eq(address + 1)]
            m.d.sync += [gathered.eq(Mux(closes, 0, gathered + 1))]
            m.d.sync += first_enables.eq(head.first_enables)
        with m.Elif(axi.wvalid & has_room):
            m.d.sync += gathered.eq(0)
        self._answer(m, queued=taken & axi.wlast & ~refused, dropped=taken & axi.wlast & refused)
        return m

    @staticmethod
    def _ends(m: Module, enables: list[Value]) -> tuple[Signal, Signal]:
        """The first and the last dword with a strobe, or zeros."""
        lowest = Signal(range(len(enables)))
        highest = Signal.like(lowest)
        for end, lanes in ((lowest, reversed(range(len(enables)))), (highest, range(len(enables)))):
            for lane in lanes:
                with m.If(enables[lane].any()):
                    m.d.comb += end.eq(lane)
        return lowest, highest

    def _answer(self, m: Module, *, queued: Value, dropped: Value) -> None:
        """The block drops what it holds when the host turns bus mastering off."""
        axi = self.axi
        unsent = Signal(range(self._bus.bursts_in_flight + 2))
        due = Signal.like(unsent)
        failed = Signal()
        leaves = (unsent != 0) & (self.sent | ~self.enabled)
        m.d.sync += [
            unsent.eq(unsent + queued - leaves),
            due.eq(due + leaves + dropped - (axi.bvalid & axi.bready)),
            failed.eq(failed & axi.bvalid | dropped | leaves & ~self.sent),
        ]
        m.d.comb += [axi.bvalid.eq(due != 0), axi.bresp.eq(Mux(failed, SLAVE_ERROR, 0))]
