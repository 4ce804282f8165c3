"""Runs a kernel whose operands lie in memory, a tile at a time.

Each operand has two places in the vector memory, which tiles use in turn. So DMA brings the next
tile and takes the last one away while this one is worked on.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from systolite_hdl.spec.training.isa import Register

from ..kernels import (
    IDENTITIES,
    Constant,
    Contract,
    Counter,
    Index,
    Kernel,
    Map,
    Shape,
    View,
    targets,
    views_read,
)
from .axes import reduced_axes, simplified, transposed_axes, with_indices, with_views
from .code import ZERO, Code
from .matrix_kernel import emit_contraction
from .nest import Level, pieces
from .placement import MEMORY, VECTOR_MEMORY
from .tiling import choose_tile, in_memory, staged_axes, staged_layout
from .vector_kernels import emit_map, emit_reduction, emit_transposition

FLAGS = {"dma_in": 0, "dma_out": 1}
MOST_ROWS = (1 << 16) - 1


def emit_kernel(code: Code, kernel: Kernel) -> None:
    """One whose operands are all in the vector memory."""
    kernel = simplified(kernel)
    with code.scope():
        if isinstance(kernel, Contract):
            emit_contraction(code, kernel)
        elif not isinstance(kernel, Map):
            emit_reduction(code, kernel)
        elif axes := transposed_axes(kernel):
            emit_transposition(code, kernel, *axes)
        else:
            emit_map(code, kernel)
    code.flush()


def emit_staged(code: Code, kernel: Kernel, free: range) -> None:
    if not in_memory([*views_read(kernel), *targets(kernel)]):
        return emit_kernel(code, kernel)
    tile = choose_tile(kernel, len(free), code.config)
    summed = [axis for axis in reduced_axes(kernel) if tile[axis] < kernel.shape[axis]]
    if summed and not isinstance(kernel, Map):  # Each tile then adds to the target.
        identity = Constant(IDENTITIES["fadd" if isinstance(kernel, Contract) else kernel.op])
        shape = tuple(1 if axis in kernel.axes else n for axis, n in enumerate(kernel.shape))
        fill = Map(shape=shape, stores=((kernel.target, identity),), name=kernel.name)
        emit_staged(code, simplified(fill), free)
        kernel = replace(kernel, addend=kernel.target)

    sides = [pieces(axis, size, tile[axis]) for axis, size in enumerate(kernel.shape)]
    for parts in itertools.product(*sides):
        levels = {Counter(): part.level for part in parts if part.level.turns > 1}

        def placed(
            at: Index,
            starts: Shape = tuple(part.start for part in parts),
            levels: dict[Counter, Level] = levels,
        ) -> Index:
            offset = at.offset + sum(s * n for s, n in zip(at.strides, starts, strict=True))
            moves = [(c, at.strides[level.axis] * level.step) for c, level in levels.items()]
            return Index(at.strides, offset, (*at.counters, *((c, s) for c, s in moves if s)))

        part = with_indices(kernel, placed, shape=tuple(part.width for part in parts))
        turns = {counter: level.turns for counter, level in levels.items()}
        with ExitStack() as loops:
            # Sums must be back in memory before the next tile that adds to them is fetched.
            for counter, level in levels.items():
                if level.axis in summed and targets(kernel)[0].buffer is MEMORY:
                    loops.enter_context(code.repeat(counter, turns.pop(counter)))
            with code.scope():
                _Pipeline(code, part, turns, free).emit()


class _Stage(NamedTuple):
    """An operand's tile in memory, and its copy in the vector memory."""

    far: View
    near: View
    varies: bool


