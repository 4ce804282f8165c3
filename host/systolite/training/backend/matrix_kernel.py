"""The code of a contraction, which keeps the matrix unit fed.

A block of rows meets one tile of weights after another, while its sums go round inside the matrix
unit. They are popped only once the next block has been pushed, so the array never drains.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import Register
from systolite_sim.timing.training.array import lap_cycles

from ..kernels import Contract, View
from .axes import with_indices
from .code import Code
from .nest import UNROLLED_OPS, Level, Nest, Piece, Point, moved, pieces, start_of
from .vectorise import Footprint, load_transposed


class _Roles(NamedTuple):
    """The axes of the matrices that the array sees. Each of the others is a loop."""

    kernel: Contract
    rows: int
    inner: int
    cols: int

    @classmethod
    def of(cls, kernel: Contract) -> "_Roles":
        """A role that no axis suits goes to a new one, of length 1."""
        count, shape = len(kernel.shape), kernel.shape
        left, right, target = (v.at.strides for v in (kernel.left, kernel.right, kernel.target))
        kept = [axis for axis in range(count) if axis not in kernel.axes]

        def longest(axes: list[int], spare: int) -> int:
            return max(axes, key=shape.__getitem__, default=count + spare)

        free = [axis for axis in kept if not right[axis]]
        if along := [axis for axis in kernel.axes if left[axis] == 1]:
            rows, inner = longest(free, 0), longest(along, 1)
        elif down := [axis for axis in free if left[axis] == 1]:
            rows, inner = longest(down, 0), longest(list(kernel.axes), 1)
        else:
            rows, inner = longest(free, 0), count + 1
        crossed = inner < count and right[inner] == 1
        cols = [a for a in kept if not left[a] and target[a] == 1 and (right[a] == 1 or crossed)]
        cols = longest([axis for axis in cols if axis != rows], 2)
        wider = with_indices(
            kernel,
            lambda at: replace(at, strides=(*at.strides, 0, 0, 0)),
            shape=(*shape, 1, 1, 1),
            axes=(*kernel.axes, count + 1),
        )
        return cls(wider, rows, inner, cols)

    def blocks(self, config: TrainingConfig) -> list[Piece]:
        """Even shares of the rows, as a short block takes as long as a lap of the array."""
        size = self.kernel.shape[self.rows]
        unit = config.lanes if self.kernel.left.at.strides[self.rows] == 1 else config.sublanes
        share = math.ceil(size / unit / math.ceil(size / config.accumulator_rows))
        return pieces(self.rows, size, min(share * unit, size))


def contraction_cycles(kernel: Contract, config: TrainingConfig) -> float:
    """Roughly."""
    roles, lanes = _Roles.of(kernel), config.lanes
    lap = lap_cycles(config)
    tiles = math.prod(
        math.ceil(size / lanes) if axis in (roles.inner, roles.cols) else size
        for axis, size in enumerate(roles.kernel.shape)
        if axis != roles.rows
    )
    steps = math.prod(
        math.ceil(roles.kernel.shape[axis] / (lanes if axis == roles.inner else 1))
        for axis in roles.kernel.axes
    )
    crossed = roles.kernel.left.at.strides[roles.inner] != 1

    def each_tile(rows: int) -> float:
        """The array's cycles, or the bundles': a few for each register, and their latency."""
        registers = rows / config.sublanes
        pushing, popping = registers * (1 + 1.5 * crossed) + 20, 2 * registers + 25
        return max(rows, lap, pushing + popping / steps)

    return sum(2 * lap + tiles * b.level.turns * each_tile(b.width) for b in roles.blocks(config))


def emit_contraction(code: Code, kernel: Contract) -> None:
    roles = _Roles.of(kernel)
    nest, shape = Nest(code, roles.kernel), roles.kernel.shape
    skipped = (roles.rows, roles.cols, *roles.kernel.axes)
    others = [Level(axis, 1, size) for axis, size in enumerate(shape) if axis not in skipped]
    columns = pieces(roles.cols, shape[roles.cols], code.config.lanes)
    for rows, cols in itertools.product(roles.blocks(code.config), columns):
        with code.scope():
            blocks = _Blocks(nest, roles, rows.width, cols.width)
            start = start_of(nest.origin, rows, cols)
            nest.walk([*others, rows.level, cols.level], start, blocks.emit, math.inf)
            blocks.pop()


class _Blocks:
    """Blocks of one size. Scalar registers remember where the last one's sums belong."""

    def __init__(self, nest: Nest, roles: _Roles, rows: int, cols: int) -> None:
        self._nest, self._code, self._roles, self._cols = nest, nest.code, roles, cols
        kernel, config = roles.kernel, nest.code.config
        firsts = range(0, rows, config.sublanes)
        self._registers = [(first, min(config.sublanes, rows - first)) for first in firsts]
        self._rows = rows
        self._owed = self._code.emit("mov", self._code.scalar(), b=0)
        self._homes = {v: self._code.scalar() for v in (kernel.target, kernel.addend) if v}

    def emit(self, point: Point) -> None:
        code, kernel = self._code, self._roles.kernel
        axes = [axis for axis in kernel.axes if axis != self._roles.inner]
        self._tiles([*axes, self._roles.inner], point, first=True, last=True)
        with code.when(self._owed):
            self.pop()
        code.emit("mov", self._owed, b=1)
        for view, home in self._homes.items():
            code.emit("add", home, *self._nest.locate(view, point))

    def pop(self) -> None:
        code, (kernel, rows, _, cols) = self._code, self._roles
        for first, count in self._registers:
            footprint, sums = Footprint(cols, self._cols, rows, 1, count), code.vector("pop")
            at = {
                view: {"b": home, "offset": first * view.at.strides[rows], **footprint.place(view)}
                for view, home in self._homes.items()
            }
            if kernel.addend:
                sums = code.vector("fadd", sums, code.vector("vload", **at[kernel.addend]))
            code.emit("vstore", a=sums, **at[kernel.target])

    def _tiles(self, axes: Sequence[int], point: Point, *, first: bool, last: bool) -> None:
        """The very first and last tiles differ from the rest, so they stand outside the loops."""
        axis, inner = axes[0], axes[1:]
        width = 1 if inner else self._code.config.lanes
        size = self._roles.kernel.shape[axis]
        turns = math.ceil(size / width)

        def turn(at: Point, depth: int, first: bool = False, last: bool = False) -> None:
            if inner:
                return self._tiles(inner, at, first=first, last=last)
            self._tile(at, depth, first=first, last=last)

        if turns == 1:
            return turn(point, size, first, last)
        apart = last or size % width > 0
        if first:
            turn(point, width, first=True)
        if middle := turns - first - apart:
            # Three turns together hide the transposer's latency.
            crossed = not inner and self._roles.kernel.left.at.strides[axis] != 1
            ops = UNROLLED_OPS / 3 if crossed else math.inf
            start = moved(point, axis, first * width)
            self._nest.walk([Level(axis, width, middle)], start, lambda at: turn(at, width), ops)
        if apart:
            done = (turns - 1) * width
            turn(moved(point, axis, done), size - done, last=last)

    def _tile(self, point: Point, depth: int, *, first: bool, last: bool) -> None:
        code, (kernel, rows, inner, cols) = self._code, self._roles
        weights = list(self._matrix(kernel.right, point, (inner, depth), (cols, self._cols)))
        for _ in range(code.config.lanes // code.config.sublanes - len(weights)):
            weights.append(code.vector("mov", b=0))
        for register in reversed(weights):
            code.emit("weights", a=register)
        vectors = self._matrix(kernel.left, point, (rows, self._rows), (inner, depth))
        for n, register in enumerate(vectors):
            code.emit(
                "push", a=register, swap=int(n == 0), resume=int(not first), hold=int(not last)
            )

    def _matrix(
        self, view: View, point: Point, down: tuple[int, int], across: tuple[int, int]
    ) -> Iterator[Register]:
        """The registers of a matrix, given an axis and a length each way. Beyond it are zeros."""
        nest, config, (axis, height) = self._nest, self._code.config, down
        if across[1] > 1 and view.at.strides[across[0]] != 1:
            for first in range(0, height, config.lanes):
                part = (axis, min(config.lanes, height - first))
                yield from load_transposed(nest, view, moved(point, axis, first), part, across)
            return
        for first in range(0, height, config.sublanes):
            footprint = Footprint(*across, axis, 1, min(config.sublanes, height - first))
            yield nest.load(view, moved(point, axis, first), **footprint.place(view))
