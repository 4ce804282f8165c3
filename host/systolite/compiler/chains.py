"""The operation of the vector unit: a chain of passes over each block of some images."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from systolite_hdl.spec.operands import Stored

from ..ir.tensors import Tensor
from .operations import Operation

Axes = tuple[bool, ...]
"""For each of an image's axes, whether values differ along it."""


@dataclass(frozen=True)
class Input:
    """One of the chain's sources."""

    number: int


@dataclass(frozen=True)
class Slot:
    """Room in the chain's scratch for one pass's results, which later passes read."""

    axes: Axes
    stored: Stored
    number: int
    """Tells apart those of one size that are live together."""

    def nbytes(self, block: Sequence[int]) -> int:
        return self.stored.nbytes * math.prod(extents(self.axes, block))


@dataclass(frozen=True)
class Output:
    """The chain's target."""

    offset: int = 0
    """Bytes into each element. An int64 is stored as two halves."""


@dataclass(frozen=True, kw_only=True)
class Pass:
    """A ``vector`` instruction that lacks only its addresses and loops."""

    axes: Axes
    sources: Mapping[str, int | Input | Slot]
    settings: Mapping[str, int | enum.Enum] = field(default_factory=dict)
    table: bytes = field(default=b"", repr=False)
    target: Slot | Output


@dataclass(frozen=True, eq=False, kw_only=True)
class Chain(Operation):
    """Each source, and the target, has the ``shape``, but for axes of length 1 that broadcast."""

    shape: tuple[int, ...]
    passes: tuple[Pass, ...]
    scratch: Tensor
    """It is always a resident. A table passes through its first ``table_bytes``."""
    table_bytes: int

    @property
    def residents(self) -> tuple[Tensor, ...]:
        return (self.scratch,) * (self.scratch.size > 0)

    @property
    def slots(self) -> list[Slot]:
        return slots_of(self.passes)

    @property
    def reduces(self) -> bool:
        """If so, a block has whole rows of channels."""
        return any("reduce" in each.settings for each in self.passes)


def slots_of(passes: Sequence[Pass]) -> list[Slot]:
    return list(dict.fromkeys(each.target for each in passes if isinstance(each.target, Slot)))


def axes_of(shape: Sequence[int]) -> Axes:
    return tuple(length > 1 for length in shape)


def extents(axes: Axes, block: Sequence[int]) -> list[int]:
    """The shape of a block's values, if they differ only along those axes."""
    return [length if varies else 1 for varies, length in zip(axes, block, strict=True)]
