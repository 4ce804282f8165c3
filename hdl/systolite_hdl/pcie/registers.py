"""The host's way to the core's registers."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..bus.axi import Axi4Lite, axi4_lite
from ..lib.pipeline import choose
from ..spec.registers import ADDRESS_BITS
from . import streams
from .streams import COMPLETION, DISCONTINUE, REQUEST, Axis, axis, kept

_LOWEST = [max((bits & -bits).bit_length() - 1, 0) for bits in range(16)]
_SPAN = [max(bits.bit_length() - _LOWEST[bits], 1) for bits in range(16)]
"""For each pattern of byte enables, its first byte, and the bytes that a completion counts."""


class Completer(wiring.Component):
    """Turns the host's accesses to the BAR into AXI4-Lite's, one at a time.

    An access is one dword, or part of one. A longer read is answered as aborted, and a longer
    write is dropped. Any other request that wants an answer is told that it is unsupported.
    """

    cq: Axis
    cc: Axis
    axi: Axi4Lite

    def __init__(self, bus_bytes: int) -> None:
        self._lanes = bus_bytes // 4
        ports = {"cq": In(axis("cq", bus_bytes)), "cc": Out(axis("cc", bus_bytes))}
        super().__init__(ports | {"axi": Out(axi4_lite(address_bits=ADDRESS_BITS))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        cq, cc, axi, lanes = self.cq, self.cc, self.axi, self._lanes
        start = Signal(REQUEST.size + 32, reset_less=True)  # The descriptor, and one dword.
        request, enables = REQUEST(start[: REQUEST.size]), Signal(8, reset_less=True)
        beats = -(-len(start) // len(cq.tdata))
        beat = Signal(range(beats + 1))
        reply = Signal(256)
        left = Signal(range(9))
        head = Signal(COMPLETION)
        is_read, is_short = request.kind == streams.READ, request.dwords == 1
        m.d.comb += [
            axi.awaddr.eq(Cat(Const(0, 2), request.address[2:])),
            axi.araddr.eq(axi.awaddr),
            axi.wdata.eq(start[REQUEST.size :]),
            axi.wstrb.eq(enables),
            axi.bready.eq(1),
            axi.rready.eq(1),
            head.address.eq(Cat(choose(enables[:4], _LOWEST), request.address[2:7])),
            head.bytes_left.eq(Mux(is_short, choose(enables[:4], _SPAN), request.dwords << 2)),
            head.dwords.eq(is_read & is_short),
            head.status.eq(
                Mux(is_read, Mux(is_short, streams.SUCCESS, streams.ABORTED), streams.UNSUPPORTED)
            ),
            *(
                head[name].eq(request[name])
                for name in ("requester", "tag", "function", "traffic_class", "attributes")
            ),
            cc.tdata.eq(reply),
            cc.tkeep.eq(kept(left, lanes)),
            cc.tlast.eq(left <= lanes),
        ]
        for channel in ("aw", "w", "ar"):
            with m.If(getattr(axi, f"{channel}ready")):
                m.d.sync += getattr(axi, f"{channel}valid").eq(0)

        with m.FSM():
            with m.State("RECEIVING"):
                m.d.comb += cq.tready.eq(1)
                with m.If(cq.tvalid):
                    m.d.sync += beat.eq(Mux(cq.tlast, 0, beat + (beat != beats)))
                    for number in range(beats):
                        with m.If(beat == number):
                            m.d.sync += start[number * len(cq.tdata) :][: len(cq.tdata)].eq(
                                cq.tdata
                            )
                    with m.If(beat == 0):
                        m.d.sync += enables.eq(cq.tuser)
                    with m.If(cq.tlast & ~cq.tuser[DISCONTINUE["cq"]]):
                        m.next = "DECIDING"
            with m.State("DECIDING"):
                with m.If(is_short & is_read):
                    m.d.sync += axi.arvalid.eq(1)
                    m.next = "ASKING"
                with m.Elif(is_short & (request.kind == streams.WRITE)):
                    m.d.sync += [axi.awvalid.eq(1), axi.wvalid.eq(1)]
                    m.next = "ASKING"
                with m.Elif((request.kind == streams.WRITE) | (request.kind >= streams.MESSAGE)):
                    m.next = "RECEIVING"
                with m.Else():  # A refusal also gives the block the request, for its error log.
                    m.d.sync += [reply.eq(Cat(head, enables, Const(0, 24), request)), left.eq(8)]
                    m.next = "ANSWERING"
            with m.State("ASKING"):
                with m.If(axi.bvalid):
                    m.next = "RECEIVING"
                with m.If(axi.rvalid):
                    m.d.sync += [reply.eq(Cat(head, axi.rdata)), left.eq(4)]
                    m.next = "ANSWERING"
            with m.State("ANSWERING"):
                m.d.comb += cc.tvalid.eq(1)
                with m.If(cc.tready):
                    m.d.sync += [reply.eq(reply >> len(cc.tdata)), left.eq(left - lanes)]
                    with m.If(cc.tlast):
                        m.next = "RECEIVING"
        return m
