"""The timing of the memory port, of the FIFOs that are filled through it, and of the buffer."""

import functools
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import accumulate

from systolite_hdl.bus.fetcher import fifo_beats
from systolite_hdl.bus.memory_port import READ_OVERHEAD
from systolite_hdl.cores import kind_of
from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.spec.bus import Bus
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.drams import DRAMS
from systolite_hdl.spec.operands import Unit

from .processes import Environment, Level, Process
from .write_port import WritePort

Burst = tuple[int, int]
"""Its bytes and its beats."""


def bursts(bus: Bus, address: int, length: int, rows: int = 1, step: int = 0) -> list[Burst]:
    """Those of a run of bytes, or of several that lie ``step`` apart."""
    most, lanes, found = bus.burst_bytes, bus.bus_bytes, []
    for row in range(rows):
        found += _bursts(most, lanes, (address + row * step) % most, length)
    return found


@functools.lru_cache(1024)
def _bursts(most: int, lanes: int, start: int, length: int) -> list[Burst]:
    first = min(length, most - start)
    whole, last = divmod(length - first, most)
    return [
        (first, (start + first - 1) // lanes - start // lanes + 1),
        *[(most, most // lanes)] * whole,
        *[(last, -(-last // lanes))] * (last > 0),
    ]


class ReadBus:
    """A few bursts are in flight at once, and their beats come back in order.

    That is one a cycle, or as many as ``bandwidth``, in bytes a cycle, allows. A DRAM has its
    own rate, and loses some cycles whenever it turns from one reader's row to another's.
    """

    def __init__(
        self, env: Environment, config: Config, latency: int, bandwidth: float = math.inf
    ) -> None:
        self._env, self._latency = env, latency + READ_OVERHEAD + 2 * (not config.compact)
        self._order = kind_of(config).MEMORY_READERS
        self._request_cycles = 2 if config.compact else 3
        self._beat_cycles = max(config.bus_bytes / min(bandwidth, config.memory_rate), 1)
        self.dram = DRAMS[config.dram] if config.dram else None
        self._served = -1
        # The list of bursts in flight holds one more than its depth, and one more is chosen.
        places = config.bus.bursts_in_flight + 2
        self._places: deque[float] = deque([0] * places, places)
        """When each is free again, the soonest first."""
        self._ends: deque[float] = deque([0] * (places - 1), places - 1)
        """When the last bursts end."""
        self._holder = len(self._order)
        """The rank of a reader with no FIFO to wait for, while it goes on asking."""
        self._outranked: list[tuple[Process[object], float]] = []
        """Those that wait for it to leave a place free, and since when."""
        self.write_port = WritePort(env)

    def read(
        self, unit: Unit, wanted: Iterable[Burst], fifo: "Fetcher | None" = None
    ) -> Process[float]:
        """Asks for each burst in turn, and returns the cycles from then until the last has come."""
        env, places, ends, rank = self._env, self._places, self._ends, self._order.index(unit)
        request_cycles, end, port = self._request_cycles, env.now, self.write_port
        if not fifo:
            self._holder = rank
        for size, beats in wanted:
            if fifo and fifo.room.get(size):
                yield True
            while True:
                now = places[0] if places[0] > env.now else env.now
                if now < env.horizon:
                    break
                yield env.contend(now, rank)
                if places[0] <= now:
                    break
                if self._holder < rank:
                    self._outranked.append((env.active, now))
                    yield True
            if port.loading:  # A load's beat that waits for the buffer holds up all behind it.
                ends[-1] += port.hold_up(now, ends[-1])
            start = ends[0] - request_cycles  # A chosen burst waits for a place in the list.
            start = (start if start > now else now) + self._latency
            if start < ends[-1]:
                start = ends[-1]
            if self.dram and rank != self._served:
                start, self._served = start + self.dram.turning_cycles, rank
            ends.append(end := start + beats * self._beat_cycles)
            # Requests are chosen one at a time, so a reader that goes on asking keeps its turn.
            turn = places[-1] + request_cycles + 0.01
            places.append(end if end > turn else turn)
            env.now = now + request_cycles
            if not self.dram:
                end = start + beats
            if fifo:  # Rows leave no faster than they arrive, so the first beat is as good as all.
                if self.dram:  # Unless the DRAM is slower than that.
                    start = max(start, end - size / fifo.bytes_a_cycle)
                fifo.held.put(size, start - env.now + fifo.latency)
                continue
            port.load(beats, start)
            if self._outranked and places[0] < env.now:
                self._give_way()
        if not fifo:
            self._holder = len(self._order)
            self._give_way()
        return end - env.now

    def open_rows(self, rows: int, step: int) -> None:
        """A DRAM's cost for a transfer whose runs lie ``step`` apart."""
        if self.dram:
            opened = (rows - 1) * min(abs(step) / self.dram.row_bytes, 1)
            self._ends[-1] = max(self._ends[-1], self._env.now + self._latency)
            self._ends[-1] += opened * self.dram.opening_cycles

    def write(self, beats: int) -> float:
        """A DRAM takes writes ahead of waiting reads. Gives the cycles that they last."""
        assert self.dram
        cycles, arrives_at = beats * self._beat_cycles, self._env.now + self._latency
        self._ends[-1] = max(self._ends[-1], arrives_at) + cycles + self.dram.writing_cycles
        self._served = -1
        return cycles

    def _give_way(self) -> None:
        while self._outranked:
            self._env.wake(*self._outranked.pop())


class Fetcher:
    """A FIFO of rows that asks for a burst whenever it has room for one."""

    def __init__(
        self, env: Environment, bus: ReadBus, config: Config, unit: Unit, row: int, rows: int
    ) -> None:
        self._env, self._bus, self._widths, self._unit = env, bus, config.bus, unit
        beats = fifo_beats(config.bus, row_bytes=row, rows=rows)
        self.latency = Fifo.latency_at(beats) + (not config.compact)
        self.bytes_a_cycle = min(row, config.bus_bytes)
        self.room, self.held = Level(env, beats * config.bus_bytes), Level(env)

    def fetch(self, address: int, length: int) -> Process[float]:
        """Asks for a run, and returns the cycles from then until all of it has arrived."""
        self._env.now += 1
        return (yield from self._bus.read(self._unit, bursts(self._widths, address, length), self))

    def take(self, length: int) -> Process[None]:
        while length:
            while not (size := self.held.get_some(length)):
                yield self.held.wait()
            self._env.now += size / self.bytes_a_cycle
            self.room.put(size)
            length -= size


class BufferReads:
    """When one unit used the buffer's read port, which a less urgent one then could not."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.latest = -math.inf
        self._times: list[float] = [self.latest]
        self._totals: list[float] = [0]

    def add(self, reads: float) -> None:
        """Notes some that begin now."""
        self.latest = self._env.now
        self._times.append(self.latest)
        self._totals.append(self._totals[-1] + reads)

    def add_runs(self, reads: Sequence[int], cycles: Sequence[float]) -> None:
        """Notes runs of them, one after another, and spends each one's cycles."""
        self._times += accumulate(cycles, initial=self._env.now)
        self._env.now, self.latest = self._times.pop(), self._times[-1]
        self._totals += accumulate(reads, initial=self._totals.pop())

    def between(self, start: float, stop: float) -> float:
        times, totals = self._times, self._totals
        return totals[bisect_right(times, stop) - 1] - totals[bisect_right(times, start) - 1]
