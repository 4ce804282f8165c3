"""The way to the registers, against packets that cocotbext-pcie lays out."""

from cocotbext.pcie.core.tlp import CplStatus, TlpAttr, TlpTc, TlpType
from cocotbext.pcie.core.utils import PcieId
from cocotbext.pcie.xilinx.us.tlp import ReqType, Tlp_us

from systolite_hdl.pcie.registers import Completer
from systolite_hdl.spec.registers import ADDRESS_BITS

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.channels import ChannelSink, ChannelSource, packet

DESIGN = Completer
VARIANTS = {f"{8 * width}-bits": {"bus_bytes": width} for width in (8, 16, 32)}
DISCONTINUE = 1 << 41


class Accesses:
    """Sends requests, answers as the registers would, and expects each completion."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._width = bench, bench.argument("bus_bytes")
        self._cq, self._cc = ChannelSource(bench, "cq_t"), ChannelSink(bench, "cc_t")
        self._b, self._r = ChannelSource(bench, "axi_b"), ChannelSource(bench, "axi_r")
        self._aw, self._w = (ChannelSink(bench, f"axi_{n}", then=self._wrote) for n in ("aw", "w"))
        self._ar = ChannelSink(bench, "axi_ar", then=self._asked)
        self._values: list[int] = []
        self._halves = 0

    def read(self, enables: int) -> None:
        request = self._request(TlpType.MEM_READ_64, 1, enables)
        self._send(request)
        self._values.append(value := self._bench.random.bits(32))
        self._ar.transfers.append({"addr": request.address % 2**ADDRESS_BITS})
        reply = self._reply(request, CplStatus.SC)
        reply.set_data(value.to_bytes(4, "little"))
        self._cc.transfers.extend(packet(reply.pack_us_cc().data, self._width))

    def write(self, enables: int) -> None:
        self._send(request := self._request(TlpType.MEM_WRITE_64, 1, enables))
        self._aw.transfers.append({"addr": request.address % 2**ADDRESS_BITS})
        self._w.transfers.append({"data": bytes(request.data), "strb": enables})

    def long_read(self) -> None:
        request = self._request(TlpType.MEM_READ_64, self._bench.random.between(2, 40))
        self._send(request)
        self._refuse(request, self._reply(request, CplStatus.CA).pack_us_cc().data)

    def long_write(self) -> None:
        self._send(self._request(TlpType.MEM_WRITE_64, self._bench.random.between(2, 40)))

    def unsupported(self, kind: TlpType) -> None:
        self._send(request := self._request(kind, 1))
        self._refuse(request, [None, *self._reply(request, CplStatus.UR).pack_us_cc().data[1:]])

    def message(self, kind: ReqType) -> None:
        dwords = self._request(TlpType.MEM_READ_64, 1).pack_us_cq().data
        dwords[2] |= kind << 11
        self._cq.transfers.extend(packet(dwords, self._width))

    def damaged(self, kind: TlpType) -> None:
        self._send(self._request(kind, 1), last=DISCONTINUE)

    def _request(self, kind: TlpType, dwords: int, enables: int = 0xF) -> Tlp_us:
        random, request = self._bench.random, Tlp_us()
        request.fmt_type, request.length, request.address = kind, dwords, random.bits(62) << 2
        request.first_be, request.last_be = enables, 0xF * (dwords > 1)
        request.requester_id, request.tag = PcieId.from_int(random.bits(16)), random.bits(8)
        request.completer_id = PcieId(0, 0, random.bits(3))
        request.tc, request.attr = TlpTc(random.bits(3)), TlpAttr(random.bits(3))
        if request.has_data():
            request.set_data(random.octets(4 * dwords).tobytes())
        return request

    def _send(self, request: Tlp_us, *, last: int = 0) -> None:
        dwords, enables = request.pack_us_cq().data, request.first_be | request.last_be << 4
        self._cq.transfers.extend(packet(dwords, self._width, first=enables, last=last))

    @staticmethod
    def _reply(request: Tlp_us, status: CplStatus) -> Tlp_us:
        reply = Tlp_us(Tlp_us.create_completion_for_tlp(request, request.completer_id))
        reply.status, reply.byte_count = status, request.get_be_byte_count()
        first_byte = request.get_first_be_offset() if request.first_be else 0
        reply.lower_address = request.address + first_byte
        return reply

    def _refuse(self, request: Tlp_us, head: list[int] | list[int | None]) -> None:
        """The block wants the request back, for its error log."""
        logged = [request.first_be | request.last_be << 4, *request.pack_us_cq().data[:4]]
        self._cc.transfers.extend(packet([*head, *logged], self._width))

    def _wrote(self) -> None:
        self._check_alone()
        self._halves += 1
        if self._halves % 2 == 0:
            self._b.transfers.append({"resp": 0})

    def _asked(self) -> None:
        self._check_alone()
        self._r.transfers.append({"data": self._values.pop(0), "resp": 0})

    def _check_alone(self) -> None:
        self._bench.check("the open accesses", len(self._b.transfers) + len(self._r.transfers), 0)


@testbench(cycles=4000, stalls=CROSSED[::2])
async def serves_dwords_and_refuses_the_rest(bench: Bench) -> None:
    accesses = Accesses(bench)
    others = TlpType.IO_READ, TlpType.IO_WRITE, TlpType.FETCH_ADD_64
    jobs = [
        *((job, enables) for job in (accesses.read, accesses.write) for enables in range(16)),
        *[(accesses.long_read,), (accesses.long_write,)] * 3,
        *((accesses.unsupported, kind) for kind in others),
        *((accesses.message, kind) for kind in (ReqType.MSG, ReqType.MSG_VENDOR)),
        *((accesses.damaged, kind) for kind in (TlpType.MEM_READ_64, TlpType.MEM_WRITE_64)),
    ]
    for job, *arguments in bench.random.shuffled(jobs):
        job(*arguments)
    await bench.finish()
