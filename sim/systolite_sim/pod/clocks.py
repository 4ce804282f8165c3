"""What a pod's flags prove about the order of its events, whatever the links' timing.

An agent does things in order. Each core has three: its bundles and its two DMA engines. Each route
from each core is one too, as its transfers land in order. A clock counts, for every agent, the
things that are sure to be over.

A wait that brings the total taken from a flag to n has seen n raises, but cannot tell which. So it
learns only what fewer than n of them are unaware of. A raise that came later in this run may come
sooner in another, so the events are gone through until no clock falls any further.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.pod.config import SENT

from ..training.journal import Event, Start
from ..transfers import Route

Clock = NDArray[np.int32]
BUNDLES = "bundles"


class Agent(NamedTuple):
    core: int
    part: str | Route
    """``BUNDLES``, the name of a DMA, or the route that its transfers land by."""


class Act(NamedTuple):
    """Something that an agent does."""

    agent: int
    number: int
    """From 1."""
    before: Clock
    """What is over when it begins."""


class Acts(NamedTuple):
    bundles: Act
    """Those of the event's core since its last event."""
    engine: Act | None = None
    landing: Act | None = None


class _Flag:
    def __init__(self) -> None:
        self.raises: dict[int, list[Clock]] = defaultdict(list)
        """Each agent's, in order. Those still to come are as the last pass found them."""
        self.rewind()

    def rewind(self) -> None:
        self._raised: Counter[int] = Counter()
        self._known: Counter[int] = Counter()
        """How many of each agent's raises can tell the waiting core nothing more."""
        self._taken = 0

    def lift(self, agent: int, clock: Clock) -> bool:
        """Returns whether the last pass found otherwise."""
        clocks, place = self.raises[agent], self._raised[agent]
        self._raised[agent] += 1
        changed = place == len(clocks) or not np.array_equal(clocks[place], clock)
        clocks[place : place + 1] = [clock]
        return changed

    def take(self, count: int, clock: Clock) -> Clock:
        """The waiting core's clock afterwards."""
        self._taken += count
        if len(self.raises) == 1:
            (clocks,) = self.raises.values()
            return np.maximum(clock, clocks[self._taken - 1])
        known = self._known
        for agent, clocks in self.raises.items():
            while known[agent] < len(clocks) and (clocks[known[agent]] <= clock).all():
                known[agent] += 1
        if (wanted := self._taken - known.total()) <= 0:
            return clock
        rivals = [
            each
            for agent, clocks in self.raises.items()
            for each in clocks[known[agent] : known[agent] + wanted]
        ]
        return np.maximum(clock, np.partition(rivals, wanted - 1, axis=0)[wanted - 1])


class Order:
    """``acts`` has those of each event, and ``halts`` the bundles after each core's last event."""

    def __init__(self, events: Sequence[Event], cores: int) -> None:
        agents = [Agent(n, part) for n in range(cores) for part in (BUNDLES, "dma_in", "dma_out")]
        agents += [
            Agent(event.core, event.transfer.route)
            for event in events
            if isinstance(event, Start) and event.transfer.route
        ]
        self.agents = {agent: index for index, agent in enumerate(dict.fromkeys(agents))}
        self.flags: dict[tuple[int, int], _Flag] = defaultdict(_Flag)
        """By core and number."""
        self._pass(events)
        while any(len(flag.raises) > 1 for flag in self.flags.values()) and self._pass(events):
            pass
        self.halts = [self._act(Agent(core, BUNDLES)) for core in range(cores)]

    def _pass(self, events: Sequence[Event]) -> bool:
        """Returns whether any raise's clock has changed."""
        self._clocks: list[Clock] = [np.zeros(len(self.agents), np.int32)] * len(self.agents)
        self.acts: list[Acts] = []
        for flag in self.flags.values():
            flag.rewind()
        clocks, changed = self._clocks, False
        for event in events:
            bundles = self._act(Agent(event.core, BUNDLES))
            if not isinstance(event, Start):
                flag = self.flags[event.core, event.flag]
                clocks[bundles.agent] = flag.take(event.amount, clocks[bundles.agent])
                self.acts.append(Acts(bundles))
                continue
            number, route = event.transfer.flag, event.transfer.route
            engine, landing = self._act(Agent(event.core, event.name), clocks[bundles.agent]), None
            changed |= self.flags[event.core, number].lift(engine.agent, clocks[engine.agent])
            if route and event.target is not None:
                # The first words can land before the last have been read.
                landing = self._act(Agent(event.core, route), engine.before)
                clocks[landing.agent][engine.agent] = engine.number
                flag = self.flags[event.target, number ^ SENT]
                changed |= flag.lift(landing.agent, clocks[landing.agent])
            self.acts.append(Acts(bundles, engine, landing))
        return changed

    def _act(self, agent: Agent, cause: Clock | None = None) -> Act:
        index = self.agents[agent]
        last = self._clocks[index]
        before = last if cause is None else np.maximum(last, cause)
        after = self._clocks[index] = before.copy()
        after[index] = number = int(last[index]) + 1
        return Act(index, number, before)
