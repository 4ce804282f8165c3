"""The network interface: beats to packets or to memory, and packets to the vector memory."""

from systolite_hdl.pod.interface import NetworkInterface
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.config import TrainingConfig

from ..kit import reference
from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import skew_memory
from ..kit.scoreboard import Codec
from ..kit.streams import Recorder, Sink, Source

DESIGN = NetworkInterface
POD = PodConfig(
    core=TrainingConfig(lanes=2, sublanes=2, vector_memory_bytes=8192), cores_per_chip=2
)
VARIANTS = {"second-core": {"pod": POD, "core": 1}}
TAG = Codec(POD.tag)
WORDS = POD.core.bus_bytes // 4


@testbench(cycles=3000, stalls=CROSSED)
async def sends_each_transfer_its_own_way(bench: Bench) -> None:
    random, bus = bench.random, POD.core.bus
    contents, skew = random.octets(bus.buffer_bytes), skew_memory(bench, bus)
    routes, beats, packets, written = [], [], [], []
    for _ in range(10):
        route = {"dx": random.integer(3), "dy": random.integer(3), "sibling": random.chance()}
        routes.append(route := route | {"remote": random.chance(0.6), "flag": random.bits(4)})
        first, count = random.between(0, 1000), random.between(1, 90)
        own = [
            beat
            for burst in reference.bursts(4 * first + skew, 4 * count, bus, last=True)
            for beat in reference.write_beats(burst, contents, -skew, bus)
        ]
        beats += own
        written += [] if route["remote"] else own
        for n, beat in enumerate(own if route["remote"] else (), start=first // WORDS):
            used = range(max(first - n * WORDS, 0), min(first + count - n * WORDS, WORDS))
            tag = {"beat": n, "first": used[0], "final": used[-1], "flag": route["flag"]}
            packet = {"tag": TAG.pack(tag | {"last": beat is own[-1]})}
            packet |= {"dx": route["dx"], "dy": route["dy"], "core": 1 ^ route["sibling"]}
            packets.append(packet | {"data": beat["data"]})

    answered = [-1]

    def answer(_: object) -> None:
        if bench.get("routes_ready"):
            answered.append(bench.cycle + 9)
            bench.set_at(answered[-1], memory_done=1)
            bench.set_at(answered[-1] + 1, memory_done=0)

    def took_beat(_: object) -> None:
        if not bench.get("memory_request_valid") and bench.cycle <= answered[-1]:
            bench.fail("a beat became a packet before an earlier write to memory was answered")

    await bench.tick()
    bench.expect(beats_skew=skew)
    Source(bench, "routes", routes)
    Source(bench, "beats_request", beats, then=took_beat)
    Sink(bench, "o", packets)
    Sink(bench, "memory_request", written, then=answer)
    done = Recorder(bench, "beats_done")
    await bench.finish()
    bench.check("the number of transfers that are done", len(done.seen), len(routes))


@testbench(cycles=1500, stalls=CROSSED)
async def lands_packets_and_raises_their_flags(bench: Bench) -> None:
    random, packets, writes, flags = bench.random, [], [], []
    for _ in range(60):
        first = random.between(0, WORDS - 1)
        tag = {"beat": random.bits(9), "first": first, "final": random.between(first, WORDS - 1)}
        tag |= {"flag": random.bits(4), "last": random.chance()}
        packets.append({"tag": TAG.pack(tag), "data": random.bits(32 * WORDS)})
        span = {
            "address": 4 * WORDS * tag["beat"],
            "start": 4 * first,
            "stop": 4 * tag["final"] + 4,
        }
        writes.append(span | {"data": packets[-1]["data"]})
        flags.append(tag)

    def landed(_: object) -> None:
        tag = flags.pop(0)
        bench.expect_at(bench.cycle + 1, landed={"valid": tag["last"], "flag": tag["flag"]})

    Source(bench, "i", packets)
    sink = Sink(bench, "vector_memory", writes, then=landed)
    await bench.finish()
    loads = [{"address": 4 * n, "start": 0, "stop": 4, "data": random.bits(32)} for n in range(9)]
    await bench.reset()
    Source(bench, "loaded", loads)
    Sink(bench, "vector_memory", loads)
    await bench.finish()
    if bench.idle == bench.backpressure == "never":
        sink.check_gaps(1)


@testbench(cycles=50)
async def a_load_waits_for_the_packets(bench: Bench) -> None:
    tag = TAG.pack({"beat": 0, "first": 0, "final": 0, "flag": 0, "last": 0})
    await bench.reset(i_valid=1, i_payload={"tag": tag}, loaded_valid=1, vector_memory_ready=1)
    await bench.tick(6)
    bench.expect(vector_memory_valid=1, loaded_ready=0)
    bench.set(i_valid=0)
    await bench.tick(6)
    bench.expect(vector_memory_valid=1, loaded_ready=1)
