"""Evenly spaced runs of words, which a load, a store and each side of a DMA transfer touch."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item", bound=np.generic)


class Rows(NamedTuple):
    first: int
    length: int
    number: int
    step: int
    """Not negative."""

    @property
    def end(self) -> int:
        return self.first + (self.number - 1) * self.step + self.length

    def of(self, words: NDArray[Item]) -> NDArray[Item]:
        """A view of them, with a row for each."""
        size = words.itemsize
        shape, strides = (self.number, self.length), (self.step * size, size)
        return np.ndarray(shape, words.dtype, words, self.first * size, strides)

    def fill(self, words: NDArray[Item], values: NDArray[Item]) -> None:
        """Where rows overlap, the later one stays."""
        if self.step >= self.length or self.number == 1:
            self.of(words)[:] = values
        else:
            for row, value in zip(self.of(words), values, strict=True):
                row[:] = value

    def meets(self, other: "Rows") -> bool:
        """Whether any word is in both."""
        if self.end <= other.first or other.end <= self.first:
            return False
        mine, theirs = (each.first + each.step * np.arange(each.number) for each in (self, other))
        ended = np.searchsorted(theirs + other.length, mine, side="right")
        begun = np.searchsorted(theirs, mine + self.length)
        return bool((begun > ended).any())


class Route(NamedTuple):
    dx: int
    dy: int
    sibling: int


class Transfer(NamedTuple):
    """What one ``dma_in`` or ``dma_out`` asks for."""

    bundle: int
    memory: Rows
    """With a ``route``, these are in the vector memory at its end."""
    vector: Rows
    flag: int
    """The one that it raises on its own core."""
    route: Route | None = None
