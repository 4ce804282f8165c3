"""A router that is a whole torus, so that each of its links leads back to it."""

from collections import defaultdict, deque
from functools import partial

from systolite_hdl.pod.link import Kind, patience, receive_packets
from systolite_hdl.pod.router import EXIT_CYCLES, Router, hop_cycles
from systolite_hdl.spec.pod.network import DIRECTIONS, OPPOSITE, Network

from ..kit.bench import CROSSED_BRIEFLY, Agent, Bench, testbench
from ..kit.reference import Fields
from ..kit.streams import Sink, Source
from .link import Wire

DESIGN = Router
_small = partial(Network, tag_bits=8, hop_bits=3, link_latency=2)
VARIANTS = {
    "one-core": {"network": _small(data_bytes=16, queue_packets=32)},
    "two-cores": {"network": _small(data_bytes=4, cores=2, queue_packets=8)},
}

Route = tuple[int, int, int]
"""``dx``, ``dy`` and ``core``."""


class Exit(Sink[Fields]):
    """Expects the packets of each flow in order. The data's low byte names the flow."""

    def __init__(self, bench: Bench, name: str) -> None:
        super().__init__(bench, name)
        self.flows: dict[int, deque[Fields]] = defaultdict(deque)
        self.order: list[int] = []

    def next_expected(self) -> Fields:
        self.order.append(flow := self.bench.fields(self.payload)["data"] & 0xFF)
        if not self.flows[flow]:
            self.bench.fail(f"{self.payload} is of flow {flow}, expected no more of that")
        return self.flows[flow].popleft()

    def unfinished(self) -> str | None:
        return f"{self.payload} has more to pass" if any(self.flows.values()) else None


class Torus:
    """Joins the links, and sends packets whose tags count up in each flow."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self.network = bench, bench.argument("network", Network)
        self.wires = {n: Wire(bench, f"{n}_out", f"{OPPOSITE[n]}_in") for n in DIRECTIONS}
        self.sources = [Source[Fields](bench, f"i_{n}") for n in range(self.network.cores)]
        self.exits = [Exit(bench, f"o_{n}") for n in range(self.network.cores)]
        self._flows: dict[tuple[int, Route], int] = {}
        self._sent: dict[int, int] = defaultdict(int)
        self._hops = dict.fromkeys(DIRECTIONS, 0)

    def send(self, source: int, routes: list[Route]) -> None:
        for dx, dy, core in routes:
            flow = self._flows.setdefault((source, (dx, dy, core)), len(self._flows))
            data = self._bench.random.bits(8 * self.network.data_bytes - 8) << 8 | flow
            packet = {"tag": self._sent[flow], "core": core, "data": data}
            self._sent[flow] += 1
            self.sources[source].items.append(packet | {"dx": dx, "dy": dy})
            self.exits[core].flows[flow].append(packet | {"dx": 0, "dy": 0})
            for name, (x, y) in DIRECTIONS.items():
                self._hops[name] += max(x * dx + y * dy, 0)

    async def finish(self) -> None:
        await self._bench.finish()
        self._bench.expect(dead=0)
        for name, wire in self.wires.items():
            words = sum(kind == Kind.DATA for _, kind in wire.words)
            self._bench.check(f"data to {name}", words, self._hops[name] * self.network.data_cycles)

    def check_full(self, name: str) -> None:
        words = self.wires[name].words
        self._bench.check(f"the cycles to {name}", words[-1][0] - words[0][0] + 1, len(words))


class Ring(Agent):
    """The western neighbour sends all it can through this chip, and the eastern one takes it."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        network = bench.argument("network", Network)
        header = {"kind": Kind.HEADER, "data": network.packet.const({"dx": 2}).as_bits()}
        self._packet = [header] + [{"kind": Kind.DATA}] * network.data_cycles
        self.words = len(self._packet)
        self._credits = receive_packets(network)
        self._sending: deque[Fields] = deque()

    def drive(self) -> None:
        if self._credits and not self._sending:
            self._credits -= 1
            self._sending.extend(self._packet)
        self.bench.set(west_in=self._sending.popleft() if self._sending else {"kind": Kind.IDLE})

    def sample(self) -> None:
        self._credits += self.bench.fields("west_out")["credit"]
        begins = self.bench.fields("east_out")["kind"] == Kind.HEADER
        self.bench.set_at(self.bench.cycle + 1, east_in={"kind": Kind.IDLE, "credit": begins})


@testbench(cycles=3000, stalls=CROSSED_BRIEFLY)
async def routes_packets(bench: Bench) -> None:
    torus, between = Torus(bench), bench.random.between
    cores = torus.network.cores
    for source in range(cores):
        routes = [(between(-4, 3), between(-4, 3), between(0, cores - 1)) for _ in range(10)]
        torus.send(source, [bench.random.choice([*routes, (0, 0, source)]) for _ in range(30)])
    await torus.finish()


@testbench(cycles=600)
async def goes_along_x_first_and_on_time(bench: Bench) -> None:
    torus = Torus(bench)
    network, wires = torus.network, torus.wires
    words = network.header_cycles + network.data_cycles
    for dx, dy in ((0, 0), (1, 0), (2, -1), (-1, 2)):
        torus.send(0, [(dx, dy, network.cores - 1)])
        await torus.finish()
        hops = (abs(dx) + abs(dy)) * (hop_cycles(network) + network.link_latency + words)
        latency = torus.exits[-1].cycles[-1] - torus.sources[0].cycles[-1]
        bench.check(f"the latency to {dx}, {dy}", latency, hops + EXIT_CYCLES)
    for before, after in (("east", "south"), ("west", "north")):
        bench.check(f"{before} first", wires[before].words[-1] < wires[after].words[0], True)


@testbench(cycles=600)
async def one_core_fills_as_many_links_as_a_packet_has_words(bench: Bench) -> None:
    torus = Torus(bench)
    names = list(DIRECTIONS)[: torus.network.data_cycles]
    torus.send(0, [(*DIRECTIONS[name], 0) for name in names] * 40)
    await torus.finish()
    torus.sources[0].check_gaps(1)
    for name in names:
        torus.check_full(name)


@testbench(cycles=600)
async def an_exit_serves_the_links_in_turn_at_full_rate(bench: Bench) -> None:
    torus = Torus(bench)
    sink, count = torus.exits[0], receive_packets(torus.network)
    sink.pause("always")
    torus.send(0, [(*step, 0) for step in DIRECTIONS.values()] * count)
    await bench.tick(4 * count + 40)
    sink.pause("never")
    await torus.finish()
    sink.check_gaps(1)
    bench.check("the order of the flows", sink.order[4:], sink.order[:-4])


@testbench(cycles=1500)
async def a_core_has_every_other_turn_at_a_link_that_others_fill(bench: Bench) -> None:
    network, ring = bench.argument("network", Network), Ring(bench)
    await bench.tick(4 * network.queue_packets)
    core = Source(bench, "i_0", [{"dx": 1}] * 4 * network.queue_packets)
    await bench.until(lambda: not core.items)
    del core.cycles[: 3 * network.queue_packets]  # By now the queue is full.
    core.check_gaps(2 * ring.words)


@testbench(cycles=400)
async def names_the_link_that_is_silent(bench: Bench) -> None:
    for bit, silent in enumerate(DIRECTIONS):
        await bench.reset(**{f"{n}_in": {"kind": Kind.IDLE} for n in DIRECTIONS if n != silent})
        await bench.tick(patience(bench.argument("network", Network)) + 1)
        bench.expect(dead=1 << bit)
