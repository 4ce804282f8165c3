"""Turns an elementwise operation into an ``add`` or a ``multiply`` for each of its blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from systolite.ir.graph import Scale
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from ..blocks import Box, blocks, box_of, broadcast_box, ceil_div
from ..operations import Elementwise
from ..plan import Tiling
from ..schedule.strips import START_CYCLES
from .emitter import Emitter, Placed

_LEFT_OUT = Scale(multiplier=0, exponent=0)


class _Loop(NamedTuple):
    turns: int
    steps: tuple[int, ...]
    """Of the target and of the two sources."""


class _Nest(NamedTuple):
    """The loops of one instruction."""

    outer: _Loop
    inner: _Loop
    channels: int
    offset: int = 0


_ONCE = _Loop(1, (0, 0, 0))


def emit_elementwise(op: Elementwise, tiling: Tiling, emitter: Emitter) -> None:
    emitter.load_table(op)
    for block in blocks(box_of(op.target.shape), tiling.rows, tiling.cols, tiling.channels):
        emitter.begin_block()
        sources = [emitter.read(view, broadcast_box(view.shape, block)) for view in op.sources]
        with emitter.write(op.target, block) as target:
            emit_pairwise(op, block, sources, target, emitter)


def emit_pairwise(
    op: Elementwise, block: Box, sources: Sequence[Placed], target: Placed, emitter: Emitter
) -> None:
    """One block, between places that the caller has found in the buffer."""
    views, places = (op.target, op.sources[0], op.sources[-1]), (target, sources[0], sources[-1])
    pairs = list(zip(views, places, strict=True))
    starts = [placed.corner(broadcast_box(view.shape, block)) for view, placed in pairs]
    rows, cols = (
        _Loop(len(block[n]), tuple(p.steps[n] * (view.shape[n] > 1) for view, p in pairs))
        for n in range(2)
    )
    nests = [_Nest(rows, cols, len(block[2]))]
    if all(view.shape[2] == op.target.shape[2] for view in views):
        nests = _in_pairs(_merged(nests[0], emitter.config), emitter.config)

    form, own_operands = _instruction(op)
    for outer, inner, channels, offset in nests:
        walks = {}
        for n, (start, prefix) in enumerate((("address", ""), ("a", "a_"), ("b", "b_"))):
            walks[start] = starts[n] + offset
            walks |= {f"{prefix}outer_step": outer.steps[n], f"{prefix}inner_step": inner.steps[n]}
        bias = np.full(emitter.config.cols, op.bias)
        emitter.records(bias, op.scale.multiplier, op.scale.exponent)
        emitter.emit(
            form(
                **walks,
                channels=channels,
                outer=outer.turns,
                inner=inner.turns,
                zero_point=op.zero_point,
                low=op.limits[0],
                high=op.limits[1],
                table=op.table is not None,
                b_zero_point=op.second_zero_point,
                **own_operands,
            )
        )


def _merged(nest: _Nest, config: Config) -> _Nest:
    """With as few loops as reach the same bytes. Those that leave no gap join the channels."""
    loops, run = [loop for loop in (nest.outer, nest.inner) if loop.turns > 1], nest.channels
    while loops and set(loops[-1].steps) == {run}:
        run *= loops.pop().turns
    if len(loops) == 2 and (turns := loops[0].turns * loops[1].turns) <= config.most_turns:
        if loops[0].steps == tuple(loops[1].turns * step for step in loops[1].steps):
            loops = [_Loop(turns, loops[1].steps)]
    outer, inner = [_ONCE, _ONCE, *loops][-2:]
    return _Nest(outer, inner, run)


def _in_pairs(nest: _Nest, config: Config) -> list[_Nest]:
    """A banked buffer reads two vectors at once, if the innermost loop steps from one to the next.

    So that loop runs over the channels, and any left over get an instruction of their own.
    """
    vectors, left = divmod(nest.channels, config.cols)
    saved = nest.inner.turns * 2 * (vectors - ceil_div(vectors, 2))
    is_worth = saved > START_CYCLES * bool(left) and vectors <= config.most_turns
    if not (config.banked and nest.outer.turns == 1 and is_worth):
        return [nest]
    paired = _Nest(nest.inner, _Loop(vectors, (config.cols,) * 3), config.cols)
    return [paired, *[nest._replace(channels=left, offset=vectors * config.cols)] * bool(left)]


def _instruction(op: Elementwise) -> tuple[type[isa.Add | isa.Multiply], dict[str, int]]:
    """Its kind, and the operands that only that kind has."""
    a, b = (op.sources[n].shape[2] < op.target.shape[2] for n in (0, -1))
    if op.multiplies:
        flags = {"b_repeats": b, "round_once": op.scale.round_once}
        return isa.Multiply, {"a_zero_point": op.first_zero_point, **flags}
    second = op.second_scale or _LEFT_OUT
    scale = {"b_multiplier": int(second.multiplier), "b_shift": -int(second.exponent)}
    if a or b:
        return isa.AddRepeating, {**scale, "a_repeats": a, "b_repeats": b}
    return isa.Add, scale
