"""Writes to the host's memory, against PCIe's rules for a packet and the bytes that must land."""

from collections import deque

from systolite_hdl.bus.axi import SLAVE_ERROR
from systolite_hdl.pcie.streams import HEAD, PIECE_WORDS, WRITE
from systolite_hdl.pcie.writes import Writes

from ..kit.bench import CROSSED, CROSSED_BRIEFLY, Agent, Bench, testbench
from ..kit.channels import ChannelSink, ChannelSource
from ..kit.stimulus import small_config
from ..kit.streams import Sink

DESIGN = Writes
VARIANTS = {
    f"{8 * width}-bits": small_config(2, 2, bus_bytes=width, address_bits=64)
    for width in (8, 16, 32)
}


class Kept(Sink[int]):
    """Keeps whatever comes."""

    def __init__(self, bench: Bench, name: str) -> None:
        super().__init__(bench, name)
        self.kept: deque[int] = deque()

    def take(self) -> int:
        self.kept.append(item := self.bench.get(self.payload))
        return item


class Card(Agent):
    """Starts bursts as the core does, and checks their packets. It reports them some time later."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._width = bench.config.bus_bytes
        self._aw, self._w = ChannelSource(bench, "axi_aw"), ChannelSource(bench, "axi_w")
        self.replies = ChannelSink(bench, "axi_b")
        self.heads, self.words = Kept(bench, "heads"), Kept(bench, "words")
        self._coming: deque[tuple[dict[int, int], int]] = deque()
        """Each burst's bytes that have yet to land, and the most packets that it may take."""
        self._packets = self.unsent = 0
        self.is_sending = True
        self.limit(0)
        bench.set(enabled=1)

    def limit(self, code: int) -> None:
        self.bench.set(size_code=code)
        self._most = min(128 << code, PIECE_WORDS * self._width)

    async def write(self, length: int, *, empty: int = 0, refused: bool = False) -> None:
        """A run of bytes. ``empty`` beats with no strobe follow, as when the core is stopped."""
        bench, width = self.bench, self._width
        await bench.until(lambda: self._open() <= bench.config.bus.bursts_in_flight)
        start = bench.random.bits(52) << 12 | bench.random.between(0, 4096 - length - empty * width)
        start -= start % width * bench.random.chance()
        run = range(start, start + length)
        beats = range(start - start % width, run.stop + empty * width, width)
        values = {beats.start + n: int(x) for n, x in enumerate(bench.random.octets(4096))}
        self._aw.transfers.append({"addr": beats.start, "len": len(beats) - 1})
        for beat in beats:
            places = range(beat, beat + width)
            strobes = sum(1 << n for n, at in enumerate(places) if at in run)
            data = [values[at] for at in places]
            self._w.transfers.append({"data": data, "strb": strobes, "last": beat == beats[-1]})
        if refused:
            self.replies.transfers.append({"resp": SLAVE_ERROR})
        else:
            pieces = len({at // self._most for at in run}) + (start % width >= 4)
            self._coming.append(({at: values[at] for at in run}, pieces + empty))

    def drive(self) -> None:
        sent = self.is_sending and self.unsent and self.bench.random.chance(0.1)
        self.bench.set(sent=sent)
        if sent:
            self.unsent -= 1
            self.replies.transfers.append({"resp": 0})

    def sample(self) -> None:
        if self.heads.kept:
            dwords = HEAD.from_bits(self.heads.kept[0]).request.dwords
            if (count := -(-4 * dwords // self._width)) <= len(self.words.kept):
                words = (self.words.kept.popleft() for _ in range(count))
                payload = b"".join(word.to_bytes(self._width, "little") for word in words)
                self._land(self.heads.kept.popleft(), payload)

    def unfinished(self) -> str | None:
        is_owed = self._coming or self.words.kept or (self.unsent and self.is_sending)
        return "a burst has yet to be sent" if is_owed else None

    def _open(self) -> int:
        return len(self._coming) + self.unsent + len(self.replies.transfers)

    def _land(self, bits: int, payload: bytes) -> None:
        bench, head = self.bench, HEAD.from_bits(bits)
        request, first, last = head.request, head.first_enables, head.last_enables
        if not self._coming:
            bench.fail("heads_valid is 1, expected 0 as every burst has been sent")
        bench.check("the kind", request.kind, WRITE)
        if request.address % 4 or not 0 < 4 * request.dwords <= self._most:
            bench.fail(f"a packet has {request.dwords} dwords at {request.address:#x}")
        if not (first and last if request.dwords > 1 else not last):
            bench.fail(f"{request.dwords} dwords have enables {first:04b} and {last:04b}")
        enables = [first, *[0xF] * (request.dwords - 2), last][: request.dwords]
        wanted, most = self._coming[0]
        for n in range(4 * request.dwords):
            if enables[n // 4] >> n % 4 & 1:
                at = request.address + n
                bench.check(f"memory[{at:#x}]", payload[n], wanted.pop(at, "no write"))
        self._packets += 1
        if head.reports:
            bench.check("the bytes after a burst's last packet", len(wanted), 0)
            if self._packets > most:
                bench.fail(f"a burst took {self._packets} packets, expected {most} at most")
            self._coming.popleft()
            self._packets, self.unsent = 0, self.unsent + 1


@testbench(cycles=12_000, stalls=CROSSED[::4])
async def gathers_beats_into_packets(bench: Bench) -> None:
    card, random = Card(bench), bench.random
    for code in random.shuffled(range(4)):
        card.limit(code)
        for words in random.shuffled([1, 1, 1, 2, 3, 8, 20, 40]):
            length = random.between(1, words * bench.config.bus_bytes)
            length += -length % bench.config.bus_bytes * random.chance()
            await card.write(length, empty=random.choice([0, 0, 1, 2]))
        await bench.finish()


@testbench(cycles=2000)
async def loses_nothing_while_either_output_is_stalled(bench: Bench) -> None:
    card, width = Card(bench), bench.config.bus_bytes
    card.limit(3)
    for stalled in (card.heads, card.words):
        stalled.pause("always")
        for _ in range(3):
            await card.write(PIECE_WORDS * width * 2, empty=1)
        await bench.tick(150)
        stalled.pause("never")
        await bench.finish()


@testbench(cycles=2000, stalls=CROSSED_BRIEFLY[::3])
async def a_burst_that_may_not_be_sent_is_an_error(bench: Bench) -> None:
    card = Card(bench)
    card.is_sending = False
    for length in (1, 50):
        await card.write(length)
    await bench.finish()
    bench.set(enabled=0)
    card.replies.transfers.extend([{"resp": SLAVE_ERROR}] * card.unsent)
    card.unsent, card.is_sending = 0, True
    await bench.finish()
    for length in (1, 300, 50):
        await card.write(length, refused=True)
        await bench.finish()
    bench.set(enabled=1)
    await card.write(50)
    await bench.finish()
