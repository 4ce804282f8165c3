"""A ``.tflite`` model as objects that can be changed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.errors import SystoliteError

from ...importers.tflite.file import FileOperator, FileTensor, ModelFile, unpack
from ...importers.tflite.normalise import normalised


@dataclass(eq=False, kw_only=True)
class Value:
    """A tensor. Code ``q`` stands for ``scale * (q - zero_point)``, if it has scales."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    data: NDArray | None = None
    scales: Sequence[float] = ()
    """One, or one for each place along ``axis``."""
    zero_point: int = 0
    axis: int = 0
    is_variable: bool = False

    @classmethod
    def constant(cls, name: str, values: ArrayLike, dtype: str = "float32") -> "Value":
        data = np.asarray(values, dtype)
        return cls(name=name, shape=data.shape, dtype=dtype, data=data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    def like(self, suffix: str, shape: Sequence[int] | None = None) -> "Value":
        """A new float tensor that is named after it."""
        return Value(name=f"{self.name}/{suffix}", shape=self.shape if shape is None else (*shape,))


NOTHING = Value(name="", shape=(), dtype="int32")
"""Stands for an optional input that is left out."""


@dataclass(eq=False)
class Op:
    kind: str
    inputs: list[Value]
    outputs: list[Value]
    options: object = None
    """One of the schema's tables of options, or a custom operator's bytes."""
    called: "Net | None" = None
    """What a ``CALL_ONCE`` runs."""

    @property
    def y(self) -> Value:
        return self.outputs[0]

    @property
    def floats(self) -> list[Value]:
        return [x for x in self.inputs if x.is_float]

    @property
    def activation(self) -> int:
        return getattr(self.options, "fusedActivationFunction", schema.ActivationFunctionType.NONE)


@dataclass(eq=False)
class Net:
    inputs: list[Value]
    outputs: list[Value]
    ops: list[Op] = field(default_factory=list)

    @classmethod
    def of(cls, written: ModelFile) -> "Net":
        """With its loops unrolled, its constants folded, and its weights in float32."""
        file = normalised(written)
        values = [*(_value(tensor, file.name) for tensor in file.tensors), NOTHING]
        net = cls(*([values[number] for number in end] for end in (file.inputs, file.outputs)))
        for each in (each for each in file.operators if not each.is_folded):
            operands = ([values[number] for number in end] for end in (each.inputs, each.outputs))
            net.ops.append(op := Op(each.op, next(operands), next(operands), _options(each)))
            if isinstance(op.options, schema.CallOnceOptionsT):
                op.called = cls.of(unpack(file.data, file.name, op.options.initSubgraphIndex))
        return net

    def readers(self) -> dict[Value, list[Op]]:
        readers = defaultdict(list)
        for op in self.ops:
            for x in dict.fromkeys(op.inputs):
                readers[x].append(op)
        return readers

    def makers(self) -> dict[Value, Op]:
        return {y: op for op in self.ops for y in op.outputs}

    def rewrite(self, rule: Callable[[Op], Iterator[Op]]) -> None:
        """Puts what the rule yields for an operator in its place, if that is anything."""
        self.ops = [new for op in self.ops for new in [*rule(op)] or [op]]

    def leading_to(self, ends: set[Value], through: Sequence[str]) -> set[Value]:
        """Those tensors, and all that go nowhere but into them, through such operators."""
        readers, found = self.readers(), set(ends)
        for x in (x for op in reversed(self.ops) for x in op.floats):
            goes_on = (op.kind in through and found.issuperset(op.outputs) for op in readers[x])
            if x not in self.outputs and all(goes_on):
                found.add(x)
        return found


def _value(tensor: FileTensor, model: str) -> Value:
    if tensor.oddity:
        raise SystoliteError(
            f"{model}: tensor {tensor.name!r} {tensor.oddity}.\n"
            "Give the float32 model that it came from."
        )
    has_scales = tensor.scales.size and tensor.dtype in ("int4", "int8", "uint8", "int16")
    dtype = "float32" if has_scales or tensor.dtype == "float16" else tensor.dtype
    shape, data = tuple(tensor.shape.tolist()), tensor.value
    if tensor.dtype == "int4" and tensor.is_constant:  # Two to a byte, the first in the low half.
        halves = np.stack([tensor.data << 4, tensor.data], axis=1).view(np.int8) >> 4
        data = halves.ravel()[: math.prod(shape)].reshape(shape)
    if data is not None and has_scales:
        along = [-1 if axis == tensor.quantised_axis else 1 for axis in range(data.ndim)]
        zeros, scales = (np.float32(x).reshape(along) for x in (tensor.zero_points, tensor.scales))
        data = (data - zeros) * scales
    return Value(
        name=tensor.name,
        shape=shape,
        dtype=dtype,
        data=data if data is None else np.asarray(data, dtype),
        is_variable=tensor.is_variable,
    )


def _options(operator: FileOperator) -> object:
    if number := getattr(schema.BuiltinOptions, operator.options_kind, 0):
        return schema.BuiltinOptionsCreator(number, Table(*operator.options_table))
    return operator.custom_options or None
