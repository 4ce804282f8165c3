"""Several operations that work through an image together, so that no tensor between them is whole.

The image is cut into bands, side by side, and each band into strips of a few rows. Each stage
makes just the rows that the next one needs for a strip, and leaves them in a link::

    source ─► expand ─► rolling link ─► depthwise ─► link ─► project ─► link ─► add ─► target

A window needs some rows again for the next strip, so its link rolls. That takes no ring and no
copy. The link lies turned, with each column's rows as neighbours, and its columns only as far
apart as the window is tall. A new row then falls on one that the next column has finished with::

    bytes:     0    1    2    3    4    5    6
    strip 0:  a0   a1   a2 │ b0   b1   b2              a and b are columns, 0 to 3 rows
    strip 1:       a1   a2   a3 │ b1   b2   b3

Neighbouring bands each make the columns that they share. Where even a few rows of all channels
are too many, the first link holds a slice of its channels, and does not roll.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..ir.graph import Window
from ..ir.views import Strides, View
from .operations import Elementwise, Filter, Operation
from .plan import FilterTiling, Tiling

Stage = Filter | Elementwise
Numbers = NDArray[np.float64]
IsStaged = Callable[[View], bool]


class Room(NamedTuple):
    """Names one area of the buffer that a cascade needs."""

    stage: int
    view: View
    """One of that stage's. The target of any but the last is a link, and any other is staged."""
    turn: int = 0
    """Staging has two areas that take turns, and so has a link of slices."""


@dataclass(frozen=True, kw_only=True)
class Ways:
    """The sensible ways to cut a cascade up. Each array has a value for each."""

    rows: Numbers
    cols: Numbers
    channels: Numbers
    """Of a slice of the first link, or 0 if that holds them all."""
    cycles: Numbers
    bus_cycles: Numbers
    """Those that its weights and records take."""
    held_rows: list[Numbers]
    """The most that each link holds at once."""
    links: dict[Room, Numbers]
    """Their bytes."""
    staging: dict[Room, Numbers]
    transfers: dict[Room, tuple[Numbers, Numbers]]
    """For a view that is staged, the cycles that it adds, and its cycles on the bus."""

    def rooms(self, is_staged: IsStaged) -> dict[Room, Numbers]:
        return self.links | {room: n for room, n in self.staging.items() if is_staged(room.view)}

    def nbytes(self, is_staged: IsStaged) -> Numbers:
        return np.sum(list(self.rooms(is_staged).values()), axis=0)

    def price(self, is_staged: IsStaged, room_bytes: int) -> Numbers:
        """Rough cycles, or infinity for a way that needs more room."""
        cycles, bus = self.cycles, self.bus_cycles
        for room, (added, moving) in self.transfers.items():
            if is_staged(room.view):
                cycles, bus = cycles + added, bus + moving
        # A bus that is nearly full is already late at times.
        cycles = cycles + np.maximum(bus - 0.8 * cycles, 0)
        return np.where(self.nbytes(is_staged) <= room_bytes, cycles, np.inf)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cascade(Operation):
    """Each stage reads the whole target of the one before. ``sources`` are their other inputs."""

    stages: tuple[Stage, ...]
    ways: Ways = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class CascadeTiling(Tiling):
    """A strip of a band of the target, and the ``channels`` of :class:`Ways`."""

    held_rows: tuple[int, ...]
    addresses: dict[Room, int]
    filters: dict[int, tuple[Filter, FilterTiling]]
    """For each stage that is one, the filter as it runs, which is turned if its link is."""


def rolls(reader: Stage) -> bool:
    """Whether the link before this stage does, and so lies turned."""
    return isinstance(reader, Filter) and reader.window != Window()


def turned(op: Filter) -> Filter:
    """The same filter with rows for columns, from a source that has no gaps that way round."""
    [source], window = op.sources, op.window
    height, width, channels = source.shape
    pitch = getattr(source, "group", channels)
    strides = Strides((width, height, channels), (height * pitch, pitch, 1))
    return replace(
        op,
        sources=(replace(source, strides=strides),),
        target=replace(op.target, strides=op.target.transposed((1, 0, 2)).strides),
        weights=op.weights.swapaxes(0, 1),
        window=Window(
            kernel=window.kernel[::-1],
            stride=window.stride[::-1],
            dilation=window.dilation[::-1],
            padding=window.padding[::-1],
        ),
        rows=op.cols,
        cols=op.rows,
    )
