"""A training core or a pod, with the memory in which arrays stay from one call to the next."""

import bisect
import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_sim.pod.machine import PodModel
from systolite_sim.rtl.pod import PodRtl
from systolite_sim.rtl.training import TrainingRtl
from systolite_sim.training.machine import TrainingModel

from ..runtime.backends import Progress
from ..runtime.program import MOST_MEMORY
from .backend import Executable
from .run import Run, describe
from .words import to_words

Target = TrainingConfig | PodConfig
ALIGNMENT = 128
"""The widest bus, in bytes."""
POD_MEMORY = 4 << 30
"""Shared evenly among a pod's cores."""


def _model(target: Target, *, mirrored: bool) -> TrainingModel | PodModel:
    if isinstance(target, TrainingConfig):
        return TrainingModel(target, MOST_MEMORY)
    return PodModel(target, _share(target), mirrored=mirrored)


def _rtl(
    target: Target, announce: Progress, on_cycle: Callable[[int], None], *, waves: bool
) -> TrainingRtl | PodRtl:
    if isinstance(target, TrainingConfig):
        return TrainingRtl(target, MOST_MEMORY, announce=announce, on_cycle=on_cycle, waves=waves)
    return PodRtl(target, _share(target), announce=announce, on_cycle=on_cycle)


def _share(pod: PodConfig) -> int:
    """The bytes of memory that each core has."""
    return min(MOST_MEMORY, POD_MEMORY >> (pod.cores - 1).bit_length())


class Device:
    """Hands out memory as numpy arrays, each with a row for every core, at the same address in all.

    That memory is free again once the array and all its views are dropped. A ``mirrored`` model of
    a pod has one core, which stands for them all. The RTL of a lone core can record ``waves``.
    """

    def __init__(
        self,
        backend: str,
        target: Target,
        progress: Progress,
        *,
        mirrored: bool = False,
        waves: bool = False,
    ) -> None:
        self._backend, self._progress, self._lock = backend, progress, threading.Lock()
        if backend == "model":
            self.machine = _model(target, mirrored=mirrored)
        else:
            self.machine = _rtl(target, progress, self._on_cycle, waves=waves)
        self._memory = np.atleast_2d(self.machine.memory)
        self._cores, self._size = self._memory.shape
        self._used: list[tuple[int, int]] = []
        self._dropped: list[tuple[int, int]] = []
        self._constants = weakref.WeakKeyDictionary[Executable, list[NDArray]]()

    def run(
        self,
        executable: Executable,
        arguments: Sequence[NDArray],
        constants: Sequence[NDArray],
        result_words: Sequence[int],
        progress: Progress,
    ) -> tuple[list[NDArray], Run]:
        """Sends the arguments that are not here yet, and the constants if it is their first run."""
        with self._lock:
            self._progress = progress
            if executable not in self._constants:
                self._constants[executable] = [self._send(each[None]) for each in constants]
            results = [self._allocate(words) for words in result_words]
            inputs = [self._send(x) if self._address(x) is None else x for x in arguments]
            scratch = self._allocate(executable.scratch_words)
            places = [*inputs, *self._constants[executable], *results, scratch]
            addresses = [self._address(place) or 0 for place in places]
            programs = [executable.link(addresses, core) for core in range(self._cores)]
            code = self._send(np.array([np.frombuffer(each, np.uint32) for each in programs]))
            start = 4 * (self._address(code) or 0)
            self.machine.start(start, start + len(programs[0]))
            timing = self.machine.wait()
        sent = sum(x.nbytes for x, given in zip(inputs, arguments, strict=True) if x is not given)
        return results, describe(executable, timing, self._backend, sent)

    def _on_cycle(self, cycle: int) -> None:
        self._progress(f"Running: cycle {cycle:,}")

    def _send(self, rows: NDArray) -> NDArray:
        """A single row goes to every core."""
        words = self._allocate(rows[0].size)
        words[:] = to_words(rows).reshape(len(rows), words.shape[1])
        return words

    def _allocate(self, words: int) -> NDArray[np.uint32]:
        while self._dropped:
            self._used.remove(self._dropped.pop())
        size, start = 4 * words + ALIGNMENT - 4 * words % ALIGNMENT, 0
        for first, stop in self._used:
            if start + size <= first:
                break
            start = stop
        if start + size > self._size:
            raise SystoliteError(f"the arrays need more than a core's {self._size >> 20} MiB.")
        bisect.insort(self._used, (start, start + size))
        # Every view of the array keeps this owner alive, and the owner keeps the memory.
        owner = (ctypes.c_uint8 * self._memory.size).from_buffer(self._memory.data)
        weakref.finalize(owner, self._dropped.append, (start, start + size))
        whole = np.ctypeslib.as_array(owner)
        return np.ndarray((self._cores, words), np.uint32, whole, start, (self._size, 4))

    def _address(self, rows: NDArray) -> int | None:
        """In words, if each row lies densely in its own core's memory, a word for each value."""
        offset = rows.ctypes.data - self._memory.ctypes.data
        dense = rows[:1].flags.c_contiguous and rows.dtype in (np.float32, np.int32, np.uint32)
        spread = self._cores == 1 or rows.strides[0] == self._size
        return (
            offset // 4
            if dense and spread and 0 <= offset < self._size and offset % 4 == 0
            else None
        )


_DEVICES: dict[tuple[str, Target], Device] = {}


def device_for(backend: str, target: Target, progress: Progress) -> Device:
    """Functions on the same core share one, so that one's results are at hand for another."""
    if (backend, target) not in _DEVICES:
        _DEVICES[backend, target] = Device(backend, target, progress)
    return _DEVICES[backend, target]
