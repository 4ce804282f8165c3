"""One operator of a file, with checked access to its operands and options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tflite.ActivationFunctionType import ActivationFunctionType
from tflite.Padding import Padding

from systolite.ir.fixed_point import round_half_away
from systolite.ir.graph import (
    LARGEST_EXPONENT,
    LARGEST_TENSOR_MIB,
    HostLayer,
    Scale,
    Tensor,
    Window,
)
from systolite.names import quoted
from systolite_hdl.errors import SystoliteError

from .file import FileOperator, ModelFile, enum_names
from .survey import QUANTISE_FULLY
from .tensors import CONVERT_AGAIN, Operand, name_of

QUANTISE_AGAIN = "Quantise the model again, with samples that give this layer varied values."

_ACTIVATION_RANGES = {
    ActivationFunctionType.NONE: (-np.inf, np.inf),
    ActivationFunctionType.RELU: (0, np.inf),
    ActivationFunctionType.RELU6: (0, 6),
    ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}
_MOST_INTEGERS = 1024
_LONGEST_STEP = 2**15 - 1
"""tflite-micro keeps strides, dilations and padding in 16 bits."""


def type_name(tensor: Tensor) -> str:
    """As the model has it."""
    return "uint8" if tensor.unsigned else tensor.dtype


class Options(dict[str, Any]):
    """An operator's options, which remember the ones that nobody has looked at."""

    def __init__(self, values: dict[str, Any], defaults: dict[str, Any]) -> None:
        super().__init__(values)
        self.unread = {name for name, value in values.items() if value != defaults[name]}

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return super().__getitem__(name)


@dataclass
class Scope:
    """What the operators so far have made."""

    file: ModelFile
    known: dict[int, Tensor]
    """By the file's numbers."""
    litert: bool = False
    """Whether LiteRT's arithmetic is to be matched, in place of tflite-micro's."""
    handles: dict[int, str] = field(default_factory=dict)
    """The variable that each resource tensor names."""
    variables: dict[str, Tensor] = field(default_factory=dict)


