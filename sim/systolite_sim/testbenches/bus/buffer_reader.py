"""The buffer reader: words and tags stay together however either side stalls."""

from systolite_hdl.bus.buffer_reader import BufferReader, CompactBufferReader, buffer_reader
from systolite_hdl.spec.bus import Bus

from ..kit import reference
from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferReads
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

SHALLOW = 4


def design(bus: Bus, *, lanes: int, tag: int, ready_is_slow: bool = False) -> BufferReader:
    if ready_is_slow:  # So shallow that each place is needed as soon as it is free.
        return BufferReader(bus, lanes=lanes, tag=tag, depth=SHALLOW, ready_is_slow=True)
    return buffer_reader(bus, lanes=lanes, tag=tag)


DESIGN = design
VARIANTS = {
    name: small_config(4, 4, compact=compact) | {"lanes": 4, "tag": 7}
    for name, compact in (("4-lanes", False), ("compact", True))
}
VARIANTS["slow-ready"] = VARIANTS["4-lanes"] | {"ready_is_slow": True}


@testbench(cycles=2500, stalls=CROSSED)
async def keeps_words_with_their_tags(bench: Bench) -> None:
    random, lanes = bench.random, bench.argument("lanes")
    contents = BufferReads(bench).contents.view("i1")
    reads, words = [], []
    for _ in range(80):
        start, tag = random.between(0, lanes), random.bits(bench.argument("tag"))
        address = random.between(-start, len(contents) - lanes)
        span = {"address": address, "start": start, "stop": random.between(start, lanes)}
        reads.append(span | {"tag": tag})
        data = {lane: contents[at] for lane, at in reference.lanes(span).items()}
        words.append({"data": data, "tag": tag})
    source, sink = Source(bench, "i", reads), Sink(bench, "o", words)
    await bench.finish()
    if bench.idle == bench.backpressure == "never" and bench.config.compact:
        sink.check_gaps(CompactBufferReader.CYCLES)
    elif bench.idle == bench.backpressure == "never":
        bench.check("the latency", sink.cycles[0] - source.cycles[0], BufferReader.LATENCY)
        if bench.argument("ready_is_slow", bool, False):
            rounds = sink.cycles[SHALLOW] - sink.cycles[0]
            bench.check("a place's round trip", rounds, BufferReader.LATENCY + 1)
        else:
            sink.check_gaps(1)
