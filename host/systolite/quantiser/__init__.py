"""Quantises a float model with its own ecosystem's tool, and measures what that cost."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..api import run
from ..data.samples import Samples, Source, read_samples, rereadable
from ..files import check_outputs, replacing
from ..importers import Model
from ..ir.expected import PixelScaling
from ..ir.shapes import Shapes
from ..ir.tensors import DType
from ..references import open_reference, quietly
from ..runtime.backends import Progress, silent
from ..runtime.program import TensorInfo
from ..workload import model_only
from . import onnx, tflite

MOST_COMPARED = 100
"""Samples on which the two models' outputs are compared."""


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
    shape: Shapes | None = None,
    scaling: PixelScaling | None = None,
    progress: Progress = silent,
) -> list[Drift]:
    """Writes an int8 model, calibrated on ``samples``. The drift is measured on the numpy model.

    Pictures need ``scaling``, unless the float model records one. The new file records it too.
    Open axes other than the batch are fixed in it, by ``shape`` or else by the samples.
    """
    source = model_only(model, shape, inputs := rereadable(samples))
    given = _samples(source, inputs, scaling)
    check_outputs([Path(output)], [model, *source.files, *given.files])
    some, name = given.first(MOST_COMPARED), source.name

    with replacing(Path(output)) as file, tempfile.TemporaryDirectory() as folder:
        progress(f"Calibrating on {len(given):,} samples")
        made = Path(folder) / Path(output).name
        with _converting(name):
            _tool(source).convert(source.data, given, scaling or source.recorded.scaling, made)
            reference = open_reference(source.data, _tool(source).outputs(source), micro=False)
            assert reference, "its runtime does not take the float model"
            exact = [np.stack(each) for each in zip(*map(reference.step, some), strict=True)]
        try:
            result = run(made, some, config="16x16", backend="model", progress=progress)
        except SystoliteError as error:
            raise SystoliteError(str(error).replace(str(made), f"once quantised, {name}")) from None
        file.write(made.read_bytes())
    return [_drift(*pair) for pair in zip(exact, result.real_outputs(), strict=True)]


def on_trial(model: Model, progress: Progress = silent) -> Model:
    """The float model quantised on a random sample: its layers are right, but not their scales."""
    given = _samples(model, None, None)
    progress("Quantising on a random sample")
    with tempfile.TemporaryDirectory() as folder, _converting(model.name):
        _tool(model).convert(model.data, given, None, made := Path(folder) / "model")
        return Model(made.read_bytes(), f"once quantised, {model.name}")


def _tool(model: Model) -> ModuleType:
    return onnx if model.onnx else tflite


def _samples(model: Model, source: Source | None, scaling: PixelScaling | None) -> Samples:
    """Refuses a model that cannot be quantised, before the samples are read."""
    _tool(model).require_tools()
    if not model.is_float:
        raise SystoliteError(
            f"{model.name} is already quantised. Give the float32 model that it came from."
        )
    inputs = []
    for name, dtype, *_ in model.inputs:
        shape = model.shapes[name]
        if dtype not in list(DType) or min(shape, default=1) < 1:
            raise SystoliteError(
                f"{model.name}: input {name!r} is {dtype} of shape {shape}.\n"
                "Export the model with inputs of float32 or integers, none of them empty."
            )
        inputs.append(
            TensorInfo(name=name, shape=shape, dtype=DType(dtype), scale=1, zero_point=0, address=0)
        )
    return read_samples(source, inputs, [model.recorded] * len(inputs), scaling=scaling)


@contextmanager
def _converting(name: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except SystoliteError:
        raise
    except Exception as error:  # The quantisers raise whatever they like.
        raise SystoliteError(f"{name} could not be quantised: {str(error)[:500]}") from None


def _drift(exact: NDArray, quantised: NDArray) -> Drift:
    exact, quantised = (array.reshape(len(array), -1).astype(float) for array in (exact, quantised))
    return Drift(
        samples=len(exact),
        largest=float(np.abs(quantised - exact).max()),
        rms=float(np.sqrt(np.mean((quantised - exact) ** 2))),
        float_rms=float(np.sqrt(np.mean(exact**2))),
        same_top=int((exact.argmax(axis=1) == quantised.argmax(axis=1)).sum()),
    )
