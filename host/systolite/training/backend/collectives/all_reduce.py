"""The code of an all-reduce, which goes round rings.

Along each ring in turn, every core passes a part of its words on and adds the part that it is
passed, until it has the whole sum of one part. Then the sums go round again, in the reverse order
of rings. Four quarters of the data start along x and y, each way, so all four links are busy. The
order of the sums is fixed, so timing cannot change their bits.
"""

import itertools
import math
from collections import Counter as Tally
from collections.abc import Sequence
from typing import NamedTuple

from systolite.compiler.blocks import split
from systolite.training.kernels import Counter, Index, Map, apply
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.config import SENT, PodConfig

from ..placement import VECTOR_MEMORY
from ..staging import emit_kernel
from .rounds import Ring, Rounds, rings
from .transfers import from_word, in_vector_memory, shifted

PLACE = Counter(), Counter(), Counter()
"""A core's ``PodConfig.place``."""


def _tours(pod: PodConfig) -> list[tuple[Ring, ...]]:
    """The orders of rings that equal shares of the data take."""
    tours = []
    for sign in (1, -1):
        found = rings(pod, sign)
        local, links = found[: pod.cores_per_chip - 1], found[pod.cores_per_chip - 1 :]
        tours += [(*local, *links), (*local, *links[::-1])]
    return list(dict.fromkeys(tours))


class _Message(NamedTuple):
    """``words`` go from ``source`` here to ``landing`` there, and may be added ``into`` others."""

    ring: Ring
    words: int
    source: Index
    landing: Index
    into: Index | None = None


