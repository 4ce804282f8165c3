"""One operator of a file, with checked access to its operands and options."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from tflite.ActivationFunctionType import ActivationFunctionType
from tflite.Padding import Padding

from systolite.ir.fixed_point import round_half_away
from systolite.ir.formula import Term
from systolite.ir.graph import LARGEST_TENSOR_MIB, Formula, Layer, Window
from systolite.ir.tensors import DType, Tensor
from systolite.names import quoted

from ..node import Emitted, Format, Node, Options
from ..recipes import Fields
from ..registry import Reader, Registry
from .file import FileOperator, ModelFile, default_options, enum_names
from .survey import QUANTISE_FULLY
from .tensors import CONVERT_AGAIN, Operand, name_of

READERS: "Registry[TfliteNode, Layer | Iterable[Layer]]" = Registry()
"""A reader returns the operator's layer, or yields several. The file says what each output is."""
reads = READERS.reads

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


@dataclass(kw_only=True)
class Scope(Emitted):
    file: ModelFile
    known: dict[int, Tensor]
    """By the file's numbers."""
    litert: bool = False
    """Whether LiteRT's arithmetic is to be matched, in place of tflite-micro's."""
    handles: dict[int, str] = field(default_factory=dict)
    """The variable that each resource tensor names."""
    variables: dict[str, Tensor] = field(default_factory=dict)


