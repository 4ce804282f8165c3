"""The buffer reader: words and tags stay together however either side stalls."""

from systolite_hdl.common.unified_buffer import BufferReader

from .. import reference
from ..bench import CROSSED, Bench, testbench
from ..peers import BufferReads
from ..stimulus import small_config
from ..streams import Sink, Source

DESIGN = BufferReader
VARIANTS = {"4-lanes": small_config(4, 4) | {"lanes": 4, "tag": 7}}


@testbench(cycles=1500, stalls=CROSSED)
async def keeps_words_with_their_tags(bench: Bench) -> None:
    random, lanes = bench.random, bench.arguments["lanes"]
    contents = BufferReads(bench).contents.view("i1")
    reads, words = [], []
    for _ in range(80):
        start, tag = random.between(0, lanes), random.bits(bench.arguments["tag"])
        address = random.between(-start, len(contents) - lanes)
        span = {"address": address, "start": start, "stop": random.between(start, lanes)}
        reads.append(span | {"tag": tag})
        data = {lane: contents[at] for lane, at in reference.lanes(span).items()}
        words.append({"data": data, "tag": tag})
    source, sink = Source(bench, "i", reads), Sink(bench, "o", words)
    await bench.finish()
    if bench.idle == bench.backpressure == "never":
        bench.check("the latency", sink.cycles[0] - source.cycles[0], BufferReader.LATENCY)
        sink.check_gaps(1)
