"""When bundles arrive from memory, and when DMA completes.

A transfer gets only the cycles that loads, stores and the program's own stream leave it. So it is
timed as late as possible, when a bundle depends on it, and all of those cycles are known.
"""

from abc import ABC, abstractmethod
from bisect import insort
from collections import deque
from collections.abc import Iterable

from systolite_hdl.bus.memory_port import READ_OVERHEAD
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import BUNDLE_BYTES
from systolite_hdl.spec.training.isa import FLAGS
from systolite_hdl.spec.training.timing import DMA_QUEUE
from systolite_sim.machine import MEMORY_LATENCY
from systolite_sim.transfers import Transfer

from ..memory import bursts

FETCH_CYCLES = MEMORY_LATENCY + READ_OVERHEAD + 8
"""From needing a bundle that is not in the window until it could issue, less its own beats."""
STREAM_CYCLES = 28
"""From one burst of the program to the next. Its FIFO holds two, and a burst waits for room."""
BURST_CYCLES = 5
"""The least that a burst takes, however short."""
DMA_CYCLES = {
    "dma_in": (MEMORY_LATENCY + READ_OVERHEAD + 5, 4),
    "dma_out": (15, MEMORY_LATENCY + 3),
}
"""From a transfer's issue to its first beat, and from its last beat until its flag counts."""


class Queue(ABC):
    """Transfers that complete in order, and the cycles in which they were issued."""

    def __init__(self, landed: list[list[int]]) -> None:
        self._landed = landed
        self.queue: deque[tuple[int, Transfer]] = deque()
        self.free = self.done = 0

    @abstractmethod
    def finish_oldest(self) -> None:
        """Times it, and raises its flag."""


class Port:
    """A port of the vector memory, as seen by one who gets only the cycles that others leave."""

    def __init__(self) -> None:
        self._blocked = bytearray()

    def block(self, start: int, cycles: int) -> None:
        if len(self._blocked) < start + cycles:
            self._blocked += bytes(start + cycles + 4096 - len(self._blocked))
        self._blocked[start : start + cycles] = b"\1" * cycles

    def after(self, now: int, beats: int) -> int:
        """The cycle after the last of so many beats."""
        while beats:
            now, beats = now + beats, self._blocked.count(1, now, now + beats)
        return now

    def first_free(self, now: int) -> int:
        found = self._blocked.find(0, now)
        return max(now, len(self._blocked)) if found < 0 else found


class Engine(Queue):
    def __init__(self, name: str, config: TrainingConfig, landed: list[list[int]]) -> None:
        super().__init__(landed)
        self._bus, self.port = config.bus, Port()
        self._lead, self._tail = DMA_CYCLES[name]

    def finish_oldest(self) -> None:
        issued, (_, rows, _, flag, _) = self.queue.popleft()
        now = max(self.free, issued + self._lead)
        for row in range(rows.number):
            for _, beats in bursts(self._bus, 4 * (rows.first + row * rows.step), 4 * rows.length):
                soonest = now + BURST_CYCLES
                now = self.port.after(now, beats)
                self.done = now + self._tail
                now = max(now, soonest)
        self.free = now
        insort(self._landed[flag], self.done)


class BusTiming:
    def __init__(self, config: TrainingConfig, bundles: int) -> None:
        self._bundles, self._capacity = bundles, config.instruction_bundles
        self._bundle_beats = BUNDLE_BYTES / config.bus_bytes
        self._burst = config.bus.burst_beats
        self._window, self._streaming_from = range(0), 0
        self._landed: list[list[int]] = [[] for _ in range(FLAGS)]
        """For each flag, when it gained each count that no wait has taken."""
        self._engines = {name: Engine(name, config, self._landed) for name in DMA_CYCLES}

    def _queues(self) -> Iterable[Queue]:
        return self._engines.values()

    def fetched(self, pc: int, now: int) -> int:
        """The first cycle from ``now`` on in which a bundle is there to issue."""
        if pc not in self._window:
            self._window = range(pc, min(pc + self._capacity, self._bundles))
            self._streaming_from = now + FETCH_CYCLES
            beats = int(len(self._window) * self._bundle_beats)
            start = now + MEMORY_LATENCY + READ_OVERHEAD
            for first in range(0, beats, self._burst):
                at = start + first // self._burst * STREAM_CYCLES
                self._engines["dma_in"].port.block(at, min(self._burst, beats - first))
        bursts, beats = divmod(int((pc + 1 - self._window.start) * self._bundle_beats), self._burst)
        return max(now, self._streaming_from + bursts * STREAM_CYCLES + beats)

    def access(self, now: int, load_cycles: int, store_cycles: int) -> None:
        if load_cycles:
            self._engines["dma_out"].port.block(now, load_cycles)
        if store_cycles:
            self._engines["dma_in"].port.block(now, store_cycles)

    def queue_room(self, name: str) -> int:
        """One transfer is under way, beside those that wait."""
        channel = self._engines[name]
        if len(channel.queue) <= DMA_QUEUE:
            return 0
        channel.finish_oldest()
        return channel.free

    def start(self, name: str, now: int, transfer: Transfer) -> None:
        self._engines[name].queue.append((now, transfer))

    def wait(self, flag: int, count: int) -> int:
        """Takes from a flag, and returns the first cycle in which that is possible."""
        if not count:
            return 0
        landed = self._landed[flag]
        while sooner := [
            channel
            for channel in self._queues()
            if any(transfer.flag == flag for _, transfer in channel.queue)
            and (len(landed) < count or channel.done < landed[count - 1])
        ]:
            min(sooner, key=lambda channel: channel.done).finish_oldest()
        # A core can receive more than it sends, and then its own transfers do not tell when.
        cycle = max(landed[:count], default=0)
        del landed[:count]
        return cycle

    def drain(self) -> int:
        """When every transfer has landed."""
        for channel in self._queues():
            while channel.queue:
                channel.finish_oldest()
        return max(channel.done for channel in self._queues())
