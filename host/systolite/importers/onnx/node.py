"""One node of an ONNX graph, and the values that pass between nodes.

A QDQ graph dequantises, computes in float, and quantises again. Here a dequantised tensor stays
in 8 bits, and an operator that computes takes its output's scale from the QuantizeLinear ahead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from systolite.ir import graph
from systolite.ir.graph import LARGEST_EXPONENT, LARGEST_TENSOR_MIB, MOST_AXES, Layer, Tensor
from systolite.names import LONGEST_NAME, printable, quoted
from systolite_hdl.errors import SystoliteError

from .. import sums
from ..recipes import only_reshapes

QUANTISE = "Quantise it first: systolite quantize MODEL --samples inputs.npy -o model_int8.onnx"
EXPORT_AGAIN = "The file is damaged or was written wrongly: export the model again."
MOVES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
LAYOUT_STEPS = {"transpose": "Transpose", "gather": "Gather"}
"""Kernels that go by their own names, as they may only prepare an operator for the core."""


@dataclass(frozen=True, eq=False)
class Value:
    """A computed tensor, whose stored axis ``n`` is the model's axis ``axes[n]``."""

    tensor: Tensor
    axes: tuple[int, ...]
    places: NDArray[np.intp] | None = None
    """For an image that was flattened: where each of a row's values is stored."""

    @classmethod
    def plain(cls, tensor: Tensor) -> "Value":
        return cls(tensor, tuple(range(len(tensor.shape))))

    @property
    def shape(self) -> tuple[int, ...]:
        """As the model has it."""
        return tuple(self.tensor.shape[self.axes.index(n)] for n in range(len(self.axes)))


@dataclass(frozen=True, eq=False)
class Weights:
    """Constant integers less their zero point, and scales that broadcast against them."""

    values: NDArray[np.int64]
    scales: NDArray[np.float64]


@dataclass
class Scope:
    name: str
    opset: int
    readers: dict[str, list[onnx.NodeProto]]
    outputs: list[str]
    known: dict[str, Value | Weights | NDArray] = field(default_factory=dict)
    real: set[str] = field(default_factory=set)
    """The names of those that the model has as floats, though they are held in 8 bits."""
    fused: set[str] = field(default_factory=set)
    """The results of nodes whose work an earlier layer does."""
    layers: list[Layer] = field(default_factory=list)
    sources: dict[Tensor, graph.Source] = field(default_factory=dict)


def demand(reader: onnx.NodeProto) -> tuple[str | bytes, ...]:
    """What a node makes of its input. Only two QuantizeLinears can make the same."""
    if reader.op_type != "QuantizeLinear":
        return tuple(reader.output)
    return "", *reader.input[1:], *(each.SerializeToString() for each in reader.attribute)


