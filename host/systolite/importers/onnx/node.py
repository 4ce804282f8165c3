"""One node of an ONNX graph, and the values that pass between nodes.

A QDQ graph dequantises, computes in float, and quantises again. Here a dequantised tensor stays
in 8 bits, and an operator that computes takes its output's scale from the QuantizeLinear ahead.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, Unpack

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from systolite.ir import graph
from systolite.ir.graph import LARGEST_TENSOR_MIB, Layer
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from systolite.names import LONGEST_NAME, printable, quoted

from .. import sums
from ..node import Emitted, Format, Node, Options, TensorFields
from ..recipes import only_reshapes
from ..registry import Registry

QUANTISE = (
    "Quantise the float model that it came from: "
    "systolite quantize FLOAT_MODEL --samples inputs.npy -o model_int8.onnx"
)
CHANGE = "Change that in the model, and export it again."
MOVES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")

READERS: "Registry[OnnxNode, Operand | list[Value]]" = Registry()
"""A reader emits the operator's layers, and returns what its outputs are."""
reads = READERS.reads


class Quantisation(TypedDict):
    """A tensor's fields."""

    dtype: DType
    scale: float
    zero_point: int
    unsigned: bool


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


Operand = Value | Weights | NDArray


@dataclass(kw_only=True)
class Scope(Emitted):
    name: str
    opset: int
    readers: dict[str, list[onnx.NodeProto]]
    outputs: list[str]
    known: dict[str, Operand] = field(default_factory=dict)
    real: set[str] = field(default_factory=set)
    """The names of those that the model has as floats, though they are held in 8 bits."""
    fused: set[str] = field(default_factory=set)
    """The results of nodes whose work an earlier layer does."""
    sources: dict[Tensor, graph.Source] = field(default_factory=dict)


def demand(reader: onnx.NodeProto) -> tuple[str | bytes, ...]:
    """What a node makes of its input. Only two QuantizeLinears can make the same."""
    if reader.op_type != "QuantizeLinear":
        return tuple(reader.output)
    return "", *reader.input[1:], *(each.SerializeToString() for each in reader.attribute)


