"""A graph's meaning, spelt out in plain numpy from the docstrings of ``systolite.ir.graph``."""

import numpy as np

from systolite.ir import graph as ir
from systolite.ir.fixed_point import rescale
from systolite.runtime.host_kernels.norms import softmax


def evaluate(graph: ir.Graph, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Every layer's output, in order. Inputs and outputs have the model's batch axis."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for layer in graph.layers:
        operands = [
            values[tensor] if tensor.data is None else tensor.data for tensor in layer.inputs
        ]
        result = np.clip(_compute(layer, operands), *layer.limits)
        values[layer.output] = result.astype(np.int8).reshape(layer.output.shape)
    return [values[layer.output] for layer in graph.layers]


def taps(image: np.ndarray, window: ir.Window, size: tuple[int, int], fill=0) -> np.ndarray:
    """What the window covers at each of ``size`` places: (batch, y, x, tap y, tap x, channel)."""
    rows, columns = (
        np.arange(size[axis])[:, None] * window.stride[axis]
        + np.arange(window.kernel[axis]) * window.dilation[axis]
        - window.padding[axis]
        for axis in (0, 1)
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    _, height, width, _ = image.shape
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(inside[..., None], image[:, rows % height, columns % width], fill)


def _compute(layer, operands):
    x = operands[0].astype(np.int64)
    centred = x - layer.inputs[0].zero_point
    size = layer.output.shape[1:3]
    match layer:
        case ir.Conv():
            groups = x.shape[-1] // layer.weights.shape[2]
            parts = (
                np.split(a, groups, -1) for a in (taps(centred, layer.window, size), layer.weights)
            )
            sums = np.concatenate(
                [np.tensordot(*pair, axes=3) for pair in zip(*parts, strict=True)], -1
            )
            return _requantise(layer, sums + layer.bias)
        case ir.Depthwise():
            spread = centred.repeat(layer.weights.shape[-1] // x.shape[-1], axis=-1)
            sums = (taps(spread, layer.window, size) * layer.weights).sum(axis=(3, 4))
            return _requantise(layer, sums + layer.bias)
        case ir.Dense():
            sums = centred.reshape(-1, layer.weights.shape[0]) @ layer.weights
            return _requantise(layer, sums + layer.bias)
        case ir.MaxPool():
            return taps(x, layer.window, size, fill=-128).max(axis=(3, 4))
        case ir.AveragePool():
            sums = taps(x, layer.window, size).sum(axis=(3, 4))
            counts = taps(np.ones_like(x), layer.window, size).sum(axis=(3, 4))
            return np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts))
        case ir.Add():
            a = centred << 20
            b = (operands[1].astype(np.int64) - layer.inputs[1].zero_point) << 20
            second = rescale(b, layer.second_scale.multiplier, layer.second_scale.exponent)
            return _requantise(layer, a // 2 + second)
        case ir.Lookup():
            return layer.table[x + 128]
        case ir.Reshape():
            return x
        case ir.Softmax(scale=scale):
            return softmax(x, multiplier=scale.multiplier, exponent=scale.exponent)
    raise TypeError(f"no rule for {type(layer).__name__}")


def _requantise(layer, sums):
    return rescale(sums, layer.scale.multiplier, layer.scale.exponent) + layer.output.zero_point
