"""Ways to move values, whatever they are: the model's integers, or floats in any form."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Piece, Take

from ..node import OnnxNode, Operand
from ..values import Target, Value
from .expressions import Constant, Expression, Leaf, Moved, expression
from .host import computed
from .integers import moved_leaves, stored

Move = Callable[[Sequence[Value]], Value]


def moved(node: OnnxNode, operands: Sequence[Operand], move: Move) -> Operand:
    """``move`` makes a tensor of the values of others, which it gets in one type and scale."""
    if any(isinstance(x, Expression) for x in operands):
        return moved_reals(node, [_real(x) for x in operands], move)
    return move([x if isinstance(x, Value) else node.holding(np.asarray(x)) for x in operands])


def moved_reals(node: OnnxNode, operands: Sequence[Expression], move: Move) -> Expression:
    """Tensors that are alike move now. Anything else waits, as it may be rounded first."""
    if operands[0].is_truth:
        return Leaf(move([computed(node, x) for x in operands]))
    first = next((x for x in operands if isinstance(x, Leaf)), None)
    if isinstance(operands[0], Constant) and len(operands) == 1 and operands[0].scales is not None:
        first = stored(node, operands[0]) if operands[0].scales.size == 1 else None
        operands = [first or operands[0]]
    if first and first.dtype != DType.FLOAT32:
        leaves = [leaf for x in operands if (leaf := _in_steps_of(node, x, first.value.tensor))]
        if len(leaves) == len(operands):
            return moved_leaves(leaves, move([leaf.value for leaf in leaves]))
    trial = [
        node.holding(np.zeros(x.shape, np.int8))
        if isinstance(x, Constant)
        else Value.plain(node.tensor(x.shape))
        for x in operands
    ]
    return Moved(tuple(operands), move, move(trial).shape)


def _real(x: Operand) -> Expression:
    return Leaf(x) if isinstance(x, Value) else expression(x)


def _in_steps_of(node: OnnxNode, x: Expression, like: Tensor) -> Leaf | None:
    if isinstance(x, Leaf):
        return x if x.dtype == like.dtype and Target.of(x.value.tensor) == Target.of(like) else None
    if isinstance(x, Constant):
        codes = (target := Target.of(like)).codes(x.reals)
        if (np.float32((codes - like.zero_point) * like.scale) == np.float32(x.reals)).all():
            value = node.holding(np.asarray(codes).astype(like.dtype), **target.fields)
            return Leaf(value, (int(codes.min()), int(codes.max())))
    return None


def alone(node: OnnxNode, x: Expression, move: Callable[..., Value], *how: object) -> Expression:
    """One of the functions below, on floats."""
    return moved_reals(node, [x], lambda values: move(node, values[0], *how))


def transposed(node: OnnxNode, x: Value, order: Sequence[int]) -> Value:
    x = node.unflattened(x)
    return Value(x.tensor, tuple(map(list(order).index, x.axes)))


def reshaped(node: OnnxNode, x: Value, shape: Sequence[int]) -> Value:
    """The values stay where they are, if the new axes can be stored in any order that has that."""
    if tuple(shape) == x.shape:
        return x
    x = node.unflattened(x)
    array = np.empty(x.tensor.shape, np.byte).transpose(np.argsort(x.axes))
    if np.may_share_memory(array, view := array.reshape(shape)):
        long = [axis for axis, n in enumerate(shape) if n > 1]
        by_step = iter(sorted(long, key=lambda axis: -view.strides[axis]))
        axes = tuple(next(by_step) if axis in long else axis for axis in range(len(shape)))
        return Value(node.relabel(x.tensor, [shape[axis] for axis in axes]), axes)
    if len(shape) == 2 and shape[0] == x.shape[0] and x.axes[0] == 0:
        return Value(node.relabel(x.tensor, shape), (0, 1), image=x)
    return Value.plain(node.relabel(node.stored(x), shape))


def copied(node: OnnxNode, x: Value, shape: Sequence[int], take: Take, put: Take) -> Value:
    """``put(y)[...] = take(x)``, in the model's axes. ``y`` is stored in the same order."""
    x = node.unflattened(x)
    y, back = node.tensor([shape[axis] for axis in x.axes], x.tensor), np.argsort(x.axes)
    piece = Piece.between(
        x.tensor, y, lambda a: take(a.transpose(back)), lambda b: put(b.transpose(back))
    )
    order = sorted(range(len(piece.put.shape)), key=lambda n: -piece.put.steps[n])
    taken, into = (
        replace(s, shape=tuple(s.shape[n] for n in order), steps=tuple(s.steps[n] for n in order))
        for s in (piece.taken, piece.put)
    )
    layer = graph.Rearrange(
        pieces=(Piece(source=0, taken=taken, put=into),), **node.fields(y, x.tensor)
    )
    return Value(node.emit(layer), x.axes)


