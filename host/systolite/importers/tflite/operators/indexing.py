"""Operators that move values from or to places which may be known only when the model runs."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.formula import Operand, Term, select
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from systolite.ir.views import Piece

from ..node import TfliteNode, reads

_BY_INDEX = (graph.Gather, graph.Formula)


def _indices(node: TfliteNode, position: int, role: str = "indices") -> Tensor:
    indices = node.any_input(position, role)
    node.require_type(indices, DType.INT16, DType.INT32, DType.INT64)
    return _computed(node, Term.of(indices)) if indices.dtype == DType.INT16 else indices


def _computed(node: TfliteNode, indices: Term, shape: Sequence[int] | None = None) -> Tensor:
    made = node.tensor(indices.shape if shape is None else shape, dtype=DType.INT32)
    return node.prepare(graph.Formula.of(indices, **node.fields(made)))


def _shaped(node: TfliteNode, x: Tensor, shape: Sequence[int]) -> Tensor:
    return node.prepare(graph.Reshape(**node.fields(node.tensor(shape, x), x)))


def _require_inside(node: TfliteNode, indices: Tensor, length: int) -> None:
    if indices.data is not None and not 0 <= indices.data.min() <= indices.data.max() < length:
        node.refuse(f"has indices outside an axis of length {length}")


def _gather(
    node: TfliteNode, x: Tensor, indices: Tensor, y: Tensor, axis: int = 0, batch_dims: int = 0
) -> graph.Layer:
    _require_inside(node, indices, x.shape[axis])
    return graph.Gather(axis=axis, batch_dims=batch_dims, **node.fields(y, x, indices))


@reads("GATHER", inputs=2, options="GatherOptions", makes=(graph.Gather,))
def _gather_along_axis(node: TfliteNode) -> graph.Layer:
    """An index outside its tensor ends the run with an error."""
    x, indices = node.moved_input(), _indices(node, 1)
    axis, shared = node.axis(node.options["Axis"], len(x.shape)), node.options["BatchDims"]
    shared += len(indices.shape) * (shared < 0)
    if not 0 <= shared <= axis or x.shape[:shared] != indices.shape[:shared]:
        node.refuse(f"cannot share {shared} axes of {x.shape} and {indices.shape}")
    node.require_output_shape((*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))
    return _gather(node, x, indices, node.output, axis, shared)


@reads("EMBEDDING_LOOKUP", inputs=2, makes=(graph.Gather, graph.Dequantise))
def _embedding(node: TfliteNode) -> Iterator[graph.Layer]:
    """The host turns the rows of a quantised table into float32, unless a QUANTIZE follows."""
    indices, table, y = _indices(node, 0), node.operand(1, "table"), node.output
    shape = tuple(table.tensor.shape.tolist())
    if not shape:
        node.refuse("has a table with no axes")
    node.require_output_shape((*indices.shape, *shape[1:]))
    if y.dtype != DType.FLOAT32 or table.tensor.dtype == DType.FLOAT32:
        yield _gather(node, node.moved_input(1), indices, y)
        return
    if table.tensor.dtype == DType.UINT8:  # Old converters called their signed bytes that.
        table = dataclasses.replace(table, tensor=dataclasses.replace(table.tensor, dtype="int8"))
    dtype = "int4" if table.tensor.dtype == "int4" else DType.INT8
    values, scales = table.as_weights(axes=len(shape), channel_axis=0, dtype=dtype)
    scale = float(scales[0]) if scales.size == 1 else 1
    rows = node.tensor(y.shape, scale=scale)
    yield _gather(node, node.tensor(shape, rows, data=values), indices, rows)
    if scales.size == 1:
        yield graph.Dequantise(**node.layer_fields(rows))
        return
    column = scales.astype(np.float32).reshape(-1, *[1] * (len(shape) - 1))
    factors = node.tensor((*indices.shape, *column.shape[1:]), y)
    yield _gather(node, node.tensor(column.shape, y, data=column), indices, factors)
    yield graph.Dequantise(**node.fields(real := node.tensor(y.shape, y), rows))
    yield graph.Arithmetic(function=graph.Function.MULTIPLY, **node.layer_fields(real, factors))


def _rows(
    coordinates: Sequence[Term], lengths: Sequence[int], limits: Sequence[int], more: Operand = 0
) -> Term:
    """A place in those axes as one number, plus ``more``. It is -1 if it is past a limit."""
    row = Term.constant(0)
    signs = []
    for axis, (coordinate, limit) in enumerate(zip(coordinates, limits, strict=True)):
        row = coordinate * math.prod(lengths[axis + 1 :]) + row
        if coordinate.bounds[0] < 0 or coordinate.bounds[1] > limit:
            signs.append(coordinate | (limit - coordinate))
    return row + more | functools.reduce(operator.or_, signs) >> 31 if signs else row + more


def _rows_at(node: TfliteNode, position: int, shape: tuple[int, ...]) -> tuple[Tensor, int]:
    """For coordinates in the first axes of ``shape``: their rows, and the number of those axes."""
    indices = _indices(node, position)
    if not indices.shape or (axes := indices.shape[-1]) > len(shape):
        node.refuse(f"has indices of shape {indices.shape} for shape {shape}")
    if axes == 1:
        return _shaped(node, indices, indices.shape[:-1]), axes
    columns = [Term.of(indices, lambda a, n=n: a[..., n : n + 1]) for n in range(axes)]
    rows = _rows(columns, shape[:axes], [length - 1 for length in shape[:axes]])
    return _computed(node, rows, indices.shape[:-1]), axes


@reads("GATHER_ND", inputs=2, makes=_BY_INDEX)
def _gather_by_coordinates(node: TfliteNode) -> graph.Layer:
    """An index outside its tensor ends the run with an error."""
    x = node.moved_input()
    rows, axes = _rows_at(node, 1, x.shape)
    node.require_output_shape((*rows.shape, *x.shape[axes:]))
    table = _shaped(node, x, (math.prod(x.shape[:axes]), *x.shape[axes:]))
    return _gather(node, table, rows, node.output)


@reads("SCATTER_ND", inputs=3, makes=(graph.Scatter, graph.Formula))
def _scatter(node: TfliteNode) -> Iterator[graph.Layer]:
    """The stored numbers are added to zeros, whatever the zero point, as in the reference."""
    updates, y = node.moved_input(1), node.output
    node.require_output_shape(tuple(node.integers(2, "sizes")))
    rows, axes = _rows_at(node, 0, y.shape)
    if updates.shape != (*rows.shape, *y.shape[axes:]):
        node.refuse(f"has updates of shape {updates.shape} for {rows.shape} places in {y.shape}")
    made = node.tensor((math.prod(y.shape[:axes]), math.prod(y.shape[axes:])), y)
    offset = UNSIGNED_OFFSET * y.unsigned
    zeros = node.tensor(made.shape, y, data=np.full(made.shape, -offset, y.dtype))
    _require_inside(node, rows, made.shape[0])
    if y.unsigned:
        raised = node.fields(node.tensor(updates.shape, updates), updates)
        updates = node.prepare(recipes.lookup(raised, (y.dtype.codes() + offset).astype(y.dtype)))
    yield graph.Scatter(adds=True, **node.fields(made, zeros, rows, updates))
    yield graph.Reshape(**node.layer_fields(made))


def _box(
    node: TfliteNode, x: Tensor, sizes: tuple[int, ...], starts: Sequence[Term]
) -> tuple[Tensor, Tensor]:
    """``x`` as the longest rows that such a box has whole, and those that lie in the box."""
    axes = max((n + 1 for n, size in enumerate(sizes) if size < x.shape[n]), default=1)
    lengths = x.shape[:axes]
    room = [length - size for length, size in zip(lengths, sizes, strict=False)]
    steps = np.ravel_multi_index(np.indices(sizes[:axes], sparse=True), lengths)
    rows = _rows(starts[:axes], lengths, room, np.ravel(steps))
    table = _shaped(node, x, (math.prod(lengths), math.prod(x.shape[axes:])))
    return table, _computed(node, rows, [steps.size])


def _starts(node: TfliteNode, position: int, x: Tensor) -> list[Term]:
    starts = _indices(node, position, "starts")
    if starts.shape != (len(x.shape),):
        node.refuse(f"has starts of shape {starts.shape} for shape {x.shape}")
    return [Term.of(starts, lambda a, n=n: a[n : n + 1]) for n in range(len(x.shape))]


@reads("SLICE", inputs=3, makes=(graph.Rearrange, *_BY_INDEX))
def _slice(node: TfliteNode) -> Iterator[graph.Layer]:
    """Its starts may be computed."""
    x, y = node.moved_input(), node.output
    sizes = node.integers(2, "sizes", len(x.shape))
    if node.any_input(1, "starts").is_constant or -1 in sizes:
        starts = node.integers(1, "starts", len(x.shape))
        if min(starts, default=0) < 0:
            node.refuse(f"starts at {starts}")
        box = [slice(a, None if n == -1 else a + n) for a, n in zip(starts, sizes, strict=True)]
        node.require_output_shape(np.broadcast_to(False, x.shape)[*box, ...].shape)
        yield recipes.view(node.layer_fields(x), lambda array: array[*box, ...])
        return
    node.require_output_shape(tuple(sizes))
    _require_fits(node, y, x)
    table, rows = _box(node, x, y.shape, _starts(node, 1, x))
    yield _gather(node, table, rows, made := node.tensor((rows.size, table.shape[1]), y))
    yield graph.Reshape(**node.layer_fields(made))


def _require_fits(node: TfliteNode, part: Tensor, whole: Tensor) -> None:
    if len(part.shape) != len(whole.shape) or np.greater(part.shape, whole.shape).any():
        node.refuse(f"cannot fit shape {part.shape} into {whole.shape}")


@reads("DYNAMIC_UPDATE_SLICE", inputs=3, makes=(graph.Rearrange, graph.Scatter, graph.Formula))
def _update_slice(node: TfliteNode) -> Iterator[graph.Layer]:
    x, update, y = node.moved_input(), node.moved_input(1), node.output
    node.require_output_shape(x.shape)
    _require_fits(node, update, x)
    room = np.subtract(x.shape, update.shape).tolist()
    if (fixed := node.any_input(2, "starts").data) is not None or not any(room):
        starts = [0] * len(room) if fixed is None else node.integers(2, "starts", len(room))
        firsts = np.clip(starts, 0, room).tolist()
        box = [slice(first, first + n) for first, n in zip(firsts, update.shape, strict=True)]
        pieces = [Piece.between(update, y, put=lambda a: a[*box, ...], number=1)]
        for axis, inside in enumerate(box):
            for part in (slice(0, inside.start), slice(inside.stop, y.shape[axis])):
                if part.start < part.stop:
                    around = operator.itemgetter((*box[:axis], part))
                    pieces.append(Piece.between(x, y, around, around))
        yield graph.Rearrange(pieces=tuple(pieces), **node.layer_fields(x, update))
        return
    starts = [start.clip(0, most) for start, most in zip(_starts(node, 2, x), room, strict=True)]
    table, rows = _box(node, x, update.shape, starts)
    yield graph.Scatter(**node.fields(made := node.tensor(table.shape, y), table, rows, update))
    yield graph.Reshape(**node.layer_fields(made))


@reads("ONE_HOT", inputs=4, options="OneHotOptions", makes=(graph.Gather, graph.Formula))
def _one_hot(node: TfliteNode) -> Iterator[graph.Layer]:
    indices, [depth], y = _indices(node, 0), node.integers(1, "depths", 1), node.output
    on, off = node.moved_input(2), node.moved_input(3)
    axis = node.axis(node.options["Axis"], len(indices.shape) + 1)
    node.require_output_shape((*indices.shape[:axis], depth, *indices.shape[axis:]))
    if on.size != 1 or off.size != 1:
        node.refuse("has more than one value for on or for off")
    places = np.arange(depth).reshape(-1, *[1] * (len(indices.shape) - axis))
    is_on = Term.of(indices, lambda a: np.expand_dims(a, axis)).equal(places)
    if y.dtype in (DType.FLOAT32, DType.INT64):  # A formula cannot hold those.
        yield recipes.concatenate(node.fields(pair := node.tensor([2], y), off, on), 0, [1, 1])
        yield _gather(node, pair, _computed(node, is_on), y)
    else:
        yield node.formula(select(is_on, Term.of(on), Term.of(off)))
