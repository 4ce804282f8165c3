"""Readers that turn a model's file into a graph. ``tflite`` and ``onnx`` share the rest.

================  ==============================================================
``registry``      the reader of each operator, and the checks that all get
``node``          one operator: its operands and options, and the layers it emits
``recipes``       operators that are built from several layers, or from copies
``formulas``      operators that are built from the vector unit's primitives
``folding``       computes the layers that work on constants alone
``sums``          keeps every sum within the core's bits
``unsigned``      holds unsigned tensors as signed ones
``expectations``  the range and the scaling that a model expects of its inputs
================  ==============================================================
"""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from systolite_hdl.errors import SystoliteError

from ..ir.expected import Expected
from ..ir.graph import Graph
from ..ir.shapes import Input, Shape, Shapes, settle
from .expectations import expected_inputs, recorded_in_onnx, recorded_in_tflite
from .tflite import lengths, read_tflite, survey
from .tflite.file import unpack

if TYPE_CHECKING:
    from .onnx.file import OnnxFile


def is_onnx(data: bytes) -> bool:
    """An ONNX file has no mark, but starts with its IR version: protobuf field 1."""
    return data[:1] == b"\x08" and data[4:8] != b"TFL3"


def require_extra(extra: str, job: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise SystoliteError(f'{job} needs an extra. From a clone, run: pip install ".[{extra}]"')


class Model:
    """A model in either format, with a length for every axis of its inputs.

    Weights that are kept beside it are looked for in ``folder``. An open axis takes its length
    from ``shape``, or else from ``sampled``, which gives the shape of each input's array.
    """

    def __init__(
        self,
        data: bytes,
        name: str,
        *,
        folder: Path | None = None,
        shape: Shapes | None = None,
        sampled: Callable[[Sequence[Input]], Sequence[Shape | None]] = lambda _: (),
    ) -> None:
        self.name = name
        self.onnx: OnnxFile | None = None
        if is_onnx(data) or (name.lower().endswith(".onnx") and data[4:8] != b"TFL3"):
            require_extra("onnx", "reading ONNX", "onnx")
            from .onnx import file

            self.onnx = file.OnnxFile(data, name, folder)
            self.inputs = self.onnx.inputs
        else:
            self._tflite = unpack(data, name)
            self.inputs = lengths.declared_inputs(self._tflite)
        self.shapes = settle(name, self.inputs, shape, lambda: sampled(self.inputs))
        if self.onnx:
            self.onnx.fix(self.shapes)

    @property
    def files(self) -> list[Path]:
        """The other files that it was read from."""
        return self.onnx.weight_files if self.onnx else []

    @functools.cached_property
    def data(self) -> bytes:
        """As one file, with its weights and its shapes."""
        if self.onnx:
            return self.onnx.proto.SerializeToString()
        return lengths.with_shapes(self._tflite, self.shapes.values())

    @property
    def recorded(self) -> Expected:
        """What the file records about the pictures that the model takes."""
        if self.onnx:
            return recorded_in_onnx(self.onnx.properties, self.name)
        return recorded_in_tflite(self.data, self.name)

    @property
    def has_float_activations(self) -> bool:
        """Whether it is yet to be quantised. Its weights alone may be already."""
        if self.onnx:
            from .onnx.refusals import has_fixed_scales

            return not has_fixed_scales(self.onnx.net)
        return survey.has_float_activations(self._tflite)

    @functools.cached_property
    def graph(self) -> Graph:
        if self.onnx:
            from .onnx import read_onnx

            graph = read_onnx(self.onnx)
        else:
            graph = read_tflite(self.data, self.name)
        return dataclasses.replace(graph, expected=expected_inputs(graph, self.recorded))


def read_model(data: bytes, name: str) -> Graph:
    return Model(data, name).graph
