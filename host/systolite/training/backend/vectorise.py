"""Chooses the axes that a register's lanes and sublanes run along, and computes expressions so."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from systolite_hdl.spec.training import timing
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import Op, Register

from ..kernels import (
    Apply,
    Constant,
    Expression,
    Index,
    Map,
    Reduce,
    View,
    expressions,
    nodes,
    targets,
    views_read,
)
from .axes import reduced_axes
from .nest import Level, Nest, Point, moved, pieces, start_of


class Footprint(NamedTuple):
    """The indices that one register holds. A sublane is ``down_step`` indices from the last."""

    across: int
    lanes: int
    down: int
    down_step: int
    sublanes: int

    def place(self, view: View) -> dict[str, int]:
        stride = view.at.strides[self.down] * self.down_step * (self.sublanes > 1)
        return {"stride": stride, "lanes": self.lanes, "sublanes": self.sublanes}


class Region(NamedTuple):
    """Part of the axes that are kept, which registers of one footprint cover."""

    footprint: Footprint
    start: Point
    levels: list[Level]


def lane_width(kernel: Map | Reduce, axis: int, lanes: int) -> int:
    """Loads can gather words that are a few apart, through the permuter. Stores cannot scatter."""
    if axis not in reduced_axes(kernel) and any(v.at.strides[axis] != 1 for v in targets(kernel)):
        return 1
    widest = max((abs(view.at.strides[axis]) for view in views_read(kernel)), default=1)
    return (lanes - 1) // max(widest, 1) + 1


def _regions(
    kernel: Map | Reduce, across: int, down: int, config: TrainingConfig
) -> Iterator[Region]:
    shape, reduced, origin = kernel.shape, reduced_axes(kernel), (0,) * len(kernel.shape)
    width = lane_width(kernel, across, config.lanes)
    others = [Level(a, 1, n) for a, n in enumerate(shape) if a not in (across, down, *reduced)]
    if across == down:  # The axis is folded into rows, and what is left is one short row.
        rows, rest = divmod(shape[across], width)
        for part in pieces(down, rows, config.sublanes, unit=width):
            footprint = Footprint(across, width, down, width, part.width)
            yield Region(footprint, start_of(origin, part), [*others, part.level])
        for part in pieces(across, shape[across], width)[-1:] if rest else ():
            yield Region(Footprint(across, rest, down, 0, 1), start_of(origin, part), others)
        return
    for rows in pieces(down, shape[down], config.sublanes):
        if across in reduced:
            footprint = Footprint(across, min(width, shape[across]), down, 1, rows.width)
            yield Region(footprint, start_of(origin, rows), [*others, rows.level])
            continue
        for part in pieces(across, shape[across], width):
            footprint = Footprint(across, part.width, down, 1, rows.width)
            yield Region(footprint, start_of(origin, rows, part), [*others, rows.level, part.level])


def best_regions(kernel: Map | Reduce, config: TrainingConfig) -> tuple[list[Region], float]:
    """The cheapest way to cover a kernel that has an axis to keep, and roughly its cycles."""
    reduced, views = reduced_axes(kernel), (*views_read(kernel), *targets(kernel))
    arithmetic = len(nodes(*expressions(kernel))) / 2

    def cycles(region: Region) -> float:
        footprint = region.footprint
        loads = (Op("vload", numbers=footprint.place(view)) for view in views)
        memory = sum(config.sublanes if timing.is_slow(op, config) else 1 for op in loads)
        inner = math.prod(
            math.ceil(kernel.shape[axis] / (footprint.lanes if axis == footprint.across else 1))
            for axis in reduced
        )
        each = inner * max(memory, arithmetic) + config.sublanes * (footprint.across in reduced)
        return 6 + each * math.prod(level.turns for level in region.levels)

    axes = range(len(kernel.shape))
    options = [
        list(_regions(kernel, across, down, config))
        for across, down in itertools.product(axes, axes)
        if down not in reduced
    ]
    return min(((each, sum(map(cycles, each))) for each in options), key=lambda pair: pair[1])


def compute(
    nest: Nest, values: Sequence[Expression], footprint: Footprint, point: Point
) -> list[Register]:
    """Each expression's words at a point. Those outside the footprint are junk."""
    code, made = nest.code, dict[Expression, Register]()

    def register(node: Expression) -> Register:
        return code.vector("mov", b=node.bits) if isinstance(node, Constant) else made[node]

    for node in nodes(*values):
        if isinstance(node, View):
            made[node] = _load(nest, node, footprint, point)
        elif isinstance(node, Index):
            made[node] = _count(nest, node, footprint, point)
        elif isinstance(node, Apply):
            a, *rest = node.operands
            b = rest[0] if rest else None
            b = b.bits if isinstance(b, Constant) else b and made[b]
            made[node] = code.vector(node.op, register(a), b)
    return [register(value) for value in values]


def _load(nest: Nest, view: View, footprint: Footprint, point: Point) -> Register:
    step, place = view.at.strides[footprint.across], footprint.place(view)
    if step == 1 or footprint.lanes == 1:
        return nest.load(view, point, **place)
    if step == 0:
        return nest.load(view, point, **place | {"lanes": 1, "splat": 1})
    reach = step * (footprint.lanes - 1)
    row = nest.load(view, point, min(reach, 0), **place | {"lanes": abs(reach) + 1})
    return nest.code.vector(
        "permute", row, start=max(-reach, 0), step=step % nest.code.config.lanes
    )


def load_transposed(
    nest: Nest, view: View, point: Point, down: tuple[int, int], across: tuple[int, int]
) -> Iterator[Register]:
    """The registers of a square at most, whose words lie ``down`` it. Beyond it are zeros.

    ``down`` and ``across`` are each an axis and a length.
    """
    code, (axis, width) = nest.code, across
    sublanes = code.config.sublanes
    for first in range(0, code.config.lanes, sublanes):
        if first < width:
            footprint = Footprint(*down, axis, 1, min(sublanes, width - first))
            rows = nest.load(view, moved(point, axis, first), **footprint.place(view))
        else:
            rows = code.vector("mov", b=0)
        code.emit("transpose_in", a=rows)
    for _ in range(0, down[1], sublanes):
        yield code.vector("transpose_out")


def _count(nest: Nest, index: Index, footprint: Footprint, point: Point) -> Register:
    code, (base, offset) = nest.code, nest.locate(index, point)
    total = code.vector("add", code.vector("mov", b=base), offset)
    down = index.strides[footprint.down] * footprint.down_step
    for name, step in (("lane", index.strides[footprint.across]), ("sublane", down)):
        if step:
            numbers = code.vector(name)
            total = code.vector(
                "add", total, numbers if step == 1 else code.vector("mul", numbers, step)
            )
    return total
