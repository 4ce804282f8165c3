"""Quantises a float model with its own ecosystem's tool, and measures what that cost."""

import importlib
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..api import run
from ..data.samples import Samples, Source, read_samples
from ..files import check_outputs, read_file, replacing
from ..importers import expectations, is_onnx, recorded, require_extra
from ..importers.tflite.file import unpack
from ..ir.expected import PixelScaling
from ..references import open_reference, quietly
from ..runtime.backends import Progress, silent
from ..runtime.program import TensorInfo
from .faint_channels import repair_biases

MOST_COMPARED = 100
"""Samples on which the two models' outputs are compared."""
_MOST_FED_BYTES = 1 << 26
"""ai-edge-quantizer holds all the samples of a call in memory."""


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How far one output moved from the float model's."""

    samples: int
    largest: float
    rms: float
    float_rms: float
    """The size of the float model's own output."""
    same_top: int
    """Samples whose largest value is in the same place."""


def quantize(
    model: str | Path,
    samples: Source,
    output: str | Path,
    *,
    scaling: PixelScaling | None = None,
    progress: Progress = silent,
) -> list[Drift]:
    """Writes an int8 model, calibrated on ``samples``. The drift is measured on the numpy model.

    Pictures need ``scaling``, unless the float model records one. The new file records it too.
    """
    data, name = read_file(Path(model)), str(model)
    describe, convert = (
        (_onnx_ends, _onnx_quantize) if is_onnx(data) else (_tflite_ends, _tflite_quantize)
    )
    inputs, outputs = describe(data, name)
    expected = recorded(data, name)
    given = read_samples(samples, inputs, [expected] * len(inputs), scaling=scaling)
    check_outputs([Path(output)], [model, *given.files])
    some = given.first(MOST_COMPARED)

    with replacing(Path(output)) as file, tempfile.TemporaryDirectory() as folder:
        progress(f"Calibrating on {len(given):,} samples")
        made = Path(folder) / Path(output).name
        try:
            with quietly():
                convert(data, given, scaling or expected.scaling, made)
                reference = open_reference(data, outputs, micro=False)
                assert reference, "its runtime does not take the float model"
                exact = [np.stack(each) for each in zip(*map(reference.step, some), strict=True)]
        except SystoliteError:
            raise
        except Exception as error:  # The quantisers raise whatever they like.
            raise SystoliteError(f"{name} could not be quantised: {str(error)[:500]}") from None
        try:
            result = run(made, some, config="16x16", backend="model", progress=progress)
        except SystoliteError as error:
            raise SystoliteError(str(error).replace(str(made), f"once quantised, {name}")) from None
        file.write(made.read_bytes())
    return [_drift(*pair) for pair in zip(exact, result.real_outputs(), strict=True)]


def _drift(exact: NDArray, quantised: NDArray) -> Drift:
    exact, quantised = (array.reshape(len(array), -1).astype(float) for array in (exact, quantised))
    return Drift(
        samples=len(exact),
        largest=float(np.abs(quantised - exact).max()),
        rms=float(np.sqrt(np.mean((quantised - exact) ** 2))),
        float_rms=float(np.sqrt(np.mean(exact**2))),
        same_top=int((exact.argmax(axis=1) == quantised.argmax(axis=1)).sum()),
    )


def _float_input(model: str, name: str, shape: Sequence[int], is_float: bool) -> TensorInfo:
    if not is_float or min(shape, default=0) < 1:
        raise SystoliteError(
            f"{model}: input {name!r} must be float32, with a fixed shape but for the batch."
        )
    return TensorInfo(
        name=name, shape=tuple(shape), dtype="float32", scale=1, zero_point=0, address=0
    )


def _tflite_ends(data: bytes, name: str) -> tuple[list[TensorInfo], list]:
    file = unpack(data, name)
    require_extra("quantize", "quantising a .tflite file", "ai_edge_quantizer")
    tensors = [file.tensors[number] for number in file.inputs]
    if any(tensor.dtype in ("int8", "uint8", "float16") for tensor in file.tensors):
        raise SystoliteError(
            f"{name} is already quantised. Give the float32 model that it came from."
        )
    inputs = [_float_input(name, t.name, t.shape.tolist(), t.dtype == "float32") for t in tensors]
    return inputs, file.outputs.tolist()


