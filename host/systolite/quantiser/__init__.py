"""Quantises a float model, with 16 bits where 8 will not do, and measures what that cost.

===========  ===================================================================
``onnx``     calibrates and writes an ONNX model
``tflite``   the same for a ``.tflite``
``search``   chooses each tensor's bits
``quality``  compares the outputs with the float model's
===========  ===================================================================
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from pathlib import Path
from typing import overload

import numpy as np

from systolite_hdl.errors import SystoliteError

from ..data.samples import Samples, Source, read_samples, rereadable
from ..files import check_outputs, replacing
from ..importers import Model, require_extra
from ..ir.expected import PixelScaling
from ..ir.shapes import Shapes
from ..ir.tensors import DType
from ..references import open_on_reals
from ..runtime.backends import CoreChoice, Progress, open_backend, silent
from ..runtime.program import TensorInfo
from ..workload import compile_model, model_only
from .quality import Drift, Judge, Loss, Outputs
from .search import GOOD_IN_INT8, Calibrated, Choice, FloatModel, Sample, fewest_wide

RUINED = 0.2
"""The error beyond which a model is no success. That is a cosine of about 0.98."""
_MOST_HELD_OUT = 100
_MOST_CHECKED_MACS = 4e10
"""About those that the core's model may take over the samples that were held out."""


class Quantised(list[Drift]):
    """How far each output moved, on the samples that were held out."""

    losses: list[Loss]
    """The tensors that lose most in 8 bits come first. Empty if there was no need to look."""
    tensors: dict[int, int]
    """How many have 8 bits, and how many 16."""
    held_out: bool
    """False if there was only one sample, which then served twice."""


class QualityLost(SystoliteError):
    """The quantised model's outputs are not near the float model's."""

    def __init__(self, message: str, result: Quantised) -> None:
        super().__init__(message)
        self.result = result


