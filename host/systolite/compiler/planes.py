"""The layout that a ``stencil`` reads: each group of channels is an image of its own, a plane."""

from dataclasses import dataclass
from typing import NamedTuple

from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import STENCIL_TAPS

from ..ir.views import View
from .blocks import ceil_div


@dataclass(frozen=True)
class Planes(View):
    """An int8 image in which a group's pixels are neighbours, so that one read takes three.

    The strides are those within a plane. The last plane is filled up to a whole group.
    """

    group: int
    """Channels in a plane."""
    plane_step: int


class Footprint(NamedTuple):
    """The box of a kernel that one tile of a ``stencil`` covers."""

    tall: int
    wide: int

    @property
    def depth(self) -> int:
        return self.tall * self.wide

    def tiles(self, kernel: tuple[int, ...]) -> int:
        return ceil_div(kernel[0], self.tall) * ceil_div(kernel[1], self.wide)

    @classmethod
    def best(cls, kernel: tuple[int, ...], config: Config) -> "Footprint":
        """The one that takes the fewest tiles, and then the fewest rows."""
        shapes = (
            cls(1 + max(age for _, age in taps), 1 + max(neighbour for neighbour, _ in taps))
            for taps in (STENCIL_TAPS[:depth] for depth in range(3, config.depthwise_rows + 1, 3))
        )
        return min(shapes, key=lambda shape: shape.tiles(kernel))
