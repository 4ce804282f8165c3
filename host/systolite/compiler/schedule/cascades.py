"""Keeps large tensors out of memory, by joining the operations around them into cascades."""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from systolite.ir.tensors import Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ..cascades import Cascade, Stage, rolls
from ..operations import Elementwise, Filter, Operation
from ..plan import Plan, Segment
from ..planes import Planes
from .residents import spill_cycles, that_fit
from .strips import LOAD_SHARE, START_CYCLES, elementwise_rate, ways_of
from .tiles import cheapest_mapping

LONGEST = 6
"""Stages in a cascade. More would leave each too few rows."""
Size = tuple[int, int]


class _Cut(NamedTuple):
    """What is in the buffer at a place between two operations, where one cascade ends."""

    stays: bool
    """Whether the tensor that passes between those two is."""
    first_stays: bool
    """Whether the run's first input still is."""


def form_cascades(plan: Plan) -> Plan:
    """Joins operations into cascades, wherever a tensor between them would go to memory.

    That trip is dear: a store takes the buffer's read port from the array, and a load takes the
    bus from the weights.
    """
    uses = Counter(view.tensor for s in plan.segments for op in s.operations for view in op.views)
    passing = {tensor for tensor, count in uses.items() if count == 2} - plan.outlasting()

    def joined(segment: Segment) -> Segment:
        kept, result = that_fit(segment, plan), []
        for run in _runs(segment.operations, passing):
            own = segment.operations[run.start : run.stop]
            if all(op.target.tensor in kept for op in own[:-1]):
                result += own
            else:
                others = {t for t, life in kept.items() if run[0] in life and run[-1] in life}
                result += _cheapest_cuts(own, others, plan)
        return dataclasses.replace(segment, operations=tuple(result))

    return plan.with_segments(joined)


def _runs(operations: Sequence[Operation], passing: set[Tensor]) -> Iterator[range]:
    """Stretches in which each operation alone reads what the one before it makes."""
    start = 0
    for number, (first, second) in enumerate(itertools.pairwise(operations), start=1):
        tensor = first.target.tensor
        is_relay = tensor in passing and tensor in _main_inputs(second)
        if not (is_relay and _can_be_stage(first) and _can_be_stage(second)):
            yield range(start, number)
            start = number
    yield range(start, len(operations))


def _main_inputs(op: Operation) -> list[Tensor]:
    """Those that are not merely repeated over the pixels of another."""
    most = max((view.strides.size for view in op.sources), default=0)
    return [view.tensor for view in op.sources if view.strides.size == most]


def _can_be_stage(op: Operation) -> bool:
    return isinstance(op, Elementwise) or (isinstance(op, Filter) and op.is_uniform)


def _cheapest_cuts(run: Sequence[Operation], others: set[Tensor], plan: Plan) -> list[Operation]:
    """Dynamic programming over the cuts, and whether the tensor at each stays in the buffer.

    The ``others`` stay throughout. So does the first tensor, if at all, until an add has read it.
    """
    config, images = plan.config, _as_images(run)
    room = config.buffer_bytes - plan.slack_bytes
    ends = [_main_inputs(run[0])[0], *(op.target.tensor for op in run)]
    others = others.difference(ends)
    last_read = max(n for n, op in enumerate(run) if ends[0] in (v.tensor for v in op.sources))
    # For each place, the quickest way to reach each cut there: its cycles and its operations.
    best: list[dict[_Cut, tuple[float, list[Operation]]]] = [{} for _ in ends]
    for stays in (False, True):
        best[0][_Cut(stays, stays)] = 0 if stays else spill_cycles(ends[0], config), []
    for start, length in itertools.product(range(len(run)), range(1, LONGEST + 1)):
        if (stop := start + length) > len(run):
            continue
        op = run[start] if length == 1 else _cascade(images[start:stop], room, config)
        if not op:
            continue
        price = functools.cache(functools.partial(_cycles, op, room=room, config=config))
        for old, stays in itertools.product(best[start], (False, True)):
            staying = (ends[0], old.first_stays), (ends[start], old.stays), (ends[stop], stays)
            residents = others | {tensor for tensor, does in staying if does}
            cycles, before = best[start][old]
            cycles += price(frozenset(residents))
            new = _Cut(stays, old.first_stays and stop <= last_read)
            if new not in best[stop] or cycles < best[stop][new][0]:
                best[stop][new] = cycles, [*before, op]
    cycles, cut = min(best[-1].values(), key=lambda each: each[0])
    return cut if math.isfinite(cycles) else list(run)


