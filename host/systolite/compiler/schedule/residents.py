"""Chooses the tensors that stay whole in the unified buffer."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from systolite.ir.tensors import Tensor

from ..plan import Plan, Segment


def choose_residents(plan: Plan) -> Plan:
    def chosen(segment: Segment) -> Segment:
        lives = segment.lives()
        kept = that_fit(segment, plan)
        used = peak_bytes(kept) + plan.slack_bytes * bool(kept)
        staging = 0 if len(kept) == len(lives) else (plan.config.buffer_bytes - used) // 2
        return dataclasses.replace(segment, residents=frozenset(kept), staging_bytes=staging)

    return plan.with_segments(chosen)


def that_fit(segment: Segment, plan: Plan) -> Mapping[Tensor, range]:
    """All, if they fit. If not, the largest that fit half the buffer, as the rest need staging."""
    lives = segment.lives()
    if peak_bytes(lives) + plan.slack_bytes <= plan.config.buffer_bytes:
        return lives
    room, kept = plan.config.buffer_bytes // 2 - plan.slack_bytes, {}
    used = np.zeros(max(life.stop for life in lives.values()), np.int64)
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
