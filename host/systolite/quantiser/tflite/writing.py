"""Writes a net as a ``.tflite`` file."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated
from numpy.typing import NDArray

from ...importers.tflite.file import ModelFile, metadata
from .net import NOTHING, Net, Op, Value

schema: Any = schema_py_generated
"""Its own annotations allow neither arrays nor the bytes that it reads names as."""
_ALIGNMENT = 16


class Header(NamedTuple):
    """What a file says of itself, beside its graph."""

    metadata: Mapping[str, bytes]
    signature: str = "serving_default"
    names: Sequence[str] = ()
    """What the signature calls each input, and then each output."""

    @classmethod
    def of(cls, file: ModelFile) -> "Header":
        entries = metadata(bytes(file.data), file.name)
        model = schema.Model.GetRootAs(file.data)
        for number in range(model.SignatureDefsLength()):
            found = schema.SignatureDefT.InitFromObj(model.SignatureDefs(number))
            if found.subgraphIndex == file.subgraph:
                names = [*_names(found.inputs, file.inputs), *_names(found.outputs, file.outputs)]
                return cls(entries, file.signature, names)
        return cls(entries)


def _names(entries: Sequence[Any] | None, numbers: NDArray) -> list[str]:
    names = {each.tensorIndex: each.name.decode() for each in entries or ()}
    return [names.get(number, f"tensor_{number}") for number in numbers]


class _Buffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        """The runtimes read constants where they lie in the file, so those must be aligned."""
        builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def as_bytes(net: Net, header: Header | None = None) -> bytes:
    writer = _Writer()
    writer.subgraph(net)
    model, graph = writer.model, writer.model.subgraphs[0]
    if header:
        model.metadata = [
            schema.MetadataT(name=name, buffer=writer.buffer(np.frombuffer(data, np.uint8)))
            for name, data in header.metadata.items()
        ]
        names = header.names or [each.name for each in (*net.inputs, *net.outputs)]
        ends = list(map(schema.TensorMapT, names, [*graph.inputs, *graph.outputs]))
        inputs, outputs = ends[: len(net.inputs)], ends[len(net.inputs) :]
        model.signatureDefs = [schema.SignatureDefT(inputs, outputs, header.signature)]
    builder = flatbuffers.Builder(sum(len(each.data) for each in model.buffers[1:]) + 4096)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _Writer:
    def __init__(self) -> None:
        # Buffer 0 is empty, and serves every tensor that is not a constant.
        self.model = schema.ModelT(3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self._kinds: list[str] = []

    def subgraph(self, net: Net) -> int:
        operands = (value for op in net.ops for value in (*op.inputs, *op.outputs))
        used = dict.fromkeys([*net.inputs, *operands, *net.outputs])
        values = [value for value in used if value is not NOTHING]
        numbers = {value: number for number, value in enumerate(values)} | {NOTHING: -1}
        tensors = [self._tensor(value, is_input=value in net.inputs) for value in values]
        ends = ([numbers[value] for value in end] for end in (net.inputs, net.outputs))
        self.model.subgraphs.append(graph := schema.SubGraphT(tensors, *ends))
        graph.operators = [self._operator(op, numbers) for op in net.ops]
        return self.model.subgraphs.index(graph)

    def buffer(self, data: NDArray) -> int:
        self.model.buffers.append(_Buffer(data=np.ravel(data).view(np.uint8)))
        return len(self.model.buffers) - 1

    def _tensor(self, value: Value, *, is_input: bool) -> schema_py_generated.TensorT:
        tensor = schema.TensorT(name=value.name, shape=value.shape, isVariable=value.is_variable)
        tensor.type = getattr(schema.TensorType, value.dtype.upper())
        if value.data is not None and value.size and not is_input:
            tensor.buffer = self.buffer(value.data)
        if len(value.scales):
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.array(value.scales, np.float32),
                zeroPoint=np.full(len(value.scales), value.zero_point, np.int64),
                quantizedDimension=value.axis,
            )
        return tensor

    def _operator(self, op: Op, numbers: Mapping[Value, int]) -> schema_py_generated.OperatorT:
        operands = ([numbers[value] for value in end] for end in (op.inputs, op.outputs))
        operator, options = schema.OperatorT(self._code(op.kind), *operands), op.options
        if op.called:
            options = schema.CallOnceOptionsT(self.subgraph(op.called))
        if isinstance(options, bytes):
            operator.customOptions = np.frombuffer(options, np.uint8)
        elif options:
            table = type(options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = options
        return operator

    def _code(self, kind: str) -> int:
        if kind not in self._kinds:
            number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
            # The first field for the number is one byte wide, and readers still look at it.
            code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
            code.customCode = kind if number == schema.BuiltinOperator.CUSTOM else None
            code.version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT lacks its first version.
            self._kinds.append(kind)
            self.model.operatorCodes.append(code)
        return self._kinds.index(kind)