def cut(node: OnnxNode, x: Value, parts: Mapping[int, slice]) -> Value:
    index = tuple(parts.get(axis, slice(None)) for axis in range(len(x.shape)))
    shape = [len(range(n)[part]) for n, part in zip(x.shape, index, strict=True)]
    return copied(node, x, shape, lambda array: array[index], lambda array: array)


def joined(node: OnnxNode, values: Sequence[Value], axis: int) -> Value:
    parts, axes = node.aligned(values)
    axis = axes.index(axis)
    if len({(part.dtype, *np.delete(part.shape, axis)) for part in parts}) > 1:
        node.refuse("has inputs that differ in type or in shape")
    lengths, shape = [part.shape[axis] for part in parts], parts[0].shape
    y = node.tensor((*shape[:axis], sum(lengths), *shape[axis + 1 :]), parts[0])
    return Value(node.emit(recipes.concatenate(node.fields(y, *parts), axis, lengths)), axes)


def picked(node: OnnxNode, x: Value, axis: int, indices: NDArray[np.intp]) -> Value:
    """Those places along an axis, by a copy for each phase or for each run, whichever are fewer."""
    if np.array_equal(indices, np.arange(x.shape[axis])):
        return x
    x = node.unflattened(x)
    source, n = x.tensor, x.axes.index(axis)
    y = node.tensor((*source.shape[:n], len(indices), *source.shape[n + 1 :]), source)
    if len(runs := _runs(indices.tolist())) < recipes.copies_to_take(indices, source.shape[n]):
        pieces = (Piece.between(source, y, *(recipes.along(n, s) for s in run)) for run in runs)
        layer = graph.Rearrange(pieces=tuple(pieces), **node.fields(y, source))
    else:
        [layer] = recipes.take(node.fields(y, source), {n: indices})
    return Value(node.emit(layer), x.axes)


def _runs(indices: list[int]) -> list[tuple[slice, slice]]:
    """Evenly spaced indices, and where they go. One that repeats is taken once."""
    runs, start = [], 0
    while start < len(indices):
        stop, first = start + 1, indices[start]
        step = indices[stop] - first if stop < len(indices) else 0
        while stop < len(indices) and indices[stop] - indices[stop - 1] == step:
            stop += 1
        end = indices[stop - 1] + (-1 if step < 0 else 1)
        runs.append((slice(first, None if end < 0 else end, step or 1), slice(start, stop)))
        start = stop
    return runs


def along(values: NDArray, axis: int, rank: int) -> NDArray:
    """One for each place along an axis, in a shape that broadcasts."""
    return values.reshape(-1, *[1] * (rank - 1 - axis))


def resampled(
    node: OnnxNode, x: Expression, axis: int, indices: NDArray[np.intp], weights: NDArray
) -> Expression:
    """A weighted sum along an axis. Both arrays have a row for each output, and a column a tap."""
    taps = [
        alone(node, x, picked, axis, places) * along(shares, axis, len(x.shape))
        for places, shares in zip(indices.T, weights.T, strict=True)
        if shares.any()
    ]
    return functools.reduce(Expression.__add__, taps)


def without_axes(node: OnnxNode, x: Operand, axes: Sequence[int]) -> Operand:
    shape = [n for axis, n in enumerate(x.shape) if axis not in axes]
    assert math.prod(shape) == math.prod(x.shape)
    return moved(node, [x], lambda values: reshaped(node, values[0], shape))
