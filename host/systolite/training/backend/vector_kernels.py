"""The code of the kernels that run on the vector unit: maps, transposing copies and reductions."""

import itertools
import math
from dataclasses import replace
from typing import TypeVar

from systolite_hdl.spec.training.isa import REDUCTIONS, Register

from ..kernels import IDENTITIES, Map, Reduce, View, nodes
from .axes import with_indices
from .code import ACCUMULATORS, Code
from .nest import UNROLLED_OPS, Level, Nest, Piece, Point, moved, pieces, points, start_of
from .vectorise import Footprint, best_regions, compute, load_transposed

K = TypeVar("K", bound=Map | Reduce)


def with_spare_axis(kernel: K) -> K:
    """One more axis, of length 1, for lanes or sublanes that have no better."""
    return with_indices(
        kernel, lambda at: replace(at, strides=(*at.strides, 0)), shape=(*kernel.shape, 1)
    )


def emit_map(code: Code, kernel: Map) -> None:
    kernel = with_spare_axis(kernel)
    nest, (views, values) = Nest(code, kernel), zip(*kernel.stores, strict=True)
    for footprint, start, levels in best_regions(kernel, code.config)[0]:

        def body(point: Point, footprint: Footprint = footprint) -> None:
            for view, result in zip(views, compute(nest, values, footprint, point), strict=True):
                nest.store(view, point, result, **footprint.place(view))

        nest.walk(levels, start, body, len(nodes(*values)) + len(views))


def emit_transposition(code: Code, kernel: Map, across: int, along: int) -> None:
    """Takes squares through the transposer, from words that lie ``along`` to words ``across``."""
    nest, lanes, sublanes = Nest(code, kernel), code.config.lanes, code.config.sublanes
    [(target, source)] = kernel.stores
    assert isinstance(source, View)
    others = [
        Level(axis, 1, n) for axis, n in enumerate(kernel.shape) if axis not in (across, along)
    ]
    sides = [pieces(axis, kernel.shape[axis], lanes) for axis in (across, along)]
    for tall, wide in itertools.product(*sides):

        def body(point: Point, tall: int = tall.width, wide: int = wide.width) -> None:
            square = load_transposed(nest, source, point, (along, wide), (across, tall))
            for first, rows in zip(range(0, wide, sublanes), square, strict=True):
                footprint = Footprint(across, tall, along, 1, min(sublanes, wide - first))
                nest.store(target, moved(point, along, first), rows, **footprint.place(target))

        levels = [*others, *sorted((tall.level, wide.level), key=lambda level: level.turns)]
        nest.walk(levels, start_of(nest.origin, tall, wide), body, 4 * lanes // sublanes)


def emit_reduction(code: Code, kernel: Reduce) -> None:
    kernel = with_spare_axis(kernel)
    nest = Nest(code, kernel)
    for footprint, start, levels in best_regions(kernel, code.config)[0]:
        reduction = _Reduction(nest, kernel, footprint)
        code.keeps_accumulators |= reduction.has_loops
        nest.walk(levels, start, reduction.emit, reduction.ops)
    code.flush()
    code.keeps_accumulators = False


class _Reduction:
    """Joins registers word by word along the reduced axes, and last the lanes, if they are one."""

    def __init__(self, nest: Nest, kernel: Reduce, footprint: Footprint) -> None:
        self._nest, self._code, self._kernel, self._footprint = nest, nest.code, kernel, footprint
        across, shape = footprint.across, kernel.shape
        self._across_lanes = across in kernel.axes
        self._levels = [Level(axis, 1, shape[axis]) for axis in kernel.axes if axis != across]
        self._parts = [Piece(0, footprint.lanes, Level(across, 0, 1))]
        if self._across_lanes:
            self._parts = pieces(across, shape[across], footprint.lanes)
        self._each = len(nodes(kernel.value)) + 2
        registers = math.prod(level.turns for level in self._levels)
        self.ops = 4 + self._each * registers * sum(part.level.turns for part in self._parts)
        self.has_loops = self.ops > UNROLLED_OPS

    def emit(self, point: Point) -> None:
        code, kernel, footprint = self._code, self._kernel, self._footprint
        total = self._in_loops(point) if self.has_loops else self._written_out(point)
        if self._across_lanes and kernel.op in REDUCTIONS:
            total = code.vector("reduce", total, by=REDUCTIONS.index(kernel.op))
        elif self._across_lanes:
            for bit in range(code.config.lanes.bit_length() - 1):
                total = code.vector(kernel.op, total, code.vector("permute", total, start=1 << bit))
        footprint = footprint._replace(lanes=1) if self._across_lanes else footprint
        if kernel.addend:
            total = code.vector(
                kernel.op, total, *compute(self._nest, [kernel.addend], footprint, point)
            )
        self._nest.store(kernel.target, point, total, **footprint.place(kernel.target))

    def _value(self, point: Point, part: Piece) -> Register:
        """With the identity in any lanes that must not count."""
        code, identity = self._code, IDENTITIES[self._kernel.op]
        footprint = self._footprint._replace(lanes=part.width)
        [value] = compute(self._nest, [self._kernel.value], footprint, point)
        if not self._across_lanes or part.width == code.config.lanes:
            return value
        used = code.vector("lt", code.vector("lane"), part.width)
        if not identity:
            return code.vector("and", value, used)
        return code.vector(
            "xor", code.vector("and", code.vector("xor", value, identity), used), identity
        )

    def _join(self, values: list[Register]) -> Register:
        while len(values) > 1:
            values = [*values[2:], self._code.vector(self._kernel.op, *values[:2])]
        return values[0]

    def _written_out(self, point: Point) -> Register:
        chains: list[Register] = []
        for part in self._parts:
            for at in points([*self._levels, part.level], start_of(point, part)):
                chains.append(self._value(at, part))
                if len(chains) > len(ACCUMULATORS):
                    chains.append(self._join([chains.pop(0), chains.pop()]))
        return self._join(chains)

    def _in_loops(self, point: Point) -> Register:
        """Several totals are kept, so that one's latency passes while the others are added to."""
        code, op, totals = self._code, self._kernel.op, itertools.cycle(ACCUMULATORS)
        for total in ACCUMULATORS:
            code.emit("mov", total, b=IDENTITIES[op])
        for part in self._parts:

            def add(at: Point, part: Piece = part) -> None:
                total = next(totals)
                code.emit(op, total, total, self._value(at, part))

            self._nest.walk([*self._levels, part.level], start_of(point, part), add, self._each)
        return self._join(list(ACCUMULATORS))
