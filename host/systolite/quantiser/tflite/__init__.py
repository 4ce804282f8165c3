"""Quantises a ``.tflite`` model with ai-edge-quantizer."""

import importlib
import itertools
from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np

from ...importers import Model, expectations, require_extra
from ...importers.tflite.file import unpack
from ...ir.expected import PixelScaling
from ...references import quietly
from ...runtime.backends import Progress
from ..quality import Judge
from ..search import Choice, Samples
from .faint_channels import repair_biases

_MOST_FED_BYTES = 1 << 26
"""ai-edge-quantizer holds all the samples of a call in memory."""


class FloatModel:
    def __init__(self, model: Model, scaling: PixelScaling | None = None) -> None:
        self._model, self._scaling = model, scaling

    def reference(self) -> tuple[bytes, list[int]]:
        return self._model.data, unpack(self._model.data, self._model.name).outputs.tolist()

    def on_trial(self) -> bytes:
        random = np.random.default_rng(0)
        sample = [
            random.random(self._model.shapes[x.name]).astype(x.dtype) for x in self._model.inputs
        ]
        return convert(self._model.data, [sample], None)

    def calibrated(self, samples: Samples, progress: Progress, *, wide: bool) -> "Calibrated":
        return Calibrated(convert(self._model.data, samples, self._scaling))


class Calibrated:
    choices: Sequence[Choice] = ()

    def __init__(self, data: bytes) -> None:
        self._data = data

    def written(self, wide: Set[Choice]) -> bytes:
        return self._data

    def outputs(self, written: bytes) -> list[int]:
        return unpack(written, "the model").outputs.tolist()

    def losses(self, samples: Samples, judge: Judge, progress: Progress) -> dict[Choice, float]:
        return {}


@quietly()
def convert(data: bytes, given: Samples, scaling: PixelScaling | None) -> bytes:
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
    ranges, at_once = None, max(_MOST_FED_BYTES // sum(x.nbytes for x in given[0]), 1)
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
    return bytes(files.convert_object_to_bytearray(model))
