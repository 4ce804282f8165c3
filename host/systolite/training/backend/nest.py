"""Walks a kernel's index space: cuts its axes into registers' worth, and loops over those."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from systolite_hdl.spec.training.isa import Register

from ..kernels import Index, Kernel, View, index_of, sources, targets
from .code import Code, Pointer

UNROLLED_OPS = 240
"""Roughly the most operations in a loop's body. A turn's latency is spread over so many."""

Point = tuple[int, ...]
"""An index, counted from where the enclosing loops have got to."""


class Level(NamedTuple):
    """``turns`` moves of ``step`` along an axis."""

    axis: int
    step: int
    turns: int


class Piece(NamedTuple):
    """Part of an axis: from ``start``, as many runs of ``width`` as ``level`` has turns."""

    start: int
    width: int
    level: Level


def pieces(axis: int, size: int, width: int, *, unit: int = 1) -> list[Piece]:
    """The whole runs, and then the rest. One place on the axis is ``unit`` indices."""
    whole, rest = divmod(size, width)
    found = [(0, width, whole), (whole * width * unit, rest, 1)]
    return [Piece(s, w, Level(axis, w * unit, turns)) for s, w, turns in found if w and turns]


def moved(point: Point, axis: int, by: int) -> Point:
    return (*point[:axis], point[axis] + by, *point[axis + 1 :])


def start_of(origin: Point, *parts: Piece) -> Point:
    return functools.reduce(lambda at, p: moved(at, p.level.axis, p.start), parts, origin)


class Nest:
    """The pointers of one kernel. Leaves that move together share one."""

    def __init__(self, code: Code, kernel: Kernel) -> None:
        self.code, self.origin = code, (0,) * len(kernel.shape)
        self._pointers: dict[object, Pointer] = {}
        for at in map(index_of, (*sources(kernel), *targets(kernel))):
            if (key := (at.strides, at.counters)) not in self._pointers:
                self._pointers[key] = Pointer(code.evaluate(at), at.strides, ahead=at.offset)

    def locate(self, leaf: Index | View, point: Point) -> tuple[Register, int]:
        """A leaf's index at a point, as a register and what to add to it."""
        at = index_of(leaf)
        pointer = self._pointers[at.strides, at.counters]
        wanted = at.offset + sum(s * n for s, n in zip(at.strides, point, strict=True))
        reach = self.code.config.vector_memory_words - self.code.config.words
        if abs(wanted - pointer.ahead) >= reach:
            self.code.emit("add", pointer.register, pointer.register, wanted - pointer.ahead)
            pointer.ahead = wanted
        return pointer.register, wanted - pointer.ahead

    def load(self, view: View, point: Point, shift: int = 0, **place: int) -> Register:
        base, offset = self.locate(view, point)
        return self.code.vector("vload", None, base, offset=offset + shift, **place)

    def store(self, view: View, point: Point, value: Register, **place: int) -> None:
        base, offset = self.locate(view, point)
        self.code.emit("vstore", None, value, base, offset=offset, **place)

    def walk(
        self, levels: Sequence[Level], point: Point, body: Callable[[Point], None], ops: float
    ) -> None:
        """Runs ``body``, of about ``ops`` operations, at each point. Levels are outermost first."""
        if not levels:
            return body(point)
        (axis, step, turns), inner = levels[0], levels[1:]
        each = ops * math.prod(level.turns for level in inner)
        most = max(int(UNROLLED_OPS // each), 1)

        def some(first: int, count: int) -> None:
            for turn in range(first, first + count):
                self.walk(inner, moved(point, axis, turn * step), body, ops)

        if turns <= most:
            return some(0, turns)
        # Prefer a count that leaves no turns over, as those are written out again.
        count = max(range(most, most // 2, -1), key=lambda n: turns % n == 0)
        steps = [(p, p.strides[axis] * step * count) for p in self._pointers.values()]
        self.code.loop(turns // count, steps, lambda: some(0, count))
        some(turns - turns % count, turns % count)


def points(levels: Sequence[Level], point: Point) -> Iterator[Point]:
    for turns in itertools.product(*(range(level.turns) for level in levels)):
        at = point
        for level, turn in zip(levels, turns, strict=True):
            at = moved(at, level.axis, turn * level.step)
        yield at
