"""The model of a pod: many training cores, which write to each other's vector memories."""

import mmap
import sys
from functools import partial

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.config import PodConfig

from ..machine import Timing
from ..timing.training.links import PodTiming
from ..training.core import BUNDLE_LIMIT, Core, shared_decoder
from ..training.datapath import Datapath
from ..training.dma import Dma
from ..training.errors import Short, Stuck
from ..training.journal import Event
from . import races
from .remote_dma import RemoteDma

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def lazy_zeros(rows: int, length: int) -> NDArray[np.uint8]:
    """Only the pages that are written take room, so it can be larger than the host's memory."""
    pages = mmap.mmap(-1, rows * length, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    return np.frombuffer(pages, np.uint8).reshape(rows, length)


class PodModel:
    """Runs a program on every core, in turns. ``memory`` has a row for each, of whole bus words.

    A program whose result could depend on the links' timing is refused, as is one in which a core
    can halt before all that is sent to it has landed. The cycles are estimates, which take every
    core to receive just as it sends.

    If ``mirrored``, only core 0 runs, and its remote transfers land on itself unchecked. Its data
    then mean nothing, but its cycles are those of the whole pod.
    """

    bundle_limit = BUNDLE_LIMIT

    def __init__(self, pod: PodConfig, memory_bytes: int, *, mirrored: bool = False) -> None:
        self.pod = pod
        length = memory_bytes + -memory_bytes % pod.core.bus_bytes
        self.memory = lazy_zeros(1 if mirrored else pod.cores, length)
        self._events: list[Event] = []
        events, decode = None if mirrored else self._events, shared_decoder(pod.core)
        peers: list[Dma] = []
        for number, memory in enumerate(self.memory):
            peers.append(RemoteDma(pod, number, memory.view(np.uint32), peers, events))
        self.datapaths = [Datapath(pod.core, dma) for dma in peers]
        self._cores = [Core(pod.core, each, decode, n) for n, each in enumerate(self.datapaths)]
        self._journals = [dma.journal for dma in peers if dma.journal]
        self._timings: dict[object, Timing] = {}
        self._free_of_races: set[object] = set()

    def start(self, start: int, end: int) -> None:
        """Begins, on every core, the program that lies between two offsets of its own memory."""
        for core, memory in zip(self._cores, self.memory, strict=True):
            core.code = memory[start:end].tobytes()

    def wait(self) -> Timing:
        """Returns the timing of the slowest core, when all have halted."""
        self._execute()
        self._check()
        timings = (core.timing(self._timings, partial(PodTiming, self.pod)) for core in self._cores)
        return max(timings, key=lambda each: each.cycles)

    def _execute(self) -> None:
        self._events.clear()
        for core in self._cores:
            core.reset()
        stuck: dict[Core, Stuck] = {core: Short() for core in self._cores}
        moved = True
        while moved:
            moved = False
            for core in [core for core, why in stuck.items() if isinstance(why, Short)]:
                before = len(core.path)
                if why := core.run(self.bundle_limit):
                    stuck[core] = why
                else:
                    del stuck[core]
                moved |= len(core.path) > before
        if stuck:
            raise self._hang(stuck)

    def _hang(self, stuck: dict[Core, Stuck]) -> SystoliteError:
        places: dict[int, str] = {}
        for core, why in stuck.items():
            places.setdefault(core.pc, f"at {core.place(core.pc)}: {why}")
        return SystoliteError(f"the program hangs {'; and '.join(places.values())}.")

    def _check(self) -> None:
        if (run := races.fingerprint(self._events, self._journals)) not in self._free_of_races:
            try:
                races.check(self._events, self._journals, self.pod.core.vector_memory_words)
            except races.Found as race:
                raise self._cores[race.core].race(race.bundle, str(race)) from None
            self._free_of_races.add(run)
