"""A golden model of a graph: each layer's meaning in numpy, with no part of the compiler in it.

Sums are taken in float64, where they are exact and fast. A layer that has a kernel for the host is
computed by that.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from systolite_sim.golden import arithmetic

from ..ir import graph
from ..ir.fixed_point import rescale
from ..ir.graph import Graph, Layer, Scale
from ..ir.tensors import DType, Tensor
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
        case graph.Add():
            a, b = (-v if n == layer.negate else v for n, v in enumerate((x, *others)))
            second = layer.second_scale
            sums = a * 2**19 + rescale(b * 2**20, second.multiplier, second.exponent)
        case graph.Multiply():
            sums = x * others[0]
        case _:
            raise TypeError(f"no rule for {type(layer).__name__}")
    return sums, layer.scale