class _Pipeline:
    """Tiles of one size. ``turns`` has the counters that say which, with their numbers of turns."""

    def __init__(self, code: Code, kernel: Kernel, turns: dict[Counter, int], free: range) -> None:
        self._code, self._kernel, self._turns, self._free = code, kernel, turns, free.start
        self._half = Counter()
        self._reads = [self._stage(view) for view in in_memory(views_read(kernel))]
        self._writes = [self._stage(view) for view in in_memory(targets(kernel))]
        assert self._free <= free.stop, f"the tiles of {kernel.name} outgrow the vector memory"

    def _stage(self, far: View) -> _Stage:
        tile, strides = self._kernel.shape, far.at.strides
        copy = staged_layout(self._kernel, far, tile, self._code.config)
        laid, words = (
            dict(zip(staged_axes(far, tile), copy.at.strides, strict=True)),
            copy.buffer.words,
        )
        # DMA only goes forwards, so an axis that runs backwards in memory does so in the copy too.
        near = [laid.get(axis, 0) * (-1 if s < 0 else 1) for axis, s in enumerate(strides)]
        start = self._free - sum(s * (n - 1) for s, n in zip(near, tile, strict=True) if s < 0)
        varies = any(counter in self._turns for counter, _ in far.at.counters)
        self._free += words * (1 + varies)
        at = Index(tuple(near), start, ((self._half, words),) * varies)
        return _Stage(far, View(VECTOR_MEMORY, at), varies)

    def emit(self) -> None:
        code, count = self._code, math.prod(self._turns.values())
        reads, writes = ({s.far: s.near for s in each} for each in (self._reads, self._writes))
        inside = with_views(self._kernel, lambda v: reads.get(v, v), lambda v: writes.get(v, v))
        if count == 1:
            self._wait("dma_in", self._copy("dma_in", self._reads))
            emit_kernel(code, inside)
            return self._wait("dma_out", self._copy("dma_out", self._writes))

        following = {counter: Counter() for counter in (*self._turns, self._half)}
        for counter in following:
            code.store(counter, ZERO)
        self._wait("dma_in", self._copy("dma_in", [s for s in self._reads if not s.varies]))
        varying = [stage for stage in self._reads if stage.varies]
        fetched = self._copy("dma_in", varying)
        stored = sum(math.prod(turns for turns, _, _ in self._loops(s)[2:]) for s in self._writes)
        with code.scope():
            for counter in following.values():
                code.store(counter, ZERO)
            with code.repeat(turn := Counter(), count):
                self._advance(following)
                with code.scope(), code.when(self._compare(turn, "lt", count - 1)):
                    self._copy("dma_in", varying, following)
                self._wait("dma_in", fetched)
                # The tile before the last must have left this half.
                with code.scope(), code.when(self._compare(turn, "andn", 1)):
                    self._wait("dma_out", stored)
                emit_kernel(code, inside)
                self._copy("dma_out", self._writes)
                for counter, later in following.items():
                    with code.scope():
                        code.store(counter, code.load(later))
        for _ in range(2):
            self._wait("dma_out", stored)

    def _compare(self, counter: Counter, op: str, value: int) -> Register:
        register = self._code.load(counter)
        return self._code.emit(op, register, register, value)

    def _advance(self, following: dict[Counter, Counter]) -> None:
        """Like an odometer, with no branches: a carry is all ones."""
        code = self._code
        with code.scope():
            code.store(following[self._half], self._compare(self._half, "xor", 1))
            carry = code.emit("mov", code.scalar(), b=-1)
            for counter, turns in reversed(self._turns.items()):
                with code.scope():
                    turn = code.load(counter)
                    code.emit("eq", carry, code.emit("sub", turn, turn, carry), turns)
                    code.store(following[counter], code.emit("andn", turn, turn, carry))

    def _wait(self, direction: str, count: int) -> None:
        self._code.wait(FLAGS[direction], count)

    def _loops(self, stage: _Stage) -> list[tuple[int, int, int]]:
        """Turns and both steps, innermost first: a DMA's length, its rows, and loops around it."""
        tile, loops = self._kernel.shape, [(1, 1, 1)]
        for axis in reversed(staged_axes(stage.far, tile)):
            far, near = (abs(view.at.strides[axis]) for view in stage[:2])
            turns, *steps = loops[-1]
            if [far, near] == [turns * step for step in steps]:
                loops[-1] = (turns * tile[axis], steps[0], steps[1])
            else:
                loops.append((tile[axis], far, near))
        if len(loops) == 1 or loops[1][0] > MOST_ROWS:
            loops.insert(1, (1, 0, 0))
        return loops

    def _copy(
        self,
        direction: str,
        stages: Sequence[_Stage],
        renamed: dict[Counter, Counter] | None = None,
    ) -> int:
        """Starts the transfers, and gives their number."""
        code, count = self._code, 0
        for stage in stages:
            (length, _, _), (rows, memory_step, vector_step), *outer = self._loops(stage)
            counters = [Counter() for _ in outer]
            with ExitStack() as loops:
                for counter, (turns, _, _) in zip(counters, outer, strict=True):
                    loops.enter_context(code.repeat(counter, turns))
                loops.enter_context(code.scope())
                ends = []
                for side, view in enumerate((stage.far, stage.near), start=1):
                    pairs = zip(view.at.strides, self._kernel.shape, strict=True)
                    lowest = view.at.offset + sum(s * (n - 1) for s, n in pairs if s < 0)
                    moves = [((renamed or {}).get(c, c), s) for c, s in view.at.counters]
                    moves += [(c, loop[side]) for c, loop in zip(counters, outer, strict=True)]
                    ends.append(code.evaluate(Index((), lowest, tuple(moves))))
                steps = {"memory_step": memory_step, "vector_step": vector_step}
                code.emit(
                    direction, None, *ends, length=length, rows=rows, flag=FLAGS[direction], **steps
                )
            count += math.prod(turns for turns, _, _ in outer)
        return count
