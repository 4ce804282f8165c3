"""Writes ``.tflite`` files without TensorFlow.

Describe the tensors and operators, then serialise them::

    x = Tensor(name="x", shape=(1, 4), scale=0.1)
    y = Tensor(name="y", shape=(1, 4), scale=1 / 256, zero_point=-128)
    model = write_tflite([Operator("SOFTMAX", [x], [y], {"Beta": 1.0})], inputs=[x], outputs=[y])

Nothing is checked, so that tests can write faulty models too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import ArrayLike, NDArray

_SCHEMA: Any = tflite
_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "SUM": "ReducerOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
}
"""The tables of options that are not named after their operators."""
_BUFFER_ALIGNMENT = 16


@dataclass(eq=False, kw_only=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...] = ()
    """The shape with -1 for each length that is left open, if any is."""
    dtype: str = "int8"
    scale: ArrayLike | None = None
    """One scale, one for each index along ``axis``, or none."""
    zero_point: int = 0
    axis: int = 0
    data: NDArray | None = None
    """The value, if the tensor is a constant."""
    sparse: bool = False
    variable: bool = False


@dataclass(eq=False)
class Operator:
    op: str
    """A builtin operator's name, such as ``CONV_2D``. Any other name makes a custom operator."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: "dict[str, float | str | bytes | Subgraph]" = field(default_factory=dict)
    """Fields of the schema's options table, such as ``StrideH``, or a custom operator's own."""
    options_kind: str | None = None
    """The name of that table, if it is not the usual one."""
    intermediates: Sequence[Tensor] = ()


@dataclass(eq=False)
class Subgraph:
    """What an operator such as ``WHILE`` calls. It stands in the option that has its index."""

    operators: Sequence[Operator]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


def constant(
    name: str, data: NDArray, scale: ArrayLike | None = None, *, zero_point: int = 0, axis: int = 0
) -> Tensor:
    """A tensor with the shape, type and value of ``data``, which may be of ``ml_dtypes.int4``."""
    return Tensor(
        name=name,
        shape=data.shape,
        dtype=data.dtype.name,
        scale=scale,
        zero_point=zero_point,
        axis=axis,
        data=data,
    )


