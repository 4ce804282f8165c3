"""Lowers the layers that multiply two tensors. The second gives the array's weights."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from systolite.ir.graph import MatrixProduct
from systolite.ir.tensors import Tensor
from systolite.ir.views import Piece, View
from systolite_hdl.spec.config import Config

from ..blocks import ceil_div
from ..operations import BufferProduct, Operation, Product, copies


def _product(
    number: int,
    layer: MatrixProduct,
    source: View,
    target: View,
    weights: View,
) -> Product:
    a, b = (tensor.zero_point for tensor in layer.inputs)
    return Product(
        layer=number,
        sources=(source,),
        target=target,
        fetched=(weights,),
        zero_points=(a, b),
        depthwise=False,
        bias=np.asarray(layer.bias, np.int64) + a * b * source.shape[2],
        scale=layer.scale,
        zero_point=layer.output.zero_point,
        clamp=layer.clamp,
    )


def lower_matrix_product(number: int, layer: MatrixProduct, config: Config) -> Iterator[Operation]:
    if config.data_movement:
        return _through_the_buffer(number, layer)
    return _through_memory(number, layer, config)


def _stored_once(tensor: Tensor) -> Tensor:
    """A batch has a constant again for each sample, but one will do for them all."""
    data = None if tensor.data is None else tensor.data.reshape(tensor.shape)
    if data is None or data.ndim < 3 or data.strides[0]:
        return tensor
    return dataclasses.replace(tensor, shape=(1, *tensor.shape[1:]), data=data[:1])


def _pairs(a: Tensor, b: Tensor, y: Tensor) -> Iterator[tuple[int, int]]:
    """For each matrix of the output, the numbers of the two whose product it is."""
    stacks = (np.arange(math.prod(t.shape[:-2])).reshape(t.shape[:-2]) for t in (a, b))
    left, right = (np.broadcast_to(each, y.shape[:-2]).ravel() for each in stacks)
    return zip(left.tolist(), right.tolist(), strict=True)


def _through_the_buffer(number: int, layer: MatrixProduct) -> Iterator[Operation]:
    """Neighbours in the stack that share their second matrix are one taller product."""
    (a, b), y = map(_stored_once, layer.inputs), layer.output

    def matrices(tensor: Tensor, first: int, count: int) -> View:
        height, width = tensor.shape[-2:]
        return View.of(tensor, (count * height, 1, width), first * height * width)

    runs = itertools.groupby(enumerate(_pairs(a, b, y)), lambda at: (at[1][0] - at[0], at[1][1]))
    for _, run in runs:
        (item, (left, right)), *more = run
        yield BufferProduct(
            layer=number,
            sources=(matrices(a, left, 1 + len(more)), matrices(b, right, 1)),
            target=matrices(y, item, 1 + len(more)),
            zero_points=(a.zero_point, b.zero_point),
            transposed=layer.transposed,
            bias=np.asarray(layer.bias, np.int64),
            scale=layer.scale,
            zero_point=y.zero_point,
            clamp=layer.clamp,
        )


def _through_memory(number: int, layer: MatrixProduct, config: Config) -> Iterator[Operation]:
    """Transfers lay the second operand out in memory as tiles."""
    (a, b), cols = layer.inputs, config.cols
    rows, inner, channels = *a.shape[-2:], layer.output.shape[-1]
    depth = min(inner, config.rows)
    matrices = b.size // (inner * channels)
    shape = (matrices, ceil_div(channels, cols), ceil_div(inner, depth), depth, cols)
    tiles = Tensor(name=b.name, shape=shape, dtype=b.dtype)
    stack = dataclasses.replace(b, shape=(matrices, *b.shape[-2:]))

    def piece(row: int, group: int) -> Piece:
        """One row of each of a group's tiles. A tile's rows are stored last first."""
        first, count = group * cols, len(range(row, inner, depth))
        width = min(cols, channels - first)
        return Piece.between(
            stack,
            tiles,
            lambda x: x[:, row::depth, first : first + width],
            lambda y: y[:, group, :count, depth - 1 - row, :width],
        )

    pieces = [piece(row, group) for group in range(tiles.shape[1]) for row in range(depth)]
    zeros = Tensor(name="zeros", shape=(cols,), dtype=b.dtype, data=np.zeros(cols, b.dtype))
    if spare := -inner % depth:
        pieces.append(Piece.between(zeros, tiles, put=lambda y: y[:, :, -1, :spare], number=1))
    yield from copies(number, [b, zeros], tiles, pieces)

    for item, (left, right) in enumerate(_pairs(a, b, layer.output)):
        source = View.of(a, (rows, 1, inner), left * rows * inner)
        target = View.of(layer.output, (rows, 1, channels), item * rows * channels)
        weights = View.of(tiles).sliced(0, range(right, right + 1))
        yield _product(number, layer, source, target, weights)
