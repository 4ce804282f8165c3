"""Readers that turn a model's file into a graph."""

import dataclasses
import importlib.util

from systolite_hdl.errors import SystoliteError

from ..ir.expected import Expected
from ..ir.graph import Graph
from .expectations import expected_inputs, recorded_in_onnx, recorded_in_tflite
from .tflite import read_tflite


def is_onnx(data: bytes) -> bool:
    """An ONNX file has no mark, but starts with its IR version: protobuf field 1."""
    return data[:1] == b"\x08" and data[4:8] != b"TFL3"


def require_extra(extra: str, job: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise SystoliteError(f'{job} needs an extra. From a clone, run: pip install ".[{extra}]"')


def read_model(data: bytes, name: str) -> Graph:
    graph = _read(data, name)
    expected = expected_inputs(graph, recorded(data, name))
    return dataclasses.replace(graph, expected=expected)


def recorded(data: bytes, name: str) -> Expected:
    """What a model's file records about the pictures that it takes."""
    return recorded_in_onnx(data, name) if is_onnx(data) else recorded_in_tflite(data, name)


def _read(data: bytes, name: str) -> Graph:
    if not is_onnx(data) and not (name.lower().endswith(".onnx") and data[4:8] != b"TFL3"):
        return read_tflite(data, name)
    require_extra("onnx", "reading ONNX", "onnx")
    from .onnx import read_onnx

    return read_onnx(data, name)
