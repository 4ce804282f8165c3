"""A link that is joined to itself: the words on its wires, its rate, its credits and its death."""

from collections import deque

from systolite_hdl.pod.link import Kind, Link, link_cycles, patience, receive_packets
from systolite_hdl.spec.pod.network import Network

from ..kit.bench import CROSSED, Agent, Bench, testbench
from ..kit.reference import Fields
from ..kit.scoreboard import Sample
from ..kit.streams import Recorder, Sink, Source

DESIGN = Link
VARIANTS = {
    # The first two have hardly a credit to spare at the full rate.
    "one-word": {"network": Network(data_bytes=4, tag_bits=6, hop_bits=3, link_latency=12)},
    "many-words": {
        "network": Network(data_bytes=5, tag_bits=13, hop_bits=3, link_bytes=2, link_latency=8)
    },
    "wide": {"network": Network(data_bytes=2, tag_bits=6, hop_bits=3, cores=2, link_latency=1)},
}


class Wire(Agent):
    """Takes what is on one port to another. ``words`` lists the cycle and the kind of each."""

    def __init__(self, bench: Bench, source: str, target: str) -> None:
        super().__init__(bench)
        self._source, self._target = source, target
        self._line = deque[int | Fields]([0] * bench.argument("network", Network).link_latency)
        self.words: list[tuple[int, int]] = []

    def drive(self) -> None:
        self.bench.set(**{self._target: self._line.popleft()})

    def sample(self) -> None:
        wires = self.bench.fields(self._source)
        self._line.append(wires)
        if wires["kind"] in (Kind.HEADER, Kind.DATA):
            self.words.append((self.bench.cycle, wires["kind"]))


class Loop:
    """Sends a packet with each of ``headers``, and expects it back."""

    def __init__(self, bench: Bench, headers: list[int]) -> None:
        network = bench.argument("network", Network)
        bits, size = network.packet["data"].offset, 8 * network.data_bytes
        packets = [header % (1 << bits) | bench.random.bits(size) << bits for header in headers]
        self.wire = Wire(bench, "outgoing", "incoming")
        self.source = Source(bench, "i", packets)
        self.sink = Sink(bench, "o", (bench.codecs["o_payload"].fields(Sample(p)) for p in packets))


def runs(bench: Bench, count: int) -> list[int]:
    """Headers that mostly count up, with carries out of each field, and sometimes repeat."""
    random, bits = bench.random, bench.argument("network", Network).packet["data"].offset
    headers = [1]
    while len(headers) < count:
        ones = (1 << random.between(0, bits)) - 1
        first = random.choice([headers[-1], (random.bits(bits) | ones) - 1])
        headers += [(first + n) % (1 << bits) for n in range(random.between(1, 4))]
    return headers


@testbench(cycles=2000, stalls=CROSSED)
async def carries_packets(bench: Bench) -> None:
    Loop(bench, runs(bench, 50))
    await bench.finish()
    bench.expect(dead=0)


@testbench(cycles=2000)
async def leaves_out_headers_and_gaps(bench: Bench) -> None:
    network = bench.argument("network", Network)
    headers = [*range(5, 5 + 3 * receive_packets(network)), *runs(bench, 40)]
    loop = Loop(bench, headers)
    await bench.finish()
    kinds: list[int] = []
    for last, header in zip([0, *headers], headers, strict=False):
        follows = header == (last + 1) % (1 << network.packet["data"].offset)
        kinds += [] if follows else [Kind.HEADER] * network.header_cycles
        kinds += [Kind.DATA] * network.data_cycles
    bench.check("the words", loop.wire.words, list(enumerate(kinds, start=2)))
    for sent, received in zip(loop.source.cycles, loop.sink.cycles, strict=True):
        bench.check("the latency", received - sent, network.link_latency + link_cycles(network))


@testbench(cycles=2000)
async def sends_only_what_the_buffer_holds(bench: Bench) -> None:
    network = bench.argument("network", Network)
    room = receive_packets(network)
    loop = Loop(bench, list(range(1, 2 * room)))
    loop.sink.pause("always")
    stalls = Recorder(bench, "stalled")
    await bench.tick(2 * room * network.data_cycles + 20)
    bench.check("the number of packets sent", len(loop.source.cycles), room)
    waiting = range(loop.source.cycles[-1] + 1, bench.cycle + 1)
    bench.check("the stalled cycles", list(stalls.seen), list(waiting))
    loop.sink.pause("random")
    await bench.finish()


@testbench(cycles=200)
async def dies_of_a_long_silence_and_stays_dead(bench: Bench) -> None:
    cycles = patience(bench.argument("network", Network))
    dead = Recorder(bench, "dead")
    for silence in (cycles - 1, cycles - 1, cycles):
        bench.set(incoming={"kind": Kind.DEAD})
        await bench.tick(silence)
        bench.set(incoming={"kind": Kind.IDLE})
        await bench.tick()
    await bench.tick(5)
    bench.check("the dead cycles", list(dead.seen), list(range(3 * cycles + 1, bench.cycle + 1)))
