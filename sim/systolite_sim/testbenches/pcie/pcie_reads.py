"""Reads of the host's memory, against a host that splits, reorders and spoils its answers."""

from dataclasses import dataclass, field

from cocotbext.pcie.core.tlp import CplStatus, TlpType
from cocotbext.pcie.xilinx.us.tlp import ErrorCode, Tlp_us

from systolite_hdl.bus.axi import SLAVE_ERROR
from systolite_hdl.pcie.reads import TAGS, Reads
from systolite_hdl.pcie.streams import HEAD, PIECE_WORDS, READ

from ..kit.bench import CROSSED_BRIEFLY, Agent, Bench, testbench
from ..kit.channels import ChannelSink, ChannelSource, packet
from ..kit.scoreboard import Payload
from ..kit.stimulus import small_config
from ..kit.streams import Sink

PATIENCE = 150
DESIGN = Reads
VARIANTS = {
    f"{8 * width}-bits": small_config(2, 2, bus_bytes=width, address_bits=64)
    | {"patience": PATIENCE}
    for width in (8, 16, 32)
}
DISCONTINUE = 1 << 42
BOUNDARY = 64
"""A host may cut a completion at any multiple of so many bytes."""
FATES = (*["good"] * 9, "refused", "poisoned", "damaged")


@dataclass
class Request:
    address: int
    data: bytes
    fate: str
    tag: int = 0
    parts: list[tuple[int, int]] = field(default_factory=list)
    """The spans of ``data`` that have yet to be sent."""


