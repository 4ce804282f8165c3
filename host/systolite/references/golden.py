"""A golden model of a graph: each layer's meaning in numpy, with no part of the compiler in it.

Sums are taken in float64, where they are exact and fast. A layer that has a kernel for the host is
computed by that.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from systolite_sim.golden import arithmetic

from ..ir import graph
from ..ir.fixed_point import rescale, round_half_away
from ..ir.graph import Graph, Layer, Scale, Window
from ..ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from ..runtime.host_kernels import run_kernel
from ..runtime.host_kernels.layers import host_layer
from .runtimes import Step


def open_golden(network: Graph) -> Step:
    """State carries over from each sample to the next."""
    values: dict[Tensor, NDArray] = {}

    def value(tensor: Tensor) -> NDArray:
        return next(v for v in (values.get(tensor), tensor.data, tensor.initial) if v is not None)

    def step(inputs: Sequence[NDArray]) -> list[NDArray]:
        values.update(zip(network.inputs, inputs, strict=True))
        for layer in network.layers:
            if not isinstance(layer, graph.Folded):
                result = _result(layer, [value(t).reshape(t.shape) for t in layer.inputs])
                with np.errstate(all="ignore"):
                    result = np.asarray(result).astype(layer.output.dtype)
                values[layer.output] = result.reshape(layer.output.shape)
        return [value(tensor) for tensor in network.outputs]

    return step


def _result(layer: Layer, inputs: list[NDArray]) -> NDArray:
    if step := host_layer(layer):
        return run_kernel(step.kernel, inputs, step.arguments)
    match layer:
        case graph.Reshape():
            return inputs[0]
        case graph.Rearrange() | graph.Lookup():
            return layer.apply(*inputs)
        case graph.Largest():
            return inputs[0].reshape(-1, layer.count, layer.inner).max(axis=1).clip(*layer.limits)
        case graph.MaxPool():
            taps = _taps(inputs[0], layer.window, layer.output, fill=layer.output.dtype.limits[0])
            return np.max(list(taps), axis=0).clip(*layer.limits)
        case graph.AveragePool():
            return _average(layer, inputs[0]).clip(*layer.limits)
    centred = [x.astype(float) - t.zero_point for x, t in zip(inputs, layer.inputs, strict=True)]
    sums, scale = _sums(layer, *centred)
    channels = arithmetic.Channels(0, scale.multiplier, scale.exponent)
    scaled = arithmetic.scale(sums, channels, round_once=scale.round_once)
    if layer.output.dtype == DType.INT32:
        return scaled
    return (scaled + layer.output.zero_point).clip(*layer.limits)


def _sums(layer: Layer, x: NDArray, *others: NDArray) -> tuple[NDArray, Scale]:
    """From the inputs less their zero points."""
    match layer:
        case graph.Dense():
            sums = x.reshape(-1, len(layer.weights)) @ layer.weights + layer.bias
        case graph.Conv() | graph.Depthwise():
            sums = _convolution(layer, x) + layer.bias
        case graph.Add():
            a, b = (-v if n == layer.negate else v for n, v in enumerate((x, *others)))
            second = layer.second_scale
            sums = a * 2**19 + rescale(b * 2**20, second.multiplier, second.exponent)
        case graph.Multiply():
            sums = x * others[0]
        case graph.Sum():
            sums = x.reshape(-1, layer.count, layer.inner).sum(axis=1)
        case _:
            raise TypeError(f"no rule for {type(layer).__name__}")
    return sums, layer.scale


def _convolution(layer: graph.Conv | graph.Depthwise, image: NDArray) -> NDArray:
    total = np.zeros(layer.output.shape)
    kernel = layer.weights.reshape(-1, *layer.weights.shape[2:])
    for tap, weights in zip(_taps(image, layer.window, layer.output), kernel, strict=True):
        if isinstance(layer, graph.Depthwise):
            total += tap.repeat(len(weights) // tap.shape[-1], axis=-1) * weights
        else:
            groups = tap.shape[-1] // len(weights)
            pairs = zip(np.split(tap, groups, -1), np.split(weights, groups, -1), strict=True)
            total += np.concatenate([np.tensordot(*pair, axes=1) for pair in pairs], axis=-1)
    return total


def _average(layer: graph.AveragePool, image: NDArray) -> NDArray:
    def total(values: NDArray) -> NDArray:
        return np.sum(list(_taps(values, layer.window, layer.output)), axis=0)

    counts = math.prod(layer.window.kernel) if layer.counts_padding else total(np.ones(image.shape))
    if layer.gain is None:
        raised = UNSIGNED_OFFSET * layer.output.unsigned
        return round_half_away(total(image.astype(float) + raised) / counts) - raised
    sums = total(image.astype(float) - layer.inputs[0].zero_point)
    return np.rint(sums / counts * layer.gain) + layer.output.zero_point


def _taps(image: NDArray, window: Window, output: Tensor, fill: int = 0) -> Iterator[NDArray]:
    """For each place in the kernel, row by row, what it covers for every pixel of the output."""
    height, width = image.shape[1:3]
    for place in itertools.product(*map(range, window.kernel)):
        rows, cols = (
            np.arange(output.shape[1 + n]) * window.stride[n]
            + (place[n] * window.dilation[n] - window.padding[n])
            for n in range(2)
        )
        inside = ((rows >= 0) & (rows < height))[:, None] & (cols >= 0) & (cols < width)
        yield np.where(inside[..., None], image[:, rows[:, None] % height, cols % width], fill)
