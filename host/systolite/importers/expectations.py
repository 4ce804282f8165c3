"""What a model expects of its inputs: the range that it quantises, and the scaling it records.

The scaling of pixels is looked for under :data:`KEY`, where ``quantize`` writes it, and then where
each format's own standard has it: the ``NormalizationOptions`` of TensorFlow Lite's metadata, and
ONNX's ``Image.*`` properties.
"""

import dataclasses
import json
from collections.abc import Mapping

from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table
from pydantic import TypeAdapter, ValidationError

from systolite_hdl.errors import SystoliteError

from ..ir.expected import Expected, PixelScaling, limits_of
from ..ir.graph import Graph, Quantise, Rearrange, Reshape, Transpose
from ..ir.tensors import DType, Tensor
from .recipes import QUANTISED
from .tflite.file import metadata, reading

KEY = "systolite.pixel_scaling"

_ONNX_RANGES = {
    "nominalrange_0_255": PixelScaling(),
    "normalized_0_1": PixelScaling(std=(255,)),
    "normalized_1_1": PixelScaling(mean=(127.5,), std=(127.5,)),
    "nominalrange_16_235": PixelScaling(mean=(-16 * 255 / 219,), std=(255 / 219,)),
}
_NORMALIZATION_OPTIONS = 1
"""Its number in the union ``ProcessUnitOptions``."""


def as_text(scaling: PixelScaling) -> str:
    """What stands under :data:`KEY`."""
    return json.dumps(dataclasses.asdict(scaling))


def expected_inputs(graph: Graph, recorded: Expected) -> dict[Tensor, Expected]:
    """Only a model with one input takes pictures, so only there does a record count."""
    pictures = recorded if len(graph.inputs) == 1 else Expected()
    largest = {t: each.largest for t, each in graph.expected.items()}
    return {
        t: dataclasses.replace(pictures, limits=_limits(graph, t), largest=largest.get(t))
        for t in graph.inputs
    }


def _limits(graph: Graph, tensor: Tensor) -> tuple[float, float] | None:
    """A float input may be moved about before it is quantised, and quantised more than once."""
    if tensor.dtype in (*QUANTISED, DType.UINT8, DType.UINT16):
        return limits_of(tensor.dtype, tensor.scale, tensor.zero_point)
    if tensor.dtype != DType.FLOAT32:
        return None
    found = []
    for layer in (layer for layer in graph.layers if tensor in layer.inputs):
        if not isinstance(layer, Quantise | Transpose | Reshape | Rearrange):
            return None
        if (limits := _limits(graph, layer.output)) is None:
            return None
        found += limits
    return (min(found), max(found)) if found else None


def recorded_in_onnx(properties: Mapping[str, str], name: str) -> Expected:
    entries = {key.lower(): value.lower() for key, value in properties.items()}
    standard = _ONNX_RANGES.get(entries.get("image.nominalpixelrange", ""))
    return Expected(
        scaling=_from_text(entries.get(KEY), name) or standard,
        is_bgr=entries.get("image.bitmappixelformat") == "bgr8",
    )


def recorded_in_tflite(data: bytes, name: str) -> Expected:
    buffers = metadata(data, name)
    with reading(name):
        standard = _normalization(buffers.get("TFLITE_METADATA"))
    return Expected(scaling=_from_text(buffers.get(KEY), name) or standard)


def _from_text(text: str | bytes | None, name: str) -> PixelScaling | None:
    try:
        return TypeAdapter(PixelScaling).validate_json(text) if text else None
    except ValidationError:
        raise SystoliteError(
            f"{name} is damaged: its metadata {KEY} is no mean and deviation.\n"
            "Copy or quantise the model again."
        ) from None


def _normalization(buffer: bytes | None) -> PixelScaling | None:
    """From ``metadata_schema.fbs``, for which no package gives a reader on every platform."""
    if not buffer or buffer[4:8] != b"M001":
        return None
    tables = [Table(buffer, int.from_bytes(buffer[:4], "little"))]
    for field in (3, 2):  # subgraph_metadata[0].input_tensor_metadata[0]
        tables = [child for table in tables for child in _children(table, field)[:1]]
    for unit in (unit for table in tables for unit in _children(table, 4)):  # process_units
        if unit.GetSlot(_slot(0), 0, Uint8Flags) == _NORMALIZATION_OPTIONS:
            unit.Union(options := Table(buffer, 0), unit.Offset(_slot(1)))
            places = [options.Offset(_slot(field)) for field in (0, 1)]
            if all(places):
                mean, std = (options.GetVectorAsNumpy(Float32Flags, at).tolist() for at in places)
                return PixelScaling(mean=mean, std=std)
    return None


def _slot(field: int) -> int:
    return 4 + 2 * field


def _children(table: Table, field: int) -> list[Table]:
    """A field that is a vector of tables."""
    at = table.Offset(_slot(field))
    places = range(table.VectorLen(at) if at else 0)
    return [Table(table.Bytes, table.Indirect(table.Vector(at) + 4 * n)) for n in places]
