"""What the compiler has decided so far about a graph, from lowering to the last instruction."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from ..ir.graph import Graph, HostLayer, Layer
from ..ir.tensors import Tensor
from ..ir.views import View
from .image import MemoryImage
from .operations import Operation


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """The size of the blocks of its target in which an operation works."""

    rows: int
    cols: int
    channels: int


@dataclass(frozen=True, kw_only=True)
class FilterTiling(Tiling):
    """Also the size of the part of the kernel that is summed at a time, and the walk over it."""

    kernel_rows: int
    kernel_cols: int
    depth: int
    """Input channels."""
    downward: bool
    """Whether the innermost loop runs down the image."""
    phases: int
    """Sweeps into which a dilated depthwise filter is cut, so that its taps are neighbours."""
    hop: int
    """Taps from one depthwise output to the next in that loop, or 0 if the window cannot slide."""
    cycles: float
    """Roughly, and infinite if nothing fits."""


@dataclass(frozen=True, kw_only=True)
class ProductTiling(Tiling):
    depth: int
    """The length of the part of each sum that is made at a time."""


class Staging(NamedTuple):
    """Two areas of the buffer, which an operation's blocks use in turn."""

    addresses: tuple[int, int]
    nbytes: int


@dataclass(frozen=True, kw_only=True)
class Segment:
    """What the core does in one run, between two steps on the host."""

    operations: tuple[Operation, ...]

    residents: frozenset[Tensor] | None = None
    """The tensors that stay whole in the unified buffer. The others stay in memory."""
    staging_bytes: int = 0
    """The usual size of each of two areas, which those others pass through."""
    addresses: dict[Tensor, int] | None = None
    """Of the residents."""
    staging: dict[Operation, Staging] = field(default_factory=dict)
    """Each one's own, in the gaps between the residents."""
    tilings: dict[Operation, Tiling] | None = None
    instructions: tuple[isa.Instruction, ...] = ()

    @classmethod
    def holding(cls, op: Operation) -> "Segment":
        """One operation with all its tensors in the buffer, for pricing."""
        return cls(operations=(op,), residents=frozenset(view.tensor for view in op.views))

    def staging_in(self, areas: Staging) -> "Segment":
        """As one operation sees it."""
        return replace(self, staging_bytes=areas.nbytes)

    def is_staged(self, view: View) -> bool:
        assert self.residents is not None
        return view.tensor not in self.residents

    def lives(self) -> dict[Tensor, range]:
        """For each tensor that passes through the buffer, the operations in which it is live."""
        return lives(
            [*(view.tensor for view in (*op.sources, op.target)), *op.residents]
            for op in self.operations
        )

    def resident_lives(self) -> dict[Tensor, range]:
        assert self.residents is not None
        return {tensor: life for tensor, life in self.lives().items() if tensor in self.residents}


Stage = Segment | HostLayer


@dataclass(frozen=True, kw_only=True)
class Plan:
    graph: Graph
    config: Config
    slack_bytes: int = 0
    """Room in the buffer that the schedule leaves for gaps between residents."""
    lowered: dict[tuple[int, Layer], list[Operation]] = field(default_factory=dict)
    """Each layer's operations. Plans whose graphs have layers in common share it, to save time."""

    stages: tuple[Stage, ...] = ()
    owners: dict[Tensor, Tensor] = field(default_factory=dict)
    """For each reshaped tensor of the graph, the one whose elements it has."""
    addresses: dict[Tensor, int] | None = None
    """In memory, of the tensors that are computed."""
    memory: MemoryImage | None = None

    @property
    def segments(self) -> list[Segment]:
        return [stage for stage in self.stages if isinstance(stage, Segment)]

    def owner(self, tensor: Tensor) -> Tensor:
        return self.owners.get(tensor, tensor)

    def seen_by_host(self) -> set[Tensor]:
        """The tensors that must lie whole in memory, for the user or for a step on the host."""
        tensors = [*self.graph.inputs, *self.graph.outputs]
        for stage in self.stages:
            if isinstance(stage, HostLayer):
                tensors += [*stage.inputs, stage.output]
        return set(map(self.owner, tensors))

    def outlasting(self) -> set[Tensor]:
        """Those, and the others that matter outside one run of the core."""
        runs = Counter(
            tensor
            for segment in self.segments
            for tensor in {view.tensor for op in segment.operations for view in op.views}
        )
        return self.seen_by_host() | {t for t, count in runs.items() if count > 1 or t.is_state}

    def with_segments(self, change: Callable[[Segment], Segment]) -> "Plan":
        """A segment that is left with no operations is dropped."""
        stages = (change(each) if isinstance(each, Segment) else each for each in self.stages)
        kept = (each for each in stages if not isinstance(each, Segment) or each.operations)
        return replace(self, stages=tuple(kept))

    @contextmanager
    def blaming(self, op: Operation) -> Iterator[None]:
        """Makes a refusal name the model's layer."""
        try:
            yield
        except SystoliteError as error:
            layer = self.graph.layers[op.layer]
            message = f"operator {op.layer} ({layer.op} {layer.name!r}): {error}"
            raise type(error)(message) from None


def lives(moments: Iterable[Iterable[Tensor]]) -> dict[Tensor, range]:
    """From the first moment at which each tensor is used to the last."""
    found: dict[Tensor, range] = {}
    for time, tensors in enumerate(moments):
        for tensor in tensors:
            found[tensor] = range(found[tensor].start if tensor in found else time, time + 1)
    return found
