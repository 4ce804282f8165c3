"""Chooses the tensors that stay whole in the unified buffer."""

import dataclasses
from collections import ChainMap
from collections.abc import Collection, Container, Mapping

import numpy as np
from numpy.typing import NDArray

from systolite.ir.tensors import Tensor
from systolite_hdl.spec.config import Config

from ..cascades import Cascade
from ..operations import Copy, IndexedCopy, Operation
from ..plan import Plan, Segment
from .gaps import gaps_of, staging_in

Lives = Mapping[Tensor, range]
ENOUGH = 0.6
"""Of the usual staging, to make do with where the residents leave gaps."""


def choose_residents(plan: Plan) -> Plan:
    return plan.with_segments(lambda segment: with_residents(segment, plan))


def with_residents(segment: Segment, plan: Plan, *, staged: bool = False) -> Segment:
    """The segment with its residents chosen, and the size of staging that they leave.

    With ``staged`` it leaves room for staging, even if every tensor would fit.
    """
    kept, size = that_fit(segment, plan, staged=staged), plan.config.buffer_bytes
    used = (
        int(count)
        for op, count in zip(segment.operations, used_bytes(kept, segment), strict=True)
        if _stages(op, kept) or (count <= size // 2 and not isinstance(op, Cascade))
    )
    staged |= len(kept) < len(segment.lives())
    staging = (size - max(used, default=0) - plan.slack_bytes * bool(kept)) // 2 * staged
    return dataclasses.replace(segment, residents=frozenset(kept), staging_bytes=staging)


def that_fit(segment: Segment, plan: Plan, *, staged: bool = False) -> Lives:
    """All, if they fit. If not, the largest that leave each operation the room that it needs.

    A scatter writes memory, so its table is never one of them.
    """
    indexed = (op for op in segment.operations if isinstance(op, IndexedCopy))
    tables = {op.target.tensor for op in indexed if not op.fetched}
    lives = {tensor: life for tensor, life in segment.lives().items() if tensor not in tables}
    if not (staged or tables or any(isinstance(op, Cascade) for op in segment.operations)):
        if used_bytes(lives, segment).max() + plan.slack_bytes <= plan.config.buffer_bytes:
            return lives
    choice = _Choice(segment, lives, plan)
    needed = {tensor for op in segment.operations for tensor in op.residents}
    passing = {op.target.tensor for op in segment.operations} - plan.outlasting()
    for tensor in sorted(lives, key=lambda tensor: (tensor not in needed, -tensor.nbytes)):
        if tensor in choice.kept or tensor.nbytes > plan.config.buffer_bytes:
            continue
        if tensor in needed or choice.gains_by([tensor]):
            choice.keep([tensor])
        elif tensor in passing and choice.gains_by(together := choice.staged_with(tensor)):
            choice.keep(together)
    return choice.kept


class _Choice:
    """The residents so far.

    An operation that stages anything needs half the buffer for that, and one that stages nothing
    needs none. A cascade makes do with what is left, but is slower in less.
    """

    def __init__(self, segment: Segment, lives: Lives, plan: Plan) -> None:
        self._operations, self._lives, self._config = segment.operations, lives, plan.config
        self._room = plan.config.buffer_bytes - plan.slack_bytes
        self._used = np.zeros(len(segment.operations), np.int64)
        self._is_cascade = np.array([isinstance(op, Cascade) for op in segment.operations])
        self.kept: dict[Tensor, range] = {}

    def keep(self, tensors: Collection[Tensor]) -> None:
        for tensor in tensors:
            life = self.kept[tensor] = self._lives[tensor]
            self._used[life.start : life.stop] += tensor.nbytes

    def staged_with(self, tensor: Tensor) -> list[Tensor]:
        """All that the operations during its life would still stage, and itself."""
        life = self._lives[tensor]
        during = (op for op in self._operations[life.start : life.stop] if type(op) is not Cascade)
        views = (view for op in during for view in (*op.sources, op.target))
        staged = dict.fromkeys([tensor, *(view.tensor for view in views)])
        return [each for each in staged if each in self._lives and each not in self.kept]

    def gains_by(self, tensors: Collection[Tensor]) -> bool:
        more = np.zeros_like(self._used)
        for tensor in tensors:
            more[self._lives[tensor].start : self._lives[tensor].stop] += tensor.nbytes
        left = self._room - self._used - more
        if left[more > 0].min() < 0:
            return False
        is_tight = self._is_cascade | (left < self._config.buffer_bytes // 2)
        kept, lost = ChainMap({each: self._lives[each] for each in tensors}, self.kept), 0.0
        for time in np.flatnonzero(is_tight & (more > 0)):
            if isinstance(op := self._operations[time], Cascade):
                lost += _cycles(op, kept, left[time])
                lost -= _cycles(op, self.kept, left[time] + more[time])
            elif _stages(op, kept):
                return False
        return lost < sum(spill_cycles(tensor, self._config) for tensor in tensors)


def _cycles(op: Cascade, kept: Container[Tensor], room: int) -> float:
    return float(op.ways.price(lambda view: view.tensor not in kept, room).min())


def _stages(op: Operation, kept: Container[Tensor]) -> bool:
    """Whether it may use the segment's staging areas. A cascade has its own."""
    if isinstance(op, Copy | IndexedCopy | Cascade):
        return not isinstance(op, Cascade)
    return any(view.tensor not in kept for view in (*op.sources, op.target))


def spill_cycles(tensor: Tensor, config: Config) -> float:
    """Roughly those that the array loses if it goes to memory and back.

    A compact core hides no transfer, and waits for each short burst.
    """
    return (6 if config.compact else 1.3) * tensor.nbytes / config.memory_rate


def reserved_bytes(op: Operation, segment: Segment) -> int:
    """What the residents must leave free at the buffer's top while it runs."""
    assert segment.residents is not None
    if isinstance(op, Cascade):
        return int(op.ways.nbytes(segment.is_staged)[np.isfinite(op.ways.cycles)].min())
    return 2 * segment.staging_bytes * _stages(op, segment.residents)


def ceilings(segment: Segment, config: Config) -> dict[Tensor, int]:
    """For each resident, the first byte that it must not reach."""
    reserved = [reserved_bytes(op, segment) for op in segment.operations]
    return {
        tensor: config.buffer_bytes - max(reserved[life.start : life.stop])
        for tensor, life in segment.resident_lives().items()
    }


def leaves_room(segment: Segment, config: Config) -> bool:
    """Whether the gaps give each operation most of the staging that it was meant to have."""
    for op, gaps in zip(segment.operations, gaps_of(segment, config), strict=True):
        reserved = reserved_bytes(op, segment)
        if isinstance(op, Cascade):
            if max(map(len, gaps)) < reserved:
                return False
        elif 2 * staging_in(gaps, reserved).nbytes < ENOUGH * reserved:
            return False
    return True


def used_bytes(lives: Lives, segment: Segment) -> NDArray[np.int64]:
    """Those that are live in each of the segment's operations."""
    used = np.zeros(len(segment.operations), np.int64)
    for tensor, life in lives.items():
        used[life.start : life.stop] += tensor.nbytes
    return used
