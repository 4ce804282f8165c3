"""Rearranges a pod's exchanges, so that the cores wait less for their links."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from systolite.training.kernels import (
    Exchange,
    Loop,
    Map,
    Part,
    Step,
    View,
    buffers_read,
    kernels,
    sources,
    targets,
)

from ..axes import simplified, with_views


def overlap(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(
        replace(step, body=overlap(step.body)) if isinstance(step, Loop) else step
        for step in _with_updates_fused(list(_with_exchanges_merged(steps)))
    )


def _with_exchanges_merged(steps: Sequence[Step]) -> Iterator[Step]:
    """An exchange waits until it is needed, so that others can share its latency."""
    waiting: Exchange | None = None
    for step in steps:
        results = {view.buffer for view in targets(waiting)} if waiting else set()
        if waiting and (isinstance(step, Loop) or results & buffers_read([step])):
            yield waiting
            waiting = None
        if not isinstance(step, Exchange):
            yield step
        elif waiting and (waiting.op, waiting.destinations) == (step.op, step.destinations):
            parts = (*waiting.parts, *step.parts)
            waiting = replace(waiting, shape=(waiting.size + step.size,), parts=parts)
        else:
            yield from [waiting] if waiting else []
            waiting = step
    yield from [waiting] if waiting else []


def _with_updates_fused(steps: Sequence[Step]) -> list[Step]:
    """The one map that uses an all-reduce's largest part runs inside it, while the links work.

    That is an optimiser's update, which is bound by memory, as the all-reduce is by its links.
    """
    left = list(steps)
    for exchange in [step for step in steps if isinstance(step, Exchange) and step.op]:
        part = max(exchange.parts, key=lambda each: each.words)
        users = [each for each in kernels(left) if part.target.buffer in buffers_read([each])]
        if len(users) == 1 and isinstance(users[0], Map) and users[0] in left:
            if fused := _fused(part, simplified(users[0])):
                parts = (fused, *(each for each in exchange.parts if each is not part))
                left[left.index(exchange)] = replace(exchange, parts=parts)
                left.remove(users[0])
    return left


def _fused(part: Part, user: Map) -> Part | None:
    """Arguments are never written and results never read, so a map of those can run at any time."""
    others = [leaf for leaf in (*sources(user), *targets(user)) if leaf != part.target]
    plain = all(isinstance(v, View) and v.buffer.external and v.at.strides == (1,) for v in others)
    if not plain or user.shape != (part.words,) or part.source in others:
        return None
    # The target then needs no room, so the source's view stands in for it.
    user = with_views(user, lambda view: part.source if view == part.target else view, lambda v: v)
    return Part(part.source, part.source, part.words, user)
