"""Ways to build an operator from the graph's layers, whatever file format it came from."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..ir import graph
from ..ir.graph import Layer
from ..ir.tensors import DType, Tensor
from ..ir.views import Piece, Strides

QUANTISED = (DType.INT8, DType.INT16)
"""The types that the importers give to quantised activations."""
_LONG_RUN = 8
"""Bytes. Shorter runs are slow to copy, so a row of them is widened once, and then repeated."""


class Fields(TypedDict):
    """Those that every layer has."""

    name: str
    op: str
    inputs: tuple[Tensor, ...]
    output: Tensor


class WeightedFields(Fields):
    weights: NDArray[np.signedinteger]
    bias: NDArray[np.signedinteger]
    scale: graph.Scale
    clamp: tuple[int, int] | None
    int4: bool
    disputed: bool


def _step(fields: Fields, output: Tensor, *inputs: Tensor) -> Fields:
    """Those of one of an operator's several layers."""
    return {"name": fields["name"], "op": fields["op"], "inputs": inputs, "output": output}


def every_step(x: Tensor) -> NDArray[np.int64]:
    """Each value that ``x`` can have, less its zero point, in the order of a table."""
    return x.dtype.codes() - x.zero_point


def lookup(fields: Fields, values: ArrayLike) -> Layer:
    dtype = fields["output"].dtype
    return graph.Lookup(table=np.clip(values, *dtype.limits).astype(dtype), **fields)


def view(fields: Fields, take: Callable[[NDArray], NDArray]) -> Layer:
    """A slice, or any other view of the input with the output's shape but for axes of length 1."""
    source, target = fields["inputs"][0], fields["output"]
    shape = take(np.empty(source.shape, np.byte)).shape
    piece = Piece.between(source, target, take, lambda y: y.reshape(shape))
    return graph.Rearrange(pieces=(piece,), **fields)


