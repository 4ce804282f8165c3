"""When remote transfers leave and land, worked out from one core.

Every core is taken to send the same at the same time. So what a core sends comes back to it as what
it receives, and each of its chip's links carries as much for others as others carry for it.
"""

from bisect import insort
from collections import deque
from collections.abc import Iterable, Iterator

from systolite_hdl.spec.pod.config import SENT, PodConfig
from systolite_hdl.spec.training.timing import DMA_QUEUE
from systolite_sim.transfers import Route, Rows, Transfer

from .bus import BusTiming, Engine, Port, Queue

SEND_CYCLES = 8
"""From a remote transfer's issue to its first packet."""
SENT_CYCLES = 3
"""From the last packet's leaving the engine until the sender's flag counts."""
HOP_CYCLES = 6
"""For each hop, beside the wire's latency and the packet's own cycles."""
ROUTER_CYCLES = 2
"""Through the router, for a packet that takes no hop."""
LANDED_CYCLES = 4
"""From the last word's write until the receiver's flag counts."""


def packets(rows: Rows, words: int) -> Iterator[bool]:
    """For each bus word of so many ``words``, whether it needs a header."""
    previous = None
    for row in range(rows.number):
        first = rows.first + row * rows.step
        end = first + rows.length
        final = (end - 1) // words
        for beat in range(first // words, final + 1):
            whole = first <= beat * words <= end - words
            last = beat == final and row == rows.number - 1
            yield last or not whole or previous != beat - 1
            previous = beat


class _Link:
    def __init__(self, queue_packets: int) -> None:
        self.free = 0
        self.taken = deque([0] * queue_packets, queue_packets)
        """When it took each of the last packets that fit in its queue."""


class _Sender(Engine):
    """The engine of ``dma_out``, and the links behind it."""

    def __init__(self, pod: PodConfig, landed: list[list[int]]) -> None:
        super().__init__("dma_out", pod.core, landed)
        self._network = network = pod.network
        self._cycles = (network.data_cycles, network.data_cycles + network.header_cycles)
        # One for each direction, and the way through the router. A chip's cores share their queues.
        self._links = [_Link(network.queue_packets // network.cores) for _ in range(5)]
        self.arrivals: dict[Route, deque[list[int]]] = {}
        """When each packet reaches the far core, for the transfers that have yet to land."""
        self._answered = 0
        """No packet leaves until memory has answered every earlier write."""
        self.freed: list[int] = []
        """When it had finished with each transfer."""

    def finish_oldest(self) -> None:
        issued, transfer = self.queue[0]
        if transfer.route is None:
            super().finish_oldest()
            self._answered = self.done
        else:
            self.queue.popleft()
            self.arrivals[transfer.route].append(
                self._send(issued, transfer.memory, transfer.route)
            )
            self.done = max(self.done, self.free + SENT_CYCLES)
            insort(self._landed[transfer.flag], self.done)
        self.freed.append(self.free)

    def _send(self, issued: int, rows: Rows, route: Route) -> list[int]:
        network, cycles = self._network, self._cycles
        hop = network.link_latency + HOP_CYCLES
        legs = [
            (self._links[2 * axis + (hops < 0)], abs(hops) * network.cores, abs(hops) * hop)
            for axis, hops in enumerate((route.dx, route.dy))
            if hops
        ]
        if not legs:
            legs, cycles = [(self._links[-1], 1, ROUTER_CYCLES)], (1, 1)
        queue, arrivals = legs[0][0].taken, []
        now = max(self.free, self._answered, issued + SEND_CYCLES)
        for header in packets(rows, network.data_bytes // 4):
            at = now = self.port.first_free(max(now, queue[0])) + 1
            for link, load, latency in legs:
                link.taken.append(at := max(at, link.free))
                link.free = at + load * cycles[header]
                at = link.free + latency
            arrivals.append(at)
        self.free = now
        return arrivals


class _Landing(Queue):
    """The transfers that come by one route."""

    def __init__(
        self, route: Route, sender: _Sender, port: Port, rival: Port, landed: list[list[int]]
    ) -> None:
        super().__init__(landed)
        self._sender, self._port, self._rival = sender, port, rival
        self._arrivals = sender.arrivals[route] = deque()

    def finish_oldest(self) -> None:
        _, transfer = self.queue.popleft()
        while not self._arrivals:
            self._sender.finish_oldest()
        for arrival in self._arrivals.popleft():
            self.free = self._port.first_free(max(arrival, self.free))
            self._port.block(self.free, 1)
            self._rival.block(self.free, 1)
        self.done = self.free + LANDED_CYCLES
        insort(self._landed[transfer.flag], self.done)


class _Loader(Engine):
    """The engine of ``dma_in``. It gives way to landing words, so those are timed first."""

    def __init__(self, pod: PodConfig, rivals: Iterable[Queue], landed: list[list[int]]) -> None:
        super().__init__("dma_in", pod.core, landed)
        self._rivals = rivals

    def finish_oldest(self) -> None:
        issued, (_, rows, *_) = self.queue[0]
        beats = rows.number * -(-4 * rows.length // self._bus.bus_bytes)
        start = max(self.free, issued + self._lead)
        for rival in self._rivals:
            while rival.queue and max(rival.free, rival.queue[0][0]) < self.port.after(
                start, beats
            ):
                rival.finish_oldest()
        super().finish_oldest()


class PodTiming(BusTiming):
    def __init__(self, pod: PodConfig, bundles: int) -> None:
        super().__init__(pod.core, bundles)
        self._landings: dict[Route, _Landing] = {}
        self._write_port = Port()
        self._engines["dma_out"] = self._sender = _Sender(pod, self._landed)
        self._engines["dma_in"] = _Loader(pod, self._landings.values(), self._landed)

    def _queues(self) -> Iterable[Queue]:
        return *self._engines.values(), *self._landings.values()

    def access(self, now: int, load_cycles: int, store_cycles: int) -> None:
        super().access(now, load_cycles, store_cycles)
        if store_cycles:
            self._write_port.block(now, store_cycles)

    def queue_room(self, name: str) -> int:
        room, sender = super().queue_room(name), self._sender
        # A transfer that was timed early, for the sake of a `dma_in`, still holds its place.
        behind = DMA_QUEUE + 1 - len(sender.queue)
        return sender.freed[-behind] if name == "dma_out" and behind <= len(sender.freed) else room

    def start(self, name: str, now: int, transfer: Transfer) -> None:
        super().start(name, now, transfer)
        if route := transfer.route:
            if route not in self._landings:
                ports = self._write_port, self._engines["dma_in"].port
                self._landings[route] = _Landing(route, self._sender, *ports, self._landed)
            self._landings[route].queue.append((now, transfer._replace(flag=transfer.flag ^ SENT)))
