"""Lowers the sum or the product of two int8 tensors, place by place."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from systolite.ir import graph
from systolite.ir.graph import Window
from systolite.ir.tensors import Tensor
from systolite.ir.views import Piece, View
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from ..blocks import ceil_div
from ..operations import (
    ADD_SHIFT,
    UNITY,
    Elementwise,
    Filter,
    Operation,
    Product,
    copies,
    table_lookup,
)

Shape = tuple[int, ...]
_START_CYCLES = 30
"""Roughly what each instruction of the activation unit costs to start."""


def lower_add(number: int, layer: graph.Add, config: Config) -> Iterator[Operation]:
    tensors = list(layer.inputs)
    if layer.negate is not None:  # ~q - ~z is -(q - z), and stays in its type.
        plain = tensors[layer.negate]
        data = None if plain.data is None else ~plain.data
        tensors[layer.negate] = dataclasses.replace(
            plain, zero_point=~plain.zero_point, data=data, initial=None
        )
        if data is None:
            yield table_lookup(number, plain, tensors[layer.negate], ~plain.dtype.codes())
    operands = _Operands.of(layer.output, *tensors)
    if isa.AddRepeating in isa.instructions_of(config):
        operands = operands.with_wider_pixels(config)
    else:
        operands, spreads = operands.with_all_channels(number)
        yield from spreads
    for target, *sources in operands.images():
        yield Elementwise(
            layer=number,
            sources=tuple(sources),
            target=target,
            bias=-tensors[0].zero_point << ADD_SHIFT,
            scale=layer.scale,
            second_scale=layer.second_scale,
            second_zero_point=tensors[1].zero_point,
            zero_point=layer.output.zero_point,
            clamp=layer.clamp,
        )


def lower_multiply(number: int, layer: graph.Multiply, config: Config) -> Iterator[Operation]:
    """Multiplies in the activation unit, or in the array if that must or is quicker.

    The ``multiply`` instruction has one scale for all channels. The array can take any.
    """
    (a, b), scale = layer.inputs, layer.scale
    has_one_scale = not np.ndim(scale.multiplier) and not np.ndim(scale.exponent)
    operands = _Operands.of(layer.output, a, b).with_wider_pixels(config)
    if (
        isa.Multiply not in isa.instructions_of(config)
        or not has_one_scale
        or (b.is_constant and _filter_is_quicker(layer, operands, config))
    ):
        yield from _multiply_in_the_array(number, layer, config)
        return
    for target, *sources in operands.images():
        yield Elementwise(
            layer=number,
            sources=tuple(sources),
            target=target,
            multiplies=True,
            first_zero_point=a.zero_point,
            second_zero_point=b.zero_point,
            bias=0,
            scale=scale,
            zero_point=layer.output.zero_point,
            clamp=layer.clamp,
        )


@dataclasses.dataclass(frozen=True)
class _Operands:
    """An output and its two inputs, each with a shape that has the same three or more axes."""

    tensors: tuple[Tensor, ...]
    shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, *tensors: Tensor) -> "_Operands":
        """Joins neighbouring axes along which the same tensors broadcast."""
        rank = max(len(tensor.shape) for tensor in tensors)
        axes = zip(*((1,) * (rank - len(t.shape)) + t.shape for t in tensors), strict=True)
        groups = itertools.groupby((a for a in axes if a[0] > 1), lambda a: [n > 1 for n in a])
        merged = [tuple(map(math.prod, zip(*group, strict=True))) for _, group in groups]
        ones = [(1,) * len(tensors)] * (3 - len(merged))
        return cls(tensors, tuple(zip(*ones, *merged, strict=True)))

    def images(self) -> Iterator[list[View]]:
        """The three's views of their last three axes, at each place along the others."""

        def image(tensor: Tensor, own: Shape, index: Shape) -> View:
            place = np.ravel_multi_index(index, own[:-3], mode="clip") if index else 0
            return View.of(tensor, own[-3:], int(place) * math.prod(own[-3:]))

        for index in np.ndindex(self.shapes[0][:-3]):
            yield [image(*each, index) for each in zip(self.tensors, self.shapes, strict=True)]

    def cycles(self, config: Config) -> float:
        return _cycles(self.tensors, self.shapes, config)

    def with_wider_pixels(self, config: Config) -> "_Operands":
        """Few channels leave a vector part empty, so several pixels may stand as one.

        That takes inputs which are whole in the last two axes, or constants that can be repeated.
        """
        pixels, channels = last = self.shapes[0][-2:]
        pairs = list(zip(self.tensors, self.shapes, strict=True))
        if any(own[-2:] != last and not tensor.is_constant for tensor, own in pairs):
            return self

        def wider(count: int) -> tuple[Shape, ...]:
            return tuple(
                (*own[:-2], pixels // count if own[-2] > 1 else 1, count * channels)
                for own in self.shapes
            )

        counts = {n for n in range(1, min(pixels, 4 * config.cols) + 1) if pixels % n == 0}
        options = [self.shapes, *map(wider, sorted(counts | {pixels}))]
        shapes = min(options, key=lambda each: _cycles(self.tensors, each, config))
        if shapes is self.shapes:
            return self
        tensors = [
            _repeated(tensor, own, (*own[:-2], math.prod(new[-2:]) // channels, channels))
            for (tensor, own), new in zip(pairs, shapes, strict=True)
        ]
        return _Operands(tuple(tensors), shapes)

    def with_all_channels(self, number: int) -> tuple["_Operands", list[Filter]]:
        """Repeats each input that has one channel for all, and gives the filters that do so."""
        tensors, shapes, spreads = [], [], []
        for tensor, own in zip(self.tensors, self.shapes, strict=True):
            shapes.append((*own[:-1], self.shapes[0][-1]))
            if own == shapes[-1] or tensor.is_constant:
                tensors.append(_repeated(tensor, own, shapes[-1]))
                continue
            column = dataclasses.replace(tensor, shape=own)
            wider, spread = repeat_channels(number, column, shapes[-1][-1])
            tensors.append(wider)
            spreads.append(
                dataclasses.replace(spread, sources=(View.of(tensor, (tensor.size, 1, 1)),))
            )
        return _Operands(tuple(tensors), tuple(shapes)), spreads


def _repeated(tensor: Tensor, own: Shape, shape: Shape) -> Tensor:
    """A constant, seen in its ``own`` shape, broadcast to another."""
    if tensor.data is None or own == shape:
        return tensor
    data = np.broadcast_to(tensor.data.reshape(own), shape)
    return dataclasses.replace(tensor, shape=shape, data=data)


def _cycles(tensors: Sequence[Tensor], shapes: Sequence[Shape], config: Config) -> float:
    """Roughly those of the activation unit, and of loading the constants."""
    *outer, channels = shapes[0]
    groups = ceil_div(channels, config.cols)
    steps = math.prod(outer) * max(2 * groups, ceil_div(channels, config.lanes))
    constants = sum(math.prod(s) for t, s in zip(tensors, shapes, strict=True) if t.is_constant)
    starts = math.prod(outer[:-2]) * (_START_CYCLES + isa.CHANNEL_ROWS)
    return steps + constants / config.memory_rate + starts


def repeat_channels(number: int, tensor: Tensor, channels: int) -> tuple[Tensor, Filter]:
    """Lanes cannot read each other's bytes, so the array copies each channel side by side."""
    depth = tensor.shape[-1]
    wider = dataclasses.replace(tensor, shape=(*tensor.shape[:-1], channels), data=None)
    pixels = tensor.size // depth
    return wider, Filter(
        layer=number,
        sources=(View.of(tensor, (pixels, 1, depth)),),
        target=View.of(wider, (pixels, 1, channels)),
        weights=np.eye(depth, dtype=np.int8).repeat(channels // depth, axis=1)[None, None],
        window=Window(),
        rows=range(pixels),
        cols=range(1),
        bias=0,
        scale=UNITY,
    )


def _shared_axes(layer: graph.Multiply) -> tuple[Shape, Shape, Shape]:
    """The output's axes in three runs. The second input is the same all along the middle one."""
    b, shape = layer.inputs[1], layer.output.shape
    own = (1,) * (len(shape) - len(b.shape)) + b.shape
    shared = [axis for axis in range(len(shape) - 1) if own[axis] < shape[axis]]
    stop = shared[-1] + 1 if shared else 0
    start = stop
    while start and own[start - 1] == 1:
        start -= 1
    return shape[:start], shape[start:stop], shape[stop:]


def _filter_is_quicker(layer: graph.Multiply, operands: _Operands, config: Config) -> bool:
    """With a constant. The array has time to spare for a second pass of wide weights.

    A ``multiply`` keeps the buffer's read port busy, so it also waits for a large output's stores.
    """
    items, pixels, channels = map(math.prod, _shared_axes(layer))
    records = ceil_div(channels, config.cols) * isa.CHANNEL_ROWS
    cycles = items * (pixels * ceil_div(channels, config.lanes) + records + _START_CYCLES)
    size = layer.output.size
    stores = size / config.memory_rate if 2 * size > config.buffer_bytes else 0
    return 0.98 * cycles <= operands.cycles(config) + stores  # It wins a near tie.


def _multiply_in_the_array(
    number: int, layer: graph.Multiply, config: Config
) -> Iterator[Operation]:
    """Sees the output as items × pixels × channels, with ``b`` as depthwise weights."""
    (a, b), (before, shared, after) = layer.inputs, _shared_axes(layer)
    items, pixels, channels = map(math.prod, (before, shared, after))
    spread = (*before, *[1] * len(shared), *after)

    def images(item: int) -> list[View]:
        return [
            View.of(t, (pixels, 1, channels), item * pixels * channels) for t in (a, layer.output)
        ]

    if b.data is not None:
        weights = np.broadcast_to(b.data.astype(np.int16) - b.zero_point, spread).reshape(items, -1)
        for item, row in enumerate(weights):
            source, target = images(item)
            yield Filter(
                layer=number,
                sources=(source,),
                target=target,
                weights=row.reshape(1, 1, 1, -1),
                window=Window(),
                rows=range(pixels),
                cols=range(1),
                depthwise=True,
                bias=-a.zero_point * row.astype(np.int64),
                scale=layer.scale,
                zero_point=layer.output.zero_point,
                clamp=layer.clamp,
            )
        return

    zero_points = a.zero_point, b.zero_point
    pitch = ceil_div(channels, config.cols) * config.cols
    if b.size != items * channels or (items > 1 and pitch != channels):
        tiles = Tensor(name=b.name, shape=(items, pitch), dtype=b.dtype)
        piece = Piece.between(b, tiles, put=lambda y: y[:, :channels].reshape(spread))
        yield from copies(number, [b], tiles, [piece])
        b = tiles
    for item in range(items):
        source, target = images(item)
        yield Product(
            layer=number,
            sources=(source,),
            target=target,
            fetched=(View.of(b, (channels,), item * pitch),),
            zero_points=zero_points,
            depthwise=True,
            bias=math.prod(zero_points),
            scale=layer.scale,
            zero_point=layer.output.zero_point,
            clamp=layer.clamp,
        )