class Node:
    """What an operator's reader works with. Each method returns a valid value or refuses."""

    def __init__(self, scope: Scope, proto: onnx.NodeProto) -> None:
        self.scope, self.proto, self.op = scope, proto, proto.op_type
        self.name = printable((proto.name or proto.output[0])[:LONGEST_NAME])
        self.attributes = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}
        """Those that nobody has read yet."""
        self.result = proto.output[0]
        """The name for what it makes, which is a later node's if that is fused into it."""

    @property
    def has_own_scales(self) -> bool:
        """Whether it is of the QOperator form, from integers to integers."""
        return self.op.startswith("QLinear") or self.op == "QGemm"

    def refuse(self, cause: str, way_out: str = EXPORT_AGAIN) -> NoReturn:
        raise SystoliteError(
            f"{self.scope.name}: {self.op} {quoted(self.name)} {cause}.\n{way_out}"
        )

    def attribute(self, name: str, default: Any = None, *, among: Sequence[Any] = ()) -> Any:
        value = self.attributes.pop(name, default)
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if among and value not in among:
            self.refuse(
                f"has {name} {value!r}, which is not supported", f"Use one of {list(among)}."
            )
        return value

    def has(self, position: int) -> bool:
        return bool("".join(self.proto.input[position : position + 1]))

    def operand(self, position: int) -> Value | Weights | NDArray:
        if not self.has(position) or self.proto.input[position] not in self.scope.known:
            self.refuse(f"lacks its input {position}")
        return self.scope.known[self.proto.input[position]]

    def constant(self, position: int, default: Any = None) -> Any:
        if not self.has(position):
            return default
        if not isinstance(value := self.operand(position), np.ndarray):
            self.refuse(f"needs its input {position} to be a constant", "Export with fixed shapes.")
        return value

    def is_real(self, position: int) -> bool:
        """Whether 8 bits there stand for floats, and are not the model's own integers."""
        return self.proto.input[position] in self.scope.real

    def number(self, position: int, default: float) -> float:
        """A constant of one value, which may have been quantised."""
        if self.has(position) and isinstance(x := self.operand(position), Weights):
            return (x.values * x.scales).item()
        return np.array(self.constant(position, default), float).item()

    def integers(self, position: int, attribute: str) -> list[int] | None:
        """An operand that older operator sets have as an attribute."""
        values = self.constant(position, self.attribute(attribute))
        return None if values is None else np.ravel(values).tolist()

    def _scales(self, position: int) -> NDArray:
        if not self.has(position):
            self.refuse("has a float output, and the core runs 8 bits", QUANTISE)
        if (scales := self.constant(position)).dtype != np.float32:
            self.refuse(f"has {scales.dtype} scales, where float32 is needed", QUANTISE)
        return scales

    def _zero(self, like: Tensor | None) -> NDArray:
        """A zero point that is left out. Its type is that of the integers that go with it."""
        if self.op == "QuantizeLinear":
            kind = self.attribute("output_dtype", 0) or onnx.TensorProto.UINT8
            return np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(kind))
        if not like and isinstance(first := self.operand(0), np.ndarray):
            return np.zeros((), first.dtype)
        unsigned = (like or self.value(self.operand(0)).tensor).unsigned
        return np.zeros((), np.uint8 if unsigned else np.int8)

    def quantisation(self, position: int, like: Tensor | None = None) -> dict[str, Any]:
        """A tensor's fields, from the scale at ``position`` and the zero point after it."""
        scale, zero = self._scales(position), self.constant(position + 1, self._zero(like))
        if np.size(scale) != 1 or np.size(zero) != 1 or not 0 < scale.item() < math.inf:
            self.refuse("needs one positive scale for a whole activation tensor", QUANTISE)
        if zero.dtype not in (np.int8, np.uint8):
            self.refuse(f"works on {zero.dtype}, and the core runs 8 bits", QUANTISE)
        unsigned = bool(zero.dtype == np.uint8)
        fields = {"scale": scale.item(), "zero_point": zero.item() - 128 * unsigned}
        return fields | {"dtype": "int8", "unsigned": unsigned}

    def dequantised(self, position: int, axis: int = 0) -> Value | Weights:
        """The integers at ``position``, with the scale and zero point that follow them."""
        x = self.operand(position)
        if isinstance(x, Value):
            fields = self.quantisation(position + 1, like=x.tensor)
            if x.tensor.dtype != "int8":
                self.refuse(f"works on {x.tensor.dtype}, and the core runs 8 bits", QUANTISE)
            return replace(x, tensor=self.relabel(x.tensor, **fields))
        if not isinstance(x, np.ndarray) or x.dtype not in (np.int8, np.uint8, np.int32):
            self.refuse("has weights that are not 8-bit integers", QUANTISE)
        scales, zeros = (
            np.reshape(v, [-1] + [1] * (x.ndim - 1 - axis % x.ndim) if np.size(v) > 1 else ())
            for v in (self._scales(position + 1), self.constant(position + 2, 0))
        )
        if not (np.isfinite(scales) & (scales > 0)).all():
            self.refuse("has a scale that is not a positive finite number")
        return Weights(x.astype(np.int64) - zeros, scales.astype(np.float64))

    def value(self, x: Value | Weights | NDArray) -> Value:
        """Any operand as a tensor. A constant is one of 8 bits, if it can be."""
        if isinstance(x, Weights):
            if x.scales.size > 1 or np.ptp(np.append(x.values, 0)) > 255:
                self.refuse("has a constant that is not 8 bits with one scale", QUANTISE)
            zero = -128 - min(int(x.values.min()), 0)
            data = (x.values + zero).astype(np.int8)
            x = Value.plain(
                self.tensor(data.shape, scale=x.scales.item(), zero_point=zero, data=data)
            )
        elif isinstance(x, np.ndarray):
            x = Value.plain(self.tensor(x.shape, dtype=x.dtype.name, data=x))
        return x

    def quantised(self, x: Value | Weights | NDArray) -> Value:
        if (x := self.value(x)).tensor.dtype != "int8":
            self.refuse(f"works on {x.tensor.dtype}, and the core runs 8 bits", QUANTISE)
        return x

    def tensor(self, shape: Sequence[int], like: Tensor | None = None, **fields: Any) -> Tensor:
        shape = tuple(map(int, shape))
        if (
            min(shape, default=1) < 1
            or len(shape) > MOST_AXES
            or math.prod(shape) > LARGEST_TENSOR_MIB << 18
        ):
            self.refuse(f"makes a tensor of shape {shape}, which is empty or too large")
        fields = {"name": self.name, "shape": shape, "data": None} | fields
        return replace(like, **fields) if like else Tensor(**fields)

    def fields(self, output: Tensor, *inputs: Tensor) -> dict[str, Any]:
        return {"name": self.name, "op": self.op, "inputs": inputs, "output": output}

    def emit(self, *layers: Layer) -> Tensor:
        for layer in layers:
            sums.require_room(layer, self.refuse)
            self.scope.layers += sums.saturating(layer)
        return layers[-1].output

    def on_host(self, kernel: str, output: Tensor, *inputs: Tensor, **arguments: Any) -> Tensor:
        fields = self.fields(output, *inputs)
        fields["op"] = LAYOUT_STEPS.get(kernel, self.op)
        return self.emit(graph.HostLayer(kernel=kernel, arguments=arguments, **fields))

    def relabel(self, x: Tensor, **changes: Any) -> Tensor:
        """The same bytes with another shape or scale."""
        if all(getattr(x, name) == value for name, value in changes.items()):
            return x
        y = replace(x, **changes)
        if x.data is not None:
            return replace(y, data=x.data.reshape(y.shape))
        return self.emit(graph.Reshape(name=self.name, op="Reshape", inputs=(x,), output=y))

    def stored(self, x: Value, axes: Sequence[int] | None = None) -> Tensor:
        """The value with its axes in that order, or else in the model's."""
        tensor = x.tensor
        if x.places is not None:
            places = self.tensor(x.places.shape, dtype="int64", data=x.places.astype(np.int64))
            tensor = self.on_host(
                "gather", self.tensor(tensor.shape, tensor), tensor, places, axis=1
            )
        order = [x.axes.index(axis) for axis in (range(len(x.axes)) if axes is None else axes)]
        shape = tuple(tensor.shape[n] for n in order)
        if only_reshapes(tensor.shape, order):
            return self.relabel(tensor, shape=shape)
        if tensor.data is not None:
            return replace(tensor, shape=shape, data=tensor.data.transpose(order))
        return self.on_host("transpose", self.tensor(shape, tensor), tensor, axes=order)

    def scale(self, factors: ArrayLike, *, round_once: bool = True) -> graph.Scale:
        scale = graph.Scale.of(factors, round_once=round_once)
        if np.max(scale.exponent) > LARGEST_EXPONENT:
            cause = f"rescales by {np.max(factors):g}, and the limit is 2^{LARGEST_EXPONENT}"
            self.refuse(cause, QUANTISE)
        return scale

    def following(self, *ops: str) -> "Node | None":
        """The node that alone reads this one's result, if it is one of ``ops``."""
        readers = [r for r in self.scope.readers.get(self.result, []) if r.op_type != "Shape"]
        if not readers or self.result in self.scope.outputs or readers[0].op_type not in ops:
            return None
        return Node(self.scope, readers[0]) if len(set(map(demand, readers))) == 1 else None

    def target(self, position: int | None) -> tuple[dict[str, Any], tuple[int, int]]:
        """The output's quantisation and clamp: at ``position``, or else from the nodes ahead."""
        if position is not None:
            return self.quantisation(position), (-128, 127)
        low, high = -math.inf, math.inf
        while clip := self.following("Relu", "Clip"):
            low, high = np.clip([low, high], *clip.limits())
            self.scope.fused.add(clip.result)
            self.result = clip.result
        last = self  # Values that are only moved before they are quantised can be quantised here.
        while moved := last.following(*MOVES):
            last = moved
        if not (quantiser := last.following("QuantizeLinear")):
            self.refuse("has a float output, and the core runs 8 bits", QUANTISE)
        fields = quantiser.quantisation(1)
        low, high = (
            np.rint(np.array([low, high], np.float32) / np.float32(fields["scale"]))
            + fields["zero_point"]
        ).clip(-128, 127)
        return fields, (int(low), int(high))

    def limits(self) -> tuple[float, float]:
        """Those of a Relu or a Clip."""
        if self.op == "Relu":
            return 0, math.inf
        low, high = self.attribute("min", -math.inf), self.attribute("max", math.inf)
        return self.number(1, low), self.number(2, high)
