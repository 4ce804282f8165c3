"""Finds accesses whose order a program's ``sync`` instructions leave open."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.isa import Sync
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit

from .arithmetic import Integers


class Race(SystoliteError):
    """A program whose result would depend on timing."""


class RaceDetector:
    """Keeps a vector clock for each unit: how many of each unit's instructions are surely done.

    Only ``sync`` and barriers count, so a missing one is found whatever the timing. A unit's own
    accesses stay in order, with one exception: ``add`` can read before the writes of the
    instructions ahead of it, or its own, have landed.
    """

    def __init__(self, **sizes: int) -> None:
        self._sizes = sizes
        self._known = {unit: np.zeros(len(QUEUED_UNITS), np.int64) for unit in QUEUED_UNITS}
        # What is known once each instruction of a unit is done; the first entry is "none yet".
        self._after = {unit: [self._known[unit].copy()] for unit in QUEUED_UNITS}
        # For each space, unit and direction: the latest instruction to touch each byte.
        self._touched: dict[str, dict[tuple[Unit, bool], NDArray[np.int32]]] = defaultdict(dict)

    def sync(self, sync: Sync) -> None:
        known = self._known[sync.unit]
        np.maximum(known, self._after[sync.on][sync.count], out=known)

    def barrier(self) -> None:
        for known in self._known.values():
            known[:] = [len(self._after[unit]) - 1 for unit in QUEUED_UNITS]

    def begin(self, unit: Unit) -> None:
        """Starts a unit's next instruction, whose accesses follow."""
        after = self._known[unit].copy()
        after[unit.value] = len(self._after[unit])
        self._after[unit].append(after)

    def access(self, unit: Unit, space: str, addresses: Integers | slice, *, writes: bool) -> None:
        touched = self._touched[space]
        for (other, wrote), latest in touched.items():
            if (wrote or writes) and (other is not unit or not writes):
                count = int(latest[addresses].max(initial=0))
                if count > self._known[unit][other.value]:
                    raise Race(
                        f"it {'writes' if writes else 'reads'} {space} that the "
                        f"{other.name.lower()} unit {'writes' if wrote else 'reads'}, with no "
                        f"`sync unit={unit.name.lower()} on={other.name.lower()} count={count}`."
                    )
        if (unit, writes) not in touched:
            touched[unit, writes] = np.zeros(self._sizes[space], np.int32)
        touched[unit, writes][addresses] = len(self._after[unit]) - 1
