"""The DMA of an exchange, with a count of what has yet to be waited for."""

from collections import Counter as Tally
from dataclasses import replace

from systolite.training.kernels import Counter, Index, View
from systolite_hdl.spec.pod.config import SENT

from ..code import Code
from ..placement import VECTOR_MEMORY
from ..staging import FLAGS


def shifted(at: Index, offset: int = 0, *counters: tuple[Counter, int]) -> Index:
    return replace(at, offset=at.offset + offset, counters=(*at.counters, *counters))


def in_vector_memory(at: Index) -> View:
    return View(VECTOR_MEMORY, at)


def from_word(view: View, words: range) -> View:
    return replace(view, at=shifted(view.at, words.start))


class Transfers:
    def __init__(self, code: Code) -> None:
        self._code = code
        self.owed: Tally[int] = Tally()
        """For each flag, the stores and sends that will raise it."""

    def load(self, source: View, near: View, words: int, flag: int = FLAGS["dma_in"]) -> None:
        """The caller waits for the flag."""
        self._start("dma_in", source.at, near.at, words, flag)

    def store(self, target: View, near: View, words: int) -> None:
        self._start("dma_out", target.at, near.at, words, FLAGS["dma_out"])
        self.owed[FLAGS["dma_out"]] += 1

    def send(self, source: Index, landing: Index, words: int, flag: int, times: int = 1) -> None:
        """``times`` is the number of turns of the loops around it."""
        self._start("dma_out", landing, source, words, flag)
        self.owed[flag ^ SENT] += times

    def await_stores(self, *, but_for: int) -> None:
        older = max(self.owed[FLAGS["dma_out"]] - but_for, 0)
        self.owed[FLAGS["dma_out"]] -= older
        self._code.wait(FLAGS["dma_out"], older)

    def settle(self) -> None:
        for flag, count in self.owed.items():
            self._code.wait(flag, count)
        self.owed.clear()

    def _start(self, name: str, far: Index, near: Index, words: int, flag: int) -> None:
        with self._code.scope():
            ends = map(self._code.evaluate, (far, near))
            self._code.emit(name, None, *ends, length=words, flag=flag)
