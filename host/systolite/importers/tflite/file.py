"""Unpacks a ``.tflite`` flatbuffer into plain records, without judging the model.

A flatbuffer is a web of offsets that is followed only on access, so damage can surface at any
read. All reads are in this file. Arrays are views of the file's bytes: a damaged length fails a
bounds check and allocates nothing.
"""

import functools
import inspect
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import tflite
from flatbuffers import flexbuffers
from flatbuffers.number_types import Int32Flags
from flatbuffers.table import Table
from numpy.typing import NDArray
from tflite.BuiltinOperator import BuiltinOperator
from tflite.BuiltinOptions import BuiltinOptions
from tflite.BuiltinOptions2 import BuiltinOptions2
from tflite.Model import Model
from tflite.Operator import Operator
from tflite.Tensor import Tensor
from tflite.TensorType import TensorType

from systolite.names import LONGEST_NAME, printable
from systolite_hdl.errors import SystoliteError

_Scalar = TypeVar("_Scalar", bound=np.generic)
_Record = TypeVar("_Record")

_IDENTIFIER = b"TFL3"
_SCHEMA_VERSION = 3
_NUMPY_TYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32")
_BUILTIN_CODE = 10
"""That field's place in the vtable of an ``OperatorCode``."""
_EMPTY_TABLE = (struct.pack("<HHi", 4, 4, 4), 4)
"""The bytes and position of a table with no fields, which reads as all defaults."""

DETECTION = "TFLite_Detection_PostProcess"
_KNOWN_CUSTOM = (DETECTION, "CIRCULAR_BUFFER")
"""The custom operators that come with the runtimes. They go by their names, as builtin ones do."""


def enum_names(enum: type) -> dict[int, str]:
    """The name of each value of one of the schema's enumerations."""
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_OPERATOR_NAMES = enum_names(BuiltinOperator)
_OPTIONS_NAMES = enum_names(BuiltinOptions)
_LATER_OPTIONS_NAMES = enum_names(BuiltinOptions2)
_TYPE_NAMES = enum_names(TensorType)


