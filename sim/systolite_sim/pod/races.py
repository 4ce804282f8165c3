"""Finds, from the record of a pod's run, accesses that its flags leave in no certain order."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..training.journal import Event, Journal, Start
from ..transfers import Route, Rows
from .clocks import Act, Acts, Order

Places = NDArray[np.int64]
_WRITES = ("vstore", "dma_in", "landing")


class Found(Exception):
    def __init__(self, core: int, bundle: int, reason: str) -> None:
        super().__init__(reason)
        self.core, self.bundle = core, bundle


class _Touch(NamedTuple):
    """Accesses of one shape to a vector memory, in one act."""

    name: str
    act: Act
    core: int
    """Whose bundles they are."""
    bundles: Places
    firsts: Places
    shape: Rows

    def words(self) -> Places:
        """A row for each access."""
        _, length, number, step = self.shape
        offsets = (step * np.arange(number)[:, None] + np.arange(length)).ravel()
        return self.firsts[:, None] + offsets

    def __str__(self) -> str:
        return "remote dma_out" if self.name == "landing" else self.name


def fingerprint(events: Sequence[Event], journals: Sequence[Journal]) -> object:
    """Runs that have the same one have the same races."""
    digest = hashlib.sha256()
    for journal in journals:
        digest.update(journal.accesses)
    return hash(tuple(events)), digest.digest()


def check(events: Sequence[Event], journals: Sequence[Journal], words: int) -> None:
    """Raises :class:`Found`. ``events`` are in the order of a run that halted."""
    order = Order(events, len(journals))
    concern: list[list[tuple[Event, Acts]]] = [[] for _ in journals]
    for event, acts in zip(events, order.acts, strict=True):
        for core in {event.core, event.target if isinstance(event, Start) else None}:
            if core is not None:
                concern[core].append((event, acts))
    for core, journal in enumerate(journals):
        receiver = _Receiver(core, concern[core], journal, order, words)
        receiver.check_vector_memory()
        receiver.check_memory()
        receiver.check_halt()


class _Receiver:
    """One core, and the events that it makes or is written by."""

    def __init__(
        self,
        core: int,
        events: list[tuple[Event, Acts]],
        journal: Journal,
        order: Order,
        words: int,
    ) -> None:
        self._core, self._events, self._journal, self._words = core, events, journal, words
        self._halt = order.halts[core]
        self._starts = [(event, acts) for event, acts in events if isinstance(event, Start)]
        parts = [agent.part for agent in order.agents]
        self._mixed = any(
            len({isinstance(parts[agent], Route) for agent in flag.raises}) > 1
            for (owner, _), flag in order.flags.items()
            if owner == core
        )
        """Whether a flag is raised from both near and far. If so, the core's own checks may have
        taken a wait to prove more than it does."""

    def check_vector_memory(self) -> None:
        watched = np.zeros(self._words, np.bool_)
        for event, _ in self._starts:
            if event.target == self._core:
                event.transfer.memory.of(watched)[:] = True
            if event.core == self._core and self._mixed:
                event.transfer.vector.of(watched)[:] = True
        if not watched.any():
            return
        touches = list(self._touches(watched))
        read = np.zeros(self._words, np.bool_)
        for touch in touches:
            if touch.name not in _WRITES:
                read[touch.words()] = True

        latest: dict[tuple[int, str], NDArray[np.int32]] = {}
        """For each agent and kind of access, the number of the last act that touched each word."""
        newest: dict[tuple[int, str], int] = {}
        for touch in touches:
            act, words = touch.act, touch.words()
            for (agent, name), number in newest.items():
                if agent == act.agent or number <= act.before[agent]:
                    continue
                if name in _WRITES or touch.name in _WRITES:
                    clash = latest[agent, name][words] > act.before[agent]
                    if name == touch.name == "landing":
                        clash &= read[words]
                    if clash.any():
                        raise self._found(touch, int(words[clash][0]), (agent, name), touches)
            if (key := (act.agent, touch.name)) not in latest:
                latest[key] = np.zeros(self._words, np.int32)
            latest[key][words] = newest[key] = act.number

    def _found(self, touch: _Touch, word: int, key: tuple[int, str], among: list[_Touch]) -> Found:
        def bundle(each: _Touch) -> int:
            return int(each.bundles[(each.words() == word).any(axis=1)][0])

        rival = next(
            each
            for each in among
            if (each.act.agent, each.name) == key
            and each.act.number > touch.act.before[each.act.agent]
            and word in each.words()
        )
        reason = (
            f"{touch} races with the {rival} of bundle {bundle(rival)} of core {rival.core} for "
            f"word {word} of core {self._core}'s vector memory. No chain of flags puts one first"
        )
        return Found(touch.core, bundle(touch), reason)

    def _touches(self, watched: NDArray[np.bool_]) -> Iterator[_Touch]:
        """Those that may reach a watched word, in the order of the run."""
        shapes = list(self._journal.shapes)
        below = np.concatenate([[0], np.cumsum(watched)])
        accesses = np.array(self._journal.accesses, np.int64).reshape(-1, 3)
        spans = np.array([rows.end for _, rows in shapes], np.int64)[accesses[:, 0]]
        near = below[accesses[:, 1] + spans] > below[accesses[:, 1]]
        so_far = 0

        def by_bundles(act: Act, count: int) -> Iterator[_Touch]:
            kinds, firsts, bundles = accesses[so_far:count][near[so_far:count]].T
            for kind in dict.fromkeys(kinds.tolist()):
                (name, shape), these = shapes[kind], kinds == kind
                yield _Touch(name, act, self._core, bundles[these], firsts[these], shape)

        def by_transfer(name: str, act: Act, start: Start, rows: Rows) -> Iterator[_Touch]:
            if below[rows.end] > below[rows.first]:
                bundles, firsts = np.array([start.transfer.bundle]), np.array([rows.first])
                yield _Touch(name, act, start.core, bundles, firsts, rows)

        for event, acts in self._events:
            if event.core == self._core and event.accesses > so_far:
                yield from by_bundles(acts.bundles, event.accesses)
                so_far = event.accesses
            if isinstance(event, Start):
                if acts.engine and event.core == self._core:
                    yield from by_transfer(event.name, acts.engine, event, event.transfer.vector)
                if acts.landing and event.target == self._core:
                    yield from by_transfer("landing", acts.landing, event, event.transfer.memory)
        yield from by_bundles(self._halt, len(accesses))

    def check_memory(self) -> None:
        earlier: dict[str, list[tuple[Start, Act]]] = {"dma_in": [], "dma_out": []}
        for event, (_, act, landing) in self._starts if self._mixed else ():
            if landing or not act:
                continue
            other = "dma_out" if event.name == "dma_in" else "dma_in"
            for rival, its in reversed(earlier[other]):
                if its.number <= act.before[its.agent]:
                    break
                if rival.transfer.memory.meets(event.transfer.memory):
                    reason = (
                        f"{event.name} races with the {other} of bundle {rival.transfer.bundle} "
                        "for words of memory. Give that a flag that no other core raises"
                    )
                    raise Found(event.core, event.transfer.bundle, reason)
            earlier[event.name].append((event, act))

    def check_halt(self) -> None:
        for event, (_, _, act) in self._starts:
            if act and event.target == self._core and act.number > self._halt.before[act.agent]:
                reason = (
                    f"core {self._core} can halt before it lands, which leaves it to the next run. "
                    "Wait there for its flag"
                )
                raise Found(event.core, event.transfer.bundle, reason)
