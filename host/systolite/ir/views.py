"""Strided views, by which a slice or a reshape names a tensor's elements and copies none."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .tensors import Tensor

Take = Callable[[NDArray], NDArray]
"""Picks elements as numpy does without a copy: by slicing, transposing or broadcasting."""


@dataclass(frozen=True)
class Strides:
    """Places in a row of elements: index ``i`` is at ``offset + sum(i * steps)``."""

    shape: tuple[int, ...]
    steps: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[int], offset: int = 0) -> "Strides":
        """With no gaps, and the last axis fastest."""
        return cls(
            tuple(shape), tuple(math.prod(shape[n + 1 :]) for n in range(len(shape))), offset
        )

    @classmethod
    def taken(cls, shape: Sequence[int], take: Take) -> "Strides":
        """Those of the elements that ``take`` picks from a dense array."""
        whole = np.empty(shape, np.byte)  # It is never touched, so it costs no memory.
        part = take(whole)
        return cls(part.shape, part.strides, part.ctypes.data - whole.ctypes.data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """From the lowest place to the highest, gaps and all."""
        low = high = self.offset
        for count, step in zip(self.shape, self.steps, strict=True):
            if (reach := (count - 1) * step) < 0:
                low += reach
            else:
                high += reach
        return range(low, high + 1)

    @property
    def is_dense(self) -> bool:
        return all(step == 1 for _, step in self.loops())

    def loops(self) -> list[tuple[int, int]]:
        """The fewest (count, step) that visit the same places in order, innermost first."""
        loops: list[tuple[int, int]] = []
        for count, step in zip(reversed(self.shape), reversed(self.steps), strict=True):
            if loops and step == math.prod(loops[-1]):
                loops[-1] = (loops[-1][0] * count, loops[-1][1])
            elif count > 1:
                loops.append((count, step))
        return [(self.size, 1)] if not loops else loops

    def within(self, home: "Strides") -> "Strides | None":
        """Where these places are, if the row's elements themselves lie in order at ``home``.

        None if they would not be evenly spaced there. A place is a number with a digit for each
        of ``home``'s loops, so they are if each axis here moves one digit, and never carries.
        """
        counts, steps = zip(*home.loops(), strict=True)
        weights = [math.prod(counts[:digit]) for digit in range(len(counts))]
        first = [self.offset // w % count for w, count in zip(weights, counts, strict=True)]
        lowest, highest, moved = list(first), list(first), []
        for count, step in zip(self.shape, self.steps, strict=True):
            digit = max(n for n, weight in enumerate(weights) if n == 0 or weight <= abs(step))
            turns, left = divmod(step, weights[digit])
            if left and count > 1:
                return None
            (highest if turns > 0 else lowest)[digit] += (count - 1) * turns
            moved.append(turns * steps[digit])
        if min(lowest) < 0 or any(n >= count for n, count in zip(highest, counts, strict=True)):
            return None
        offset = home.offset + sum(map(math.prod, zip(first, steps, strict=True)))
        return Strides(self.shape, tuple(moved), offset)

    def of(self, array: NDArray) -> NDArray:
        """These elements of a contiguous array, with no copy."""
        steps = [step * array.itemsize for step in self.steps]
        return np.ndarray(self.shape, array.dtype, array, self.offset * array.itemsize, steps)


@dataclass(frozen=True)
class View:
    """Some of a tensor's elements, seen in a shape of their own."""

    tensor: Tensor
    strides: Strides

    @classmethod
    def of(cls, tensor: Tensor, shape: Sequence[int] | None = None, offset: int = 0) -> "View":
        """Consecutive elements: by default all, in the tensor's own shape."""
        return cls(tensor, Strides.dense(tensor.shape if shape is None else shape, offset))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.strides.shape

    @property
    def value_bytes(self) -> int:
        return self.tensor.dtype.nbytes

    @property
    def byte_offset(self) -> int:
        return self.strides.offset * self.value_bytes

    @property
    def byte_steps(self) -> tuple[int, ...]:
        return tuple(step * self.value_bytes for step in self.strides.steps)

    @property
    def is_whole(self) -> bool:
        """Whether it has all of the tensor's elements, in order."""
        return self.strides.is_dense and self.strides.size == self.tensor.size

    def sliced(self, axis: int, part: range) -> "View":
        shape, steps = list(self.shape), list(self.strides.steps)
        offset = self.strides.offset + part.start * steps[axis]
        shape[axis], steps[axis] = len(part), steps[axis] * part.step
        return View(self.tensor, Strides(tuple(shape), tuple(steps), offset))

    def transposed(self, axes: Sequence[int]) -> "View":
        shape, steps = (tuple(each[n] for n in axes) for each in (self.shape, self.strides.steps))
        return View(self.tensor, Strides(shape, steps, self.strides.offset))

    def reshaped(self, shape: Sequence[int]) -> "View":
        """The same elements in another shape. The view must be dense."""
        assert self.strides.is_dense and math.prod(shape) == self.strides.size
        return View.of(self.tensor, shape, self.strides.offset)

    def within(self, home: "View") -> "View | None":
        """The same elements, if this view's tensor is kept at ``home``, and strides reach them."""
        strides = self.strides.within(home.strides)
        return strides and View(home.tensor, strides)


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A strided copy from one of a layer's inputs into its output. Both sides have one shape."""

    source: int
    """The number of that input."""
    taken: Strides
    put: Strides

    @classmethod
    def between(
        cls,
        source: Tensor,
        target: Tensor,
        take: Take = lambda x: x,
        put: Take = lambda y: y,
        *,
        number: int = 0,
    ) -> "Piece":
        """The copy ``put(target)[...] = take(source)``."""
        into = Strides.taken(target.shape, put)
        taken = Strides.taken(source.shape, lambda x: np.broadcast_to(take(x), into.shape))
        return cls(source=number, taken=taken, put=into)
