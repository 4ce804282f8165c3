"""Finds accesses whose order a program's ``sync`` instructions leave open."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.isa import Sync
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit

from .arithmetic import Integers

_BUNDLE = 32
"""Accesses that are passed over together, if another lies clear of them all."""


class Race(SystoliteError):
    """A program whose result would depend on timing."""


class Region(NamedTuple):
    """The bytes of one access. They are listed only if their bounds meet those of a rival."""

    start: int
    stop: int
    addresses: Callable[[], Integers]

    @classmethod
    def of(cls, addresses: "Region | Integers | slice") -> "Region":
        if isinstance(addresses, Region):
            return addresses
        if isinstance(run := addresses, slice):
            return cls(run.start, run.stop, lambda: np.arange(run.start, run.stop))
        bounds = (int(run.min()), int(run.max()) + 1) if run.size else (0, 0)
        return cls(*bounds, lambda: run)


class _History:
    """One unit's reads of a space, or its writes, in order."""

    def __init__(self) -> None:
        self.counts: list[int] = []
        """For each, the count of the unit's instructions that covers it."""
        self._spans: list[tuple[int, int]] = []
        self._addresses: list[Callable[[], Integers]] = []
        self._bundles: list[tuple[int, int]] = []
        """The bounds of each bundle of them."""
        self.start, self.stop = 1 << 62, 0
        """The bounds of them all."""

    def add(self, count: int, region: Region) -> None:
        start, stop, addresses = region
        self.counts.append(count)
        self._spans.append((start, stop))
        self._addresses.append(addresses)
        if start < self.start:
            self.start = start
        if stop > self.stop:
            self.stop = stop
        if len(self.counts) % _BUNDLE != 1:
            low, high = self._bundles.pop()
            start, stop = low if low < start else start, high if high > stop else stop
        self._bundles.append((start, stop))

    def latest_to_meet(self, region: Region, *, after: int) -> int:
        """The count of the last access that shares a byte with ``region``, or else 0."""
        first, place = bisect_right(self.counts, after), len(self.counts) - 1
        start, stop, _ = region
        while place >= first:
            bundle = place // _BUNDLE
            low, high = self._bundles[bundle]
            if low < stop and start < high:
                for each in range(place, max(first, bundle * _BUNDLE) - 1, -1):
                    low, high = self._spans[each]
                    if low < stop and start < high:
                        if np.isin(region.addresses(), self._addresses[each]()).any():
                            return self.counts[each]
            place = bundle * _BUNDLE - 1
        return 0


class RaceDetector:
    """Keeps a vector clock for each unit: how many of each unit's instructions are surely done.

    Only ``sync`` and barriers count, so a missing one is found whatever the timing. A unit's own
    accesses stay in order, with one exception: ``add`` can read before the writes of the
    instructions ahead of it, or its own, have landed.
    """

    def __init__(self) -> None:
        self._places = {unit: place for place, unit in enumerate(QUEUED_UNITS)}
        self._known = [[0] * len(QUEUED_UNITS) for _ in QUEUED_UNITS]
        # What is known once each instruction of a unit is done; the first entry is "none yet".
        self._after = [[tuple(known)] for known in self._known]
        self._histories: dict[str, dict[tuple[int, bool], _History]] = defaultdict(dict)

    def sync(self, sync: Sync) -> None:
        known = self._known[self._places[sync.unit]]
        known[:] = map(max, known, self._after[self._places[sync.on]][sync.count])

    def barrier(self) -> None:
        for known in self._known:
            known[:] = [len(after) - 1 for after in self._after]

    def begin(self, unit: Unit) -> None:
        """Starts a unit's next instruction, whose accesses follow."""
        place = self._places[unit]
        if unit is Unit.VECTOR:  # It holds one instruction at a time.
            self._known[place][place] = len(self._after[place]) - 1
        after = self._known[place].copy()
        after[place] = len(self._after[place])
        self._after[place].append(tuple(after))

    def access(
        self, unit: Unit, space: str, addresses: Region | Integers | slice, *, writes: bool
    ) -> None:
        region, histories, place = Region.of(addresses), self._histories[space], self._places[unit]
        known = self._known[place]
        for (other, wrote), history in histories.items():
            conflicts = other != place if writes else wrote
            if not conflicts or history.counts[-1] <= known[other]:
                continue
            if history.stop <= region.start or region.stop <= history.start:
                continue
            if count := history.latest_to_meet(region, after=known[other]):
                rival = QUEUED_UNITS[other].name.lower()
                raise Race(
                    f"it {'writes' if writes else 'reads'} {space} that the "
                    f"{rival} unit {'writes' if wrote else 'reads'}, with no "
                    f"`sync unit={unit.name.lower()} on={rival} count={count}`."
                )
        if (place, writes) not in histories:
            histories[place, writes] = _History()
        histories[place, writes].add(len(self._after[place]) - 1, region)
