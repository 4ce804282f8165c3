"""The core's reads of the host's memory."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.axi import SLAVE_ERROR, Axi4, axi4
from ..lib.fifo import Fifo
from ..lib.pipeline import fires, new_stream, piped
from ..lib.sram import Sram
from ..spec.bus import Bus
from . import streams
from .streams import COMPLETION, DISCONTINUE, HEAD, PIECE_WORDS, Axis, axis, piece_mask

TAGS = 32
"""As many as every host allows."""
_PLACE = range(PIECE_WORDS)
_OWED = data.StructLayout({"tag": range(TAGS), "first": _PLACE, "final": _PLACE, "last": 1})


class Reads(wiring.Component):
    """Cuts each AXI burst into requests, and puts what comes back in order.

    A request has a tag, and each tag a slot of memory. The host may answer in any order and in
    several parts, and each part's address says where in its slot it goes::

        ar ─► cut ─┬─► heads                    rc ─► slots ─► r
                   └─► list of what is owed ────────────┘

    A request that the host refuses, or that may not be made as ``enabled`` is low, gives beats with
    an error. So does each that is open when nothing has come for ``patience`` cycles. Its tag then
    rests as long again, or until its answer does come, which must not be taken for another's.
    """

    axi: Axi4
    heads: stream.Interface
    rc: Axis
    enabled: Signal
    size_code: Signal

    def __init__(self, bus: Bus, *, patience: int) -> None:
        self._bytes, self._patience = bus.bus_bytes, patience
        self._low = exact_log2(bus.bus_bytes)
        super().__init__(
            {
                "axi": In(axi4(bus, channels="ar r")),
                "heads": Out(stream.Signature(HEAD)),
                "rc": In(axis("rc", bus.bus_bytes)),
                "enabled": In(1),
                "size_code": In(3),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.slots = slots = Sram(width=8 * self._bytes, depth=TAGS * PIECE_WORDS)
        m.submodules.owed = owed = Fifo(_OWED, depth=TAGS)
        # A bit for each tag.
        held = Signal(TAGS)  # Its slot has yet to be read out.
        is_open = Signal(TAGS)  # The host may still answer.
        overdue = Signal(TAGS)
        failed = Signal(TAGS)

        self._ask(m, owed.i, busy=held | is_open)
        reply, ended, damaged = self._receive(m, slots, is_open)
        self._deliver(m, owed.o, slots, settled=~is_open | overdue, failed=failed)

        def bit(tag: Value, when: Value) -> Value:
            return (when << tag[: exact_log2(TAGS)])[:TAGS]

        timer = Signal(range(self._patience + 1))
        expires = timer == self._patience
        m.d.sync += timer.eq(Mux(ended | expires | ~is_open.any(), 0, timer + 1))
        taken, late = bit(owed.i.p.tag, fires(owed.i)), Mux(expires, is_open, 0)
        closed = bit(reply.tag, ended & reply.ends_request) | (late & overdue)
        wrong = bit(reply.tag, ended & ((reply.error != 0) | damaged)) | late
        m.d.sync += [
            held.eq(held & ~bit(owed.o.p.tag, fires(owed.o)) | taken),
            is_open.eq(is_open & ~closed | Mux(self.enabled, taken, 0)),
            overdue.eq((overdue | late) & ~closed),
            failed.eq(failed & ~taken | wrong | Mux(self.enabled, 0, taken)),
        ]
        return m

    def _ask(self, m: Module, owed: stream.Interface, *, busy: Value) -> None:
        """A burst crosses no 4 KiB boundary, so only the low bits of its address move."""
        axi, request, low = self.axi, self.heads.p.request, self._low
        cutting = Signal()
        address = Signal(len(axi.araddr) - low, reset_less=True)  # In words, as is ``final``.
        word = address[: 12 - low]
        final = Signal(len(word), reset_less=True)
        tag = Signal(range(TAGS))
        mask = piece_mask(self.size_code, self._bytes)
        ends = (word | mask) == (final | mask)
        until = Mux(ends, final, word | mask)
        may = cutting & ~busy.bit_select(tag, 1) & owed.ready
        m.d.comb += [
            axi.arready.eq(~cutting),
            self.heads.valid.eq(may & self.enabled),
            request.address.eq(address << low),
            request.dwords.eq((until - word + 1)[: exact_log2(PIECE_WORDS) + 1] << low - 2),
            request.kind.eq(streams.READ),
            request.tag.eq(tag),
            self.heads.p.first_enables.eq(0xF),
            self.heads.p.last_enables.eq(0xF),
            owed.valid.eq(may & (self.heads.ready | ~self.enabled)),
            owed.p.tag.eq(tag),
            owed.p.first.eq(word),
            owed.p.final.eq(until),
            owed.p.last.eq(ends),
        ]
        with m.If(busy.bit_select(tag, 1)):
            m.d.sync += tag.eq(tag + 1)
        with m.If(~cutting):
            first = axi.araddr[low:]
            m.d.sync += [cutting.eq(axi.arvalid), address.eq(first), final.eq(first + axi.arlen)]
        with m.Elif(fires(owed)):
            m.d.sync += [cutting.eq(~ends), word.eq(until + 1), tag.eq(tag + 1)]

    def _receive(self, m: Module, slots: Sram, is_open: Value) -> tuple[data.View, Value, Value]:
        """Stores the words. Gives the descriptor, a pulse as a packet ends, and if it is damaged.

        A part starts and ends at whole words, so its descriptor moves them all alike.
        """
        rc, width = self.rc, 8 * self._bytes
        own_beats, shared = divmod(COMPLETION.size, width)
        reply = Signal(COMPLETION, reset_less=True)
        beat = Signal(range(own_beats + 2))
        rest = Signal(width - shared, reset_less=True)
        word = Signal(width, reset_less=True)
        arrived, ended, damaged = (
            Signal(name="arrived"),
            Signal(name="ended"),
            Signal(name="damaged"),
        )
        count = Signal(_PLACE)
        m.d.sync += [
            arrived.eq(rc.tvalid & (beat > own_beats)),
            ended.eq(rc.tvalid & rc.tlast),
            damaged.eq(rc.tuser[DISCONTINUE["rc"]]),
            count.eq(Mux(ended, 0, count + arrived)),
        ]
        with m.If(rc.tvalid):
            m.d.sync += [rest.eq(rc.tdata[shared:]), word.eq(Cat(rest, rc.tdata))]
            m.d.sync += beat.eq(Mux(rc.tlast, 0, beat + (beat <= own_beats)))
            for number in range(own_beats + 1):
                with m.If(beat == number):
                    m.d.sync += reply.as_value()[number * width :][:width].eq(rc.tdata)
        tag = reply.tag[: exact_log2(TAGS)]
        expected = (reply.tag < TAGS) & is_open.bit_select(tag, 1)
        expected &= reply.error != streams.UNKNOWN_TAG
        m.d.comb += [
            rc.tready.eq(1),
            slots.write.enable.eq(arrived & expected),
            slots.write.address.eq(Cat((reply.address[self._low :] + count)[: len(count)], tag)),
            slots.write.data.eq(word),
        ]
        return reply, ended & expected, damaged

    def _deliver(
        self, m: Module, owed: stream.Interface, slots: Sram, *, settled: Value, failed: Value
    ) -> None:
        axi, piece = self.axi, owed.p
        reads = new_stream(data.StructLayout({"last": 1, "failed": 1}), name="reading")
        count = Signal(_PLACE)
        place = (piece.first + count)[: len(count)]
        m.d.comb += [
            reads.valid.eq(owed.valid & settled.bit_select(piece.tag, 1)),
            reads.p.last.eq(piece.last & (place == piece.final)),
            reads.p.failed.eq(failed.bit_select(piece.tag, 1)),
            owed.ready.eq(fires(reads) & (place == piece.final)),
            slots.read.enable.eq(fires(reads)),
            slots.read.address.eq(Cat(place, piece.tag)),
        ]
        with m.If(fires(reads)):
            m.d.sync += count.eq(Mux(owed.ready, 0, count + 1))
        beats = piped(m, reads, name="beat")
        m.d.comb += [
            axi.rvalid.eq(beats.valid),
            axi.rdata.eq(slots.read.data),
            axi.rlast.eq(beats.p.last),
            axi.rresp.eq(Mux(beats.p.failed, SLAVE_ERROR, 0)),
            beats.ready.eq(axi.rready),
        ]
