"""Gives each temporary a place in the vector memory or, if that is full, in memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from systolite_hdl.spec.training.config import TrainingConfig

from ..kernels import (
    Buffer,
    Counter,
    Exchange,
    Index,
    Kernel,
    Loop,
    Part,
    Step,
    View,
    targets,
    views_read,
)
from .axes import with_views

VECTOR_MEMORY, MEMORY = Buffer(0), Buffer(0, external=True)
"""Once it is placed, a view is of one of these, and its index is its address."""
TEMPORARY_SHARE = 5 / 8
"""Of the vector memory. The rest, at the least, is for staging."""
SPARE_WORDS = 2
"""At its top, for the messages of a pod's barriers to leave from and land on."""
K = TypeVar("K", bound=Kernel | Exchange)


class Placement:
    """``bases`` will hold each external's address, and then that of the scratch space."""

    def __init__(
        self, steps: Sequence[Step], externals: Sequence[Buffer], config: TrainingConfig
    ) -> None:
        self._config = config
        self.bases = [Counter() for _ in range(len(externals) + 1)]
        self._base_of = dict(zip(externals, self.bases, strict=False))
        self._times: dict[int, int] = {}
        self._lives: dict[Buffer, range] = {}
        self._find_lives(steps)
        self._near: dict[Buffer, range] = {}
        self._far: dict[Buffer, range] = {}
        # Small buffers first: memory's latency would cost them the most.
        for buffer in sorted(self._lives, key=lambda each: each.words):
            place = self._first_fit(buffer, self._near)
            if place.stop <= TEMPORARY_SHARE * config.vector_memory_words:
                self._near[buffer] = place
            else:
                self._far[buffer] = self._first_fit(buffer, self._far)
        self.scratch_words = max((place.stop for place in self._far.values()), default=0)

    def _find_lives(self, steps: Sequence[Step]) -> None:
        loops: list[range] = []

        def walk(steps: Sequence[Step]) -> None:
            for step in steps:
                now = len(self._times)
                if isinstance(step, Loop):
                    walk(step.body)
                    loops.append(range(now, len(self._times)))
                    continue
                self._times[id(step)] = now
                for view in (*views_read(step), *targets(step)):
                    if not view.buffer.external:
                        born = self._lives.get(view.buffer, range(now, now)).start
                        self._lives[view.buffer] = range(born, now + 1)

        walk(steps)
        for loop in loops:  # What crosses a loop's edge must last through all of its turns.
            for buffer, life in self._lives.items():
                if (life.start in loop) != (life[-1] in loop):
                    self._lives[buffer] = range(
                        min(life.start, loop.start), max(life.stop, loop.stop)
                    )

    def _first_fit(self, buffer: Buffer, placed: dict[Buffer, range]) -> range:
        life, start = self._lives[buffer], 0
        size = math.ceil(buffer.words / self._config.lanes) * self._config.lanes
        others = [
            place
            for other, place in placed.items()
            if self._lives[other].start < life.stop and life.start < self._lives[other].stop
        ]
        for place in sorted(others, key=lambda place: place.start):
            if start + size > place.start:
                start = max(start, place.stop)
        return range(start, start + size)

    def resolve(self, kernel: K) -> tuple[K, range]:
        """The kernel with addresses, and the part of the vector memory that is free meanwhile."""

        def placed(view: View) -> View:
            buffer, at = view.buffer, view.at
            if buffer in self._near:
                return View(VECTOR_MEMORY, replace(at, offset=at.offset + self._near[buffer].start))
            base = self._base_of.get(buffer, self.bases[-1])
            offset = at.offset + self._far.get(buffer, range(0)).start
            return View(MEMORY, Index(at.strides, offset, (*at.counters, (base, 1))))

        now = self._times[id(kernel)]
        used = (place.stop for each, place in self._near.items() if now in self._lives[each])
        free = range(max(used, default=0), self._config.vector_memory_words - SPARE_WORDS)
        if isinstance(kernel, Exchange):
            parts = tuple(
                Part(
                    placed(p.source),
                    placed(p.target),
                    p.words,
                    p.update and with_views(p.update, placed, placed),
                )
                for p in kernel.parts
            )
            return replace(kernel, parts=parts), free
        return with_views(kernel, placed, placed), free
