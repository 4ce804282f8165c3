"""The router, which joins a chip's cores to its four links."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ..lib.fifo import Fifo, has_room
from ..lib.pipeline import buffered, fires, new_stream
from ..spec.pod.network import DIRECTIONS, OPPOSITE, Network
from .link import Link, link_cycles

EXIT_CYCLES = 1
"""From ``i`` taking a packet that has no hops to ``o`` offering it."""


def hop_cycles(network: Network) -> int:
    """What a hop adds to that, beyond ``link_latency`` and a cycle for each word that is sent."""
    return Fifo.latency_at(network.queue_packets) + link_cycles(network) - 1


class Router(wiring.Component):
    """Routes whole packets along x until ``dx`` is 0, then along y, and then to ``o[core]``::

        i[core] ────────────► ┌────────┐ ─► register ─────► o[core]
        west_in  ─► link ───► │ switch │ ─► queue ─► link ─► east_out      and so for each of
        south_in ─► link ───► └────────┘ ─► queue ─► link ─► north_out     the four directions

    Each hop moves ``dx`` or ``dy`` one towards 0. Packets that take the same hops stay in order.
    Each port of the switch moves a packet a cycle, and each output serves its inputs in turn.
    ``dead`` has a bit for each of ``DIRECTIONS``, set once nothing is heard from there.

    The links that point one way round the torus make a ring, which would deadlock if every place
    in it filled, as each packet would wait for the one ahead. So a packet that enters a ring, from
    a core or by turning from x to y, needs two free places in the queue, and leaves one free: the
    bubble. One that continues needs only one, since it frees another in the same ring. So some
    packet can always move, or else waits to leave the ring. A y ring is left only for a core, and
    so drains if the cores take what they are offered; an x ring is left for a core or a y ring.

    A packet that continues takes the last place only while the link is stalled. Otherwise the
    second is about to be free, and waiting for it lets those that enter have their turn. Behind a
    link that keeps stalling, they wait until the traffic in the ring has passed. A ring that fills
    keeps moving, but slowly: long transfers of three hops or more by every chip at once can do it.

    ``queue_packets`` is a power of two, and at least 2. A link that sends a packet in every cycle
    needs 8 for its full rate.
    """

    i: list[stream.Interface]
    o: list[stream.Interface]
    dead: Signal

    def __init__(self, network: Network) -> None:
        if network.queue_packets < 2:
            raise ValueError(f"A queue of {network.queue_packets} has no room for a bubble")
        self._network = network
        packets = stream.Signature(network.packet)
        ports = {"i": In(packets).array(network.cores), "o": Out(packets).array(network.cores)}
        for name in DIRECTIONS:
            ports |= {f"{name}_in": In(network.wires), f"{name}_out": Out(network.wires)}
        super().__init__(ports | {"dead": Out(len(DIRECTIONS))})

    def elaborate(self, platform: object) -> Module:
        m, network = Module(), self._network
        links = {name: Link(network) for name in DIRECTIONS}
        for name, link in links.items():
            m.submodules[f"{name}_link"] = link
            m.d.comb += link.incoming.eq(getattr(self, f"{name}_in"))
            m.d.comb += getattr(self, f"{name}_out").eq(link.outgoing)
        m.d.comb += self.dead.eq(Cat(link.dead for link in links.values()))

        # The switch's inputs, each named for its core or for the way that its packets are going.
        cores = {f"core{n}": port for n, port in enumerate(self.i)}
        sources = cores | {name: links[OPPOSITE[name]].o for name in DIRECTIONS}
        taken: dict[str, list[Value]] = {name: [] for name in sources}

        def switch(name: str, output: stream.Interface, requests: dict[str, Value]) -> None:
            asking = Cat(sources[source].valid & asks for source, asks in requests.items())
            grants = _in_turn(m, asking, served=fires(output), name=name)
            m.d.comb += output.valid.eq(asking.any())
            for source, granted in zip(requests, grants, strict=True):
                taken[source].append(granted & output.ready)
                with m.If(granted):
                    m.d.comb += output.payload.eq(sources[source].payload)

        for name, (_, along_y) in DIRECTIONS.items():
            output, may_enter, may_continue = self._queue(m, name, links[name])
            entering = [*cores, "east", "west"] if along_y else cores
            room = dict.fromkeys(entering, may_enter) | {name: may_continue}
            switch(name, output, {s: _goes(sources[s].p, name) & room[s] for s in room})
        for n, name in enumerate(cores):
            output = new_stream(network.packet, name=f"to_{name}")
            connect(m, buffered(m, output, name=f"{name}_exit"), flipped(self.o[n]))
            switch(name, output, {s: _arrives(port.p, n) for s, port in sources.items()})
        m.d.comb += [port.ready.eq(Cat(taken[name]).any()) for name, port in sources.items()]
        return m

    def _queue(self, m: Module, name: str, link: Link) -> tuple[stream.Interface, Value, Value]:
        """A link's queue, and whether a packet may enter the ring there, or continue round it."""
        packet, depth = self._network.packet, self._network.queue_packets
        m.submodules[f"{name}_queue"] = queue = Fifo(packet, depth=depth)
        connect(m, queue.o, link.i)
        output, (x, y) = new_stream(packet, name=f"to_{name}"), DIRECTIONS[name]
        m.d.comb += [
            output.ready.eq(1),  # Only packets that have room ask.
            queue.i.valid.eq(output.valid),
            queue.i.payload.eq(output.payload),
            queue.i.p.dx.eq(output.p.dx - x),
            queue.i.p.dy.eq(output.p.dy - y),
        ]
        one, two = (has_room(m, queue, depth=depth, reserve=output.valid, needs=n) for n in (1, 2))
        return output, two, two | one & link.stalled


def _goes(packet: data.View, direction: str) -> Value:
    x, y = DIRECTIONS[direction]
    hops = packet.dx if x else packet.dy
    remain = hops > 0 if x + y > 0 else hops < 0
    return remain if x else remain & (packet.dx == 0)


def _arrives(packet: data.View, core: int) -> Value:
    return (packet.dx == 0) & (packet.dy == 0) & (packet.core == core)


def _in_turn(m: Module, requests: Value, *, served: Value, name: str) -> list[Value]:
    """Grants the first request after the one that was last served, going round."""
    later = Signal(len(requests), name=f"{name}_later")
    first = Signal.like(later, name=f"{name}_first")
    grant = Signal.like(later, name=f"{name}_grant")
    m.d.comb += first.eq(Mux((requests & later).any(), requests & later, requests))
    m.d.comb += grant.eq(first & -first)
    with m.If(served):
        m.d.sync += later.eq(-grant ^ grant)
    return [grant[n] for n in range(len(grant))]
