"""Gives tensors their addresses. Two whose lives do not overlap may share bytes."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from systolite_hdl.spec.config import Config

from ..ir.graph import HostLayer
from ..ir.tensors import Tensor
from .image import MemoryImage, end_of
from .plan import Plan, Segment, lives
from .schedule.residents import ceilings, leaves_room

_TRIES = 12


class Fragmented(Exception):
    """The residents' bytes would fit the buffer, but the gaps between them do not."""

    def __init__(self, excess_bytes: int) -> None:
        self.excess_bytes = excess_bytes


def allocate_tensors(plan: Plan) -> Plan:
    in_memory = memory_lives(plan)
    # Sharing bytes may cost a token, which a tensor that is under one burst is not worth.
    always = range(max(life.stop for life in in_memory.values()))
    computed = {
        tensor: life if tensor.nbytes >= plan.config.burst_bytes else always
        for tensor, life in in_memory.items()
        if not (tensor.is_constant or tensor.is_state)
    }
    placed = plan.with_segments(lambda segment: _in_buffer(segment, plan.config))
    return dataclasses.replace(placed, addresses=pack(computed, alignment=plan.config.alignment))


def with_one_image(plans: Sequence[Plan]) -> list[Plan]:
    """Gives the plans one memory image to share.

    Their state and constants lie above the tensors of all of them, and are there only once.
    """
    own = [plan.addresses or {} for plan in plans]
    state = dict.fromkeys(t for plan in plans for t in memory_lives(plan) if t.is_state)
    image = MemoryImage(plans[0].config, max(own, key=end_of), state)
    image.is_shared = len(plans) > 1
    return [
        dataclasses.replace(plan, memory=image.shared_with(addresses))
        for plan, addresses in zip(plans, own, strict=True)
    ]


def _in_buffer(segment: Segment, config: Config) -> Segment:
    """Gives the residents their addresses, or raises :class:`Fragmented`.

    Staging is best at the top, where it stays put. But it can also use gaps lower down.
    """
    lives, tops = segment.resident_lives(), ceilings(segment, config)
    addresses = pack(lives, ceilings=tops)
    excess = _excess(addresses, tops)
    if end_of(addresses) > config.buffer_bytes:
        addresses = pack(lives, ceilings=dict.fromkeys(lives, config.buffer_bytes))
    placed = dataclasses.replace(segment, addresses=addresses)
    if excess > 0 and (end_of(addresses) > config.buffer_bytes or not leaves_room(placed, config)):
        raise Fragmented(excess)
    return placed


def memory_lives(plan: Plan) -> dict[Tensor, range]:
    """The tensors that need a place in memory, each with the moments in which it does.

    Those are the ones that the host sees, that the buffer has no room for, that are fetched
    straight from memory, and that outlast a run of the core. The model's inputs are never
    overwritten, so that a sample can be run again.
    """
    needed = plan.seen_by_host()
    for segment in plan.segments:
        made = {op.target.tensor for op in segment.operations}
        for op in segment.operations:
            needed.update(view.tensor for view in op.fetched)
            needed.update(
                view.tensor
                for view in (*op.sources, op.target)
                if segment.is_staged(view) or view.tensor not in made or view.tensor.is_state
            )
    return {tensor: life for tensor, life in lives(_moments(plan)).items() if tensor in needed}


def _moments(plan: Plan) -> Iterator[list[Tensor]]:
    yield list(plan.graph.inputs)
    for stage in plan.stages:
        if isinstance(stage, HostLayer):
            yield [plan.owner(tensor) for tensor in (*stage.inputs, stage.output)]
        else:
            yield from ([view.tensor for view in op.views] for op in stage.operations)
    yield [plan.owner(tensor) for tensor in (*plan.graph.inputs, *plan.graph.outputs)]


def _excess(addresses: Mapping[Tensor, int], tops: Mapping[Tensor, int]) -> int:
    return max((addresses[tensor] + tensor.nbytes - top for tensor, top in tops.items()), default=0)


def pack(
    lives: Mapping[Tensor, range],
    *,
    alignment: int = 1,
    ceilings: Mapping[Tensor, int] | None = None,
) -> dict[Tensor, int]:
    """An address for each tensor, at which it meets no other during its life.

    The largest are placed first. While some pass their ceilings, it tries again with those first.
    """
    order, tries = sorted(lives, key=lambda tensor: -tensor.nbytes), []
    for _ in range(_TRIES):
        tries.append(addresses := _first_fit(order, lives, alignment))
        if not ceilings or _excess(addresses, ceilings) <= 0:
            break
        order.sort(key=lambda tensor: addresses[tensor] + tensor.nbytes <= ceilings[tensor])
    return min(tries, key=lambda each: _excess(each, ceilings or {}))


def _first_fit(
    order: Sequence[Tensor], lives: Mapping[Tensor, range], alignment: int
) -> dict[Tensor, int]:
    """Puts each at the lowest address that is free for all of its life."""
    born = np.array([lives[tensor].start for tensor in order])
    dead = np.array([lives[tensor].stop for tensor in order])
    sizes = np.array([tensor.nbytes + -tensor.nbytes % alignment for tensor in order])
    addresses = np.zeros(len(order), np.int64)
    for n in range(len(order)):
        rivals = np.flatnonzero((born[:n] < dead[n]) & (born[n] < dead[:n]))
        rivals = rivals[np.argsort(addresses[rivals], kind="stable")]
        # There is a gap below each rival, which may be empty, and an endless one above them all.
        gap_starts = np.maximum.accumulate(np.append(0, addresses[rivals] + sizes[rivals]))
        fits = np.append(gap_starts[:-1] + sizes[n] <= addresses[rivals], True)
        addresses[n] = gap_starts[fits.argmax()]
    return dict(zip(order, addresses.tolist(), strict=True))
