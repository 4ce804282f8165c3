"""The timing of the memory port, and of the FIFOs that are filled through it."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import simpy

from systolite_hdl.bus.fetcher import fifo_beats
from systolite_hdl.bus.memory_port import READ_OVERHEAD
from systolite_hdl.cores import kind_of
from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.spec.bus import Bus
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit

Outcome = TypeVar("Outcome")
Process = Generator[simpy.Event, Any, Outcome]
"""It is sent the value of each event that it waits for."""
CHOOSING_CYCLES = 2
"""The part of a read's latency that is over once its request is chosen."""


def after(env: simpy.Environment, cycles: float, action: Callable[[], object]) -> None:
    """Does something later, without waiting for it."""

    def act(_: simpy.Event) -> None:
        action()

    env.timeout(cycles).callbacks.append(act)


def bursts(bus: Bus, address: int, length: int) -> Iterator[tuple[int, int]]:
    """The bytes and beats of each burst of a run."""
    end, lanes = address + length, bus.bus_bytes
    while address < end:
        stop = min(end, (address // bus.burst_bytes + 1) * bus.burst_bytes)
        yield stop - address, (stop - 1) // lanes - address // lanes + 1
        address = stop


class ReadBus:
    """A few bursts are in flight at once, and their beats come back in order.

    That is one a cycle, or as many as ``bandwidth``, in bytes a cycle, allows.
    """

    def __init__(
        self, env: simpy.Environment, config: Config, latency: int, bandwidth: float = math.inf
    ) -> None:
        self._env, self._latency = env, latency + READ_OVERHEAD + 2 * (not config.compact)
        self._order = kind_of(config).MEMORY_READERS
        self._request_cycles = 2 if config.compact else 3
        self._beat_cycles = max(config.bus_bytes / bandwidth, 1)
        # The list of bursts in flight holds one more than its depth, and one more is chosen.
        self._places = simpy.PriorityResource(env, config.bus.bursts_in_flight + 2)
        self._free_at = self._given_back_at = 0.0
        self._listed = deque([-math.inf], (config.bus.bursts_in_flight + 1) * config.compact)
        """When the last bursts end. A compact core lists so few that a chosen one waits here."""

    def request(self, unit: Unit, beats: int) -> Process[float]:
        """Waits to be served, and returns the cycles from then until the first beat arrives."""
        env = self._env
        place = self._places.request(priority=self._order.index(unit))
        yield place
        listed_at = self._listed[0] - CHOOSING_CYCLES if self._listed else 0
        start = max(max(env.now, listed_at) + self._latency, self._free_at)
        self._free_at = start + beats * self._beat_cycles
        self._listed.append(self._free_at)
        # Requests are chosen one at a time, so a reader that goes on asking keeps its turn.
        self._given_back_at = max(self._free_at, self._given_back_at + self._request_cycles + 0.01)
        after(env, self._given_back_at - env.now, lambda: self._places.release(place))
        yield env.timeout(self._request_cycles)
        return start - env.now


class Fetcher:
    """A FIFO of rows that asks for a burst whenever it has room for one."""

    def __init__(
        self, env: simpy.Environment, bus: ReadBus, config: Config, unit: Unit, row: int, rows: int
    ) -> None:
        self._env, self._bus, self._config, self._unit = env, bus, config, unit
        beats = fifo_beats(config.bus, row_bytes=row, rows=rows)
        self._latency = Fifo.latency_at(beats) + (not config.compact)
        self._bytes_a_cycle = min(row, config.bus_bytes)
        self._room = simpy.Container(env, init=beats * config.bus_bytes)
        self._held = simpy.Container(env)

    def fetch(self, address: int, length: int) -> Process[float]:
        """Asks for a run, and returns the cycles from then until all of it has arrived."""
        end = 0
        yield self._env.timeout(1)
        for size, beats in bursts(self._config.bus, address, length):
            yield self._room.get(size)
            wait = yield from self._bus.request(self._unit, beats)
            # Rows leave no faster than they arrive, so the first beat is as good as all.
            after(self._env, wait + self._latency, lambda size=size: self._held.put(size))
            end = wait + beats
        return end

    def take(self, length: int) -> Process[None]:
        while length:
            size = min(length, int(self._held.level) or 1, self._config.burst_bytes)
            yield self._held.get(size)
            yield self._env.timeout(size / self._bytes_a_cycle)
            self._room.put(size)
            length -= size
