"""What every exchange between cores does: fetch its words, meet the others, and put them back."""

from collections.abc import Iterator
from typing import NamedTuple

from systolite.compiler.blocks import split
from systolite.training.kernels import CORE_NUMBER, Counter, Exchange, Index, Map, Part, View
from systolite_hdl.spec.pod.config import PodConfig

from ..code import Code
from ..placement import MEMORY
from ..staging import FLAGS, emit_kernel
from .transfers import Transfers, from_word, in_vector_memory
from .update import Update

PERMUTE_FLAG = 7


class Ring(NamedTuple):
    """A way to a neighbour. Only that neighbour raises ``flag``, so what it sends is in order."""

    axis: int
    size: int
    sign: int
    remote: int
    flag: int


def rings(pod: PodConfig, sign: int) -> list[Ring]:
    """Between a chip's cores, along x and along y, but for those of one core."""
    found = [
        Ring(2, pod.cores_per_chip, 1, pod.remote(0, 0, 1), 2),
        Ring(0, pod.torus[0], sign, pod.remote(sign, 0), 3 + (sign < 0)),
        Ring(1, pod.torus[1], sign, pod.remote(0, sign), 5 + (sign < 0)),
    ]
    return [ring for ring in found if ring.size > 1]


class Rounds:
    """Brings the parts' words, one after another, to the start of the free space, and back."""

    def __init__(self, code: Code, kernel: Exchange, free: range, pod: PodConfig) -> None:
        self.code, self.kernel, self.pod, self.transfers = code, kernel, pod, Transfers(code)
        self.unit = max(pod.core.bus_bytes // 4, pod.core.lanes)
        self.start, self._spare = free.start + -free.start % self.unit, free.stop
        first = kernel.parts[0]
        # There is as much room for the words, for those that land, and for an update's operands.
        self.room = (free.stop - self.start) // (3 if first.update else 2) // self.unit * self.unit
        last = range(self.start + 2 * self.room, self.start + 3 * self.room)
        self.update = first.update and Update(
            code, self.transfers, first.update, first.target, last, self.unit
        )

    def shares(self, words: range, place: int) -> Iterator[tuple[Part, range, View]]:
        """Which of its own words each part has among these, and where they are worked on."""
        first = 0
        for part in self.kernel.parts:
            if own := range(max(words.start - first, 0), min(words.stop - first, part.words)):
                near = Index((1,), place + first + own.start - words.start)
                yield part, own, in_vector_memory(near)
            first += part.words

    def _copy(self, target: View, source: View, words: int) -> None:
        emit_kernel(self.code, Map(shape=(words,), stores=((target, source),), name="copy"))

    def prefetch(self, words: range, place: int) -> None:
        for part, own, near in self.shares(words, place):
            if part.source.buffer is MEMORY:
                self.transfers.load(from_word(part.source, own), near, len(own))

    def fetch(self, words: range, place: int) -> None:
        for part, own, near in self.shares(words, place):
            if part.source.buffer is MEMORY:
                self.code.wait(FLAGS["dma_in"], 1)
            elif near != from_word(part.source, own):
                self._copy(near, from_word(part.source, own), len(own))

    def put(self, words: range, place: int) -> None:
        for part, own, near in self.shares(words, place):
            if self.update and part.update:
                self.update.run(own, near)
            elif part.target.buffer is MEMORY:
                self.transfers.store(from_word(part.target, own), near, len(own))
            else:
                self._copy(from_word(part.target, own), near, len(own))

    def barrier(self) -> None:
        """No core may be written to until it has finished with what it had there."""
        for ring in rings(self.pod, 1):
            with self.code.repeat(Counter(), ring.size - 1):
                source, landing = Index((), self._spare), Index((), ring.remote + self._spare + 1)
                self.transfers.send(source, landing, 1, ring.flag, times=ring.size - 1)
                self.code.wait(ring.flag, 1)


class Permutation(Rounds):
    """A ``ppermute``, in rounds of as many words as the vector memory has room for."""

    def emit(self) -> None:
        code, route, landing = self.code, Counter(), self.start + self.room
        code.reserve(route)
        with code.scope():
            own, chosen = code.load(CORE_NUMBER), code.emit("mov", code.scalar(), b=0)
            mine = code.scalar()
            for source, target in enumerate(self.kernel.destinations):
                code.emit(
                    "and", mine, code.emit("eq", mine, own, source), self.pod.route(source, target)
                )
                code.emit("or", chosen, chosen, mine)
            code.store(route, chosen)
        for words in split(range(self.kernel.size), self.room):
            self.prefetch(words, self.start)
            self.barrier()
            self.fetch(words, self.start)
            self.transfers.send(
                Index((), self.start), Index((), landing, ((route, 1),)), len(words), PERMUTE_FLAG
            )
            code.wait(PERMUTE_FLAG, 1)
            self.put(words, landing)
            self.transfers.settle()