class Node:
    """What an operator's reader works with. Each method returns a valid value or refuses."""

    options: Options

    def __init__(self, scope: Scope, operator: FileOperator) -> None:
        self.scope, self.operator = scope, operator
        self._file = scope.file
        self.name = operator.op.lower()
        self._subject = f"{self._file.name}: operator {operator.index} ({operator.op})"
        if operator.outputs.size:
            self.name = name_of(self._file.tensors[operator.outputs[0]])
            self._subject = f"{self._subject[:-1]} {quoted(self.name)})"

    def refuse(self, cause: str, way_out: str = CONVERT_AGAIN) -> NoReturn:
        raise SystoliteError(f"{self._subject} {cause}.\n{way_out}")

    @cached_property
    def outputs(self) -> list[Tensor]:
        operands = [
            Operand(self._file.tensors[number], f"{self._subject}: its output")
            for number in self.operator.outputs
        ]
        for operand in operands:
            if operand.tensor.index in self.scope.known or operand.tensor.is_constant:
                operand.refuse("already has a value")
        return [operand.as_tensor() for operand in operands]

    @property
    def output(self) -> Tensor:
        if self.operator.outputs.size != 1:
            self.refuse(f"has {self.operator.outputs.size} outputs, where one is needed")
        return self.outputs[0]

    def layer_fields(self, *inputs: Tensor, output: Tensor | None = None) -> dict[str, Any]:
        """The fields that every layer has."""
        output = output or self.output
        return {"name": self.name, "op": self.operator.op, "inputs": inputs, "output": output}

    def on_host(
        self, kernel: str, *inputs: Tensor, output: Tensor | None = None, **arguments: Any
    ) -> HostLayer:
        fields = self.layer_fields(*inputs, output=output)
        if kernel == "transpose":  # It may only prepare an operator that runs on the core.
            fields["op"] = "TRANSPOSE"
        return HostLayer(kernel=kernel, arguments=arguments, **fields)

    def temporary(self, shape: Sequence[int], like: Tensor | None = None, **changes: Any) -> Tensor:
        """A tensor between two steps of this operator."""
        if math.prod(shape) > LARGEST_TENSOR_MIB << 20:
            self.refuse(f"needs a tensor of over {LARGEST_TENSOR_MIB} MiB", "Use a smaller input.")
        changes = {
            "name": self.name,
            "shape": tuple(shape),
            "data": None,
            "initial": None,
        } | changes
        return replace(like or self.output, **changes)

    def has_operand(self, position: int) -> bool:
        inputs = self.operator.inputs
        return position < inputs.size and bool(inputs[position] >= 0)

    def operand(self, position: int, role: str) -> Operand:
        if not self.has_operand(position):
            self.refuse(f"lacks its {role}")
        tensor = self._file.tensors[self.operator.inputs[position]]
        return Operand(tensor, f"{self._subject}: its {role}")

    def any_input(self, position: int = 0, role: str = "input") -> Tensor:
        operand = self.operand(position, role)
        if operand.tensor.is_constant:
            return operand.as_tensor()
        if operand.tensor.index not in self.scope.known:
            operand.refuse("is neither an input of the model nor the output of an earlier operator")
        return self.scope.known[operand.tensor.index]

    def input(self, position: int = 0) -> Tensor:
        """An input of 8 bits, of the same type as the output."""
        tensor = self.any_input(position)
        if tensor.dtype != "int8":
            self.refuse(f"works on {tensor.dtype}, and the core runs int8", QUANTISE_FULLY)
        self.require_output_type(tensor)
        return tensor

    def image(self, position: int = 0) -> Tensor:
        image = self.input(position)
        if len(image.shape) != 4:
            self.refuse(f"has an input of shape {image.shape}, where NHWC is needed")
        return image

    def integers(self, position: int, role: str, count: int | None = None) -> list[int]:
        """A constant operand's values, of which there must be ``count``."""
        data = self.any_input(position, role).data
        if data is None or data.dtype not in (np.int32, np.int64):
            self.refuse(
                f"has {role} that are not constant integers", "Give every tensor a fixed shape."
            )
        if data.size != count if count is not None else data.size > _MOST_INTEGERS:
            self.refuse(f"has {data.size} values for its {role}")
        return data.ravel().tolist()

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            self.refuse(f"works along axis {axis}, but there are {rank} axes")
        return axis % rank

    def bias(self, channels: int, position: int = 2) -> NDArray[np.int32]:
        if not self.has_operand(position):
            return np.zeros(channels, np.int32)
        return self.operand(position, "bias").as_bias(channels)

    def require_output_type(self, tensor: Tensor) -> None:
        for output in self.outputs:
            if type_name(output) != type_name(tensor):
                self.refuse(
                    f"has {type_name(tensor)} input but {type_name(output)} output", QUANTISE_FULLY
                )

    def require_output_shape(self, shape: tuple[int, ...]) -> None:
        if self.output.shape != shape:
            self.refuse(f"has an output of shape {self.output.shape}, but computes {shape}")

    def require_broadcast(self, *shapes: tuple[int, ...]) -> None:
        try:
            self.require_output_shape(np.broadcast_shapes(*shapes))
        except ValueError:
            self.refuse(
                f"has inputs of shapes {' and '.join(map(str, shapes))}, which do not broadcast"
            )

    def resized(self, image: Tensor) -> tuple[Tensor, list[int]]:
        """An image, and the height and width that the second input asks for."""
        size = self.integers(1, "sizes", 2)
        if len(image.shape) != 4:
            self.refuse(f"has an input of shape {image.shape}, where NHWC is needed")
        self.require_output_shape((image.shape[0], *size, image.shape[3]))
        return image, size

    def require_output_quantisation(self, scale: float, zero_point: int) -> None:
        """For operators that cannot rescale. Converters round scales, hence the tolerance."""
        output = self.output
        if abs(output.scale - scale) > scale / 1000 or output.zero_point != zero_point:
            self.refuse(
                f"has output scale {output.scale:g} and zero point {output.zero_point}, "
                f"but computes scale {scale:g} and zero point {zero_point}"
            )

    def limits(self) -> tuple[float, float]:
        """The fused activation, as the lowest and highest real output."""
        activation = self.options["FusedActivationFunction"]
        if activation not in _ACTIVATION_RANGES:
            names = enum_names(ActivationFunctionType)
            self.refuse(
                f"has fused activation {names.get(activation, activation)}",
                f"Use one of {', '.join(names[known] for known in _ACTIVATION_RANGES)}.",
            )
        return _ACTIVATION_RANGES[activation]

    def clamp(self, limits: tuple[float, float] | None = None) -> tuple[int, int]:
        """Such limits, or those of the fused activation, as quantised outputs."""
        # The quotient is float32 in tflite-micro, which can make a tie where float64 has none.
        with np.errstate(over="ignore"):
            steps = np.array(limits or self.limits(), np.float32) / self.output.scale
        low, high = map(int, self.output.zero_point + round_half_away(steps.clip(-256, 256)))
        return max(low, -128), min(high, 127)

    def scale(self, factors: ArrayLike) -> Scale:
        scale = Scale.of(factors)
        if np.max(scale.exponent) > LARGEST_EXPONENT:
            self.refuse(
                f"rescales by {np.max(factors):g}, and the limit is 2^{LARGEST_EXPONENT}",
                QUANTISE_AGAIN,
            )
        return scale

    def window(self, image: Tensor, kernel: tuple[int, int], channels: int) -> Window:
        """How ``kernel`` slides over ``image``. The output's shape must agree."""
        options = self.options
        stride = options["StrideH"], options["StrideW"]
        dilation = (1, 1)
        if "DilationHFactor" in options:
            dilation = options["DilationHFactor"], options["DilationWFactor"]
        span = (kernel[0] - 1) * dilation[0] + 1, (kernel[1] - 1) * dilation[1] + 1
        pairs = {"kernel": kernel, "stride": stride, "dilation": dilation, "dilated kernel": span}
        for what, pair in pairs.items():
            if not all(1 <= value <= _LONGEST_STEP for value in pair):
                self.refuse(f"has {what} {pair[0]}×{pair[1]}, outside 1 to {_LONGEST_STEP}")
        if options["Padding"] not in (Padding.SAME, Padding.VALID):
            self.refuse(f"has padding mode {options['Padding']}, which is neither SAME nor VALID")

        same = options["Padding"] == Padding.SAME
        height, top = slide(image.shape[1], span[0], stride[0], same=same)
        width, left = slide(image.shape[2], span[1], stride[1], same=same)
        self.require_output_shape((image.shape[0], height, width, channels))
        return Window(kernel=kernel, stride=stride, dilation=dilation, padding=(top, left))


def slide(length: int, span: int, stride: int, *, same: bool) -> tuple[int, int]:
    """Along one axis: the number of outputs, and the padding before the first input."""
    starts = length if same else length - span + 1
    outputs = max(0, -(-starts // stride))
    overhang = max(0, (outputs - 1) * stride + span - length)
    return outputs, overhang // 2
