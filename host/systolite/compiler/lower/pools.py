"""Turns pools and reductions into depthwise filters."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NotRequired, TypedDict

import numpy as np

from systolite.ir import graph
from systolite.ir.graph import Scale, Window
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import View

from ..operations import UNITY, Filter, Operation, table_lookup
from .windows import crop, real_taps

_START_CYCLES = 100
"""Roughly what one more filter costs to start."""


class _Arithmetic(TypedDict):
    """The fields in which one pool's filter differs from another's."""

    bias: int
    scale: Scale
    zero_point: NotRequired[int]
    maximum: NotRequired[bool]
    pad: NotRequired[int]


def _maximum(dtype: DType) -> _Arithmetic:
    return {"maximum": True, "pad": dtype.limits[0], "bias": 0, "scale": UNITY}


def lower_reduction(number: int, layer: graph.Reduction) -> Filter:
    """A filter of ones, as wide as the image."""
    outer = layer.output.size // layer.inner
    arithmetic: _Arithmetic = _maximum(layer.output.dtype)
    if isinstance(layer, graph.Sum):
        arithmetic = {
            "bias": -layer.count * layer.inputs[0].zero_point,
            "scale": layer.scale,
            "zero_point": layer.output.zero_point,
        }
    # Values that are neighbours can fill the array's rows, where depthwise they have one column.
    is_dense = layer.inner == 1 and isinstance(layer, graph.Sum)
    is_dense &= (layer.inputs[0].dtype, layer.output.dtype) != (DType.INT8, DType.INT8)
    return Filter(
        layer=number,
        sources=(View.of(layer.inputs[0], (outer, layer.count, layer.inner)),),
        target=View.of(layer.output, (outer, 1, layer.inner)),
        weights=np.ones((1, layer.count, 1, layer.inner), np.int8),
        window=Window(kernel=(1, layer.count)),
        rows=range(outer),
        cols=range(1),
        depthwise=not is_dense,
        clamp=layer.clamp,
        **arithmetic,
    )


def lower_pool(
    number: int, layer: graph.MaxPool | graph.AveragePool, source: View, target: View
) -> Iterator[Operation]:
    """The filters that pool one image.

    An ONNX average that keeps its scale has many exact ties, so it rounds those to even.
    """
    if isinstance(layer, graph.MaxPool) and _is_quicker_in_two(layer.window, source, target):
        yield from _down_then_across(number, layer, source, target)
        return
    if not isinstance(layer, graph.AveragePool) or not _plain(layer):
        yield from _pool(number, layer, source, target)
        return

    # Round ties down, and round them up and then down to even. The larger of the two is right.
    size, zero, dtype = math.prod(target.shape), layer.output.zero_point, layer.output.dtype
    up, both = (Tensor(name=layer.name, shape=(rows, size), dtype=dtype) for rows in (1, 2))
    for ties, image in ((0, View.of(up, target.shape)), (-1, View.of(both, target.shape, size))):
        yield from _pool(number, dataclasses.replace(layer, clamp=None), source, image, ties)
    yield from _down_to_even(number, up, View.of(both, (1, 1, size)), target.shape[2], zero)
    larger = graph.MaxPool(
        name=layer.name,
        op=layer.op,
        inputs=(both,),
        output=layer.output,
        clamp=layer.clamp,
        window=Window(kernel=(2, 1)),
    )
    yield from _pool(number, larger, View.of(both, (2, 1, size)), target.reshaped((1, 1, size)))


def _is_quicker_in_two(window: Window, source: View, target: View) -> bool:
    """A maximum takes a pass for each tap. The image between the two must be worth its room."""
    (tall, wide), (height, width, _) = window.kernel, target.shape
    saved = height * (width * (tall * wide - wide) - source.shape[1] * tall)
    return saved > 2 * height * source.shape[1] + _START_CYCLES and min(height, width) > 1


def _down_then_across(
    number: int, layer: graph.MaxPool, source: View, target: View
) -> Iterator[Filter]:
    """The largest in a window is the largest of those of its columns."""
    shape = (target.shape[0], *source.shape[1:])
    columns = View.of(Tensor(name=layer.name, shape=shape, dtype=layer.output.dtype))
    fields, plain = dataclasses.asdict(layer.window), dataclasses.asdict(Window())
    down = Window(**{name: (fields[name][0], plain[name][1]) for name in fields})
    across = Window(**{name: (plain[name][0], fields[name][1]) for name in fields})
    yield from _pool(number, dataclasses.replace(layer, window=down), source, columns)
    yield from _pool(number, dataclasses.replace(layer, window=across), columns, target)


def _down_to_even(
    number: int, values: Tensor, target: View, channels: int, zero: int
) -> Iterator[Operation]:
    """Takes one from each value that is an odd number of steps from ``zero``.

    An int16 is too wide for the table, so two filters halve it, rounding down, and double it.
    """
    if values.dtype is DType.INT8:
        steps = values.dtype.codes()
        evened = table_lookup(number, values, values, (steps - (steps - zero) % 2).clip(steps[0]))
        yield dataclasses.replace(evened, target=target)
        return
    shape = (values.size // channels, 1, channels)
    halves = View.of(dataclasses.replace(values), shape)
    halve = Filter(
        layer=number,
        sources=(View.of(values, shape),),
        target=halves,
        weights=np.ones((1, 1, 1, channels), np.int8),
        window=Window(),
        rows=range(shape[0]),
        cols=range(1),
        depthwise=True,
        bias=-zero - 1,
        scale=Scale.of(0.5, round_once=True),
    )
    yield halve
    yield dataclasses.replace(
        halve,
        sources=(halves,),
        target=target.reshaped(shape),
        weights=2 * halve.weights,
        bias=zero,
        scale=UNITY,
    )


def _plain(layer: graph.AveragePool) -> bool:
    return layer.gain == 1 and layer.inputs[0].zero_point == layer.output.zero_point


def _pool(
    number: int,
    layer: graph.MaxPool | graph.AveragePool,
    source: View,
    target: View,
    ties: int = 0,
) -> Iterator[Filter]:
    """A depthwise filter of ones. An average is split into rectangles that share a divisor."""
    maximum = isinstance(layer, graph.MaxPool)

    def runs(axis: int) -> Iterator[tuple[range, int]]:
        outputs = range(target.shape[axis])
        taps = real_taps(layer.window, axis, source.shape[axis], outputs).sum(axis=1)
        for count, group in itertools.groupby(outputs, lambda n: 1 if maximum else int(taps[n])):
            members = list(group)
            yield range(members[0], members[-1] + 1), count

    for (rows, tall), (cols, wide) in itertools.product(runs(0), runs(1)):
        window, _ = crop(layer.window, source, rows, cols)
        yield Filter(
            layer=number,
            sources=(source,),
            target=target,
            weights=np.ones((*window.kernel, 1, target.shape[2]), np.int8),
            window=window,
            rows=rows,
            cols=cols,
            depthwise=True,
            clamp=layer.clamp,
            **_pool_arithmetic(layer, tall * wide, ties),
        )


def _pool_arithmetic(layer: graph.MaxPool | graph.AveragePool, taps: int, ties: int) -> _Arithmetic:
    if isinstance(layer, graph.MaxPool):
        return _maximum(layer.output.dtype)
    half = -layer.output.dtype.limits[0]
    if layer.gain is None:
        raised = half if layer.output.unsigned else 0
        return {"bias": raised * taps, "scale": reciprocal(taps), "zero_point": -raised}
    divisor = math.prod(layer.window.kernel) if layer.counts_padding else taps
    if _plain(layer):  # Raised by half, no sum is negative, so ties go up; from one less, down.
        bias = (
            half * divisor
            + (divisor - taps) * layer.inputs[0].zero_point
            + ties * (divisor % 2 == 0)
        )
        return {"bias": bias, "scale": reciprocal(divisor), "zero_point": -half}
    return {
        "bias": -taps * layer.inputs[0].zero_point,
        "scale": Scale.of(layer.gain / divisor, round_once=True),
        "zero_point": layer.output.zero_point,
    }


def reciprocal(divisor: int) -> Scale:
    """A little over ``1 / divisor``, so that one rounding sends ties away from zero.

    For a sum of 8-bit values the excess moves the quotient by at most 2**-23, which is less than
    any quotient's distance from a tie while the divisor is under 2**22.
    """
    shift = (divisor - 1).bit_length()
    return Scale(multiplier=(1 << 31 + shift) // divisor + 1, exponent=-shift, round_once=True)


def divides_exactly(layer: graph.AveragePool) -> bool:
    """Whether :func:`reciprocal` is near enough for each of an average's divisors.

    A quotient of int16 can be 256 times one of int8, and so can the excess. That is still too
    little to matter in any window of up to 2**14 values.
    """
    if layer.output.dtype is DType.INT8 or (layer.gain is not None and not _plain(layer)):
        return True
    image, outputs = layer.inputs[0].shape[-3:-1], layer.output.shape[-3:-1]
    tall, wide = (
        set(real_taps(layer.window, n, image[n], range(outputs[n])).sum(axis=1).tolist())
        for n in range(2)
    )
    divisors = {rows * cols for rows in tall for cols in wide} - {0}
    is_raised = layer.output.unsigned or layer.gain is not None
    largest = -layer.output.dtype.limits[0] * (1 + is_raised)

    def is_exact(divisor: int) -> bool:
        scale = reciprocal(divisor)
        one = 1 << 31 - int(scale.exponent)
        excess = largest * (int(scale.multiplier) * divisor - one)
        return excess * math.lcm(divisor, 2) < one  # A quotient is a tie, or 1 / lcm away from one.

    return all(
        map(is_exact, {math.prod(layer.window.kernel)} if layer.counts_padding else divisors)
    )
