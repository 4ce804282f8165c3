"""The buffer's write port, at which the activation unit goes first, then loads, then the rest."""

import math
from bisect import bisect_right
from collections import deque

from systolite_hdl.inference.activation.unit import Activation

from .processes import Environment

LAG = Activation.LATENCY
"""About how long a unit's write comes after its work on that value. Times here are of the work."""
LEAST_LOSS = 0.5
"""Fewer lost cycles than this are not looked at again, for losses of their own."""


class Writes:
    """One unit's, in runs that are each evenly spread."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.ended_at = -math.inf
        self._starts = [-math.inf]
        self._runs = [(0.0, -math.inf, 1.0)]
        """For each: the writes so far in all, when it ends, and how far apart its own are."""

    def add(self, count: float, apart: float, start: float | None = None) -> None:
        start = max(self._env.now if start is None else start, self.ended_at)
        self.ended_at = start + count * apart
        self._starts.append(start)
        self._runs.append((self._runs[-1][0] + count, self.ended_at, apart))

    def between(self, start: float, stop: float) -> float:
        return self._until(stop) - self._until(start) if start < self.ended_at else 0

    def _until(self, time: float) -> float:
        total, end, apart = self._runs[bisect_right(self._starts, time) - 1]
        return total - (end - time) / apart if time < end else total


class WritePort:
    def __init__(self, env: Environment) -> None:
        self.activations, self._loads = Writes(env), Writes(env)
        self.loading: deque[tuple[float, float]] = deque()
        """Stretches in which a load wants the port, and that ``hold_up`` has not charged yet."""

    def load(self, beats: int, start: float) -> None:
        self._loads.add(beats, 1, start - LAG)
        self.loading.append((start - LAG, start - LAG + beats))

    def hold_up(self, now: float, bus_free_at: float) -> float:
        """The cycles that loads have lost to the activation unit, since this was last asked.

        A burst is timed before that is known, so its loss is made up after those in flight.
        """
        lost = 0.0
        while self.loading and self.loading[0][1] <= now:
            lost += self.activations.between(*self.loading.popleft())
        if lost > LEAST_LOSS:
            self.loading.append((bus_free_at - LAG, bus_free_at - LAG + lost))
        return lost

    def free(self, start: float, stop: float) -> float:
        """The cycles that those two leave."""
        used = self.activations.between(start, stop) + self._loads.between(start, stop)
        return max(stop - start - used, 0)
