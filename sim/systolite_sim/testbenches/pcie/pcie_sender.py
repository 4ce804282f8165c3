"""The sender of requests, against packets that cocotbext-pcie lays out."""

from cocotbext.pcie.core.tlp import TlpType
from cocotbext.pcie.xilinx.us.tlp import Tlp_us

from systolite_hdl.pcie.streams import PIECE_WORDS, READ, WRITE, RequestSender

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.channels import ChannelSink, packet
from ..kit.scoreboard import Payload
from ..kit.streams import Source

DESIGN = RequestSender
VARIANTS = {f"{8 * width}-bits": {"bus_bytes": width} for width in (8, 16, 32)}
SEQUENCE_AT = 24
"""The place in ``tuser`` of the number by which the block reports a packet."""


@testbench(cycles=3000, stalls=CROSSED[::2])
async def sends_each_head_with_its_words(bench: Bench) -> None:
    random, width = bench.random, bench.argument("bus_bytes")
    heads, words = Source[Payload](bench, "heads"), Source[bytes](bench, "words")
    rq = ChannelSink(bench, "rq_t")
    lengths = [*range(1, width // 2 + 2), PIECE_WORDS * width // 4]
    for kind, length in random.shuffled([(k, n) for k in (READ, WRITE) for n in lengths]):
        sent = Tlp_us()
        sent.fmt_type = TlpType.MEM_WRITE_64 if kind == WRITE else TlpType.MEM_READ_64
        sent.address, sent.length, sent.tag = random.bits(62) << 2, length, random.bits(8)
        if kind == WRITE:
            payload = random.octets(-(-4 * length // width), width)
            words.items.extend(word.tobytes() for word in payload)
            sent.set_data(payload.tobytes()[: 4 * length])
        request = {"address": sent.address, "dwords": length, "kind": kind, "tag": sent.tag}
        first, last, reports = random.bits(4), random.bits(4), random.chance()
        heads.items.append(
            {"request": request, "first_enables": first, "last_enables": last, "reports": reports}
        )
        user = first | last << 4 | reports << SEQUENCE_AT
        rq.transfers.extend(beat | {"user": user} for beat in packet(sent.pack_us_rq().data, width))
    await bench.finish()
