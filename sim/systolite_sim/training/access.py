"""Loads and stores of the vector memory."""

from collections.abc import Callable

import numpy as np

from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import Op

from ..transfers import Rows
from .arithmetic import ONES, Words
from .dma import Dma
from .errors import OutOfRange


class Access:
    """The words that one ``vload`` or ``vstore`` touches, for any value of its ``b``."""

    def __init__(self, op: Op, config: TrainingConfig, dma: Dma, pc: Callable[[], int]) -> None:
        self._op, self._words, self._dma, self._pc = op, dma.vector_memory, dma, pc
        self._register = (config.sublanes, config.lanes)
        self._lanes, self._sublanes = op.numbers["lanes"], op.numbers["sublanes"]
        self._stride = op.numbers["stride"]
        self.empty = not self._lanes or not self._sublanes
        reach = (self._sublanes - 1) * self._stride
        self._below, self._span = max(-reach, 0), abs(reach) + self._lanes
        self._offset = op.numbers["offset"] - self._below

    def rows(self, b: int) -> Rows:
        """From the lowest address up."""
        return Rows(b + self._offset & ONES, self._lanes, self._sublanes, abs(self._stride))

    def _locator(self) -> Callable[[int], Words]:
        """From ``b`` to a view of the words, once they are known to be in range and in no race."""
        name, offset, span, size = self._op.name, self._offset, self._span, len(self._words)
        places = max(size - span + 1, 0)
        views = np.lib.stride_tricks.as_strided(
            self._words[self._below :],
            (places, self._sublanes, self._lanes),
            (4, 4 * self._stride, 4),
        )
        rivals = (self._dma.inward, self._dma.outward)[: 1 + (name == "vstore")]

        def locate(b: int) -> Words:
            if (at := b + offset & ONES) >= places:
                raise OutOfRange(Unit.ACTIVATION, f"{name} leaves the vector memory's {size} words")
            for channel in rivals:
                if channel.busy.find(1, at, at + span) >= 0:
                    channel.check_vector(name, self.rows(b))
            return views[at]

        if (journal := self._dma.journal) is None:
            return locate
        shape, note, pc = journal.shape(name, self.rows(0)), journal.accesses.extend, self._pc

        def locate_and_note(b: int) -> Words:
            words = locate(b)
            note((shape, b + offset & ONES, pc()))
            return words

        return locate_and_note

    def loader(self) -> Callable[[int], Words]:
        shape, sublanes = self._register, self._sublanes
        if self.empty:
            return lambda _: np.zeros(shape, np.uint32)
        locate, splat = self._locator(), self._op.numbers["splat"]
        if not splat and (sublanes, self._lanes) == shape:
            return lambda b: locate(b).copy()
        read, written = (1, shape[1]) if splat else (self._lanes, self._lanes)

        def load(b: int) -> Words:
            register = np.zeros(shape, np.uint32)
            register[:sublanes, :written] = locate(b)[:, :read]
            return register

        return load

    def storer(self) -> Callable[[int, Words], None]:
        if self.empty:
            return lambda b, a: None
        locate, lanes, sublanes = self._locator(), self._lanes, self._sublanes

        def store(b: int, a: Words) -> None:
            locate(b)[:] = a[:sublanes, :lanes]

        def store_in_turn(b: int, a: Words) -> None:
            for row, values in zip(locate(b), a, strict=False):
                row[:] = values[:lanes]

        return store if abs(self._stride) >= lanes else store_in_turn
