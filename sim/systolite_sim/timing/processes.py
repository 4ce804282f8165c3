"""Concurrent processes, each with a clock of its own.

A process is a generator. It spends time by adding to ``env.now``, and so runs ahead of the others.
What it hands on carries the time at which it did, and whoever takes that moves its own clock up to
that time. So a process stops only when what it needs is not known yet, or when it competes for
something and must let the others catch up. That takes a tenth of the switches that one clock would.

Each call that may stop a process says whether it did, and the process yields that answer::

    yield results.get(16)
    env.now += 32
    room.put(16)
"""

import itertools
import math
from collections import deque
from collections.abc import Generator
from heapq import heappop, heappush
from typing import Generic, TypeVar

Outcome = TypeVar("Outcome")
Item = TypeVar("Item")
Process = Generator[bool, None, Outcome]

_Waiting = tuple[float, int, int, Process[object]]
"""Until when, its rank among those of the same time, a serial number, and the process."""
_NEVER: _Waiting = (math.inf, 0, 0, (False for _ in ()))


class Environment:
    def __init__(self) -> None:
        self.now: float = 0
        """The clock of the process that is running."""
        self.active = _NEVER[3]
        self.settled: float = 0
        """All that happens before this time is known."""
        self.horizon: float = 0
        """No other process does anything more before this time."""
        self.sleepers = [_NEVER]
        """A heap of those in a ``timeout``."""
        self._contenders = [_NEVER]
        self._ready: deque[tuple[float, Process[object]]] = deque()
        self._serial = itertools.count()

    def process(self, process: Process[object]) -> None:
        self.wake(process, self.now)

    def wake(self, process: Process[object], at: float) -> None:
        self._ready.append((at, process))
        if at < self.horizon:
            self.horizon = at

    def timeout(self, cycles: float) -> bool:
        """Spends some cycles, and stops until every other process has come as far."""
        heappush(self.sleepers, (self.now + cycles, 0, next(self._serial), self.active))
        return True

    def contend(self, at: float, rank: int) -> bool:
        """Stops until a time. Of those that stop for the same one, the lowest rank goes first."""
        heappush(self._contenders, (at, rank, next(self._serial), self.active))
        return True

    def run(self) -> None:
        """Returns when no process can go on."""
        ready, sleepers, contenders = self._ready, self.sleepers, self._contenders
        while True:
            if ready:
                self.now, self.active = ready.popleft()
                self.horizon = -math.inf
            else:
                first = sleepers if sleepers[0][0] <= contenders[0][0] else contenders
                if first[0] is _NEVER:
                    return
                self.now, _, _, self.active = heappop(first)
                self.settled = self.now
                asleep, contending = sleepers[0][0], contenders[0][0]
                self.horizon = asleep if asleep < contending else contending
            any(self.active)  # Until it stops.


class Level:
    """Things that are all alike, such as rows in a FIFO or room for them."""

    def __init__(self, env: Environment, start: int = 0) -> None:
        self._env = env
        self._given, self._taken = start, 0
        self._puts: deque[tuple[int, float, float]] = deque([(start, 0, 0)])
        """For each: how many had been given in all, by when, and how far apart."""
        self._takers: deque[tuple[int, float, Process[object]]] = deque()

    def put(self, amount: int, delay: float = 0, apart: float = 0) -> None:
        """The last is there ``delay`` cycles from now, and they come ``apart`` cycles apart."""
        env, takers = self._env, self._takers
        last = env.now + delay
        self._given = given = self._given + amount
        self._puts.append((given, last, apart))
        while takers and takers[0][0] <= given:
            taken, since, process = takers.popleft()
            at = last - (given - taken) * apart
            env.wake(process, at if at > since else since)

    def get(self, amount: int) -> bool:
        env, puts = self._env, self._puts
        self._taken = taken = self._taken + amount
        if taken > self._given:
            self._takers.append((taken, env.now, env.active))
            return True
        while puts[0][0] < taken:
            puts.popleft()
        given, last, apart = puts[0]
        if (at := last - (given - taken) * apart) > env.now:
            env.now = at
        return False

    def get_some(self, most: int) -> int:
        """Takes the next that were put together, up to ``most``, or none rather than stop."""
        puts, taken = self._puts, self._taken
        if taken >= self._given:
            return 0
        while puts[0][0] <= taken:
            puts.popleft()
        given, at, _ = puts[0]
        if at > self._env.now:
            self._env.now = at
        count = given - taken if given - taken < most else most
        self._taken = taken + count
        return count

    @property
    def known(self) -> int:
        """Those that can be taken without stopping."""
        return self._given - self._taken

    def get_batches(self, count: int, size: int, *, apart: float, rate: float) -> float:
        """Takes batches that are known, at least ``apart`` cycles apart, and spends no time.

        It returns the soonest that the last can be over, if ``rate`` are taken each cycle.
        """
        puts, first, last_at = self._puts, self._taken, 0.0
        self._taken = taken = first + count * size
        while puts[0][0] <= first:
            puts.popleft()
        before = first
        for given, at, _ in puts:
            later, left = divmod(taken - before - 1, size)
            at += (left + 1) / rate + later * apart
            if at > last_at:
                last_at = at
            if (before := given) >= taken:
                break
        return last_at

    def wait(self) -> bool:
        """Stops until ``get_some``, which has just found none, will find some."""
        self._takers.append((self._taken + 1, self._env.now, self._env.active))
        return True


class Queue(Generic[Item]):
    def __init__(self, env: Environment, depth: int) -> None:
        self._items: deque[Item] = deque()
        self._held, self._room = Level(env), Level(env, depth)

    def put(self, item: Item) -> Process[None]:
        yield self._room.get(1)
        self._items.append(item)
        self._held.put(1)

    def get(self) -> Process[Item]:
        yield self._held.get(1)
        self._room.put(1)
        return self._items.popleft()


class Count:
    """A number that only goes up, and that any process may wait for."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.times: list[float] = [0]
        """When it reached each value."""
        self._waiting: dict[int, list[tuple[float, Process[object]]]] = {}

    def step(self, delay: float) -> None:
        at = max(self._env.now + delay, self.times[-1])
        for since, process in self._waiting.pop(len(self.times), ()):
            self._env.wake(process, max(since, at))
        self.times.append(at)

    def reach(self, value: int) -> bool:
        env = self._env
        if value >= len(self.times):
            self._waiting.setdefault(value, []).append((env.now, env.active))
            return True
        env.now = max(env.now, self.times[value])
        return False
