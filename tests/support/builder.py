"""Builds small quantised ``.tflite`` networks with seeded random weights.

Each tensor carries its real values for a few random inputs. Scales are fitted to those, as a
quantiser would do, so that every layer's output spreads over its type's range.
"""

import math

import ml_dtypes
import numpy as np
import tflite

from support.oracles.evaluate import taps
from systolite.ir.graph import Window
from tflite_writer import Operator, Tensor, constant, write_tflite

ACTIVATIONS = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
}
_SAMPLES = 8
_SPREAD = 3.0
"""The standard deviation of a weighted layer's sums: enough for ReLU6 to clip some."""


def codes(dtype):
    """The lowest value of an integer type, and the first above its highest."""
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) + 1


def _fixed(x, scale, zero_point):
    """The quantisation that is laid down for an int8 output. In int16, those all span -1 to 1."""
    return (2**-15, 0) if x.dtype == "int16" else (scale, zero_point + 128 * (x.dtype == "uint8"))


class Network:
    """Each method adds a layer and returns its output. Shapes include the batch axis::

        net = Network(seed=1)
        x = net.input((1, 8, 8, 3))
        net.add(x, net.conv(x, 3, kernel=3, activation="RELU"))
        model = net.to_bytes()

    A kernel, stride or dilation is a number or (height, width). Layers with weights also take
    ``activation``, ``bias=False``, ``per_channel=False`` and ``gain``, which fixes the
    requantising multiplier (1.5, say) and makes the weights small enough to suit it.
    With ``int4``, all weights are of that type. ``dtype`` is that of the inputs and constants:
    int8 or int16. A layer keeps the type of its input.
    """

    def __init__(self, seed=0, *, int4=False, dtype="int8"):
        self.int4, self.dtype = int4, dtype
        self.rng = np.random.default_rng(seed)
        self.inputs: list[Tensor] = []
        self.operators: list[Operator] = []
        self._values: dict[Tensor, np.ndarray] = {}

    def to_bytes(self, *outputs) -> bytes:
        """The model's file. By default its outputs are the tensors that no layer reads."""
        read = {tensor for operator in self.operators for tensor in operator.inputs}
        unread = [tensor for op in self.operators for tensor in op.outputs if tensor not in read]
        return write_tflite(self.operators, inputs=self.inputs, outputs=outputs or unread)

    def input(self, shape, *, scale=None, zero_point=None):
        tensor = self._random_tensor(f"input_{len(self.inputs)}", shape, scale, zero_point)
        self._remember(tensor, self.rng.integers(*codes(self.dtype), (_SAMPLES, *shape)))
        self.inputs.append(tensor)
        return tensor

    def constant(self, shape, *, scale=None, zero_point=None):
        tensor = self._random_tensor(f"constant_{len(self._values)}", shape, scale, zero_point)
        tensor.data = self.rng.integers(*codes(self.dtype), shape, self.dtype)
        self._remember(tensor, np.stack([tensor.data] * _SAMPLES))
        return tensor

    def conv(self, x, channels, kernel=1, *, stride=1, dilation=1, padding="SAME", **rest):
        patches, options = self._slide(x, kernel, stride, padding, dilation)
        weights = self._weights((channels, *patches.shape[-3:]), 0, rest.get("gain"))
        sums = np.tensordot(patches, weights.transpose(1, 2, 3, 0), axes=3)
        return self._weighted("CONV_2D", x, weights, 0, sums, options, **rest)

    def depthwise(self, x, kernel=3, *, multiplier=1, stride=1, dilation=1, padding="SAME", **rest):
        patches, options = self._slide(x, kernel, stride, padding, dilation)
        patches = patches.repeat(multiplier, axis=-1)
        weights = self._weights((1, *patches.shape[-3:]), 3, rest.get("gain"))
        sums = (patches * weights[0]).sum(axis=(-3, -2))
        options["DepthMultiplier"] = multiplier
        return self._weighted("DEPTHWISE_CONV_2D", x, weights, 3, sums, options, **rest)

    def dense(self, x, channels, *, depth=None, keep_num_dims=False, **rest):
        """A row is ``depth`` values: all of a sample, or the last axis with ``keep_num_dims``."""
        depth = depth or (x.shape[-1] if keep_num_dims else math.prod(x.shape[1:]))
        rows = self._values[x] if keep_num_dims else self._values[x].reshape(_SAMPLES, -1, depth)
        weights = self._weights((channels, depth), 0, rest.get("gain"))
        options = {"KeepNumDims": keep_num_dims}
        return self._weighted("FULLY_CONNECTED", x, weights, 0, rows @ weights.T, options, **rest)

    def add(self, a, b, *, activation="NONE"):
        sums = np.stack([p + q for p, q in zip(self._values[a], self._values[b], strict=True)])
        return self._layer(
            "ADD", [a, b], sums, self._fit(sums, activation, a.dtype), {}, activation
        )

    def average_pool(self, x, kernel=2, *, stride=None, padding="VALID", activation="NONE"):
        return self._pool("AVERAGE_POOL_2D", np.nanmean, x, kernel, stride, padding, activation)

    def max_pool(self, x, kernel=2, *, stride=None, padding="VALID", activation="NONE"):
        return self._pool("MAX_POOL_2D", np.nanmax, x, kernel, stride, padding, activation)

    def logistic(self, x):
        values = (1 + np.tanh(self._values[x] / 2)) / 2
        return self._layer("LOGISTIC", [x], values, _fixed(x, 1 / 256, -128))

    def tanh(self, x):
        return self._layer("TANH", [x], np.tanh(self._values[x]), _fixed(x, 1 / 128, 0))

    def reshape(self, x, shape):
        values = self._values[x].reshape(_SAMPLES, *shape)
        wanted = constant(f"shape_{len(self.operators)}", np.array(values.shape[1:], np.int32))
        return self._layer("RESHAPE", [x, wanted], values, (x.scale, x.zero_point))

    def softmax(self, x, *, beta=1.0):
        terms = np.exp(beta * (self._values[x] - self._values[x].max(axis=-1, keepdims=True)))
        values = terms / terms.sum(axis=-1, keepdims=True)
        return self._layer("SOFTMAX", [x], values, _fixed(x, 1 / 256, -128), {"Beta": beta})

    def _random_tensor(self, name, shape, scale, zero_point):
        is_wide = self.dtype == "int16"
        if scale is None:
            scale = self.rng.uniform(0.02, 0.06) / 256**is_wide
        if zero_point is None:
            zero_point = (
                0 if is_wide else int(self.rng.integers(-60, 61)) + 128 * (self.dtype == "uint8")
            )
        fields = {"dtype": self.dtype, "scale": scale, "zero_point": zero_point}
        return Tensor(name=name, shape=tuple(shape), **fields)

    def _remember(self, tensor, quantised):
        self._values[tensor] = (quantised.astype(float) - tensor.zero_point) * tensor.scale

    def _layer(self, op, inputs, values, quantisation, options=None, activation=None, dtype=None):
        (scale, zero_point), dtype = quantisation, dtype or inputs[0].dtype
        options = dict(options or {})
        if activation:
            options["FusedActivationFunction"] = getattr(tflite.ActivationFunctionType, activation)
            values = values.clip(*ACTIVATIONS[activation])
        name = f"{op.lower()}_{len(self.operators)}"
        fields = {"dtype": dtype, "scale": scale, "zero_point": zero_point}
        output, (low, stop) = Tensor(name=name, shape=values.shape[1:], **fields), codes(dtype)
        self._remember(output, np.clip(np.round(values / scale) + zero_point, low, stop - 1))
        self.operators.append(Operator(op, inputs, [output], options))
        return output

    def _fit(self, values, activation, dtype):
        """A scale and zero point that cover the values, with room for a clamp to matter."""
        low, high = np.percentile(values, (0.5, 99.5)).clip(*ACTIVATIONS[activation])
        low, high = min(low, 0), max(high, 0)
        width = max(high - low, 0.1)
        below, above = width * self.rng.uniform(0.02, 0.15, 2)
        if dtype == "int16":
            return max(below - low, high + above) / 32767, 0
        scale = (below + width + above) / 255
        return scale, round(codes(dtype)[0] - (low - below) / scale)

    def _slide(self, x, kernel, stride, padding, dilation=None, fill=0.0):
        """The values under the window at each place, and the options that describe it."""
        kernel, stride, gaps = (np.broadcast_to(n, 2) for n in (kernel, stride, dilation or 1))
        image, span = np.array(x.shape[1:3]), (kernel - 1) * gaps + 1
        size = -(-(image if padding == "SAME" else image - span + 1) // stride)
        assert size.min() > 0, f"a window of {span} does not fit {x.shape} without padding"
        before = np.maximum((size - 1) * stride + span - image, 0) // 2
        window = Window(kernel=kernel, stride=stride, dilation=gaps, padding=before)
        patches = np.stack([taps(sample, window, size, fill) for sample in self._values[x]])
        options = {"Padding": getattr(tflite.Padding, padding)}
        options["StrideH"], options["StrideW"] = stride.tolist()
        if dilation:
            options["DilationHFactor"], options["DilationWFactor"] = gaps.tolist()
        return patches, options

    def _pool(self, op, reduce, x, kernel, stride, padding, activation):
        patches, options = self._slide(x, kernel, stride or kernel, padding, fill=np.nan)
        options["FilterHeight"], options["FilterWidth"] = patches.shape[-3:-1]
        values = reduce(patches, axis=(-3, -2))
        return self._layer(op, [x], values, (x.scale, x.zero_point), options, activation)

    def _weights(self, shape, channel_axis, gain):
        if gain is None:
            return self.rng.integers(*((-8, 8) if self.int4 else (-127, 128)), shape, np.int8)
        # One weight of ±1 for each output channel keeps the sums as small as the inputs.
        ranks = self.rng.random(shape)
        others = tuple(axis for axis in range(len(shape)) if axis != channel_axis)
        chosen = ranks == ranks.max(axis=others, keepdims=True)
        return (chosen * self.rng.choice([-1, 1], shape)).astype(np.int8)

    def _weighted(
        self, op, x, weights, axis, sums, options, *,
        activation="NONE", bias=True, per_channel=True, gain=None,
    ):  # fmt: skip
        channels, number = sums.shape[-1], len(self.operators)
        # The bias takes away each channel's mean, or one channel would use few of the levels.
        means = sums.reshape(-1, channels).mean(axis=0) if bias else 0
        spread = max((sums - means).std(), x.scale)
        unit = _SPREAD / spread
        scales = unit * self.rng.uniform(0.7, 1.3, channels if per_channel else 1)
        stored = weights.astype(ml_dtypes.int4) if self.int4 else weights
        operands = [x, constant(f"weights_{number}", stored, scales, axis=axis)]
        if bias:
            offsets = np.round((self.rng.normal(0, spread / 3, channels) - means) / x.scale)
            stored = offsets.astype("int64" if x.dtype == "int16" else "int32")
            operands.append(constant(f"bias_{number}", stored, x.scale * scales))
            sums = sums + offsets * x.scale
        values = sums * scales
        scale, zero_point = self._fit(values, activation, x.dtype)
        if gain is not None:
            scale = x.scale * unit / gain
        return self._layer(op, operands, values, (scale, zero_point), options, activation)
