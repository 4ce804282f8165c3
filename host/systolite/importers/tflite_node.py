"""One operator of a file, with checked access to its operands and options."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tflite.ActivationFunctionType import ActivationFunctionType
from tflite.Padding import Padding

from systolite import fixed_point
from systolite.graph import Scale, Tensor, Window
from systolite.importers.tflite_file import FileOperator, ModelFile, enum_names
from systolite.importers.tflite_tensors import CONVERT_AGAIN, Operand, name_of, quoted
from systolite_hdl.errors import SystoliteError

Options = dict[str, Any]

QUANTISE_AGAIN = "Quantise the model again, with samples that give this layer varied values."

_ACTIVATION_RANGES = {
    ActivationFunctionType.NONE: (-np.inf, np.inf),
    ActivationFunctionType.RELU: (0, np.inf),
    ActivationFunctionType.RELU6: (0, 6),
    ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}
_LARGEST_EXPONENT = 30
_LONGEST_STEP = 2**15 - 1
"""tflite-micro keeps strides, dilations and padding in 16 bits."""


class Node:
    """What an operator's reader works with. Each method returns a valid value or refuses.

    ``known`` holds the tensors that exist when the operator runs, by number.
    """

    def __init__(
        self, file: ModelFile, operator: FileOperator, known: Mapping[int, Tensor]
    ) -> None:
        self._file = file
        self._operator = operator
        self._known = known
        self._subject = f"{file.name}: operator {operator.index} ({operator.op})"
        if operator.outputs.size != 1:
            self.refuse(f"has {operator.outputs.size} outputs, where one is needed")
        result = file.tensors[operator.outputs[0]]
        self._subject = (
            f"{file.name}: operator {operator.index} ({operator.op} {quoted(name_of(result))})"
        )
        operand = Operand(result, f"{self._subject}: its output")
        if result.index in known or result.is_constant:
            operand.refuse("already has a value")
        self.output = operand.as_activation()

    def refuse(self, cause: str, way_out: str = CONVERT_AGAIN) -> NoReturn:
        raise SystoliteError(f"{self._subject} {cause}.\n{way_out}")

    def layer_fields(self, *inputs: Tensor) -> dict[str, Any]:
        """The fields that every layer has."""
        if all(tensor.data is not None for tensor in inputs):
            self.refuse(
                "works on constants alone",
                "Convert the model again: the TFLite converter folds such operators away.",
            )
        return {
            "name": self.output.name,
            "op": self._operator.op,
            "inputs": inputs,
            "output": self.output,
        }

    def require_inputs(self, most: int) -> None:
        if self._operator.inputs.size > most:
            self.refuse(f"has {self._operator.inputs.size} inputs, but takes at most {most}")

    def has_operand(self, position: int) -> bool:
        inputs = self._operator.inputs
        return position < inputs.size and bool(inputs[position] >= 0)

    def operand(self, position: int, role: str) -> Operand:
        if not self.has_operand(position):
            self.refuse(f"lacks its {role}")
        tensor = self._file.tensors[self._operator.inputs[position]]
        return Operand(tensor, f"{self._subject}: its {role}")

    def input(self, position: int = 0) -> Tensor:
        operand = self.operand(position, "input")
        if operand.tensor.is_constant:
            return operand.as_activation()
        if operand.tensor.index not in self._known:
            operand.refuse("is neither an input of the model nor the output of an earlier operator")
        return self._known[operand.tensor.index]

    def image(self) -> Tensor:
        image = self.input()
        if len(image.shape) != 4:
            self.refuse(f"has an input of shape {image.shape}, where NHWC is needed")
        return image

    def bias(self, channels: int) -> NDArray[np.int32]:
        if not self.has_operand(2):
            return np.zeros(channels, np.int32)
        return self.operand(2, "bias").as_bias(channels)

    def options(self, kind: type) -> Options:
        """The operator's options, which must be of the schema's class ``kind`` or absent."""
        if self._operator.options_kind not in (kind.__name__, "NONE"):
            self.refuse(f"has {self._operator.options_kind}, where {kind.__name__} are needed")
        return self._file.options(self._operator, kind)

    def require_output_shape(self, shape: tuple[int, ...]) -> None:
        if self.output.shape != shape:
            self.refuse(f"has an output of shape {self.output.shape}, but computes {shape}")

    def require_output_quantisation(self, scale: float, zero_point: int) -> None:
        """For operators that cannot rescale. Converters round scales, hence the tolerance."""
        output = self.output
        if abs(output.scale - scale) > scale / 1000 or output.zero_point != zero_point:
            self.refuse(
                f"has output scale {output.scale:g} and zero point {output.zero_point}, "
                f"but computes scale {scale:g} and zero point {zero_point}"
            )

    def clamp(self, options: Options) -> tuple[int, int]:
        """The fused activation, as the lowest and highest output."""
        activation = options["FusedActivationFunction"]
        if activation not in _ACTIVATION_RANGES:
            names = enum_names(ActivationFunctionType)
            self.refuse(
                f"has fused activation {names.get(activation, activation)}",
                f"Use one of {', '.join(names[known] for known in _ACTIVATION_RANGES)}.",
            )
        # The quotient is float32 in tflite-micro, which can make a tie where float64 has none.
        with np.errstate(over="ignore"):
            steps = np.array(_ACTIVATION_RANGES[activation], np.float32) / self.output.scale
        low, high = (
            self.output.zero_point + fixed_point.round_half_away(step)
            for step in steps.clip(-256, 256).tolist()
        )
        return max(low, -128), min(high, 127)

    def scale(self, factors: ArrayLike) -> Scale:
        """One real factor, or one for each channel, as integers."""
        pairs = [fixed_point.split_multiplier(factor) for factor in np.ravel(factors).tolist()]
        multipliers, exponents = np.array(pairs, np.int64).T
        if exponents.max() > _LARGEST_EXPONENT:
            self.refuse(
                f"rescales by {np.max(factors):g}, and the limit is 2^{_LARGEST_EXPONENT}",
                QUANTISE_AGAIN,
            )
        if len(pairs) == 1:
            return Scale(multiplier=pairs[0][0], exponent=pairs[0][1])
        return Scale(multiplier=multipliers, exponent=exponents)

    def window(
        self, options: Options, image: Tensor, kernel: tuple[int, int], channels: int
    ) -> Window:
        """How ``kernel`` slides over ``image``. The output's shape must agree."""
        stride = options["StrideH"], options["StrideW"]
        # Pools have no dilation.
        dilation = options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)
        span = (kernel[0] - 1) * dilation[0] + 1, (kernel[1] - 1) * dilation[1] + 1
        pairs = {"kernel": kernel, "stride": stride, "dilation": dilation, "dilated kernel": span}
        for what, pair in pairs.items():
            if not all(1 <= value <= _LONGEST_STEP for value in pair):
                self.refuse(f"has {what} {pair[0]}×{pair[1]}, outside 1 to {_LONGEST_STEP}")
        if options["Padding"] not in (Padding.SAME, Padding.VALID):
            self.refuse(f"has padding mode {options['Padding']}, which is neither SAME nor VALID")

        same = options["Padding"] == Padding.SAME
        height, top = _slide(image.shape[1], span[0], stride[0], same=same)
        width, left = _slide(image.shape[2], span[1], stride[1], same=same)
        self.require_output_shape((image.shape[0], height, width, channels))
        return Window(kernel=kernel, stride=stride, dilation=dilation, padding=(top, left))


def _slide(length: int, span: int, stride: int, *, same: bool) -> tuple[int, int]:
    """Along one axis: the number of outputs, and the padding before the first input."""
    starts = length if same else length - span + 1
    outputs = max(0, -(-starts // stride))
    overhang = max(0, (outputs - 1) * stride + span - length)
    return outputs, overhang // 2