def _tflite_quantize(data: bytes, given: Samples, scaling: PixelScaling | None, made: Path) -> None:
    schema = importlib.import_module("ai_edge_litert.schema_py_generated")
    files = importlib.import_module("ai_edge_litert.tools.flatbuffer_utils")
    model = files.read_model_from_bytearray(bytearray(data))

    def named(numbers: Sequence[int], prefix: str) -> list:
        return [
            schema.TensorMapT(name=f"{prefix}_{n}", tensorIndex=int(k))
            for n, k in enumerate(numbers)
        ]

    # The quantiser needs a signature, which older files lack.
    subgraph = unpack(data, "the model").subgraph
    graph = model.subgraphs[subgraph]
    if not model.signatureDefs:
        ends = {"inputs": named(graph.inputs, "input"), "outputs": named(graph.outputs, "output")}
        model.signatureDefs = [schema.SignatureDefT(signatureKey=b"serving_default", **ends)]
        model = files.convert_bytearray_to_object(files.convert_object_to_bytearray(model))
    signature = next(each for each in model.signatureDefs if each.subgraphIndex == subgraph)
    keys = {each.tensorIndex: each.name.decode() for each in signature.inputs}
    feed = (dict(zip(map(keys.get, graph.inputs), sample, strict=True)) for sample in given)

    recipe = importlib.import_module("ai_edge_quantizer.recipe").static_wi8_ai8()
    quantiser = importlib.import_module("ai_edge_quantizer.quantizer").Quantizer(
        bytes(files.convert_object_to_bytearray(model)), recipe
    )
    ranges, at_once = None, max(_MOST_FED_BYTES // sum(s.tensor.nbytes for s in given.stacks), 1)
    while some := list(itertools.islice(feed, at_once)):
        ranges = quantiser.calibrate({signature.signatureKey.decode(): some}, ranges)
    # The quantiser puts large weights after the flatbuffer, where tflite-micro does not look.
    # Reading the file brings them inside.
    model = files.read_model_from_bytearray(bytearray(quantiser.quantize(ranges).quantized_model))
    repair_biases(model, files.read_model_from_bytearray(bytearray(data)), subgraph)
    if scaling:
        key, text = expectations.KEY.encode(), expectations.as_text(scaling).encode()
        model.metadata = [each for each in model.metadata or () if each.name != key]
        model.metadata.append(schema.MetadataT(name=key, buffer=len(model.buffers)))
        model.buffers.append(schema.BufferT(data=np.frombuffer(text, np.uint8)))
    made.write_bytes(files.convert_object_to_bytearray(model))


def _onnx_ends(data: bytes, name: str) -> tuple[list[TensorInfo], list]:
    require_extra("onnx", "quantising an ONNX file", "onnx", "onnxruntime")
    from ..importers.onnx import fixed_shape, parse

    graph = parse(data, name).graph
    if any("Linear" in node.op_type for node in graph.node):
        raise SystoliteError(
            f"{name} is already quantised. Give the float32 model that it came from."
        )
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [
        _float_input(name, given.name, fixed_shape(given), given.type.tensor_type.elem_type == 1)
        for given in graph.input
        if given.name not in constants
    ]
    return inputs, [output.name for output in graph.output]


def _onnx_quantize(data: bytes, given: Samples, scaling: PixelScaling | None, made: Path) -> None:
    import onnx

    from ..importers.onnx.node import MOVES
    from ..importers.onnx.operators import READERS

    tools = importlib.import_module("onnxruntime.quantization")
    plain, folded = made.with_name("float.model"), made.with_name("folded.model")
    plain.write_bytes(data)
    tools.quant_pre_process(plain, folded, skip_symbolic_shape=True)  # Folds batch normalisation.
    names = [stack.tensor.name for stack in given.stacks]
    feed = (dict(zip(names, sample, strict=True)) for sample in given)
    reader = SimpleNamespace(get_next=lambda: next(feed, None))
    # Left to itself, it would keep some in float, such as HardSwish and ReduceMean.
    ops = [op for op, each in READERS.items() if each.where.startswith("core")]
    ops += MOVES
    tools.quantize_static(
        folded, made, reader, tools.QuantFormat.QDQ, op_types_to_quantize=ops, per_channel=True
    )
    model, source = map(onnx.load_model_from_string, (made.read_bytes(), data))
    properties = {each.key: each.value for each in (*source.metadata_props, *model.metadata_props)}
    if scaling:
        properties[expectations.KEY] = expectations.as_text(scaling)
    onnx.helper.set_model_props(model, properties)
    made.write_bytes(model.SerializeToString())
