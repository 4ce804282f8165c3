"""Joins copies that each fill a few channels of the same pixels.

A short run takes a whole burst on its way from or to memory, but only a cycle within the buffer.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ...blocks import ceil_div, even_share
from ...nests import BURST_CYCLES, Loop, Nest
from ...operations import Assembly, Copy, Operation, Run
from ...plan import Plan, Segment, Tiling
from ..residents import that_fit

WORTH_JOINING = 0.75
"""Of the copies' cycles."""
_LEAST_PIXELS = 32
"""That the buffer must hold of all the images together."""


def assemble_pixels(plan: Plan) -> Plan:
    """Replaces such copies by an :class:`Assembly`, in a segment that stages some tensor.

    Where every tensor stays in the buffer, the copies are as quick by themselves.
    """

    def joined(segment: Segment) -> Segment:
        result: list[Operation] = []
        for _, some in itertools.groupby(segment.operations, _group):
            group = list(some)
            assembly = _assembly(group, plan.config) if len(group) > 1 else None
            result += [assembly] if assembly else group
        is_same = len(result) == len(segment.operations)
        if is_same or len(that_fit(segment, plan)) == len(segment.lives()):
            return segment
        return dataclasses.replace(segment, operations=tuple(result))

    return plan.with_segments(joined) if plan.config.data_movement else plan


def tile_assembly(op: Assembly, segment: Segment, config: Config) -> Tiling:
    count, _, channels = op.target.shape
    staged = sum(view.shape[2] for view in op.views if segment.is_staged(view))
    most = min(segment.staging_bytes // staged if staged else count, config.most_turns)
    return Tiling(rows=even_share(count, most), cols=1, channels=channels)


def _group(op: Operation) -> object:
    return (op.layer, op.target.tensor) if type(op) is Copy else op


def _assembly(copies: Sequence[Operation], config: Config) -> Assembly | None:
    """None, unless each is one run a pixel, and together they fill neighbouring channels."""
    tensor, pieces = copies[0].target.tensor, sorted(map(_piece, copies), key=lambda p: p[1].target)
    if tensor.dtype is not DType.INT8 or tensor.is_state or any(t is tensor for t, _ in pieces):
        return None
    nests = [nest for _, nest in pieces]
    if any(len(nest.loops) != 1 for nest in nests) or len({n.loops[0][::2] for n in nests}) > 1:
        return None
    if any(a.target + a.run != b.target for a, b in itertools.pairwise(nests)):
        return None
    (count, _, pitch), first = nests[0].loops[0], nests[0].target
    images = [_image(source, nest) for source, nest in pieces]
    sources = tuple(dict.fromkeys(image for image in images if image))
    if None in images:
        return None
    runs = (
        Run(sources.index(image), nest.source - image.byte_offset, nest.target - first, nest.run)
        for image, nest in zip(images, nests, strict=True)
        if image
    )
    channels = sum(nest.run for nest in nests)
    target = View(tensor, Strides((count, 1, channels), (pitch, channels, 1), first))
    op = Assembly(layer=copies[0].layer, sources=sources, target=target, runs=tuple(runs))
    return op if _gains(op, config) else None


def _piece(op: Operation) -> tuple[Tensor, Nest]:
    """Padding is one value all over, so every pixel can read it from the same place."""
    source, target = op.views
    if (data := source.tensor.data) is not None and data.min() == data.max():
        nest = Nest.between(target, target)
        if nest.run <= source.tensor.size:
            loops = (Loop(turns, 0, step) for turns, _, step in nest.loops)
            return source.tensor, nest._replace(source=0, loops=tuple(loops))
    return source.tensor, Nest.between(source, target)


def _image(tensor: Tensor, nest: Nest) -> View | None:
    """The whole pixels that the runs lie in, as those are quickest to load."""
    count, pitch, _ = nest.loops[0]
    if pitch == 0:
        return View.of(tensor, (1, 1, nest.run), nest.source)
    first, inside = nest.source - nest.source % abs(pitch), nest.source % abs(pitch)
    if inside + nest.run > pitch or first + count * pitch > tensor.size:
        return None
    return View.of(tensor, (count, 1, pitch), first)


def _gains(op: Assembly, config: Config) -> bool:
    """By the cycles for a pixel, if its tensors are in memory."""
    if sum(view.shape[2] for view in op.views) * _LEAST_PIXELS > config.buffer_bytes:
        return False
    stored, has_gaps = op.target.shape[2] / config.memory_rate, not op.target.strides.is_dense
    loads = sum(view.shape[2] for view in op.sources if view.shape[0] > 1) / config.memory_rate
    moves = sum(ceil_div(run.length, config.word_bytes) for run in op.runs)
    apart = sum(max(run.length / config.memory_rate, BURST_CYCLES) for run in op.runs)
    return max(loads + moves, moves + stored, BURST_CYCLES * has_gaps) < WORTH_JOINING * apart