def only_reshapes(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether a transpose leaves every value in place, as it moves only axes of length 1."""
    moved = [axis for axis in axes if shape[axis] > 1]
    return moved == sorted(moved)


def multiply(fields: Fields, scale: graph.Scale, clamp: tuple[int, int]) -> Iterator[Layer]:
    """Either input may broadcast. The core streams one that has the output's shape."""
    target = fields["output"]
    a, b = sorted(fields["inputs"], key=lambda tensor: (tensor.data is not None, -tensor.size))
    if a.size < target.size:
        spread = dataclasses.replace(a, name=fields["name"], shape=target.shape, data=None)
        pieces = (Piece.between(a, spread),)
        yield graph.Rearrange(pieces=pieces, **_step(fields, spread, a))
        a = spread
    yield graph.Multiply(scale=scale, clamp=clamp, **_step(fields, target, a, b))


def along(axis: int, part: slice) -> Callable[[NDArray], NDArray]:
    return lambda array: array[(*[slice(None)] * axis, part)]


def concatenate(fields: Fields, axis: int, lengths: Sequence[int]) -> Layer:
    """Each input fills so many places along the output's ``axis``."""
    target, pieces = fields["output"], []
    stops = itertools.accumulate(lengths)
    for n, (source, length, stop) in enumerate(zip(fields["inputs"], lengths, stops, strict=True)):
        shaped = dataclasses.replace(
            source, shape=(*target.shape[:axis], length, *target.shape[axis + 1 :])
        )
        pieces.append(
            Piece.between(shaped, target, put=along(axis, slice(stop - length, stop)), number=n)
        )
    return graph.Rearrange(pieces=tuple(pieces), **fields)


def pad(fields: Fields, widths: Sequence[Sequence[int]], value: ArrayLike) -> Layer:
    source, target = fields["inputs"][0], fields["output"]
    middle = [
        slice(before, before + n) for (before, _), n in zip(widths, source.shape, strict=True)
    ]
    borders = [
        (*middle[:axis], part)
        for axis, inside in enumerate(middle)
        for part in (slice(0, inside.start), slice(inside.stop, target.shape[axis]))
        if part.start < part.stop
    ]
    line = np.full(target.shape[-2:], value, target.dtype)  # Long enough to copy in long runs.
    filler = Tensor(name="padding", shape=line.shape, dtype=target.dtype, data=line)
    pieces = [Piece.between(source, target, put=lambda y: y[tuple(middle)])]
    for at in borders:
        pieces.append(
            Piece.between(
                filler,
                target,
                lambda x, at=at: np.broadcast_to(x, target.shape)[at],
                lambda y, at=at: y[at],
                number=1,
            )
        )
    fields = _step(fields, target, source, filler)
    is_image = len(widths) == 4 and not any((*widths[0], *widths[3])) and target.dtype in QUANTISED
    if (
        is_image
        and value == source.zero_point == target.zero_point
        and source.scale == target.scale
    ):
        return graph.Pad(pieces=tuple(pieces), padding=(widths[1][0], widths[2][0]), **fields)
    return graph.Rearrange(pieces=tuple(pieces), **fields)


def take(fields: Fields, indices: dict[int, NDArray[np.intp]]) -> Iterator[graph.Rearrange]:
    """Picks ``indices`` along each axis in turn, as a nearest-neighbour resize does."""
    source = fields["inputs"][0]
    pixel_bytes = math.prod(source.shape[max(indices) + 1 :]) * source.dtype.nbytes
    if pixel_bytes >= _LONG_RUN and (piece := _repeating(source, indices)):
        yield graph.Rearrange(pieces=(piece,), **fields)
        return
    for turn, (axis, wanted) in enumerate(indices.items(), start=1):
        shape = (*source.shape[:axis], len(wanted), *source.shape[axis + 1 :])
        target = fields["output"]
        if turn < len(indices):
            target = dataclasses.replace(target, shape=shape)
        period, step = _pattern(wanted, source.shape[axis])
        repeats = len(wanted) // period
        phases = (
            Piece.between(
                source,
                target,
                along(axis, slice(first, first + step * (repeats - 1) + 1, step)),
                along(axis, slice(phase, None, period)),
            )
            for phase, first in enumerate(wanted[:period].tolist())
        )
        piece = _repeating(source, {axis: wanted})
        pieces = (piece,) if piece else tuple(phases)
        yield graph.Rearrange(pieces=pieces, **_step(fields, target, source))
        source = target


def copies_to_take(indices: NDArray[np.intp], length: int) -> int:
    """How many pieces :func:`take` makes for one axis of that length."""
    return 1 if repeats_each(indices, length) else _pattern(indices, length)[0]


def _pattern(indices: NDArray[np.intp], length: int) -> tuple[int, int]:
    """After how many indices they repeat, and how much further on.

    Each phase of that period is one strided copy. With no pattern, each index is a phase.
    """
    repeats = math.gcd(len(indices), length)
    period, step = len(indices) // repeats, length // repeats
    is_regular = (indices[period:] - indices[:-period] == step).all()
    return (period, step) if is_regular else (len(indices), 1)


def repeats_each(indices: NDArray[np.intp], length: int) -> bool:
    """Whether they pick each place of an axis in turn, and each as often as the others."""
    times, rest = divmod(len(indices), length)
    return not rest and np.array_equal(indices, np.arange(length).repeat(times))


def _repeating(source: Tensor, indices: dict[int, NDArray[np.intp]]) -> Piece | None:
    """One copy, if the indices only repeat each place."""
    lengths, times = source.shape, [1] * len(source.shape)
    for axis, wanted in indices.items():
        if not repeats_each(wanted, lengths[axis]):
            return None
        times[axis] = len(wanted) // lengths[axis]
    shape = tuple(itertools.chain(*zip(lengths, times, strict=True)))
    steps = tuple(itertools.chain(*((step, 0) for step in Strides.dense(lengths).steps)))
    return Piece(source=0, taken=Strides(shape, steps), put=Strides.dense(shape))


def transposed_conv(
    fields: WeightedFields, stride: Sequence[int], crop: Sequence[int]
) -> Iterator[Layer]:
    """``fields`` are as for a convolution. ``crop`` is what is dropped above and to the left.

    Output ``stride * i + phase`` takes the taps ``phase``, ``phase + stride`` and so on, from the
    inputs ``i``, ``i - 1`` and so on. So each phase is a small convolution with no stride.
    """
    target, weights, scale = fields["output"], fields["weights"], fields["scale"]
    (down, across), (depth, channels) = stride, weights.shape[2:]
    weights = np.pad(weights, [(0, -weights.shape[n] % stride[n]) for n in range(2)] + [(0, 0)] * 2)
    tall, wide = weights.shape[0] // down, weights.shape[1] // across
    weights = weights.reshape(tall, down, wide, across, depth, channels)[::-1, :, ::-1]
    sizes = [(target.shape[1 + n] + crop[n] - 1) // stride[n] + 1 for n in range(2)]
    phases = dataclasses.replace(target, shape=(target.shape[0], *sizes, down * across * channels))

    def for_each_phase(values: ArrayLike) -> NDArray:
        return np.tile(np.broadcast_to(values, channels), down * across)

    yield dataclasses.replace(
        graph.Conv(
            window=graph.Window(kernel=(tall, wide), padding=(tall - 1, wide - 1)), **fields
        ),
        output=phases,
        weights=weights.transpose(0, 2, 4, 1, 3, 5).reshape(tall, wide, depth, -1),
        bias=for_each_phase(fields["bias"]),
        scale=dataclasses.replace(
            scale,
            multiplier=for_each_phase(scale.multiplier),
            exponent=for_each_phase(scale.exponent),
        ),
    )

    def piece(rows: _Phases, cols: _Phases) -> Piece:
        def take(made: NDArray) -> NDArray:
            by_phase = made.reshape(*made.shape[:3], down, across, channels).swapaxes(2, 3)
            return by_phase[:, rows.inputs, rows.phases, cols.inputs, cols.phases]

        shape = take(np.empty(phases.shape, np.byte)).shape
        return Piece.between(
            phases, target, take, lambda image: image[:, rows.outputs, cols.outputs].reshape(shape)
        )

    parts = (_phases(crop[n], target.shape[1 + n], stride[n]) for n in range(2))
    pieces = tuple(itertools.starmap(piece, itertools.product(*parts)))
    yield graph.Rearrange(pieces=pieces, **_step(fields, target, phases))


class _Phases(NamedTuple):
    """Outputs along one axis that are the same phases of some inputs."""

    inputs: slice
    phases: slice
    outputs: slice


def _phases(crop: int, length: int, stride: int) -> Iterator[_Phases]:
    """Inputs at the ends may lose some of their phases."""
    start, stop = crop, crop + length
    cuts = {start, min(start + -start % stride, stop), max(stop - stop % stride, start), stop}
    for low, high in itertools.pairwise(sorted(cuts)):
        inputs = slice(low // stride, (high - 1) // stride + 1)
        phases = slice(low % stride, (high - 1) % stride + 1)
        yield _Phases(inputs, phases, slice(low - crop, high - crop))