def write_tflite(
    operators: Sequence[Operator], *, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> bytes:
    """The file for a model that runs ``operators`` in order."""
    builder = flatbuffers.Builder()
    graphs = [Subgraph(operators, inputs, outputs)]
    # Buffer 0 is empty, and serves every tensor that is not a constant.
    buffers = [_table(builder, "Buffer")]
    ops: list[str] = []
    # The list of graphs grows on the way.
    tables = [_subgraph(builder, graph, graphs, buffers, ops) for graph in graphs]
    model = _table(
        builder,
        "Model",
        Version=3,
        OperatorCodes=_tables(builder, [_operator_code(builder, op) for op in ops]),
        Subgraphs=_tables(builder, tables),
        Buffers=_tables(builder, buffers),
    )
    builder.Finish(model, file_identifier=b"TFL3")
    return bytes(builder.Output())


def _subgraph(
    builder: flatbuffers.Builder,
    graph: Subgraph,
    graphs: list[Subgraph],
    buffers: list[int],
    ops: list[str],
) -> int:
    """Adds the subgraphs, buffers and kinds of operator that it needs to those lists."""
    operands = (t for op in graph.operators for t in (*op.inputs, *op.outputs, *op.intermediates))
    tensors = list(dict.fromkeys(filter(None, [*graph.inputs, *operands, *graph.outputs])))
    first = len(buffers)
    constants = [tensor for tensor in tensors if tensor.data is not None]
    buffers += [_buffer(builder, tensor.data) for tensor in constants]
    ops += dict.fromkeys(operator.op for operator in graph.operators if operator.op not in ops)

    def numbers(some: Sequence[Tensor | None]) -> int:
        return _vector(builder, [tensors.index(t) if t else -1 for t in some], "<i4")

    tensor_tables = [
        _tensor(builder, tensor, first + constants.index(tensor) if tensor in constants else 0)
        for tensor in tensors
    ]
    operator_tables = [
        _table(
            builder,
            "Operator",
            OpcodeIndex=ops.index(operator.op),
            Inputs=numbers(operator.inputs),
            Outputs=numbers(operator.outputs),
            Intermediates=numbers(operator.intermediates) if operator.intermediates else 0,
            **_options(builder, operator, graphs),
        )
        for operator in graph.operators
    ]
    return _table(
        builder,
        "SubGraph",
        Tensors=_tables(builder, tensor_tables),
        Inputs=numbers(graph.inputs),
        Outputs=numbers(graph.outputs),
        Operators=_tables(builder, operator_tables),
    )


def _tensor(builder: flatbuffers.Builder, tensor: Tensor, buffer: int) -> int:
    fields = {}
    if tensor.scale is not None:
        fields["Quantization"] = _table(
            builder,
            "QuantizationParameters",
            Scale=_vector(builder, tensor.scale, "<f4"),
            ZeroPoint=_vector(builder, np.full(np.size(tensor.scale), tensor.zero_point), "<i8"),
            QuantizedDimension=tensor.axis,
        )
    if tensor.signature:
        fields["ShapeSignature"] = _vector(builder, tensor.signature, "<i4")
    if tensor.sparse:
        fields["Sparsity"] = _table(builder, "SparsityParameters")
    return _table(
        builder,
        "Tensor",
        Name=builder.CreateString(tensor.name),
        Shape=_vector(builder, tensor.shape, "<i4"),
        Type=getattr(_SCHEMA.TensorType, tensor.dtype.upper()),
        Buffer=buffer,
        IsVariable=tensor.variable,
        **fields,
    )


def _buffer(builder: flatbuffers.Builder, data: Any) -> int:
    if data.dtype.name == "int4":  # Two to a byte, the first in the low half.
        halves = np.pad(data.astype(np.int8).ravel() & 15, (0, data.size % 2))
        data = halves[::2] | halves[1::2] << 4
    raw = data.astype(data.dtype.newbyteorder("<")).tobytes()
    builder.Prep(_BUFFER_ALIGNMENT, len(raw))
    return _table(builder, "Buffer", Data=builder.CreateByteVector(raw))


def _options(
    builder: flatbuffers.Builder, operator: Operator, graphs: list[Subgraph]
) -> dict[str, int]:
    if not operator.options:
        return {}
    if not hasattr(_SCHEMA.BuiltinOperator, operator.op):
        return {"CustomOptions": builder.CreateByteVector(flexbuffers.Dumps(operator.options))}
    fields: dict[str, float] = {}
    for name, value in operator.options.items():
        if isinstance(value, Subgraph):
            graphs.append(value)
            value = len(graphs) - 1
        fields[name] = builder.CreateString(value) if isinstance(value, str | bytes) else value
    usual = f"{operator.op.title().replace('_', '')}Options"
    kind = operator.options_kind or _OPTIONS.get(operator.op, usual)
    union = "BuiltinOptions" if hasattr(_SCHEMA.BuiltinOptions, kind) else "BuiltinOptions2"
    return {
        f"{union}Type": getattr(getattr(_SCHEMA, union), kind),
        union: _table(builder, kind, **fields),
    }


def _operator_code(builder: flatbuffers.Builder, op: str) -> int:
    code = getattr(_SCHEMA.BuiltinOperator, op, _SCHEMA.BuiltinOperator.CUSTOM)
    fields = {"Version": 2} if op == "BROADCAST_TO" else {}  # LiteRT lacks its first version.
    if code == _SCHEMA.BuiltinOperator.CUSTOM:
        fields["CustomCode"] = builder.CreateString(op)
    # The schema's first field for the code is one byte wide, and readers still look at it.
    return _table(
        builder, "OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=min(code, 127), **fields
    )


def _table(builder: flatbuffers.Builder, kind: str, **fields: float) -> int:
    """Writes one table through the schema's generated functions, and returns its offset."""
    getattr(_SCHEMA, f"{kind}Start")(builder)
    for name, value in fields.items():
        getattr(_SCHEMA, f"{kind}Add{name}")(builder, value)
    return getattr(_SCHEMA, f"{kind}End")(builder)


def _tables(builder: flatbuffers.Builder, offsets: Sequence[int]) -> int:
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _vector(builder: flatbuffers.Builder, values: ArrayLike, dtype: str) -> int:
    return builder.CreateNumpyVector(np.asarray(values, dtype).ravel())
