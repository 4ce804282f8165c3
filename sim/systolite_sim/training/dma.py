"""DMA and its sync flags.

A transfer is copied at once, but counts as open until the program's waits prove that it is
complete. Touching its words before that is a race, however the timing would have fallen.
"""

from collections import deque

import numpy as np

from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import FLAG_BITS, FLAGS

from ..transfers import Rows, Transfer
from .arithmetic import Words
from .errors import OutOfRange, Short, Undefined
from .journal import Journal


class Channel:
    """The open transfers of one direction, which complete in order."""

    def __init__(self, name: str, unit: Unit, words: int) -> None:
        self.name, self.unit = name, unit
        self.open: deque[Transfer] = deque()
        self.started, self.complete = [0] * FLAGS, [0] * FLAGS
        self.busy = bytearray(words)
        """1 for each word of the vector memory that is in an open transfer."""
        self._busy = np.frombuffer(self.busy, np.uint8)

    def reset(self) -> None:
        for transfer in self.open:
            transfer.vector.of(self._busy)[:] = 0
        self.open.clear()
        self.started, self.complete = [0] * FLAGS, [0] * FLAGS

    def add(self, transfer: Transfer) -> None:
        self.open.append(transfer)
        self.started[transfer.flag] += 1
        transfer.vector.of(self._busy)[:] = 1

    def close(self, flag: int, count: int) -> None:
        """Learns that ``count`` of all the transfers with this flag are complete."""
        low, high = len(self.busy), 0
        while self.complete[flag] < count:
            transfer = self.open.popleft()
            self.complete[transfer.flag] += 1
            transfer.vector.of(self._busy)[:] = 0
            low, high = min(low, transfer.vector.first), max(high, transfer.vector.end)
        for transfer in self.open:
            if transfer.vector.first < high and low < transfer.vector.end:
                transfer.vector.of(self._busy)[:] = 1

    def check_range(self, rows: Rows, words: Words, where: str) -> None:
        if rows.end > len(words):
            reason = f"it reaches word {rows.end - 1} of {where}, which has {len(words)}"
            raise OutOfRange(self.unit, reason)

    def check_vector(self, name: str, rows: Rows) -> None:
        if self.open and np.count_nonzero(rows.of(self._busy)):
            transfer = next(each for each in reversed(self.open) if each.vector.meets(rows))
            raise self._race(name, transfer, "the vector memory")

    def check_memory(self, name: str, rows: Rows) -> None:
        for transfer in reversed(self.open):
            if transfer.route is None and transfer.memory.meets(rows):
                raise self._race(name, transfer, "memory")

    def _race(self, name: str, transfer: Transfer, where: str) -> Undefined:
        return Undefined(
            f"{name} races with the {self.name} of bundle {transfer.bundle} for words of {where}. "
            f"Wait for flag {transfer.flag} first"
        )


class Dma:
    journal: Journal | None = None
    """Where loads and stores are to be noted, if anywhere."""

    def __init__(self, config: TrainingConfig, memory: Words) -> None:
        self._memory = memory
        self.vector_memory = np.zeros(config.vector_memory_words, np.uint32)
        self.inward = Channel("dma_in", Unit.LOAD, config.vector_memory_words)
        self.outward = Channel("dma_out", Unit.STORE, config.vector_memory_words)
        self.reset()

    def reset(self) -> None:
        self.inward.reset()
        self.outward.reset()
        self._taken = [0] * FLAGS
        self.arrived = [0] * FLAGS
        """What each flag has gained from remote transfers."""
        self.history: list[Transfer] = []

    def start(self, name: str, transfer: Transfer) -> None:
        channel, other = self.inward, self.outward
        outer, inner = (transfer.memory, self._memory), (transfer.vector, self.vector_memory)
        source, target = outer, inner
        if name == "dma_out":
            channel, other, source, target = other, channel, target, source
        for (rows, words), where in ((outer, "memory"), (inner, "the vector memory")):
            channel.check_range(rows, words, where)
        other.check_vector(name, transfer.vector)
        other.check_memory(name, transfer.memory)
        target[0].fill(target[1], source[0].of(source[1]))
        channel.add(transfer)
        self.history.append(transfer)

    def wait(self, flag: int, count: int) -> None:
        inward, outward = self.inward.started[flag], self.outward.started[flag]
        spare = self.arrived[flag] - self._taken[flag]
        if (most := (inward + outward + spare) % (1 << FLAG_BITS)) < count:
            raise Short(f"flag {flag} will only reach {most}")
        self._taken[flag] += count
        # Of all that raise the flag, any may have got ahead.
        self.inward.close(flag, count - spare - outward)
        self.outward.close(flag, count - spare - inward)