def quantize(
    model: str | Path,
    samples: Source,
    output: str | Path,
    *,
    bits: int | None = None,
    shape: Shapes | None = None,
    scaling: PixelScaling | None = None,
    progress: Progress = silent,
) -> Quantised:
    """Writes a quantised model, and gives how far each output moved on the core's numpy model.

    A quarter of ``samples`` are held out to judge by, and the rest calibrate. Each tensor gets 8
    bits or 16, unless ``bits`` says which. If the outputs move too far it raises ``QualityLost``,
    and writes the model only if ``bits`` was given.

    Pictures need ``scaling``, unless the float model records one. The new file records it too.
    Open axes are fixed in it, by ``shape`` or else by the samples.
    """
    if bits not in (None, 8, 16):
        raise SystoliteError(f"bits is {bits!r}, but must be 8 or 16.")
    source = model_only(model, shape, inputs := rereadable(samples))
    floats = float_model(source, scaling or source.recorded.scaling)
    given = read_samples(
        inputs, tensors := _inputs(source), [source.recorded] * len(tensors), scaling=scaling
    )
    check_outputs([Path(output)], [model, *source.files, *given.files])
    progress("Checking the operators")
    compile_model(_on_trial(floats, source.name), CoreChoice.parse("16x16"))

    held = range(min(3, len(given) - 1), len(given), max(4, len(given) // _MOST_HELD_OUT))
    kept = [number for number in range(len(given)) if number not in held] or [0]
    held_out = _Some(given, held)
    progress(f"Calibrating on {len(kept):,} samples")
    with _converting(source.name):
        judge = Judge(_reference_outputs(*floats.reference(), held_out))
        calibrated = floats.calibrated(_Some(given, kept), progress, wide=bits == 16)
        wide, losses = _choose(calibrated, bits, held_out, judge, progress)
        data = calibrated.written(wide)
    result = Quantised(judge.drifts(_on_the_core(data, source.name, held_out, progress)))
    error = max(drift.error for drift in result)
    if error > RUINED and not losses:
        with _converting(source.name):
            losses = calibrated.losses(held_out, judge, progress)
    result.losses = _in_order(losses, wide)
    result.tensors = {8: len(calibrated.choices) - len(wide), 16: len(wide)}
    result.held_out = len(given) > 1
    if error <= RUINED or bits:
        with replacing(Path(output)) as file:
            file.write(data)
    if error > RUINED:
        raise QualityLost(_verdict(source.name, output, error, bits), result)
    return result


def on_trial(model: Model, progress: Progress = silent) -> Model:
    """The float model in int8, with made-up ranges: its layers are right, but not their scales."""
    progress("Quantising on trial")
    return _on_trial(float_model(model), model.name)


def float_model(model: Model, scaling: PixelScaling | None = None) -> FloatModel:
    """Each format's tools are an extra, and so are imported late."""
    if model.onnx:
        require_extra("onnx", "quantising an ONNX file", "onnx", "onnxruntime")
        from .onnx import FloatModel
    else:
        require_extra("quantize", "quantising a .tflite file", "ai_edge_quantizer")
        from .tflite import FloatModel
    if not model.has_float_activations:
        raise SystoliteError(
            f"{model.name} is already quantised. Give the float32 model that it came from."
        )
    _inputs(model)
    with _converting(model.name):
        return FloatModel(model, scaling)


def _on_trial(floats: FloatModel, name: str) -> Model:
    with _converting(name):
        return Model(floats.on_trial(), f"once quantised, {name}")


def _inputs(model: Model) -> list[TensorInfo]:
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
    return inputs


@dataclasses.dataclass(frozen=True)
class _Some(Sequence[Sample]):
    """Some of the samples, which are read as they are used."""

    samples: Samples
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, place: int) -> Sample: ...
    @overload
    def __getitem__(self, place: slice) -> "_Some": ...
    def __getitem__(self, place: int | slice) -> "Sample | _Some":
        if isinstance(place, slice):
            return _Some(self.samples, self.numbers[place])
        return [stack[self.numbers[place]] for stack in self.samples.stacks]


def _choose(
    model: Calibrated, bits: int | None, held_out: _Some, judge: Judge, progress: Progress
) -> tuple[Set[Choice], Mapping[Choice, float]]:
    """The tensors that get 16 bits, and each one's loss in 8 if that had to be found."""
    if bits:
        return {each for each in model.choices if bits == 16 and each.tensor != "weights"}, {}

    def error_with(wide: Set[Choice]) -> float:
        data = model.written(wide)
        error = judge.error(_reference_outputs(data, model.outputs(data), held_out))
        progress(f"With {len(wide)} of {len(model.choices)} tensors in 16 bits: {error:.1%} error")
        return error

    if error_with(set()) <= GOOD_IN_INT8:
        return set(), {}
    losses = model.losses(held_out, judge, progress)
    return fewest_wide(losses, error_with), losses


def _reference_outputs(data: bytes, wanted: Sequence[int | str], samples: _Some) -> Outputs:
    rows = map(open_on_reals(data, wanted), samples)
    return [np.stack(each) for each in zip(*rows, strict=True)]


def _on_the_core(data: bytes, name: str, samples: _Some, progress: Progress) -> Outputs:
    """The real values that the core's numpy model gives, for as many samples as is quick."""
    progress("Checking it on the core's numpy model")
    program = compile_model(Model(data, f"once quantised, {name}"), CoreChoice.parse("16x16"))
    count = max(int(_MOST_CHECKED_MACS / (1 + sum(layer.macs for layer in program.layers))), 1)
    samples = _Some(read_samples(samples.samples, program.inputs, ()), samples.numbers)
    with open_backend("model", program.config, None) as backend:
        runner, rows = backend.load(program, silent), []
        for number, sample in enumerate(some := samples[:count]):
            progress(f"Running: sample {number + 1} of {len(some)}")
            rows.append(runner.run(sample))
    return [
        (np.stack(each).astype(float) - tensor.zero_point) * tensor.scale
        for each, tensor in zip(zip(*rows, strict=True), program.outputs, strict=True)
    ]


def _in_order(losses: Mapping[Choice, float], wide: Set[Choice]) -> list[Loss]:
    return [
        Loss(
            layer=each.layer, op=each.op, tensor=each.tensor, error=error, bits=8 << (each in wide)
        )
        for each, error in sorted(losses.items(), key=lambda pair: -pair[1])
    ]


def _verdict(name: str, output: str | Path, error: float, bits: int | None) -> str:
    cause = (
        f"{name} loses its quality: an output moves by {error:.0%}, and {RUINED:.0%} is the most."
    )
    if bits:
        return f"{cause} {output} was written, as the bits were given.\nLeave --bits out."
    return (
        f"{cause} Nothing was written.\nGive more samples, which span the inputs that the model "
        "will meet. To write it as it is, add --bits 16."
    )


@contextmanager
def _converting(name: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except SystoliteError:
        raise
    except Exception as error:  # The runtimes and quantisers raise whatever they like.
        raise SystoliteError(f"{name} could not be quantised: {str(error)[:500]}") from None
