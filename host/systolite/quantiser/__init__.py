"""Quantises a float model with its own ecosystem's tool, and measures what that cost."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..api import run
from ..data.samples import Source, read_samples
from ..files import check_outputs, read_file, replacing
from ..importers import is_onnx, recorded
from ..ir.expected import PixelScaling
from ..references import open_reference, quietly
from ..runtime.backends import Progress, silent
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
    scaling: PixelScaling | None = None,
    progress: Progress = silent,
) -> list[Drift]:
    """Writes an int8 model, calibrated on ``samples``. The drift is measured on the numpy model.

    Pictures need ``scaling``, unless the float model records one. The new file records it too.
    """
    data, name = read_file(Path(model)), str(model)
    tool = onnx if is_onnx(data) else tflite
    inputs, outputs = tool.ends(data, name)
    expected = recorded(data, name)
    given = read_samples(samples, inputs, [expected] * len(inputs), scaling=scaling)
    check_outputs([Path(output)], [model, *given.files])
    some = given.first(MOST_COMPARED)

    with replacing(Path(output)) as file, tempfile.TemporaryDirectory() as folder:
        progress(f"Calibrating on {len(given):,} samples")
        made = Path(folder) / Path(output).name
        try:
            with quietly():
                tool.convert(data, given, scaling or expected.scaling, made)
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
