"""Repairs the biases that ai-edge-quantizer cuts off at 32 bits.

A bias is counted in steps of the input's scale times the weights'. Batch normalisation leaves some
channels with tiny weights, whose ordinary bias is then billions of steps. TensorFlow's converter
gives such weights a coarser scale, and so does this.

Models are ai-edge-litert's ``ModelT`` objects, which have no types. The protocols here name the
fields that are used.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from tflite.BuiltinOperator import BuiltinOperator
from tflite.TensorType import TensorType

_MOST_STEPS = 2**30
"""This leaves the other half of the sum's range to the products."""
_PLACES = {
    BuiltinOperator.CONV_2D: (0, 1, 2),
    BuiltinOperator.DEPTHWISE_CONV_2D: (0, 1, 2),
    BuiltinOperator.FULLY_CONNECTED: (0, 1, 2),
    BuiltinOperator.TRANSPOSE_CONV: (2, 1, 3),
}
"""Of the input, the weights and the bias."""


class _Quantisation(Protocol):
    scale: Sequence[float]
    quantizedDimension: int


class _Tensor(Protocol):
    type: int
    shape: Sequence[int]
    buffer: int
    quantization: _Quantisation


class _Buffer(Protocol):
    data: NDArray[np.uint8] | None


class _Code(Protocol):
    builtinCode: int
    deprecatedBuiltinCode: int


class _Operator(Protocol):
    opcodeIndex: int
    inputs: Sequence[int]
    outputs: Sequence[int]


class _Subgraph(Protocol):
    tensors: list[_Tensor]
    operators: list[_Operator]


class _Model(Protocol):
    subgraphs: list[_Subgraph]
    operatorCodes: list[_Code]
    buffers: list[_Buffer]


class _Operands(NamedTuple):
    x: _Tensor
    weights: _Tensor
    bias: _Tensor


def repair_biases(model: _Model, floats: _Model, subgraph: int) -> None:
    """Changes ``model`` in place. It was made from ``floats``, whose tensors keep their numbers."""
    real = {number: _values(floats, each.bias, "<f4") for number, each in _biased(floats, subgraph)}
    layers = [
        (each, real[number].astype(float))
        for number, each in _biased(model, subgraph)
        if number in real and each.bias.type == TensorType.INT32
    ]
    changed = set()
    for (x, weights, _), bias in layers:
        old = np.array(weights.quantization.scale, np.float32)
        needed = np.abs(bias).reshape(len(old), -1).max(axis=1) / x.quantization.scale[0]
        new = np.maximum(old, needed / _MOST_STEPS).astype(np.float32)
        if (new > old).any():
            later_axes = len(weights.shape) - 1 - weights.quantization.quantizedDimension
            values = _values(model, weights, "i1") * (old / new).reshape(-1, *[1] * later_axes)
            _store(model, weights, np.rint(values).astype("i1"), new)
            changed.add(weights)
    for (x, weights, tensor), bias in layers:  # Layers may share their weights.
        if weights in changed:
            steps = np.array(weights.quantization.scale, float) * x.quantization.scale[0]
            _store(model, tensor, np.rint(bias / steps).astype("<i4"), steps)


def _biased(model: _Model, subgraph: int) -> Iterator[tuple[int, _Operands]]:
    """Each operator that has constant weights and a bias, by its output's number."""
    graph = model.subgraphs[subgraph]
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        places = _PLACES.get(max(code.builtinCode, code.deprecatedBuiltinCode))
        if places and len(operator.inputs) > places[2] and operator.inputs[places[2]] >= 0:
            operands = _Operands(*(graph.tensors[operator.inputs[n]] for n in places))
            if all(model.buffers[t.buffer].data is not None for t in operands[1:]):
                yield int(operator.outputs[0]), operands


def _values(model: _Model, tensor: _Tensor, dtype: str) -> NDArray:
    data = model.buffers[tensor.buffer].data
    assert data is not None
    return np.frombuffer(bytes(data), dtype).reshape(tensor.shape)


def _store(model: _Model, tensor: _Tensor, values: NDArray, scales: NDArray) -> None:
    """In a new buffer, as tensors may share one."""
    tensor.buffer, tensor.quantization.scale = len(model.buffers), scales.tolist()
    model.buffers.append(type(model.buffers[0])())
    model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
