"""Operators that move values to places that are known beforehand."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from systolite.importers import recipes
from systolite.ir import graph

from ..floats.expressions import Expression
from ..floats.moves import copied, cut, joined, moved, picked, reshaped, transposed
from ..node import OnnxNode, Operand, reads
from ..values import Value


def moving(node: OnnxNode, move: Callable[..., Value], *how: object) -> Operand:
    """The first operand, moved by one of the functions in ``moves``."""
    return moved(node, [node.operand(0)], lambda values: move(node, values[0], *how))


@reads("Transpose", makes=(graph.Transpose,))
def _transpose(node: OnnxNode) -> Operand:
    """Takes no cycles, unless the values must change their order in memory."""
    axes = list(range(len(shape := node.operand(0).shape)))
    if sorted(order := node.attribute("perm", axes[::-1])) != axes:
        node.refuse(f"has perm {order} for shape {shape}")
    return moving(node, transposed, order)


@reads("Reshape", "Flatten", "Squeeze", "Unsqueeze", makes=(graph.Reshape, graph.Transpose))
def _reshape(node: OnnxNode) -> Operand:
    """Takes no cycles, unless the values must change their order in memory."""
    ghost = np.broadcast_to(np.int8(0), old := node.operand(0).shape)
    if node.op == "Flatten":
        axis = node.attribute("axis", 1)
        shape = math.prod(old[:axis]), math.prod(old[axis:])
    elif node.op == "Reshape":
        node.attribute("allowzero")  # No tensor is empty, so a zero can only mean "as before".
        shape = ghost.reshape([n or old[k] for k, n in enumerate(node.integers(1) or [])]).shape
    elif node.op == "Squeeze":
        shape = ghost.squeeze(None if (axes := node.integers(1)) is None else tuple(axes)).shape
    else:
        shape = np.expand_dims(ghost, tuple(node.integers(1) or ())).shape
    node.tensor(shape)
    return moving(node, reshaped, shape)


@reads("Concat", makes=(graph.Rearrange,))
def _concat(node: OnnxNode) -> Operand:
    operands = [x for x in map(node.operand, range(len(node.operands))) if math.prod(x.shape)]
    axis = node.axis(node.attribute("axis"), len(node.operand(0).shape))
    return moved(node, operands, lambda values: joined(node, values, axis))


@reads("Slice", makes=(graph.Rearrange,))
def _slice(node: OnnxNode) -> Operand:
    shape, starts, stops = node.operand(0).shape, node.integers(1) or [], node.integers(2) or []
    axes, steps = node.integers(3) or range(len(starts)), node.integers(4) or [1] * len(starts)
    parts = {}
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        axis = node.axis(axis, len(shape))
        parts[axis] = slice(max(start, -shape[axis]), stop, step)
    return moving(node, cut, parts)


@reads("Split", makes=(graph.Rearrange,))
def _split(node: OnnxNode) -> list[Operand]:
    x, count = node.operand(0), len(node.proto.output)
    axis = node.axis(node.attribute("axis", 0), len(x.shape))
    lengths = (
        node.integers(1) or [-(-x.shape[axis] // node.attribute("num_outputs", count))] * count
    )
    stops = itertools.accumulate(lengths)
    parts = [{axis: slice(stop - n, stop)} for n, stop in zip(lengths, stops, strict=True)]
    return [moving(node, cut, part) for part in parts]


@reads("Pad", makes=(graph.Pad, graph.Rearrange))
def _pad(node: OnnxNode) -> Operand:
    """In every mode. Takes no cycles before a convolution, if it adds zeros."""
    x, rank = node.operand(0), len(node.operand(0).shape)
    mode = node.attribute("mode", "constant", among=["constant", "reflect", "edge", "wrap"])
    axes = [node.axis(axis, rank) for axis in node.integers(3) or range(rank)]
    pads = np.zeros((rank, 2), np.int64)
    pads[axes] = np.reshape(node.integers(1) or [], (2, -1)).T
    node.tensor(pads.sum(axis=1) + x.shape)
    widths = pads.clip(0).tolist()
    if (pads < 0).any():
        ends = zip(x.shape, (-pads).clip(0).tolist(), strict=True)
        x = moving(node, cut, {axis: slice(a, n - b) for axis, (n, (a, b)) in enumerate(ends)})

    def with_a_constant(values: Sequence[Value]) -> Value:
        inner, filler = node.unflattened(values[0]), values[1].tensor.data
        assert filler is not None
        stored = [widths[axis] for axis in inner.axes]
        y = node.tensor(np.sum(stored, axis=1) + inner.tensor.shape, inner.tensor)
        layer = recipes.pad(node.fields(y, inner.tensor), stored, filler.item())
        return Value(node.emit(layer), inner.axes)

    def from_itself(values: Sequence[Value]) -> Value:
        [y] = values
        for axis in reversed(y.axes):
            y = picked(node, y, axis, np.pad(np.arange(y.shape[axis]), widths[axis], mode))
        return y

    if mode != "constant":
        return moved(node, [x], from_itself)
    if isinstance(x, Expression):
        dtype = bool if x.is_truth else np.float32
    else:
        dtype = node.plain(0).tensor.model_dtype
    return moved(node, [x, node.constant(2, 0).astype(dtype).reshape(())], with_a_constant)


@reads("Tile", "Expand", makes=(graph.Rearrange,))
def _repeat(node: OnnxNode) -> Operand:
    old, given = node.operand(0).shape, tuple(node.integers(1) or ())
    if node.op == "Tile":
        new = tuple(n * count for n, count in zip(old, given, strict=True))
    else:
        new = np.broadcast_shapes(old, given)
    node.tensor(new)
    old = (1,) * (len(new) - len(old)) + old
    split = [each for n, whole in zip(old, new, strict=True) for each in (whole // n, n)]

    def take(array: NDArray) -> NDArray:
        return np.expand_dims(array, tuple(range(0, len(split), 2)))

    def move(node: OnnxNode, x: Value) -> Value:
        return copied(node, reshaped(node, x, old), new, take, lambda y: y.reshape(split))

    return moving(node, move)


@reads("DepthToSpace", "SpaceToDepth", makes=(graph.Rearrange,))
def _blocks(node: OnnxNode) -> Operand:
    shape, side = node.operand(0).shape, node.attribute("blocksize")
    grows = node.op == "DepthToSpace"
    if (
        len(shape) != 4
        or side < 1
        or any(np.mod(shape[1:], (side**2, 1, 1) if grows else (1, side, side)))
    ):
        node.refuse(f"has blocksize {side} for shape {shape}")
    items, channels, rows, cols = shape
    if grows:
        channels //= side**2
    else:
        rows, cols = rows // side, cols // side
    blocks_first = node.attribute("mode", "DCR", among=["DCR", "CRD"]) == "DCR"

    def deep(array: NDArray) -> NDArray:
        if blocks_first:
            return array.reshape(items, side, side, channels, rows, cols).transpose(
                0, 3, 4, 1, 5, 2
            )
        return array.reshape(items, channels, side, side, rows, cols).transpose(0, 1, 4, 2, 5, 3)

    def wide(array: NDArray) -> NDArray:
        return array.reshape(items, channels, rows, side, cols, side)

    if grows:
        return moving(node, copied, (items, channels, rows * side, cols * side), deep, wide)
    return moving(node, copied, (items, channels * side**2, rows, cols), wide, deep)
