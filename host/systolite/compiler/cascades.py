"""Several operations that work through an image together, so that no tensor between them is whole.

The image is cut into bands, side by side, and each band into strips of a few rows. Each stage
makes just the rows that the next one needs for a strip, and leaves them in a relay::

    source ─► expand ─► rolling relay ─► depthwise ─► relay ─► project ─► relay ─► add ─► target

A window needs some rows again for the next strip, so its relay rolls: it lies turned, with its
columns only as far apart as the rows in use. ``docs/architecture.md`` draws that.

Neighbouring bands each make the columns that they share. Where even a few rows of all channels
are too many, the first relay holds a slice of its channels, and does not roll.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..ir.graph import Window
from ..ir.views import Strides, View
from .blocks import Numbers
from .operations import Elementwise, Filter, Operation
from .plan import FilterTiling, Tiling
from .planes import Planes

Stage = Filter | Elementwise
IsStaged = Callable[[View], bool]


class Room(NamedTuple):
    """Names one area of the buffer that a cascade needs."""

    stage: int
    view: View
    """One of that stage's. The target of any but the last is a relay, and any other is staged."""
    turn: int = 0
    """Staging has two areas that take turns, and so has a relay of slices."""


@dataclass(frozen=True, kw_only=True)
class Ways:
    """The sensible ways to cut a cascade up. Each array has a value for each."""

    rows: Numbers
    cols: Numbers
    channels: Numbers
    """Of a slice of the first relay, or 0 if that holds them all."""
    cycles: Numbers
    bus_cycles: Numbers
    """Those that its weights and records take."""
    held_rows: list[Numbers]
    """The most that each relay holds at once."""
    relays: dict[Room, Numbers]
    """Their bytes."""
    staging: dict[Room, Numbers]
    transfers: dict[Room, tuple[Numbers, Numbers]]
    """For a view that is staged, the cycles that it adds, and its cycles on the bus."""

    def rooms(self, is_staged: IsStaged) -> dict[Room, Numbers]:
        return self.relays | {room: n for room, n in self.staging.items() if is_staged(room.view)}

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
    """For each stage that is one, the filter as it runs, which is turned if its relay is."""


def rolls(reader: Stage) -> bool:
    """Whether the relay before this stage does, and so lies turned."""
    return isinstance(reader, Filter) and reader.window != Window()


def turned(op: Filter) -> Filter:
    """The same filter with rows for columns, from a source that has no gaps that way round."""
    [source] = op.sources
    height, width, channels = source.shape
    pitch = source.group if isinstance(source, Planes) else channels
    strides = Strides((width, height, channels), (height * pitch, pitch, 1))
    return replace(
        op,
        sources=(replace(source, strides=strides),),
        target=replace(op.target, strides=op.target.transposed((1, 0, 2)).strides),
        weights=op.weights.swapaxes(0, 1),
        window=Window(**{name: pair[::-1] for name, pair in asdict(op.window).items()}),
        rows=op.cols,
        cols=op.rows,
    )