class AllReduce(Rounds):
    """The words are cut into groups, which take each step one after another.

    So one group is added while the others travel. A group's message fits a link's queue, and so
    never holds up those for the other links.
    """

    def emit(self) -> None:
        pod, total, tours = self.pod, self.kernel.size, _tours(self.pod)
        largest = self.update.most if self.update else self.room
        # Each core sums a piece of each tour's share: whole bus words, if there is room for those.
        pieces = len(tours) * pod.cores
        grain = pieces * (self.unit if pieces * self.unit <= largest else 1)
        if grain > largest:
            raise SystoliteError("it needs more vector memory on so large a pod.")
        shortest = min((n for n in pod.torus if n > 1), default=1)
        queue = pod.network.queue_packets * pod.core.bus_bytes // 4
        most = max(min(len(tours) * shortest * queue, largest) // grain, 1) * grain
        size = math.ceil(total / math.ceil(total / most) / grain) * grain

        self._turned = self._positions()
        self._group, self._place = Counter(), Counter()
        self.code.reserve(self._group)
        self.code.reserve(self._place)
        share = size // len(tours)
        origin = Index((1,), 0, ((self._place, 1),))
        spare = Index((1,), self.start + self.room, ((self._group, size),))
        each = [
            self._messages(tour, shifted(origin, n * share), share, shifted(spare, n * share))
            for n, tour in enumerate(tours)
        ]
        steps = list(zip(*each, strict=True))
        for words in split(range(total), self.room // size * size):
            self._round(split(words, size), size, steps)

    def _positions(self) -> dict[tuple[int, int], Counter]:
        """For each axis and distance, the place on its ring of the core that is so far on."""
        code, found = self.code, {}
        for ring in rings(self.pod, 1):
            for distance in range(ring.size):
                code.reserve(found.setdefault((ring.axis, distance), Counter()))
                with code.scope():
                    place = code.load(PLACE[ring.axis])
                    inside = code.emit("lt", code.scalar(), place, ring.size - distance)
                    code.emit("add", place, place, distance - ring.size)
                    code.emit("add", place, place, code.emit("and", inside, inside, ring.size))
                    code.store(found[ring.axis, distance], place)
        return found

    def _messages(
        self, tour: Sequence[Ring], at: Index, words: int, spare: Index
    ) -> list[_Message]:
        if not tour:
            return []
        ring, part = tour[0], words // tour[0].size

        def behind(steps: int) -> Index:
            return shifted(at, 0, (self._turned[ring.axis, -ring.sign * steps % ring.size], part))

        turns = range(ring.size - 1)
        return [
            *(
                _Message(ring, part, behind(n), shifted(spare, n * part), behind(n + 1))
                for n in turns
            ),
            *self._messages(tour[1:], behind(-1), part, shifted(spare, len(turns) * part)),
            *(_Message(ring, part, behind(n - 1), behind(n - 1)) for n in turns),
        ]

    def _own_place(self, words: range, size: int, usual: int) -> int:
        """A group that lies in one temporary is summed there, as nothing else reads that."""
        part, own, _ = next(self.shares(words, 0))
        whole = len(own) == size and part.source.buffer is VECTOR_MEMORY
        return from_word(part.source, own).at.offset if whole else usual

    def _round(self, groups: list[range], size: int, steps: list[tuple[_Message, ...]]) -> None:
        code, places = self.code, [self.start + n * size for n in range(len(groups))]
        if self.update:
            places = [
                self._own_place(words, size, usual)
                for words, usual in zip(groups, places, strict=True)
            ]
        for words, place in zip(groups, places, strict=True):
            self.prefetch(words, place)
        self.barrier()

        def advance(number: int, step: int, landed: int = 1) -> None:
            with code.scope():
                code.store(self._group, code.emit("mov", code.scalar(), b=number))
                code.store(self._place, code.emit("mov", code.scalar(), b=places[number]))
            if step == len(steps):
                self._store_results()
            if step:
                self._receive(steps[step - 1], times=landed)
            else:
                self.fetch(groups[number], places[number])
            if step < len(steps):
                self._send(steps[step], times=1)
                return self._store_results(1)
            self.put(groups[number], places[number])
            self._prepare(groups[number + 2 : number + 3])

        numbers, last = range(len(groups)), len(steps)
        self._prepare(groups[:2])
        if self.update:  # Each group runs a step behind the last, so the update's work is spread.
            turns = itertools.product(numbers, range(last + 1))
            for number, step in sorted(turns, key=lambda turn: (sum(turn), turn[1])):
                advance(number, step)
        else:
            for number in numbers:
                advance(number, 0)
            for before, step in itertools.pairwise(steps[:-1]):
                with code.repeat(self._group, len(groups)):
                    with code.scope():
                        place = Index((), self.start, ((self._group, size),))
                        code.store(self._place, code.evaluate(place))
                    self._receive(before)
                    self._send(step, times=len(groups))
            # A store waits behind every earlier message, so the first do not wait for the last.
            turns = itertools.product(numbers, (last - 1, last) if steps else ())
            awaited = len(groups)  # Those whose last step but one has yet to be waited for.
            for number, step in sorted(turns, key=lambda turn: (turn[0] + 2 * turn[1], turn[1])):
                if step == last:
                    # A flag only counts, and all those messages land before any of the last step.
                    self._wait(steps[-2], times=awaited)
                    advance(number, step)
                    awaited = 0
                else:
                    advance(number, step, landed=min(awaited, 1))
                    awaited = max(awaited - 1, 0)
        self._store_results()
        self.transfers.settle()

    def _prepare(self, groups: Sequence[range]) -> None:
        for words in groups:
            part, own, _ = next(self.shares(words, 0))
            if self.update and part.update:
                self.update.prepare(own)

    def _store_results(self, most: int | None = None) -> None:
        if self.update:
            self.update.store_results(most)

    def _send(self, step: Sequence[_Message], *, times: int) -> None:
        """Each address has a register of its own, so that they are worked out side by side."""
        code = self.code
        with code.scope():
            ends = [
                (code.evaluate(shifted(m.landing, m.ring.remote)), code.evaluate(m.source))
                for m in step
            ]
            for message, (far, near) in zip(step, ends, strict=True):
                code.emit("dma_out", None, far, near, length=message.words, flag=message.ring.flag)
                self.transfers.owed[message.ring.flag ^ SENT] += times

    def _wait(self, step: Sequence[_Message], *, times: int) -> None:
        for flag, count in Tally(message.ring.flag for message in step).items():
            self.code.wait(flag, count * times)

    def _receive(self, step: Sequence[_Message], *, times: int = 1) -> None:
        self._wait(step, times=times)
        for words in {message.words for message in step}:
            sums = tuple(
                (
                    in_vector_memory(each.into),
                    apply(
                        self.kernel.op, in_vector_memory(each.landing), in_vector_memory(each.into)
                    ),
                )
                for each in step
                if each.into and each.words == words
            )
            if sums:
                emit_kernel(self.code, Map(shape=(words,), stores=sums, name="sum"))