class Host(Agent):
    """Expects each burst's requests and beats, and answers the requests in any order."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._width = bench.config.bus_bytes
        self.bursts, self.beats = ChannelSource(bench, "axi_ar"), ChannelSink(bench, "axi_r")
        self.heads = Sink[Payload](bench, "heads", then=lambda _: self._asked())
        self.rc = ChannelSource(bench, "rc_t")
        self.open: list[Request] = []
        self.is_answering = True
        self._coming: list[Request] = []
        self.limit(0)
        bench.set(enabled=1)

    def limit(self, code: int) -> None:
        self.bench.set(size_code=code)
        self._most = min(128 << code, PIECE_WORDS * self._width)

    def read(self, words: int, *fates: str) -> None:
        """Each request meets one of those fates. One that is ``barred`` is never made."""
        random, width = self.bench.random, self._width
        address = random.bits(52) << 12 | width * random.between(0, 4096 // width - words)
        self.bursts.transfers.append({"addr": address, "len": words - 1})
        stop = address + words * width
        while address < stop:
            size, fate = (
                min(stop - address, self._most - address % self._most),
                random.choice(fates),
            )
            data = random.octets(size).tobytes()
            if fate != "barred":
                self._coming.append(Request(address, data, fate))
                request = {"address": address, "dwords": size // 4, "kind": READ}
                enables = {"first_enables": 0xF, "last_enables": 0xF}
                self.heads.items.append({"request": request, **enables, "reports": 0})
            for at in range(0, size, width):
                good = {"data": data[at : at + width], "resp": 0}
                beat = good if fate == "good" else {"resp": SLAVE_ERROR}
                self.beats.transfers.append(beat | {"last": address + at + width == stop})
            address += size

    def drive(self) -> None:
        random = self.bench.random
        due = [request for request in self.open if request.fate != "lost"]
        if not due or self.rc.transfers or not self.is_answering:
            return
        request = random.choice(due)
        if random.chance(0.1):
            self.stray(request.tag, ErrorCode.INVALID_TAG)
        elif random.chance(0.1):
            self.stray(request.tag + TAGS)
        else:
            self.answer(request)

    def answer(self, request: Request) -> None:
        """Sends its next part. If that is to be spoilt, it is the first."""
        start, stop = request.parts.pop(0)
        reply = self._reply(request.tag, request.address + start, request.data[start:stop])
        if request.fate == "refused":
            reply, request.parts = self._reply(request.tag, request.address, b""), []
            reply.status, reply.error_code = CplStatus.UR, ErrorCode.BAD_STATUS
        elif request.fate == "poisoned" and not start:
            reply.error_code = ErrorCode.POISONED
        reply.request_completed = not request.parts
        self._send(reply, last=DISCONTINUE * (request.fate == "damaged" and not start))
        if not request.parts:
            self.open.remove(request)

    def stray(self, tag: int, code: ErrorCode = ErrorCode.NORMAL_TERMINATION) -> None:
        """A completion that answers no open request, with junk for a whole slot."""
        junk = self.bench.random.octets(PIECE_WORDS * self._width).tobytes()
        reply = self._reply(tag, 0, junk)
        reply.error_code, reply.request_completed = code, True
        self._send(reply)

    @staticmethod
    def _reply(tag: int, address: int, data: bytes) -> Tlp_us:
        reply = Tlp_us()
        reply.fmt_type, reply.tag, reply.lower_address = TlpType.CPL_DATA, tag, address % 4096
        reply.set_data(data)
        return reply

    def _send(self, reply: Tlp_us, *, last: int = 0) -> None:
        self.rc.transfers.extend(packet(reply.pack_us_rc().data, self._width, last=last))

    def _asked(self) -> None:
        bench, request = self.bench, self._coming.pop(0)
        request.tag = HEAD.from_bits(bench.get("heads_payload")).request.tag
        if request.tag in (other.tag for other in self.open):
            bench.fail(f"the tag is {request.tag}, expected one that is not open")
        places = range(BOUNDARY - request.address % BOUNDARY, len(request.data), BOUNDARY)
        cuts = [at for at in places if bench.random.chance()]
        request.parts = list(zip([0, *cuts], [*cuts, len(request.data)], strict=True))
        self.open.append(request)


@testbench(cycles=12_000, stalls=CROSSED_BRIEFLY[::3])
async def cuts_bursts_and_sorts_their_answers(bench: Bench) -> None:
    host, random = Host(bench), bench.random
    for code in random.shuffled([0, 1, 2, 5]):
        host.limit(code)
        for most in random.shuffled([1, 2, 4, 8, 16, 16, 32, 64]):
            host.read(random.between(most // 2 + 1, most), *FATES)
        await bench.finish()


@testbench(cycles=3000)
async def fills_every_slot_and_keeps_each_until_it_is_read(bench: Bench) -> None:
    host = Host(bench)
    host.beats.pause("always")
    host.is_answering = False
    for _ in range(TAGS + 8):
        host.read(1, "good")
    await bench.tick(3 * TAGS)
    bench.check("the open requests", len(host.open), TAGS)
    tags, host.is_answering = [request.tag for request in host.open], True
    await bench.until(lambda: not host.open and not host.rc.transfers)
    for tag in tags[2:6]:  # These are closed, and wait to be read out.
        host.stray(tag)
    await bench.until(lambda: not host.rc.transfers)
    host.beats.pause("never")
    await bench.finish()


@testbench(cycles=1500, stalls=CROSSED_BRIEFLY[::3])
async def makes_no_request_while_it_is_disabled(bench: Bench) -> None:
    host = Host(bench)
    host.heads.pause("always")
    bench.set(enabled=0)
    for words in (1, 20, *[1] * TAGS):
        host.read(words, "barred")
    await bench.tick(PATIENCE // 2)
    bench.check("whether errors came at once", len(host.beats.transfers) < 21 + TAGS, True)
    await bench.finish()
    host.heads.pause("never")
    bench.set(enabled=1)
    host.read(20, "good")
    await bench.finish()


async def all_tags_serve(bench: Bench, host: Host, count: int) -> None:
    """Checks how many requests are open at once, and then answers them."""
    before, host.is_answering = len(host.open), False
    for _ in range(TAGS):
        host.read(1, "good")
    await bench.tick(2 * TAGS + 8)
    bench.check("the new requests", len(host.open) - before, count)
    host.is_answering = True
    await bench.finish()


@testbench(cycles=5000)
async def a_lost_request_fails_and_its_tag_rests(bench: Bench) -> None:
    host = Host(bench)
    for comes_late in (True, False):
        await bench.tick(PATIENCE // 2)  # The time before a request does not count.
        host.read(1, "lost")
        await bench.until(lambda: host.open)
        asked_at, [lost] = bench.cycle, host.open
        await bench.until(lambda: not host.beats.transfers)
        bench.check("the cycles until it failed", bench.cycle - asked_at, PATIENCE + 3)
        await all_tags_serve(bench, host, TAGS - 1)
        if comes_late:
            host.answer(lost)
            await bench.finish()
        else:
            await bench.tick(PATIENCE)
            host.open.clear()
        await all_tags_serve(bench, host, TAGS)