@dataclass(frozen=True, eq=False, kw_only=True)
class FileTensor:
    index: int
    name: str
    shape: NDArray[np.int32]
    signature: NDArray[np.int32]
    """The shape with -1 for each length that the model leaves open. It may be empty."""
    dtype: str
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    quantised_axis: int
    data: NDArray[np.uint8]
    """Empty unless the tensor is a constant."""
    is_appended: bool
    """The data lies after the flatbuffer, where some converters put large constants."""
    is_variable: bool
    oddity: str | None
    """What makes it more than a plain array with a scale, if anything."""

    @property
    def is_constant(self) -> bool:
        return self.data.size > 0

    @property
    def is_empty(self) -> bool:
        return bool((self.shape == 0).any())

    @property
    def has_stand_ins(self) -> bool:
        """Whether it has a 1 for some length, past the batch's, that the model leaves open."""
        return (-1, 1) in zip(self.signature[1:].tolist(), self.shape[1:].tolist(), strict=False)

    @property
    def quantisation(self) -> tuple[list[float], list[int]]:
        return self.scales.tolist(), self.zero_points.tolist()

    @property
    def value(self) -> NDArray | None:
        """The stored numbers, if it is a whole constant of one of numpy's types, or empty."""
        if self.dtype not in _NUMPY_TYPES or self.oddity or self.is_variable:
            return None
        shape, dtype = self.shape.tolist(), np.dtype(self.dtype).newbyteorder("<")
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != self.data.size:
            return None
        return self.data.view(dtype).reshape(shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class FileOperator:
    index: int
    op: str
    inputs: NDArray[np.int32]
    """Tensor numbers, with -1 for an optional input that is left out."""
    outputs: NDArray[np.int32]
    intermediates: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    """Tensors that only carry the scales of values inside the operator."""
    options_kind: str = "NONE"
    options_table: tuple[bytes | bytearray, int] = _EMPTY_TABLE
    custom_options: bytes = b""
    is_folded: bool = False
    """Its outputs have been made constants, so it has no work left."""
    is_inlined: bool = False
    """It comes from a subgraph, and has the index of the operator that calls that."""
    obstacle: str = ""
    """Why the subgraphs that it calls could not be put in its place."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelFile:
    """One subgraph. A file may have one for each signature, and more for control flow."""

    name: str
    subgraph: int
    signature: str
    data: bytes | bytearray = field(repr=False)
    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: NDArray[np.int32]
    outputs: NDArray[np.int32]
    has_new_shapes: bool = False
    """Some tensor's shape was worked out, and is not the one that the file records."""

    def options(self, operator: FileOperator, kind: str) -> dict[str, object]:
        """Every field of the operator's options, by its name in the schema's table ``kind``."""
        with reading(self.name):
            return _fields(kind, operator.options_table)

    def listed_option(self, operator: FileOperator, kind: str, name: str) -> list[int]:
        """A field that is a vector of integers."""
        with reading(self.name):
            options = getattr(tflite, kind)()
            options.Init(*operator.options_table)
            return _vector(getattr(options, f"{name}AsNumpy")(), np.int32).tolist()

    def custom_options(self, operator: FileOperator) -> dict[str, float]:
        """A custom operator's, which are a FlexBuffer's map. Only numbers are given."""
        if not operator.custom_options:
            return {}
        with reading(self.name):
            root = flexbuffers.GetRoot(operator.custom_options)
            entries = root.AsMap
            values = {key.AsKey: entries[key.AsKey] for key in entries.Keys}
            numbers = {
                key: each.Value for key, each in values.items() if each.IsNumeric or each.IsBool
            }
            return {key: n for key, n in numbers.items() if isinstance(n, int | float)}

    def unknown_options(self, operator: FileOperator, kind: str) -> bool:
        """Whether the operator sets a field that our schema's table ``kind`` does not have."""
        slots: list[int] = []
        getattr(tflite, f"{kind}Start")(SimpleNamespace(StartObject=slots.append))
        with reading(self.name):
            table = Table(*operator.options_table)
            return any(table.Offset(4 + 2 * slot) for slot in range(slots[0], slots[0] + 32))


def default_options(kind: str) -> dict[str, object]:
    return _fields(kind, _EMPTY_TABLE)


def _fields(kind: str, table: tuple[bytes | bytearray, int]) -> dict[str, object]:
    """The scalars and strings. Vectors are left out."""
    options = getattr(tflite, kind)()
    options.Init(*table)
    return {name: getattr(options, name)() for name in _field_names(kind)}


@functools.cache
def _field_names(kind: str) -> list[str]:
    return [
        name
        for name, getter in vars(getattr(tflite, kind)).items()
        if inspect.isfunction(getter)
        and getter.__code__.co_argcount == 1
        and not name.endswith(("AsNumpy", "Length", "IsNone"))
    ]


def unpack(data: bytes | bytearray, name: str, subgraph: int | None = None) -> ModelFile:
    """A subgraph of the file ``name``, or its default one, with every tensor number in range."""
    if not data:
        raise SystoliteError(f"{name} is empty.\nCopy or convert the model again.")
    if data[4:8] != _IDENTIFIER:
        raise SystoliteError(
            f"{name} is not a TensorFlow Lite model: its header lacks the mark TFL3.\n"
            "Give a .tflite file, as the TFLite converter writes it."
        )
    with reading(name):
        model = Model.GetRootAs(data)
        if model.Version() != _SCHEMA_VERSION:
            raise SystoliteError(
                f"{name} has schema version {model.Version()}; only {_SCHEMA_VERSION} is known.\n"
                "Convert the model again with a current TFLite converter."
            )
        subgraph, signature = _default_signature(model) if subgraph is None else (subgraph, "")
        graph = _item(model.Subgraphs, subgraph, model.SubgraphsLength())
        count, steps = graph.TensorsLength(), graph.OperatorsLength()
        return ModelFile(
            name=name,
            subgraph=subgraph,
            signature=signature,
            data=data,
            tensors=[_tensor(data, model, _item(graph.Tensors, i, count), i) for i in range(count)],
            operators=[
                _operator(model, _item(graph.Operators, i, steps), i, count) for i in range(steps)
            ],
            inputs=_numbers(graph.InputsAsNumpy(), 0, count),
            outputs=_numbers(graph.OutputsAsNumpy(), 0, count),
        )


def metadata(data: bytes, name: str) -> dict[str, bytes]:
    """The buffers that the file has by name, beside its graphs."""
    with reading(name):
        model = Model.GetRootAs(data)
        entries = filter(None, map(model.Metadata, range(model.MetadataLength())))
        return {_text(e.Name()): _buffer(data, model, e.Buffer()).tobytes() for e in entries}


def _default_signature(model: Model) -> tuple[int, str]:
    """The subgraph and the key of ``serving_default``, or else of the first subgraph with a key."""
    signatures = filter(None, map(model.SignatureDefs, range(model.SignatureDefsLength())))
    pairs = [(each.SubgraphIndex(), (each.SignatureKey() or b"").decode()) for each in signatures]
    return min(pairs, key=lambda pair: (pair[1] != "serving_default", pair), default=(0, ""))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns each way in which the flatbuffers library meets a bad offset into one message."""
    try:
        yield
    except (struct.error, LookupError, OverflowError, TypeError, ValueError) as error:
        raise SystoliteError(
            f"{name} is truncated or corrupt: it refers to data that it does not hold.\n"
            "Copy or convert the model again."
        ) from error


def _tensor(data: bytes | bytearray, model: Model, tensor: Tensor, index: int) -> FileTensor:
    quantisation = tensor.Quantization()
    oddity = None
    if tensor.Sparsity():
        oddity = "is sparse"
    elif quantisation and quantisation.DetailsType():
        oddity = "has custom or blockwise quantisation"
    return FileTensor(
        index=index,
        name=_text(tensor.Name()),
        shape=_vector(tensor.ShapeAsNumpy(), np.int32),
        signature=_vector(tensor.ShapeSignatureAsNumpy(), np.int32),
        dtype=_TYPE_NAMES.get(tensor.Type(), f"type {tensor.Type()}").lower(),
        scales=_vector(quantisation and quantisation.ScaleAsNumpy(), np.float32),
        zero_points=_vector(quantisation and quantisation.ZeroPointAsNumpy(), np.int64),
        quantised_axis=quantisation.QuantizedDimension() if quantisation else 0,
        data=_buffer(data, model, tensor.Buffer()),
        is_appended=_item(model.Buffers, tensor.Buffer(), model.BuffersLength()).Offset() > 1,
        is_variable=tensor.IsVariable(),
        oddity=oddity,
    )


def _buffer(data: bytes | bytearray, model: Model, index: int) -> NDArray[np.uint8]:
    buffer = _item(model.Buffers, index, model.BuffersLength())
    # Some converters put the bytes after the flatbuffer. Offsets 0 and 1 mean that they did not.
    if buffer.Offset() > 1:
        return np.frombuffer(data, np.uint8, count=buffer.Size(), offset=buffer.Offset())
    return _vector(buffer.DataAsNumpy(), np.uint8)


def _operator(model: Model, operator: Operator, index: int, tensor_count: int) -> FileOperator:
    code = _item(model.OperatorCodes, operator.OpcodeIndex(), model.OperatorCodesLength())
    # A file may set either field, so the larger counts. Below 127, BuiltinCode() sees only the old.
    number = max(code._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags), code.DeprecatedBuiltinCode())
    op = _OPERATOR_NAMES.get(number, f"builtin number {number}")
    if op == "CUSTOM":
        custom = _text(code.CustomCode())
        op = custom if custom in _KNOWN_CUSTOM else f'custom operator "{custom}"'
    table, kind = operator.BuiltinOptions(), _OPTIONS_NAMES.get(operator.BuiltinOptionsType())
    if later := operator.BuiltinOptions2Type():
        table, kind = operator.BuiltinOptions2(), _LATER_OPTIONS_NAMES.get(later)
    return FileOperator(
        index=index,
        op=op,
        inputs=_numbers(operator.InputsAsNumpy(), -1, tensor_count),
        outputs=_numbers(operator.OutputsAsNumpy(), 0, tensor_count),
        intermediates=_numbers(operator.IntermediatesAsNumpy(), 0, tensor_count),
        options_kind=kind or "unknown options",
        custom_options=_vector(operator.CustomOptionsAsNumpy(), np.uint8).tobytes(),
        options_table=(table.Bytes, table.Pos) if table else _EMPTY_TABLE,
    )


def _vector(vector: object, dtype: type[_Scalar]) -> NDArray[_Scalar]:
    """The generated classes return 0 for a vector that is absent."""
    return vector if isinstance(vector, np.ndarray) else np.empty(0, dtype)


def _numbers(vector: object, lowest: int, count: int) -> NDArray[np.int32]:
    numbers = _vector(vector, np.int32)
    if np.any((numbers < lowest) | (numbers >= count)):
        raise IndexError("no such tensor")
    return numbers


def _item(vector: Callable[[int], _Record | None], index: int, count: int) -> _Record:
    """The generated classes check no index."""
    if not 0 <= index < count or (record := vector(index)) is None:
        raise IndexError(f"item {index} of {count}")
    return record


def _text(raw: bytes | None) -> str:
    """A name that is safe to print."""
    return printable((raw or b"")[:LONGEST_NAME].decode(errors="replace"))
