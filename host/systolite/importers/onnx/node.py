"""One node of an ONNX graph, and what the nodes before it have made."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.graph import LARGEST_TENSOR_MIB, Layer
from systolite.ir.tensors import DType, Tensor
from systolite.names import LONGEST_NAME, printable, quoted

from .. import sums
from ..node import Emitted, Format, Node, Options, TensorFields
from ..recipes import only_reshapes
from ..registry import Registry
from ..unsigned import held_as
from .floats.expressions import Constant, Expression, Leaf, Rowwise, number
from .values import Target, Value

QUANTISE = (
    "Quantise the float model that it came from: "
    "systolite quantize FLOAT_MODEL --samples inputs.npy -o model_int8.onnx"
)
CHANGE = "Change that in the model, and export it again."

Operand = Expression | Value | NDArray
"""Computed floats and truth values are expressions, and the model's own integers are values."""

READERS: "Registry[OnnxNode, Operand | list[Operand]]" = Registry()
"""A reader returns what the operator's outputs are."""
reads = READERS.reads


@dataclass(kw_only=True)
class Scope(Emitted):
    """Layers may be emitted on trial, as only those that an output needs are kept."""

    name: str
    wide: set[str] = field(default_factory=set)
    """The results of the nodes whose integers may need 64 bits."""
    overflowing: set[str] = field(default_factory=set)
    """Dequantised values whose furthest code is infinite in float32, though not here."""
    known: dict[str, Operand] = field(default_factory=dict)
    sources: dict[Tensor, graph.Source] = field(default_factory=dict)
    makers: "dict[Expression, OnnxNode]" = field(default_factory=dict)
    """The node that an expression's layers are named after."""
    maxima: dict[Expression, Rowwise] = field(default_factory=dict)
    """For the largest values of some rows, which rows those are."""
    rounded: dict[tuple[Expression, Target], Value] = field(default_factory=dict)
    in_integers: dict[Expression, Leaf] = field(default_factory=dict)
    in_floats: dict[Expression, Value] = field(default_factory=dict)
    transposed: dict[tuple[Tensor, tuple[int, ...]], Tensor] = field(default_factory=dict)
    """These four hold what has been computed, so that nothing is twice."""

    def name_after(self, node: "OnnxNode", x: Expression) -> None:
        """Gives a node all the parts of its result that no earlier one made."""
        waiting = [x]
        while waiting:
            if (part := waiting.pop()) not in self.makers:
                self.makers[part] = node
                waiting += part.parts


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
        self.result = next(filter(None, proto.output), "")
        name = printable((proto.name or self.result)[:LONGEST_NAME])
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
        self.is_disputed = False
        """onnxruntime departs from the specification on this node, or overflows."""

    @property
    def is_wide(self) -> bool:
        return self.result in self.scope.wide

    def maker(self, x: Expression) -> "OnnxNode":
        return self.scope.makers.get(x, self)

    def steps(self, layer: Layer) -> Iterable[Layer]:
        return sums.saturating(replace(layer, disputed=True) if self.is_disputed else layer)

    def attribute(self, name: str, default: object = None, *, among: Sequence[object] = ()) -> Any:
        value = self.options[name] if name in self.options else default
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if among and value not in among:
            self.refuse(
                f"has {name} {value!r}, which is not supported", f"Use one of {list(among)}."
            )
        return value

    def operand(self, position: int) -> Operand:
        """A constant is an expression if it is of floats."""
        if (key := self.key(position, f"input {position}")) not in self.scope.known:
            self.refuse(f"lacks its input {position}")
        x = self.scope.known[key]
        self.is_disputed |= key in self.scope.overflowing
        return Constant(x) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x

    def constant(self, position: int, default: ArrayLike | None = None) -> NDArray:
        if default is not None and not self.has_operand(position):
            return np.asarray(default)
        if isinstance(x := self.operand(position), Constant):
            return x.values if x.scales is None else x.reals.astype(np.float32)
        if not isinstance(x, np.ndarray):
            self.refuse(f"needs its input {position} to be a constant")
        return x

    def integers(self, position: int) -> list[int] | None:
        return self.constant(position).ravel().tolist() if self.has_operand(position) else None

    def is_plain(self, position: int) -> bool:
        """Whether the model has integers there, and not floats or truth values."""
        x = self.operand(position)
        return isinstance(x, Value) or (isinstance(x, np.ndarray) and x.dtype.kind in "iu")

    def real(self, position: int, default: float | None = None) -> Expression:
        """Any operand as the numbers that the model has."""
        if default is not None and not self.has_operand(position):
            return Constant(np.array(default))
        x = self.operand(position)
        if isinstance(x, Value) and self.is_wide:
            y = self.tensor(x.tensor.shape, dtype=DType.FLOAT32)
            return Leaf(replace(x, tensor=self.prepare(graph.Cast(**self.fields(y, x.tensor)))))
        if isinstance(x, Value):
            zero_point = x.tensor.dtype.limits[0] if x.tensor.unsigned else 0
            return Leaf(replace(x, tensor=self.relabel(x.tensor, scale=1, zero_point=zero_point)))
        return x if isinstance(x, Expression) else Constant(x)

    def plain(self, position: int) -> Value:
        """An operand of integers as a tensor."""
        if isinstance(x := self.operand(position), Expression):
            self.refuse(f"needs its input {position} to be of integers")
        return x if isinstance(x, Value) else self.holding(x)

    def holding(self, values: NDArray, **fields: Unpack[TensorFields]) -> Value:
        """A constant tensor, from values in the model's own type."""
        if values.dtype.name not in list(DType):
            self.refuse(f"works on {values.dtype}, which is not supported")
        kind = held_as(DType(values.dtype.name))
        held = (values.astype(np.int32) + kind["zero_point"]) if kind["unsigned"] else values
        held = np.array(held, kind["dtype"], order="C")
        return Value.plain(replace(self.tensor(values.shape, **kind, data=held), **fields))

    def number(self, position: int, default: float) -> float:
        if (value := number(self.real(position, default))) is None:
            self.refuse(f"needs its input {position} to be one constant")
        return value

    def target(self, dtype: DType, scale: float, zero_point: int) -> Target:
        """From the model's own type and zero point."""
        if not 0 < scale < math.inf:
            self.refuse("has a scale that is not a positive finite number")
        kind = held_as(dtype)
        return Target(
            dtype=kind["dtype"],
            scale=scale,
            zero_point=zero_point + kind["zero_point"],
            unsigned=kind["unsigned"],
            clamp=kind["dtype"].limits,
        )

    def relabel(
        self, x: Tensor, shape: Sequence[int] | None = None, **changes: Unpack[TensorFields]
    ) -> Tensor:
        """The same bytes with another shape or scale."""
        shape = x.shape if shape is None else tuple(shape)
        if shape == x.shape and all(getattr(x, name) == value for name, value in changes.items()):
            return x
        y = replace(x, shape=shape, **changes)
        return self.prepare(graph.Reshape(**self.fields(y, x, op="Reshape")))

    def unflattened(self, x: Value) -> Value:
        """Stored in some order of its own axes."""
        if x.image is None:
            return x
        image = Value(self.relabel(x.tensor, x.image.tensor.shape), x.image.axes)
        return Value.plain(self.relabel(self.stored(image), x.shape))

    def stored(self, x: Value, axes: Sequence[int] | None = None) -> Tensor:
        """The value with its axes in that order, or else in the model's.

        If there are more of them, it gains leading axes of length 1, as when it broadcasts.
        """
        x = self.unflattened(x)
        axes = range(len(x.axes)) if axes is None else axes
        missing = len(axes) - len(x.axes)
        order = tuple(x.axes.index(axis - missing) for axis in axes if axis >= missing)
        shape = [x.shape[axis - missing] if axis >= missing else 1 for axis in axes]
        if only_reshapes(x.tensor.shape, order):
            return self.relabel(x.tensor, shape)
        if (x.tensor, order) not in self.scope.transposed:
            self.scope.transposed[x.tensor, order] = self.transposed(x.tensor, order)
        return self.relabel(self.scope.transposed[x.tensor, order], shape)

    def aligned(self, values: Sequence[Value]) -> tuple[list[Tensor], tuple[int, ...]]:
        """The values with equal ranks, all stored in the order of the largest, and that order."""
        axes = order_for(values, max(len(x.axes) for x in values))
        return [self.stored(x, axes) for x in values], axes

    def formula(self, term: Term, y: Tensor) -> Tensor:
        """Emits the layer that makes ``y``. A term with fewer values is broadcast to it."""
        if math.prod(term.shape) < y.size:
            term = term + Term.constant(np.broadcast_to(0, y.shape))
        return self.prepare(graph.Formula.of(term, **self.fields(y)))


def order_for(values: Sequence[Value], rank: int) -> tuple[int, ...]:
    """The order of so many axes in which the largest of the values that are computed is stored."""
    largest = max(values, key=lambda x: (not x.tensor.is_constant, x.tensor.size), default=None)
    axes = largest.axes if largest else ()
    missing = rank - len(axes)
    return (*range(missing), *(axis + missing for axis in axes))
