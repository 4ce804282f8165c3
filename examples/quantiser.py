"""Post-training quantisation of PyTorch layers into the operators of an int8 ``.tflite`` file.

Each layer is run on calibration images, and its output's range sets that tensor's scale and zero
point. Weights get a scale for each output channel. PyTorch's images are NCHW and TFLite's are NHWC.
"""

from collections.abc import Callable

import numpy as np
import torch
from tflite.ActivationFunctionType import ActivationFunctionType
from tflite.Padding import Padding
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from tflite_writer import Operator, Tensor, constant, write_tflite


class ConvBlock(nn.Module):
    """Convolution, batch normalisation and ReLU: what becomes one TFLite operator."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        kernel: int = 1,
        stride: int = 1,
        depthwise: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.depthwise, self.relu = kernel, stride, depthwise, relu
        groups = inputs if depthwise else 1
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # TFLite's SAME padding, for a square image: an odd row or column goes after it.
        extra = max(self.kernel - 1 - (x.shape[-1] - 1) % self.stride, 0)
        if extra:
            x = functional.pad(x, (extra // 2, extra - extra // 2) * 2)
        x = self.norm(self.conv(x))
        return x.relu() if self.relu else x


class Quantiser:
    """Collects operators. Each method adds one and returns its output."""

    def __init__(self) -> None:
        self._operators: list[Operator] = []
        self._values: dict[Tensor, torch.Tensor] = {}

    def to_bytes(self, model_input: Tensor, model_output: Tensor) -> bytes:
        return write_tflite(self._operators, inputs=[model_input], outputs=[model_output])

    def input(self, name: str, values: torch.Tensor, *, scale: float, zero_point: int) -> Tensor:
        return self._tensor(name, values, scale, zero_point)

    def conv(self, name: str, block: ConvBlock, x: Tensor) -> Tensor:
        folded = fuse_conv_bn_eval(block.conv, block.norm)
        activation = ActivationFunctionType.RELU if block.relu else ActivationFunctionType.NONE
        options: dict[str, float] = {
            "Padding": Padding.SAME,
            "StrideH": block.stride,
            "StrideW": block.stride,
            "FusedActivationFunction": activation,
        }
        if block.depthwise:
            op, order = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
            options["DepthMultiplier"] = 1
        else:
            op, order = "CONV_2D", (0, 2, 3, 1)
        output = self._calibrated(name, block(self._values[x]))
        return self._emit(op, [x, *_parameters(name, folded, x, order)], output, options)

    def dense(self, name: str, layer: nn.Linear, x: Tensor) -> Tensor:
        output = self._calibrated(name, layer(self._values[x]))
        return self._emit("FULLY_CONNECTED", [x, *_parameters(name, layer, x, (0, 1))], output)

    def add(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        return self._emit("ADD", [a, b], self._calibrated(name, self._values[a] + self._values[b]))

    def max_pool(self, name: str, x: Tensor) -> Tensor:
        return self._pool("MAX_POOL_2D", functional.max_pool2d, name, x)

    def average_pool(self, name: str, x: Tensor) -> Tensor:
        return self._pool("AVERAGE_POOL_2D", functional.avg_pool2d, name, x)

    def flatten(self, name: str, x: Tensor) -> Tensor:
        values = self._values[x].permute(0, 2, 3, 1).flatten(1)
        output = self._tensor(name, values, _scale(x), x.zero_point)
        shape = constant(f"{name}/shape", np.array(output.shape, np.int32))
        return self._emit("RESHAPE", [x, shape], output)

    def softmax(self, name: str, x: Tensor) -> Tensor:
        output = self._tensor(name, self._values[x].softmax(-1), 1 / 256, -128)
        return self._emit("SOFTMAX", [x], output, {"Beta": 1.0})

    def _pool(self, op: str, pool: Callable[..., torch.Tensor], name: str, x: Tensor) -> Tensor:
        """Halves the height and the width."""
        output = self._tensor(name, pool(self._values[x], 2), _scale(x), x.zero_point)
        window = dict.fromkeys(("FilterHeight", "FilterWidth", "StrideH", "StrideW"), 2)
        return self._emit(op, [x], output, {"Padding": Padding.VALID, **window})

    def _calibrated(self, name: str, values: torch.Tensor) -> Tensor:
        """The range includes 0, because padding and ReLU need it to be exact."""
        low, high = min(values.min().item(), 0), max(values.max().item(), 0)
        scale = (high - low) / 255
        return self._tensor(name, values, scale, round(-128 - low / scale))

    def _tensor(self, name: str, values: torch.Tensor, scale: float, zero_point: int) -> Tensor:
        _, channels, *image = values.shape
        tensor = Tensor(name=name, shape=(1, *image, channels), scale=scale, zero_point=zero_point)
        self._values[tensor] = values
        return tensor

    def _emit(
        self, op: str, inputs: list[Tensor], output: Tensor, options: dict[str, float] | None = None
    ) -> Tensor:
        self._operators.append(Operator(op, [*inputs], [output], options or {}))
        return output


def _parameters(
    name: str, layer: nn.Conv2d | nn.Linear, x: Tensor, order: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """int8 weights with their axes in ``order``, and an int32 bias in the units of their sums."""
    assert layer.bias is not None
    weights, bias = layer.weight.detach().numpy(), layer.bias.detach().numpy()
    scales = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True) / 127
    whole_weights = np.round(weights / scales).astype(np.int8).transpose(order)
    bias_scales = _scale(x) * scales.ravel()
    return (
        constant(f"{name}/weights", whole_weights, scales.ravel(), axis=order.index(0)),
        constant(f"{name}/bias", np.round(bias / bias_scales).astype(np.int32), bias_scales),
    )


def _scale(activation: Tensor) -> float:
    return np.asarray(activation.scale).item()
