"""Turns a cascade into its stages' instructions, strip by strip."""

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from systolite.ir.views import View

from ..blocks import Box, broadcast_box, split
from ..cascades import Cascade, CascadeTiling, Room, rolls
from ..operations import Filter
from ..planes import Planes
from .elementwise import emit_pairwise
from .emitter import Emitter, Placed
from .filters import FilterBlocks, needed_box

Strip = list[Box]
"""What each stage makes of its target. A stage may have no rows to make."""


def emit_cascade(op: Cascade, tiling: CascadeTiling, emitter: Emitter) -> None:
    """Each stage is a strip behind the one before it, and the last goes first.

    A relay is then emptied just before it is filled again, and another stage's work hides the time
    that results take to come through the array. A load follows the last use of its area.
    """
    stages = _Stages(op, tiling, emitter)
    count, sliced = len(stages.strips), bool(tiling.channels)
    lags = [max(number - sliced, 0) for number in range(len(op.stages))]
    for step in range(count + lags[-1]):
        for number, lag in reversed(list(enumerate(lags))):
            if 0 <= step - lag < count and not (sliced and number == 1):
                stages.run(number, step - lag)
                stages.load_ahead()


class _Stages:
    def __init__(self, op: Cascade, tiling: CascadeTiling, emitter: Emitter) -> None:
        self._stages, self._tiling, self._emitter = op.stages, tiling, emitter
        self._filters = {n: FilterBlocks(*each, emitter) for n, each in tiling.filters.items()}
        self._loaded: dict[tuple[int, View, int], Placed] = {}
        self._done = [0] * len(op.stages)  # Each stage's strips.
        self.strips = list(self._strips())

    def _strips(self) -> Iterator[Strip]:
        height, width, channels = self._stages[-1].target.shape
        for cols in split(range(width), self._tiling.cols):
            made = [0] * len(self._stages)  # The rows of each stage so far.
            for rows in split(range(height), self._tiling.rows):
                boxes = [(rows, cols, range(channels))]
                for number in reversed(range(len(self._stages) - 1)):
                    down, across, deep = self._needs(number + 1, boxes[0])
                    if rolls(self._stages[number + 1]) and (number or not self._tiling.channels):
                        down = range(max(down.start, made[number]), down.stop)
                        made[number] = max(made[number], down.stop)
                    boxes.insert(0, (down, across, deep))
                yield boxes

    def _needs(self, number: int, box: Box) -> Box:
        """What a stage reads for a box, of the target of the one before it."""
        stage = self._stages[number]
        if not isinstance(stage, Filter):
            return box
        rows, cols, channels = needed_box(stage, (box[0] or range(1), *box[1:]))
        return rows if box[0] else range(0), cols, channels

    def load_ahead(self) -> None:
        """Fills each staging area that its stage has finished with."""
        for number, stage in enumerate(self._stages):
            for view in stage.sources:
                coming = range(self._done[number], len(self.strips))
                for strip in coming[: self._turns(number, view)]:
                    if self.strips[strip][number][0]:
                        self._source(number, view, strip)

    def run(self, number: int, strip: int) -> None:
        box = self.strips[strip][number]
        if number == 0 and self._tiling.channels:
            self._run_slices(strip)
            self._done[1] = strip + 1
        elif box[0]:
            with self._target(number, strip) as target:
                self._make(number, box, self._sources(number, strip), target)
        self._done[number] = strip + 1

    def _run_slices(self, strip: int) -> None:
        """The first two stages. One slice is made while the one before is on its way."""
        first, second = self.strips[strip][:2]
        if not second[0]:
            return
        relay, sources = self._stages[0].target, self._sources(0, strip)
        slices = [
            self._turned(
                0, relay, (*first[:2], channels), turn=number % 2, first_row=first[0].start
            )
            for number, channels in enumerate(split(first[2], self._tiling.channels))
        ]
        with self._target(1, strip) as target:
            for old, new in itertools.pairwise([None, *slices, None]):
                if new:
                    self._make(0, new.box, sources, new)
                if old:
                    self._make(1, (*second[:2], old.box[2]), [old], target)

    def _make(self, number: int, box: Box, sources: list[Placed], target: Placed) -> None:
        stage, emitter = self._stages[number], self._emitter
        emitter.tag(stage.layer)
        emitter.load_table(stage)
        if not isinstance(stage, Filter):
            emit_pairwise(stage, box, sources, target, emitter)
        elif number and rolls(stage):
            turned = box[1], box[0], box[2]
            self._filters[number].make(turned, sources[0].turned(), target.turned())
        else:
            self._filters[number].make(box, sources[0], target)

    def _sources(self, number: int, strip: int) -> list[Placed]:
        return [self._source(number, view, strip) for view in self._stages[number].sources]

    def _source(self, number: int, view: View, strip: int) -> Placed:
        """Where a stage finds one input of a strip. That is loaded when it is first asked for."""
        stage, box = self._stages[number], self.strips[strip][number]
        if number and view == self._stages[number - 1].target:
            return self._relay(number - 1, self._needs(number, box))
        if (key := (number, view, strip)) not in self._loaded:
            is_filter = isinstance(stage, Filter)
            part = needed_box(stage, box) if is_filter else broadcast_box(view.shape, box)
            self._loaded[key] = self._emitter.read(view, part, at=self._area(number, view, strip))
        return self._loaded[key]

    def _turns(self, number: int, view: View) -> int:
        return 1 + (Room(number, view, 1) in self._tiling.addresses)

    def _area(self, number: int, view: View, strip: int) -> int | None:
        """Where a view is staged, if it is."""
        return self._tiling.addresses.get(Room(number, view, strip % self._turns(number, view)))

    def _target(self, number: int, strip: int) -> AbstractContextManager[Placed]:
        view, box = self._stages[number].target, self.strips[strip][number]
        if number < len(self._stages) - 1:
            return nullcontext(self._relay(number, box))
        return self._emitter.write(view, box, at=self._area(number, view, strip))

    def _relay(self, number: int, box: Box) -> Placed:
        """Where a box of a stage's target lies."""
        view = self._stages[number].target
        if rolls(self._stages[number + 1]):
            return self._turned(number, view, box)
        return Placed.packed(view, box, self._tiling.addresses[Room(number, view)])

    def _turned(
        self, number: int, view: View, box: Box, *, turn: int = 0, first_row: int = 0
    ) -> Placed:
        pixel = view.group if isinstance(view, Planes) else len(box[2]) * view.value_bytes
        column = self._tiling.held_rows[number] * pixel
        address = self._tiling.addresses[Room(number, view, turn)]
        address += (box[0].start - first_row) * pixel
        placed = Placed(address, box, (pixel, column, view.value_bytes))
        if isinstance(view, Planes):
            return replace(placed, group=view.group, plane_step=len(box[1]) * column)
        return placed
