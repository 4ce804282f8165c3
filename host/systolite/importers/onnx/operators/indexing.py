"""Operators that move values to or from the places that another tensor lists."""

import math
from collections.abc import Sequence

import numpy as np

from systolite.ir import graph
from systolite.ir.formula import Term, select
from systolite.ir.tensors import DType, Tensor

from ..floats.moves import moved, picked, reshaped
from ..node import OnnxNode, Operand, reads
from ..values import Value

_MOST_PICKED = 64
"""Of constant indices, for the values to stay in the order in which they are stored."""


def _listed(node: OnnxNode, position: int, lengths: Sequence[int]) -> Tensor:
    """In the model's order. Constants are checked now, against each coordinate's length."""
    indices = node.stored(node.plain(position))
    data = indices.data
    if data is not None and ((data < np.negative(lengths)) | (data >= lengths)).any():
        node.refuse(f"has an index outside the lengths {list(lengths)}")
    return indices


def _rows(node: OnnxNode, x: Value, count: int) -> Tensor:
    """With its first so many axes as one."""
    return node.relabel(node.stored(x), (math.prod(x.shape[:count]), *x.shape[count:]))


def _row_numbers(
    node: OnnxNode, coordinates: Sequence[Term], lengths: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Negative coordinates count from the end. One outside its axis gives -1, which is no row."""
    row, is_inside = Term.constant(0), Term.constant(1)
    for coordinate, length in zip(coordinates, lengths, strict=True):
        place = coordinate.less(0) * length + coordinate if coordinate.bounds[0] < 0 else coordinate
        row = row * length + place
        if place.bounds[0] < 0 or place.bounds[1] >= length:
            is_inside = is_inside & place.clip(0, length - 1).equal(place)
    term = row if is_inside.value else select(is_inside, row, -1)
    return node.formula(term, node.tensor(shape, dtype=DType.INT32))


def _own_places(shape: Sequence[int]) -> list[Term]:
    return [Term.constant(each) for each in np.indices(shape, sparse=True)]


def _element_rows(node: OnnxNode, shape: Sequence[int]) -> Tensor:
    """Each index replaces one coordinate of its own place."""
    axis = node.axis(node.attribute("axis", 0), len(shape))
    indices = _listed(node, 1, [shape[axis]])
    coordinates = _own_places(indices.shape)
    coordinates[axis] = Term.of(indices)
    return _row_numbers(node, coordinates, shape, indices.shape)


def _tuple_rows(node: OnnxNode, shape: Sequence[int]) -> tuple[Tensor, int]:
    """The indices' last axis holds coordinates. Also gives how many axes those span."""
    shared, (*places, count) = node.attribute("batch_dims", 0), node.operand(1).shape
    if not 0 <= shared <= len(shape) - count:
        node.refuse(f"has indices of shape {node.operand(1).shape} for shape {tuple(shape)}")
    indices = _listed(node, 1, shape[shared : shared + count])
    listed = [Term.of(indices, lambda array, n=n: array[..., n]) for n in range(count)]
    coordinates = _own_places(places)[:shared] + listed
    return _row_numbers(node, coordinates, shape[: shared + count], places), shared + count


def _gathered(node: OnnxNode, x: Tensor, indices: Tensor, axis: int = 0) -> Value:
    y = node.tensor((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x)
    layer = graph.Gather(axis=axis, from_end=node.op == "Gather", **node.fields(y, x, indices))
    return Value.plain(node.emit(layer))


@reads("Gather", makes=(graph.Gather,))
def _gather(node: OnnxNode) -> Operand:
    """An index outside its axis ends the run with an error."""
    x = node.operand(0)
    axis = node.axis(node.attribute("axis", 0), len(shape := x.shape))
    indices = _listed(node, 1, [shape[axis]])

    def move(values: Sequence[Value]) -> Value:
        if indices.data is None or indices.size > _MOST_PICKED:
            return _gathered(node, node.stored(values[0]), indices, axis)
        y = picked(node, values[0], axis, indices.data.ravel() % shape[axis])
        return reshaped(node, y, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))

    return moved(node, [x], move)


@reads("GatherElements", "GatherND", makes=(graph.Gather,))
def _gather_anywhere(node: OnnxNode) -> Operand:
    """An index outside its axis ends the run with an error."""
    rows, count = _listed_rows(node)
    return moved(node, [node.operand(0)], lambda x: _gathered(node, _rows(node, x[0], count), rows))


def _listed_rows(node: OnnxNode) -> tuple[Tensor, int]:
    shape = node.operand(0).shape
    return _tuple_rows(node, shape) if "ND" in node.op else (_element_rows(node, shape), len(shape))


@reads("ScatterElements", "ScatterND", makes=(graph.Scatter,))
def _scatter(node: OnnxNode) -> Operand:
    """With no reduction. An index outside its axis ends the run with an error."""
    node.attribute("reduction", "none", among=["none"])
    rows, count = _listed_rows(node)

    def move(values: Sequence[Value]) -> Value:
        base, updates = _rows(node, values[0], count), node.stored(values[1])
        fields = node.fields(node.tensor(base.shape, base), base, rows, updates)
        return Value.plain(node.relabel(node.emit(graph.Scatter(**fields)), values[0].shape))

    return moved(node, [node.operand(0), node.operand(2)], move)
