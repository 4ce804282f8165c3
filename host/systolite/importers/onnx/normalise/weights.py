"""Constants that are dequantised. What is done to them afterwards is done to their integers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from .net import Net, attributes, operand


class Stored(NamedTuple):
    steps: NDArray[np.signedinteger]
    """The integers less their zero point."""
    scales: NDArray[np.floating]
    """They broadcast against the steps."""

    def times(self, factors: NDArray) -> "Stored":
        """Scales stay positive, so the steps take the signs."""
        steps = self.steps * np.sign(factors).astype(self.steps.dtype)
        return Stored(steps, self.scales * np.where(factors == 0, 1, np.abs(factors)))


def is_constant(net: Net, name: str) -> bool:
    """Whether it is one as it stands, or once it is dequantised."""
    node = net.maker(name, "DequantizeLinear")
    return all(each in net.constants for each in (node.input if node else [name]))


def stored(net: Net, name: str) -> Stored | None:
    node = net.maker(name, "DequantizeLinear")
    return unpacked(net, node) if node and is_constant(net, name) else None


def unpacked(net: Net, node: NodeProto) -> Stored | None:
    """What a DequantizeLinear of constants gives, if they are integers."""
    codes, settings = net.constants[node.input[0]], attributes(node)
    if "int" not in codes.dtype.name or node.output[0] in net.faults:
        return None

    def spread(values: NDArray) -> NDArray:
        if values.size == 1:
            return values.reshape(())
        axis = range(codes.ndim)[settings.get("axis", 1)]
        if block := settings.get("block_size"):
            return values.take(np.arange(codes.shape[axis]) // block, axis)
        return values.reshape(codes.shape[axis], *[1] * (codes.ndim - 1 - axis))

    zeros = net.constants.get(operand(node, 2), np.zeros((), np.int8))
    wide = np.int16 if codes.itemsize == 1 else np.int64
    steps = np.asarray(codes.astype(wide) - spread(zeros.astype(wide)))
    return Stored(steps, spread(net.constants[node.input[1]]))


def real(net: Net, name: str) -> NDArray | None:
    """A constant's values, dequantised if need be. None for a value that is computed."""
    if (weights := stored(net, name)) is None:
        return net.constants.get(name)
    return np.asarray(weights.steps.astype(weights.scales.dtype) * weights.scales)


def scalar(net: Net, name: str) -> float | None:
    shape = net.shape(name)
    value = real(net, name) if shape is not None and np.prod(shape) == 1 else None
    return None if value is None else float(value.item())


def dequantised(net: Net, weights: Stored) -> str | None:
    """Adds a DequantizeLinear that gives them, if their scales vary along one axis at most."""
    steps = weights.steps
    scales = np.array(weights.scales, np.float32, ndmin=steps.ndim)
    varying = [n for n in range(scales.ndim) if (scales != scales.take([0], n)).any()]
    if len(varying) > 1 or not steps.size or not (np.isfinite(scales) & (scales > 0)).all():
        return None
    scales = scales[tuple(slice(None) if n in varying else 0 for n in range(scales.ndim))]
    low, high = int(steps.min()), int(steps.max())
    for dtype in (np.int8, np.int16, np.int32):
        limits = np.iinfo(dtype)
        zero = max(limits.min - low, 0) + min(limits.max - high, 0)
        fits = high - low <= limits.max - limits.min and limits.min <= zero <= limits.max
        if fits and (dtype != np.int32 or not zero):
            codes, zeros = (steps + zero).astype(dtype), np.full(scales.shape, zero, dtype)
            inputs = map(net.constant, (codes, scales, zeros))
            return net.make("DequantizeLinear", *inputs, axis=varying[0] if varying else None)
    return None