class TfliteNode(Node[int]):
    format = Format(
        verb="Convert",
        damaged=CONVERT_AGAIN,
        quantise=QUANTISE_FULLY,
        rescale=QUANTISE_AGAIN,
        transpose="TRANSPOSE",
        round_once=False,
        most_values=LARGEST_TENSOR_MIB << 20,
    )

    def __init__(self, scope: Scope, operator: FileOperator) -> None:
        self.scope, self.operator, self._file = scope, operator, scope.file
        name, title = operator.op.lower(), operator.op
        if operator.outputs.size:
            name = name_of(self._file.tensors[operator.outputs[0]])
            title += f" {quoted(name)}"
        super().__init__(
            scope,
            op=operator.op,
            name=name,
            subject=f"{self._file.name}: operator {operator.index} ({title})",
            operands=[None if number < 0 else number for number in operator.inputs.tolist()],
        )

    def read(self, reader: "Reader[TfliteNode, Layer | Iterable[Layer]] | None" = None) -> None:
        """Adds the operator's layers and outputs to the scope."""
        reader = reader or READERS[self.op]
        self.options = self._options(reader.options)
        with reader.checking(self):
            made = reader.function(self)
            for layer in [made] if isinstance(made, Layer) else made:
                self.emit(layer)
        if self.op != "VAR_HANDLE":
            results = map(self.folded, self.outputs)
            self.scope.known.update(zip(self.operator.outputs.tolist(), results, strict=True))

    def _options(self, table: str | None) -> Options:
        given = self.operator.options_kind
        kind = table or given
        if given not in (kind, "NONE") or kind == "unknown options":
            self.refuse(f"has {given}, where {table or 'none'} are needed")
        if kind == "NONE":
            return Options({}, {})
        if self._file.unknown_options(self.operator, kind):
            self.refuse("sets an option that is newer than Systolite", "Convert it without that.")
        return Options(self._file.options(self.operator, kind), default_options(kind))

    @property
    def results(self) -> list[Operand]:
        return [
            Operand(self._file.tensors[number], f"{self.subject}: its output")
            for number in self.operator.outputs
        ]

    @cached_property
    def outputs(self) -> list[Tensor]:
        for operand in self.results:
            if operand.tensor.index in self.scope.known or operand.tensor.is_constant:
                operand.refuse("already has a value")
        return [operand.as_tensor() for operand in self.results]

    @property
    def output(self) -> Tensor:
        if self.operator.outputs.size != 1:
            self.refuse(f"has {self.operator.outputs.size} outputs, where one is needed")
        return self.outputs[0]

    def layer_fields(self, *inputs: Tensor) -> Fields:
        """Those of a layer that makes the operator's one output."""
        return self.fields(self.output, *inputs)

    def formula(self, result: Term) -> Layer:
        """The layer that makes the operator's one output from such values."""
        return Formula.of(result, **self.layer_fields())

    def operand(self, position: int, role: str) -> Operand:
        return Operand(self._file.tensors[self.key(position, role)], f"{self.subject}: its {role}")

    def settled(self, position: int, role: str) -> Operand:
        """The same, but one that was computed from constants is a constant too."""
        operand = self.operand(position, role)
        known = self.scope.known.get(operand.tensor.index)
        if known is None or known.data is None:
            return operand
        data = np.frombuffer(known.data.tobytes(), np.uint8) ^ 0x80 * known.unsigned
        return replace(operand, tensor=replace(operand.tensor, data=data))

    def any_input(self, position: int = 0, role: str = "input") -> Tensor:
        operand = self.operand(position, role)
        if operand.tensor.is_constant:
            return operand.as_tensor()
        if operand.tensor.index not in self.scope.known:
            operand.refuse("is neither an input of the model nor the output of an earlier operator")
        return self.scope.known[operand.tensor.index]

    def moved_input(self, position: int = 0) -> Tensor:
        """An input of any type, so long as the outputs have the same."""
        tensor = self.any_input(position)
        self.require_output_type(tensor)
        return tensor

    def input(self, position: int = 0) -> Tensor:
        """A quantised input, of the same type as the output."""
        tensor = self.quantised_input(position)
        self.require_output_type(tensor)
        return tensor

    def quantised_input(self, position: int = 0) -> Tensor:
        """The same, whatever the output's type."""
        tensor = self.any_input(position)
        self.require_quantised(tensor)
        self.require_scales(position)
        return tensor

    def require_scales(self, *positions: int) -> None:
        """Those inputs and the outputs, if they have 8 or 16 bits, must not be plain numbers."""
        inputs = [self.operand(position, "input") for position in positions]
        for operand in (*inputs, *self.results):
            operand.require_scale()

    def image(self, position: int = 0) -> Tensor:
        image = self.input(position)
        if len(image.shape) != 4:
            self.refuse(f"has an input of shape {image.shape}, where NHWC is needed")
        return image

    def integers(self, position: int, role: str, count: int | None = None) -> list[int]:
        """A constant operand's values, of which there must be ``count``."""
        if not count and self.operand(position, role).tensor.is_empty:
            return []
        data = self.any_input(position, role).data
        if data is None:
            cause = f"has {role} that are not known until the model runs"
            self.refuse(cause, "Make them constants, or compute them from shapes alone.")
        if data.dtype.kind != "i":
            self.refuse(f"has {role} that are not integers")
        if data.size != count if count is not None else data.size > _MOST_INTEGERS:
            self.refuse(f"has {data.size} values for its {role}")
        return data.ravel().tolist()

    def bias(
        self, channels: int, position: int = 2, *, wide: bool = False
    ) -> NDArray[np.signedinteger]:
        if not self.has_operand(position):
            return np.zeros(channels, np.int32)
        return self.settled(position, "bias").as_bias(channels, wide=wide)

    def require_type(self, tensor: Tensor, *types: DType) -> None:
        if tensor.model_dtype not in types:
            self.refuse(
                f"has a tensor of {tensor.model_dtype}, where {' or '.join(types)} is needed",
                "Convert the model again with such a type there.",
            )

    def require_output_type(self, tensor: Tensor) -> None:
        for output in self.outputs:
            if output.model_dtype != tensor.model_dtype:
                self.refuse(
                    f"has {tensor.model_dtype} input but {output.model_dtype} output",
                    QUANTISE_FULLY,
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
        codes = self.output.zero_point + round_half_away(steps.clip(-(2**20), 2**20))
        low, high = map(int, codes.clip(*self.output.dtype.limits))
        return low, high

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
