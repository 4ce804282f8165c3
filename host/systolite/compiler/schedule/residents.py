"""Chooses the tensors that stay whole in the unified buffer."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from systolite.ir.tensors import Tensor

from ..operations import IndexedCopy
from ..plan import Plan, Segment


def choose_residents(plan: Plan) -> Plan:
    return plan.with_segments(lambda segment: with_residents(segment, plan))


def with_residents(segment: Segment, plan: Plan, *, staged: bool = False) -> Segment:
    """With ``staged`` it leaves room for staging, even if every tensor would fit."""
    kept = that_fit(segment, plan, staged=staged)
    used = peak_bytes(kept) + plan.slack_bytes * bool(kept)
    staged |= len(kept) < len(segment.lives())
    staging = (plan.config.buffer_bytes - used) // 2 * staged
    return dataclasses.replace(segment, residents=frozenset(kept), staging_bytes=staging)


def that_fit(segment: Segment, plan: Plan, *, staged: bool = False) -> Mapping[Tensor, range]:
    """All, if they fit. If not, the largest that fit half the buffer, as the rest need staging.

    A scatter writes memory, so its table is never one of them.
    """
    indexed = (op for op in segment.operations if isinstance(op, IndexedCopy))
    tables = {op.target.tensor for op in indexed if not op.fetched}
    lives = {tensor: life for tensor, life in segment.lives().items() if tensor not in tables}
    if not (staged or tables) and peak_bytes(lives) + plan.slack_bytes <= plan.config.buffer_bytes:
        return lives
    room, kept = plan.config.buffer_bytes // 2 - plan.slack_bytes, {}
    used = np.zeros(len(segment.operations), np.int64)
    needed = {tensor for op in segment.operations for tensor in op.residents}
    for tensor in sorted(lives, key=lambda tensor: (tensor not in needed, -tensor.nbytes)):
        during = used[lives[tensor].start : lives[tensor].stop]
        if tensor in needed or during.max() + tensor.nbytes <= room:
            during += tensor.nbytes
            kept[tensor] = lives[tensor]
    return kept


def peak_bytes(lives: Mapping[Tensor, range]) -> int:
    """The most that are live at once."""
    used = np.zeros(max((life.stop for life in lives.values()), default=1), np.int64)
    for tensor, life in lives.items():
        used[life.start : life.stop] += tensor.nbytes
    return int(used.max())
