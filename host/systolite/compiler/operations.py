"""The things that the core can do to views of tensors. Every layer is lowered to these."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.config import Config

from ..ir.graph import Scale, Window
from ..ir.tensors import DType, Tensor
from ..ir.views import Piece, Strides, View

UNITY = Scale(multiplier=1 << 31, exponent=0)
ADD_SHIFT = 19
"""How far up the `add` instruction shifts its first operand."""


class Join(NamedTuple):
    """How ``activate16`` finds the sums of a value's low and high bytes, if they are apart."""

    vectors: bool = False
    """In two vectors."""
    columns: bool = False
    """In neighbouring columns."""


def as_image(view: View) -> View | None:
    """The view as the core's loops walk it, or None if they cannot.

    An image is height × width × channels. Its channels are neighbours, but there may be gaps
    between its pixels and between its rows. An axis of length 1 gets the step that leaves no gap.
    """
    if len(view.shape) != 3:
        return None
    steps, reach = [], 1
    for count, step in zip(reversed(view.shape), reversed(view.strides.steps), strict=True):
        step = step if count > 1 else reach
        if step < reach or (not steps and step != 1):
            return None
        steps.append(step)
        reach += (count - 1) * step
    return View(view.tensor, Strides(view.shape, tuple(reversed(steps)), view.strides.offset))


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    layer: int
    """The number of the layer that this is all or part of."""
    sources: tuple[View, ...] = ()
    """Images that are read through the unified buffer."""
    fetched: tuple[View, ...] = ()
    """What is read straight from memory, wherever else it may be."""
    target: View

    @property
    def views(self) -> tuple[View, ...]:
        return (*self.sources, *self.fetched, self.target)

    @property
    def residents(self) -> tuple[Tensor, ...]:
        """Room of its own in the buffer, which it cannot do without."""
        return ()

    def moved(self, tensor: Tensor, home: View) -> Self | None:
        """The same work on ``tensor``'s elements at ``home``, or None if it cannot reach them."""
        views = [self._moved(view, home) if view.tensor is tensor else view for view in self.views]
        reached = [view for view in views if view is not None]
        if len(reached) < len(views):
            return None
        *inputs, target = reached
        sources, fetched = inputs[: len(self.sources)], inputs[len(self.sources) :]
        return replace(self, sources=tuple(sources), fetched=tuple(fetched), target=target)

    def _moved(self, view: View, home: View) -> View | None:
        found = view.within(home)
        if view in self.fetched:  # Tiles of weights start at an aligned address, and have no gaps.
            return found if home.is_whole else None
        return found and as_image(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy(Operation):
    """Copies one view to the target. Both may have any strides.

    It is made with that view as ``fetched``, and the schedule may move it to ``sources``.
    """

    @property
    def source(self) -> View:
        return self.views[0]

    def _moved(self, view: View, home: View) -> View | None:
        return view.within(home)


class Run(NamedTuple):
    """Neighbouring channels that an assembly takes from one of its sources."""

    source: int
    taken_at: int
    put_at: int
    length: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Assembly(Operation):
    """Makes each pixel of a column from runs of its sources' pixels, within the buffer.

    A source with only one pixel serves them all.
    """

    runs: tuple[Run, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class IndexedCopy(Operation):
    """Copies rows from or to a table in memory, at the places that its first source lists.

    The table is batches × outer × rows × inner, and each batch has its own share of the indices.
    A gather fetches it. A scatter has it as its target, and the new rows as a second source.
    """

    from_end: bool

    @property
    def table(self) -> View:
        return self.fetched[0] if self.fetched else self.target

    @property
    def rows(self) -> View:
        """Those in the order of the indices, as a column of pixels."""
        return self.target if self.fetched else self.sources[1]

    def _moved(self, view: View, home: View) -> View | None:
        return View(home.tensor, view.strides) if home.is_whole else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Arithmetic(Operation):
    bias: NDArray[np.int64] | int = field(repr=False)
    scale: Scale
    zero_point: int = 0
    clamp: tuple[int, int] | None = None
    """By default, all that the target's type holds."""
    table: NDArray[np.int8] | None = field(default=None, repr=False)
    """What each 8-bit result is then replaced by, for -128 first."""

    @property
    def limits(self) -> tuple[int, int]:
        """Those before the table, if there is one."""
        dtype = self.target.tensor.dtype if self.table is None else DType.INT8
        return self.clamp or dtype.limits

    def per_channel(self, channels: range) -> tuple[NDArray, NDArray, NDArray]:
        """The bias, multiplier and exponent of each, if the bias is the same for all rows."""
        bias, multiplier, exponent = (
            np.broadcast_to(each, self.target.shape[2])[channels.start : channels.stop]
            for each in (self.bias, self.scale.multiplier, self.scale.exponent)
        )
        return bias, multiplier, exponent


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Arithmetic):
    """A pass through the array, which makes the given rows and columns of the target.

    Weights are (height, width, input channels, output channels), with one input channel if
    ``depthwise``. A bias with two axes has a row for each of the target's.
    """

    weights: NDArray[np.signedinteger] = field(repr=False)
    window: Window
    rows: range
    cols: range
    pad: int = 0
    depthwise: bool = False
    maximum: bool = False
    stencil: bool = False
    """Whether it runs as that instruction, which its source's layout must allow."""
    fold: int = 1
    """Neighbouring pixels of a depthwise source that stand as one pixel of the target."""

    @property
    def is_plain(self) -> bool:
        """Whether it makes all of its target, has one bias a channel, and walks no gaps."""
        is_dense = all(type(view) is View and view.strides.is_dense for view in self.views)
        return is_dense and self.is_uniform

    @property
    def is_uniform(self) -> bool:
        """Whether it makes all of its target, and has one bias a channel."""
        makes_all = (len(self.rows), len(self.cols)) == self.target.shape[:2]
        return makes_all and np.ndim(self.bias) < 2

    @property
    def reads_int16(self) -> bool:
        return self.sources[0].tensor.dtype is DType.INT16

    @property
    def passes(self) -> int:
        """Vectors that each pixel sends past a tile, and so its rows of the accumulators."""
        return 2 if self.reads_int16 and not self.depthwise else 1

    @property
    def join(self) -> Join | None:
        """None if a plain ``activate`` will do."""
        if self.reads_int16:
            return Join(vectors=not self.depthwise, columns=self.depthwise)
        return Join() if self.target.tensor.dtype is DType.INT16 else None

    def making(self, channels: range) -> Self:
        """With the weights and records of only those channels, and still with the same views."""
        bias, multiplier, exponent = self.per_channel(channels)
        scale = replace(self.scale, multiplier=multiplier, exponent=exponent)
        weights = self.weights[..., channels.start : channels.stop]
        return replace(self, weights=weights, bias=bias, scale=scale)

    def group(self, config: Config) -> int:
        """The output channels that fill the array's columns."""
        return config.cols // 2 if self.reads_int16 and self.depthwise else config.cols

    def is_packed_on(self, config: Config) -> bool:
        """Whether its weights go two to a byte, as any that fit do if the core can take them."""
        return config.int4_weights and bool(self.weights.min() >= -8 and self.weights.max() < 8)


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Arithmetic):
    """A pass through the array whose weights were computed. They are fetched, and lie as tiles.

    Source and target are single columns of pixels. If ``depthwise``, each channel has one weight.
    """

    zero_points: tuple[int, int]
    """Of the source and of the weights."""
    depthwise: bool

    def tiles(self, config: Config) -> tuple[int, int]:
        """How many tiles of weights each sum takes, and the rows in each."""
        inner = 1 if self.depthwise else self.sources[0].shape[2]
        return -(-inner // config.rows), min(inner, config.rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class BufferProduct(Arithmetic):
    """A product of two matrices, of which the second goes from the buffer into the array.

    Each matrix is a single column of pixels, with a pixel for each row.
    """

    zero_points: tuple[int, int]
    transposed: bool
    """Whether the second has a pixel for each of its columns instead."""

    @property
    def join(self) -> Join | None:
        """None if a plain ``activate`` will do."""
        left, right, result = (view.tensor.dtype is DType.INT16 for view in self.views)
        return Join(vectors=left, columns=right) if left or right or result else None

    def moved(self, tensor: Tensor, home: View) -> Self | None:
        """The second matrix can be read along either axis, so it may lie turned at ``home``."""
        if found := super().moved(tensor, home):
            return found
        left, right = self.sources
        sources = left, right.transposed((2, 1, 0))
        op = replace(self, sources=sources, transposed=not self.transposed)
        return super(BufferProduct, op).moved(tensor, home) if right.tensor is tensor else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Arithmetic):
    """A pass through the activation unit alone, over one source or two.

    A source is repeated along any axis in which its length is 1.
    """

    multiplies: bool = False
    """The two, each less its zero point. If not, it adds them, and the bias has the first's."""
    first_zero_point: int = 0
    second_scale: Scale | None = None
    second_zero_point: int = 0


def users_of(operations: Iterable[Operation]) -> dict[Tensor, list[Operation]]:
    """Those that read or write each tensor, in order."""
    users: dict[Tensor, list[Operation]] = defaultdict(list)
    for op in operations:
        for tensor in {view.tensor for view in op.views}:
            users[tensor].append(op)
    return users


def copies(
    layer: int, inputs: Sequence[Tensor], output: Tensor, pieces: Iterable[Piece]
) -> Iterator[Copy]:
    for piece in pieces:
        if piece.put.size:
            source = View(inputs[piece.source], piece.taken)
            yield Copy(layer=layer, fetched=(source,), target=View(output, piece.put))


def table_lookup(layer: int, source: Tensor, target: Tensor, table: NDArray) -> Elementwise:
    """The core takes every byte as signed, and so meets an unsigned source's upper half first."""
    flat, table = (1, 1, target.size), np.roll(table, 128 + source.dtype.limits[0])
    return Elementwise(
        layer=layer,
        sources=(View.of(source, flat),),
        target=View.of(target, flat),
        bias=0,
        scale=replace(UNITY, exponent=-ADD_SHIFT),
        table=table.astype(np.int8),
    )