class OnnxNode(Node[str]):
    format = Format(
        verb="Export",
        damaged=CHANGE,
        quantise=QUANTISE,
        rescale=QUANTISE,
        transpose="Transpose",
        round_once=True,
        most_values=(LARGEST_TENSOR_MIB << 20) // DType.FLOAT32.nbytes,
    )

    def __init__(self, scope: Scope, proto: onnx.NodeProto) -> None:
        name = printable((proto.name or proto.output[0])[:LONGEST_NAME])
        super().__init__(
            scope,
            op=proto.op_type,
            name=name,
            subject=f"{scope.name}: {proto.op_type} {quoted(name)}",
            operands=[key or None for key in proto.input],
        )
        self.scope, self.proto = scope, proto
        values = {each.name: onnx.helper.get_attribute_value(each) for each in proto.attribute}
        self.options = Options(values, {})
        self.result = proto.output[0]
        """The name for what it makes, which is a later node's if that is fused into it."""

    @property
    def has_own_scales(self) -> bool:
        """Whether it is of the QOperator form, from integers to integers."""
        return self.op.startswith("QLinear") or self.op == "QGemm"

    def steps(self, layer: Layer) -> Iterable[Layer]:
        return sums.saturating(layer)

    def attribute(self, name: str, default: object = None, *, among: Sequence[object] = ()) -> Any:
        value = self.options[name] if name in self.options else default
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if among and value not in among:
            self.refuse(
                f"has {name} {value!r}, which is not supported", f"Use one of {list(among)}."
            )
        return value

    def operand(self, position: int) -> Operand:
        if (key := self.key(position, f"input {position}")) not in self.scope.known:
            self.refuse(f"lacks its input {position}")
        return self.scope.known[key]

    def constant(self, position: int, default: ArrayLike | None = None) -> NDArray:
        if default is not None and not self.has_operand(position):
            return np.asarray(default)
        if not isinstance(value := self.operand(position), np.ndarray):
            self.refuse(f"needs its input {position} to be a constant")
        return value

    def is_real(self, position: int) -> bool:
        """Whether 8 bits there stand for floats, and are not the model's own integers."""
        return self.proto.input[position] in self.scope.real

    def number(self, position: int, default: float) -> float:
        """A constant of one value, which may have been quantised."""
        if self.has_operand(position) and isinstance(x := self.operand(position), Weights):
            return (x.values * x.scales).item()
        return np.array(self.constant(position, default), float).item()

    def integers(self, position: int, attribute: str) -> list[int] | None:
        """An operand that older operator sets have as an attribute."""
        values = self.attribute(attribute)
        values = self.constant(position) if self.has_operand(position) else values
        return None if values is None else np.ravel(values).tolist()

    def _scales(self, position: int) -> NDArray:
        if not self.has_operand(position):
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

    def quantisation(self, position: int, like: Tensor | None = None) -> Quantisation:
        """From the scale at ``position`` and the zero point after it."""
        scale, zero = self._scales(position), self.constant(position + 1, self._zero(like))
        if np.size(scale) != 1 or np.size(zero) != 1 or not 0 < scale.item() < math.inf:
            self.refuse("needs one positive scale for a whole activation tensor", QUANTISE)
        if zero.dtype not in (np.int8, np.uint8):
            self.refuse(f"works on {zero.dtype}, and the core runs 8 bits", QUANTISE)
        unsigned = bool(zero.dtype == np.uint8)
        zero_point = zero.item() - UNSIGNED_OFFSET * unsigned
        return Quantisation(
            dtype=DType.INT8, scale=scale.item(), zero_point=zero_point, unsigned=unsigned
        )

    def dequantised(self, position: int, axis: int = 0) -> Value | Weights:
        """The integers at ``position``, with the scale and zero point that follow them."""
        x = self.operand(position)
        if isinstance(x, Value):
            fields = self.quantisation(position + 1, like=x.tensor)
            self.require_quantised(x.tensor)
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

    def value(self, x: Operand) -> Value:
        """Any operand as a tensor. A constant is one of 8 bits, if it can be."""
        if isinstance(x, Weights):
            low, high = DType.INT8.limits
            if x.scales.size > 1 or np.ptp(np.append(x.values, 0)) > high - low:
                self.refuse("has a constant that is not 8 bits with one scale", QUANTISE)
            zero = low - min(int(x.values.min()), 0)
            data = (x.values + zero).astype(np.int8)
            x = Value.plain(
                self.tensor(data.shape, scale=x.scales.item(), zero_point=zero, data=data)
            )
        elif isinstance(x, np.ndarray):
            x = Value.plain(self.tensor(x.shape, dtype=DType(x.dtype.name), data=x))
        return x

    def quantised(self, x: Operand) -> Value:
        self.require_quantised((x := self.value(x)).tensor)
        return x

    def relabel(
        self, x: Tensor, shape: Sequence[int] | None = None, **changes: Unpack[TensorFields]
    ) -> Tensor:
        """The same bytes with another shape or scale."""
        shape = x.shape if shape is None else tuple(shape)
        if shape == x.shape and all(getattr(x, name) == value for name, value in changes.items()):
            return x
        y = replace(x, shape=shape, **changes)
        return self.prepare(graph.Reshape(**self.fields(y, x, op="Reshape")))

    def stored(self, x: Value, axes: Sequence[int] | None = None) -> Tensor:
        """The value with its axes in that order, or else in the model's."""
        tensor = x.tensor
        if x.places is not None:
            places = self.tensor(x.places.shape, dtype=DType.INT64, data=x.places.astype(np.int64))
            fields = self.fields(self.tensor(tensor.shape, tensor), tensor, places, op="Gather")
            tensor = self.prepare(graph.Gather(axis=1, **fields))
        order = [x.axes.index(axis) for axis in (range(len(x.axes)) if axes is None else axes)]
        if only_reshapes(tensor.shape, order):
            return self.relabel(tensor, [tensor.shape[n] for n in order])
        return self.transposed(tensor, order)

    def following(self, *ops: str) -> "OnnxNode | None":
        """The node that alone reads this one's result, if it is one of ``ops``."""
        readers = [r for r in self.scope.readers.get(self.result, []) if r.op_type != "Shape"]
        if not readers or self.result in self.scope.outputs or readers[0].op_type not in ops:
            return None
        return OnnxNode(self.scope, readers[0]) if len(set(map(demand, readers))) == 1 else None

    def target(self, position: int | None) -> tuple[Quantisation, tuple[int, int]]:
        """The output's quantisation and clamp: at ``position``, or else from the nodes ahead."""
        if position is not None:
            fields = self.quantisation(position)
            return fields, fields["dtype"].limits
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
        ).clip(*fields["dtype"].limits)
        return fields, (int(low), int(high))

    def limits(self) -> tuple[float, float]:
        """Those of a Relu or a Clip."""
        if self.op == "Relu":
            return 0, math.inf
        low, high = self.attribute("min", -math.inf), self.attribute("max", math.inf)
        return self.number(1, low), self.number(2, high)