def _cycles(op: Operation, residents: frozenset[Tensor], room: int, config: Config) -> float:
    """Roughly, with those tensors in the buffer, or infinity if they leave it too little room."""
    left = room - sum(tensor.nbytes for tensor in residents)
    staged = [view for view in op.views if view.tensor not in residents]
    stored = spill_cycles(op.target.tensor, config) * (op.target in staged)
    if isinstance(op, Cascade):
        return stored + float(op.ways.price(lambda view: view in staged, left).min())
    if residents and left < bool(staged) * config.buffer_bytes // 2:
        return math.inf
    loaded = sum(view.strides.size * view.value_bytes for view in staged if view is not op.target)
    loaded /= config.memory_rate
    if not isinstance(op, Filter):  # It wants the write port all the time, so every load costs.
        return START_CYCLES + op.target.strides.size / elementwise_rate(config) + loaded + stored
    segment = Segment(operations=(op,), residents=residents, staging_bytes=max(left, 0) // 2)
    priced = sum(tiling.cycles for _, tiling in cheapest_mapping(op, segment, config))
    in_the_price = op.target.tensor.nbytes / config.memory_rate * bool(stored)
    return priced + LOAD_SHARE * loaded + stored - in_the_price


def _cascade(images: Sequence[Stage | None], room: int, config: Config) -> Cascade | None:
    stages = tuple(stage for stage in images if stage)
    if len(stages) < len(images) or not all(map(_meet, stages, stages[1:])):
        return None
    ways = ways_of(stages, config)
    if math.isinf(ways.price(lambda _: True, room).min()):
        return None
    relays = {stage.target.tensor for stage in stages[:-1]}
    sources = tuple(view for stage in stages for view in stage.sources if view.tensor not in relays)
    return Cascade(
        layer=stages[0].layer, sources=sources, target=stages[-1].target, stages=stages, ways=ways
    )


def _meet(maker: Stage, reader: Stage) -> bool:
    """Whether both see the tensor between them as the same image. Only a filter can turn it."""
    is_whole = isinstance(maker.target, Planes) or maker.target.is_whole
    return (
        maker.target in reader.sources
        and is_whole
        and (isinstance(maker, Filter) or not rolls(reader))
    )


def _as_images(run: Sequence[Operation]) -> list[Stage | None]:
    """Operations that work pixel by pixel take the height and width of a window beside them."""
    stages = [op for op in run if isinstance(op, Stage)]
    images: list[Stage | None] = []
    for has_windows, some in itertools.groupby(stages, rolls):
        group, start = list(some), len(images)
        if has_windows:
            images += group
            continue
        beside = [op.sources[0] for op in stages[start + len(group) :][:1]]
        beside += [op.target for op in stages[:start][-1:]]
        own = [op.target for op in group if isinstance(op, Filter)][-1:]
        pixels = {math.prod(view.shape[:2]) for view in own}
        alike = (view for view in beside if pixels <= {math.prod(view.shape[:2])})
        height, width, _ = [*alike, *own, group[0].target][0].shape
        images += [_resized(op, (height, width)) for op in group]
    return images


def _resized(op: Stage, size: Size) -> Stage | None:
    channels, left = divmod(op.target.strides.size, math.prod(size))
    if isinstance(op, Filter):
        views = [_with_size(view, size, view.shape[2]) for view in op.views]
        op = dataclasses.replace(op, rows=range(size[0]), cols=range(size[1]))
        left = left or op.sources[0].shape[:2] != op.target.shape[:2]
    else:
        shared = {(1, 1, 1), (1, 1, channels)} if channels == op.target.shape[2] else {(1, 1, 1)}
        views = [
            view if view.shape in shared - {op.target.shape} else _with_size(view, size, channels)
            for view in op.views
        ]
    found = [view for view in views if view]
    if left or len(found) < len(views):
        return None
    return dataclasses.replace(op, sources=tuple(found[:-1]), target=found[-1])


def _with_size(view: View, size: Size, channels: int) -> View | None:
    """The same values as an image of that height and width, if its pixels are evenly spaced."""
    (*own, depth), (*steps, _), shape = view.shape, view.strides.steps, (*size, channels)
    if view.strides.size != math.prod(shape):
        return None
    if view.shape == shape:
        return view
    if type(view) is View and view.strides.is_dense:
        return view.reshaped(shape)
    [(_, step), *more] = Strides(tuple(own), tuple(steps)).loops()
    strides = Strides(shape, (size[1] * step, step, 1), view.strides.offset)
    return None if more or depth != channels else dataclasses.replace(view, strides=strides)
