"""Folds each layer into filters and elementwise operations, and zero points into biases."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import graph
from ..graph import Scale, Tensor, Window
from .operations import Elementwise, Filter, Image, Operation

UNITY = Scale(multiplier=1 << 31, exponent=0)
ADD_SHIFT = 19
"""How far up the `add` instruction shifts its first operand."""


def fold(number: int, layer: graph.Layer) -> Iterator[Operation]:
    """The operations for a layer that runs on the core. A reshape needs none."""
    match layer:
        case graph.Dense():
            depth, channels = layer.weights.shape
            rows = layer.inputs[0].size // depth
            source = Image(layer.inputs[0], (rows, 1, depth))
            target = Image(layer.output, (rows, 1, channels))
            yield _weighted(number, layer, source, target, layer.weights[None, None], Window())
        case graph.Conv():
            pointwise = layer.window.kernel == layer.window.stride == (1, 1)
            for source, target in _images(layer.inputs[0], layer.output, flatten=pointwise):
                yield _weighted(number, layer, source, target, layer.weights, layer.window)
        case graph.Depthwise():
            tensor = layer.inputs[0]
            if tensor.shape[-1] != layer.output.shape[-1]:
                tensor, copy = _repeat_channels(number, tensor, layer.output.shape[-1])
                yield copy
            for source, target in _images(tensor, layer.output):
                weights = layer.weights[:, :, None]
                yield _weighted(number, layer, source, target, weights, layer.window)
        case graph.MaxPool() | graph.AveragePool():
            for source, target in _images(layer.inputs[0], layer.output):
                yield from _pool(number, layer, source, target)
        case graph.Add():
            yield from _add(number, layer)
        case graph.Lookup():
            flat = (1, 1, layer.output.size)
            yield Elementwise(
                layer=number,
                sources=(Image(layer.inputs[0], flat),),
                target=Image(layer.output, flat),
                bias=0,
                scale=dataclasses.replace(UNITY, exponent=-ADD_SHIFT),
                table=layer.table,
            )
        case _:
            assert isinstance(layer, graph.Reshape), f"no way to fold {layer.op}"


def _images(*tensors: Tensor, flatten: bool = False) -> Iterator[tuple[Image, ...]]:
    """The tensors' images for each item of the batch, or all their pixels as one column."""
    if flatten:
        yield tuple(Image(t, (t.size // t.shape[3], 1, t.shape[3])) for t in tensors)
        return
    for item in range(tensors[0].shape[0]):
        yield tuple(
            Image(t, (t.shape[1], t.shape[2], t.shape[3]), item * t.size // t.shape[0])
            for t in tensors
        )


def _real_taps(window: Window, axis: int, size: int, outputs: range) -> NDArray[np.bool_]:
    """For each output and each tap along an axis, whether it lies in the image."""
    starts = np.array(outputs)[:, None] * window.stride[axis] - window.padding[axis]
    places = starts + np.arange(window.kernel[axis]) * window.dilation[axis]
    return (places >= 0) & (places < size)


def _crop(window: Window, source: Image, *outputs: range) -> tuple[Window, tuple[slice, slice]]:
    """Drops the outer taps that only ever see padding, and says which remain."""
    kept, padding = [], []
    for axis in range(2):
        used = np.flatnonzero(_real_taps(window, axis, source.shape[axis], outputs[axis]).any(0))
        first, last = (int(used[0]), int(used[-1])) if used.size else (0, 0)
        kept.append(slice(first, last + 1))
        padding.append(window.padding[axis] - first * window.dilation[axis])
    kernel = tuple(taps.stop - taps.start for taps in kept)
    return dataclasses.replace(window, kernel=kernel, padding=tuple(padding)), (kept[0], kept[1])


def _weighted(
    number: int,
    layer: graph.Weighted,
    source: Image,
    target: Image,
    weights: NDArray[np.int8],
    window: Window,
) -> Filter:
    """Padding is the input's zero point, so taking that from every tap is a change of bias."""
    rows, cols = range(target.shape[0]), range(target.shape[1])
    window, taps = _crop(window, source, rows, cols)
    zero_point = layer.inputs[0].zero_point
    return Filter(
        layer=number,
        sources=(source,),
        target=target,
        weights=weights[taps],
        window=window,
        rows=rows,
        cols=cols,
        pad=zero_point,
        depthwise=isinstance(layer, graph.Depthwise),
        bias=layer.bias - zero_point * weights[taps].sum(axis=(0, 1, 2), dtype=np.int64),
        scale=layer.scale,
        zero_point=layer.output.zero_point,
        clamp=layer.clamp,
    )


def _pool(
    number: int, layer: graph.MaxPool | graph.AveragePool, source: Image, target: Image
) -> Iterator[Filter]:
    """A depthwise filter of ones. An average is split into rectangles that share a divisor."""
    maximum = isinstance(layer, graph.MaxPool)

    def runs(axis: int) -> Iterator[tuple[range, int]]:
        outputs = range(target.shape[axis])
        taps = _real_taps(layer.window, axis, source.shape[axis], outputs).sum(axis=1)
        for count, group in itertools.groupby(outputs, lambda n: 1 if maximum else int(taps[n])):
            members = list(group)
            yield range(members[0], members[-1] + 1), count

    for (rows, tall), (cols, wide) in itertools.product(runs(0), runs(1)):
        window, _ = _crop(layer.window, source, rows, cols)
        yield Filter(
            layer=number,
            sources=(source,),
            target=target,
            weights=np.ones((*window.kernel, 1, target.shape[2]), np.int8),
            window=window,
            rows=rows,
            cols=cols,
            pad=-128 if maximum else 0,
            depthwise=True,
            maximum=maximum,
            bias=0,
            scale=reciprocal(tall * wide),
            round_once=True,
            clamp=layer.clamp,
        )


def reciprocal(divisor: int) -> Scale:
    """A little over ``1 / divisor``, so that one rounding sends ties away from zero.

    For a sum of int8 values the excess moves the quotient by at most 2**-24, which is less than
    any quotient's distance from a tie while the divisor is under 2**23.
    """
    shift = (divisor - 1).bit_length()
    return Scale(multiplier=(1 << 31 + shift) // divisor + 1, exponent=-shift)


def _repeat_channels(number: int, tensor: Tensor, channels: int) -> tuple[Tensor, Filter]:
    """Lanes cannot read each other's bytes, so the array copies each channel side by side."""
    depth = tensor.shape[-1]
    wider = dataclasses.replace(tensor, shape=(*tensor.shape[:-1], channels))
    pixels = tensor.size // depth
    return wider, Filter(
        layer=number,
        sources=(Image(tensor, (pixels, 1, depth)),),
        target=Image(wider, (pixels, 1, channels)),
        weights=np.eye(depth, dtype=np.int8).repeat(channels // depth, axis=1)[None, None],
        window=Window(),
        rows=range(pixels),
        cols=range(1),
        bias=0,
        scale=UNITY,
    )


def _add(number: int, layer: graph.Add) -> Iterator[Operation]:
    shape, *shapes = _merge_axes(layer.output.shape, *(tensor.shape for tensor in layer.inputs))
    tensors = list(layer.inputs)
    for n, (tensor, own) in enumerate(zip(layer.inputs, shapes, strict=True)):
        if own[-1] == shape[-1]:
            continue
        shapes[n] = (*own[:-1], shape[-1])
        if tensor.data is not None:
            data = np.broadcast_to(tensor.data.reshape(own), shapes[n])
            tensors[n] = dataclasses.replace(tensor, shape=shapes[n], data=data)
        else:
            column = dataclasses.replace(tensor, shape=own)
            tensors[n], copy = _repeat_channels(number, column, shape[-1])
            yield dataclasses.replace(copy, sources=(Image(tensor, (tensor.size, 1, 1)),))

    def image(tensor: Tensor, own: Any, index: tuple[int, ...]) -> Image:
        place = np.ravel_multi_index(index, own[:-3], mode="clip") if index else 0
        return Image(tensor, own[-3:], int(place) * math.prod(own[-3:]))

    for index in np.ndindex(shape[:-3]):
        yield Elementwise(
            layer=number,
            sources=tuple(image(t, own, index) for t, own in zip(tensors, shapes, strict=True)),
            target=image(layer.output, shape, index),
            bias=-layer.inputs[0].zero_point << ADD_SHIFT,
            scale=layer.scale,
            second_scale=layer.second_scale,
            second_zero_point=layer.inputs[1].zero_point,
            zero_point=layer.output.zero_point,
            clamp=layer.clamp,
        )


def _merge_axes(*shapes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Joins neighbouring axes along which the same shapes broadcast. At least three remain."""
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    groups = itertools.groupby((a for a in axes if a[0] > 1), lambda a: [size > 1 for size in a])
    merged = [tuple(map(math.prod, zip(*group, strict=True))) for _, group in groups]
    return list(zip(*[(1,) * len(shapes)] * (3 - len(merged)), *merged, strict=True))
