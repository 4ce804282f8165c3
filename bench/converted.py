"""Writes int8 networks with seeded random weights, in the operators that TFLite's converter uses.

Each tensor carries its real values for one random picture, and its scale is fitted to those. It
needs `examples/` on the path, for the file writer.
"""

from collections.abc import Sequence

import numpy as np
import tflite
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from tflite_writer import Operator, Tensor, constant, write_tflite

Quantisation = tuple[float, int]
Options = dict[str, float]
_ACTIVATIONS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6)}


def fitted(values: NDArray) -> Quantisation:
    """The scale and zero point that span the values, and 0."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scale = float(np.float32(max(high - low, 1e-3) / 255))
    return scale, round(-128 - low / scale)


def _own(x: Tensor) -> Quantisation:
    return x.scale, x.zero_point


def _integers(values: ArrayLike) -> Tensor:
    return constant("integers", np.array(values, np.int32))


class Net:
    """Each method adds operators, and returns their output."""

    def __init__(self, size: int, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.operators: list[Operator] = []
        self.image = Tensor(name="image", shape=(1, size, size, 3), scale=1 / 255, zero_point=-128)
        # Patches of colour under the noise, so that a mean over the picture says something.
        patches = self.rng.random((1, 8, 8, 3)).repeat(-(-size // 8), 1).repeat(-(-size // 8), 2)
        pixels = 0.6 * patches[:, :size, :size] + 0.4 * self.rng.random(self.image.shape)
        pixels[0, 0, :2] = [[0], [1]]  # A calibration sees black and white.
        self.sample = np.rint(pixels * 255 - 128).astype(np.int8)
        self.values = {self.image: pixels.astype(np.float32)}

    def to_bytes(self, *outputs: Tensor) -> bytes:
        return write_tflite(self.operators, inputs=[self.image], outputs=outputs)

    def layer(
        self,
        op: str,
        inputs: Sequence[Tensor],
        values: NDArray,
        options: Options | None = None,
        *,
        quantisation: Quantisation | None = None,
        activation: str | None = None,
    ) -> Tensor:
        options = dict(options or {})
        if activation:
            options["FusedActivationFunction"] = getattr(tflite.ActivationFunctionType, activation)
            values = values.clip(*_ACTIVATIONS[activation])
        scale, zero_point = quantisation or fitted(values)
        name = f"{op.lower()}_{len(self.operators)}"
        output = Tensor(name=name, shape=values.shape, scale=scale, zero_point=zero_point)
        self.values[output] = values.astype(np.float32)
        self.operators.append(Operator(op, list(inputs), [output], options))
        return output

    def constant(self, values: ArrayLike) -> Tensor:
        values = np.asarray(values, np.float32)
        scale, zero_point = fitted(values)
        codes = np.asarray((np.rint(values / scale) + zero_point).clip(-128, 127), np.int8)
        tensor = constant(f"constant_{len(self.values)}", codes, scale, zero_point=zero_point)
        self.values[tensor] = values
        return tensor

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        activation: str = "NONE",
        padding: str = "SAME",
    ) -> Tensor:
        patches, options = self._slide(x, kernel, stride, padding)
        weights = self._weights(channels, kernel, kernel, x.shape[3])
        sums = np.tensordot(patches, weights.transpose(3, 1, 2, 0).astype(np.float32), axes=3)
        return self._weighted("CONV_2D", x, weights, 0, sums, options, activation)

    def depthwise(
        self,
        x: Tensor,
        kernel: int = 3,
        stride: int = 1,
        activation: str = "NONE",
        padding: str = "SAME",
    ) -> Tensor:
        patches, options = self._slide(x, kernel, stride, padding)
        weights = self._weights(1, kernel, kernel, x.shape[3])
        sums = np.einsum("nyxcij,ijc->nyxc", patches, weights[0].astype(np.float32))
        options["DepthMultiplier"] = 1
        return self._weighted("DEPTHWISE_CONV_2D", x, weights, 3, sums, options, activation)

    def max_pool(self, x: Tensor, kernel: int, stride: int) -> Tensor:
        patches, options = self._slide(x, kernel, stride, "SAME", -np.inf)
        options |= {"FilterHeight": kernel, "FilterWidth": kernel}
        values = patches.max(axis=(4, 5))
        return self.layer("MAX_POOL_2D", [x], values, options, quantisation=_own(x))

    def mean(self, x: Tensor) -> Tensor:
        values = self.values[x].mean(axis=(1, 2), keepdims=True)
        return self.layer("MEAN", [x, _integers([1, 2])], values, {"KeepDims": True})

    def add(self, a: Tensor, b: Tensor, activation: str = "NONE") -> Tensor:
        return self.layer("ADD", [a, b], self.values[a] + self.values[b], activation=activation)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return self.layer("MUL", [a, b], self.values[a] * self.values[b], activation="NONE")

    def logistic(self, x: Tensor) -> Tensor:
        values = (1 + np.tanh(self.values[x] / 2)) / 2
        return self.layer("LOGISTIC", [x], values, quantisation=(1 / 256, -128))

    def hard_swish(self, x: Tensor) -> Tensor:
        return self.layer("HARD_SWISH", [x], self.values[x] * (self.values[x] + 3).clip(0, 6) / 6)

    def hard_sigmoid(self, x: Tensor) -> Tensor:
        return self.multiply(self.add(x, self.constant(3), "RELU6"), self.constant(1 / 6))

    def softmax(self, x: Tensor) -> Tensor:
        terms = np.exp(self.values[x])
        values = terms / terms.sum(axis=-1, keepdims=True)
        return self.layer("SOFTMAX", [x], values, {"Beta": 1.0}, quantisation=(1 / 256, -128))

    def pad(self, x: Tensor, before: int, after: int) -> Tensor:
        widths = [(0, 0), (before, after), (before, after), (0, 0)]
        values = np.pad(self.values[x], widths)
        return self.layer("PAD", [x, _integers(widths)], values, quantisation=_own(x))

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        values = self.values[x].reshape(shape)
        return self.layer("RESHAPE", [x, _integers(values.shape)], values, quantisation=_own(x))

    def channels(self, x: Tensor, start: int, stop: int) -> Tensor:
        ends = [_integers(each) for each in ([0, 0, 0, start], [*x.shape[:3], stop], [1] * 4)]
        values = self.values[x][..., start:stop]
        options = {"BeginMask": 0}
        return self.layer("STRIDED_SLICE", [x, *ends], values, options, quantisation=_own(x))

    def doubled(self, x: Tensor) -> Tensor:
        values = self.values[x].repeat(2, axis=1).repeat(2, axis=2)
        inputs, options = [x, _integers(values.shape[1:3])], {"HalfPixelCenters": False}
        return self.layer("RESIZE_NEAREST_NEIGHBOR", inputs, values, options, quantisation=_own(x))

    def concatenate(self, *parts: Tensor, axis: int = 3) -> Tensor:
        """A part that has another scale than the whole is requantised first."""
        values = np.concatenate([self.values[x] for x in parts], axis)
        shared = {_own(x) for x in parts}
        wanted = shared.pop() if len(shared) == 1 else fitted(values)
        inputs = [
            x
            if _own(x) == wanted
            else self.layer("QUANTIZE", [x], self.values[x], quantisation=wanted)
            for x in parts
        ]
        return self.layer("CONCATENATION", inputs, values, {"Axis": axis}, quantisation=wanted)

    def _weights(self, *shape: int) -> NDArray[np.int8]:
        return np.rint(self.rng.normal(0, 40, shape)).clip(-127, 127).astype(np.int8)

    def _slide(
        self, x: Tensor, kernel: int, stride: int, padding: str, fill: float = 0
    ) -> tuple[NDArray, Options]:
        """The values under the window at each place, as the last two axes, and its options."""
        extra = [(-(-n // stride) - 1) * stride + kernel - n for n in x.shape[1:3]]
        extra = [max(n, 0) * (padding == "SAME") for n in extra]
        widths = [(0, 0), *((n // 2, n - n // 2) for n in extra), (0, 0)]
        image = np.pad(self.values[x], widths, constant_values=fill)
        patches = sliding_window_view(image, (kernel, kernel), (1, 2))[:, ::stride, ::stride]
        options = {"Padding": getattr(tflite.Padding, padding)}
        return patches, options | {"StrideH": stride, "StrideW": stride}

    def _weighted(
        self,
        op: str,
        x: Tensor,
        weights: NDArray[np.int8],
        axis: int,
        sums: NDArray,
        options: Options,
        activation: str,
    ) -> Tensor:
        """Scales and biases are those of a folded batch norm, so that every channel is alive."""
        rows = sums.reshape(-1, sums.shape[-1])
        means, spreads = (rows.mean(0), rows.std(0)) if len(rows) > 1 else (0, rows.std())
        scales = self.rng.uniform(0.7, 1.3, rows.shape[1]) / np.maximum(spreads, x.scale)
        offsets = self.rng.normal(0, 0.3, rows.shape[1]) / scales - means
        number, bias = len(self.operators), np.rint(offsets / x.scale).astype(np.int32)
        inputs = [
            x,
            constant(f"weights_{number}", weights, scales, axis=axis),
            constant(f"bias_{number}", bias, x.scale * scales),
        ]
        return self.layer(op, inputs, (sums + offsets) * scales, options, activation=activation)
