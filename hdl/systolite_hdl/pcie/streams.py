"""The hard block's four streams, and the descriptors that start their packets.

They are as AMD's product guide PG213 has them for 64, 128 and 256 bits, with payloads aligned to
dwords and no straddling. A *dword* is 32 bits. The streams are named for who started the exchange::

    cq  completer request      the host reads or writes a register
    cc  completer completion   the register's value
    rq  requester request      the core reads or writes the host's memory
    rc  requester completion   what it read
"""

from typing import Protocol

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import buffered, choose, fires, new_stream
from ..lib.types import Port

BUS_BYTES = (8, 16, 32)
USER_BITS = {"cq": 88, "cc": 33, "rq": 62, "rc": 75}
DISCONTINUE = {"cq": 41, "rc": 42}
"""The bit of ``tuser`` by which the block takes back a packet that it found damaged."""

READ, WRITE, MESSAGE = 0, 1, 12
"""Kinds of request. Those from ``MESSAGE`` up are all messages."""
SUCCESS, UNSUPPORTED, ABORTED = 0, 1, 4
"""A completion's status."""
UNKNOWN_TAG = 6
"""The error code of a completion that answers no request."""

REQUEST = data.StructLayout(
    {"address": 64, "dwords": 11, "kind": 4, "poisoned": 1, "requester": 16}
    | {"tag": 8, "function": 8, "other": 9, "traffic_class": 3, "attributes": 3, "spare": 1}
)
"""On ``cq`` and ``rq``. The address's two low bits are its type, which is 0 unless translated."""
COMPLETION = data.StructLayout(
    {"address": 12, "error": 4, "bytes_left": 13, "locked": 1, "ends_request": 1, "spare": 1}
    | {"dwords": 11, "status": 3, "poisoned": 1, "unused": 1, "requester": 16}
    | {"tag": 8, "function": 8, "other": 9, "traffic_class": 3, "attributes": 3, "last_spare": 1}
)
"""On ``cc`` and ``rc``. The block sets ``error`` and ``ends_request``."""
ENABLES = {"first_enables": 4, "last_enables": 4}
"""The bytes that count in a request's first dword, and in its last if it has several."""
HEAD = data.StructLayout({"request": REQUEST, **ENABLES, "reports": 1})
"""What starts a packet on ``rq``. With ``reports``, the block says when it has been sent."""

PIECE_WORDS = 16
"""The most words in one request."""


class Axis(Port, Protocol):
    tdata: Signal
    tkeep: Signal
    tlast: Signal
    tuser: Signal
    tvalid: Signal
    tready: Signal


def axis(name: str, bus_bytes: int) -> wiring.Signature:
    """From the sender's side. ``tkeep`` has a bit for each dword."""
    forward = {"tdata": 8 * bus_bytes, "tkeep": bus_bytes // 4, "tlast": 1}
    forward |= {"tuser": USER_BITS[name], "tvalid": 1}
    return wiring.Signature({key: Out(bits) for key, bits in forward.items()} | {"tready": In(1)})


def piece_mask(size_code: Value, bus_bytes: int) -> Value:
    """The bits of a word's address that one request may run through, within the host's limit.

    That limit is 128 bytes, doubled ``size_code`` times.
    """
    sizes = [min((128 << code) // bus_bytes, PIECE_WORDS) for code in range(1 << len(size_code))]
    return choose(size_code, [size - 1 for size in sizes])


def kept(dwords: Value, lanes: int) -> Value:
    """``tkeep``, for a packet with so many dwords still to go."""
    return Cat(dwords > lane for lane in range(lanes))


class RequestSender(wiring.Component):
    """Makes packets on ``rq``: each head's descriptor, and for a write its dwords from ``words``.

    The block wants no pause within a packet, so a write's words must be there before its head.
    At 256 bits the descriptor takes half a beat, and every word is then sent in two halves.
    """

    heads: stream.Interface
    words: stream.Interface
    rq: Axis

    def __init__(self, bus_bytes: int) -> None:
        self._lanes = bus_bytes // 4
        ports = {"heads": In(stream.Signature(HEAD)), "words": In(stream.Signature(8 * bus_bytes))}
        super().__init__(ports | {"rq": Out(axis("rq", bus_bytes))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes, head, word = self._lanes, self.heads.p, self.words.payload
        descriptor = head.request.as_value()
        own_beats, shared = divmod(len(descriptor) // 32, lanes)
        layout = {"data": len(word), "keep": lanes, "last": 1, **ENABLES, "reports": 1}
        beats = new_stream(data.StructLayout(layout), name="beat")

        sent = Signal(range(8 + PIECE_WORDS * lanes))  # In dwords, the descriptor's included.
        left = Signal.like(sent)
        rest = Signal(32 * shared, reset_less=True)  # Of the last word.
        is_descriptor = sent < own_beats * lanes
        needs_word = ~is_descriptor & (left > shared)
        m.d.comb += [
            left.eq(4 + Mux(head.request.kind == WRITE, head.request.dwords, 0) - sent),
            beats.valid.eq(self.heads.valid & (self.words.valid | ~needs_word)),
            beats.p.data.eq(Cat(Mux(sent == 0, descriptor, rest)[: len(rest)], word)),
            beats.p.keep.eq(kept(left, lanes)),
            beats.p.last.eq(left <= lanes),
            *(beats.p[name].eq(head[name]) for name in (*ENABLES, "reports")),
            self.words.ready.eq(fires(beats) & needs_word),
            self.heads.ready.eq(fires(beats) & beats.p.last),
        ]
        with m.If(is_descriptor):
            m.d.comb += beats.p.data.eq(Mux(sent == 0, descriptor, descriptor[len(word) :]))
        with m.If(fires(beats)):
            m.d.sync += sent.eq(Mux(beats.p.last, 0, sent + lanes))
            m.d.sync += rest.eq(word[len(word) - len(rest) :])

        out = buffered(m, beats, name="out")
        known = Cat(bit.replicate(32) for bit in out.p.keep)
        m.d.comb += [
            self.rq.tdata.eq(out.p.data & known),
            self.rq.tkeep.eq(out.p.keep),
            self.rq.tlast.eq(out.p.last),
            self.rq.tuser[:8].eq(Cat(out.p.first_enables, out.p.last_enables)),
            self.rq.tuser[24].eq(out.p.reports),  # The sequence number's low bit.
            self.rq.tvalid.eq(out.valid),
            out.ready.eq(self.rq.tready),
        ]
        return m
