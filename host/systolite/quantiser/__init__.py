"""Quantises a float model, with 16 bits where 8 will not do, and measures what that cost.

===========  ===================================================================
``onnx``     calibrates and writes an ONNX model
``tflite``   the same for a ``.tflite``
``search``   chooses each tensor's bits
``codes``    a tensor's range, and the rounding of its values
``noise``    the ranges and the factors that make least rounding noise
``trials``   runs each choice on the samples that are held out
``quality``  compares the outputs with the float model's
===========  ===================================================================
"""

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from systolite_hdl.errors import SystoliteError

from ..data.samples import Source, read_samples, rereadable
from ..files import check_outputs, replacing
from ..importers import Model, require_extra
from ..ir.expected import PixelScaling
from ..ir.shapes import Shapes
from ..ir.tensors import DType
from ..runtime.backends import CoreChoice, Progress, silent
from ..runtime.program import Program, TensorInfo
from ..workload import compile_model, model_only
from .quality import Drift, Loss
from .search import GOOD_IN_INT8, Calibrated, Choice, FloatModel, fewest_wide
from .trials import Trials, judge_for, split

RUINED = 0.2
"""The error beyond which a model is no success. That is a cosine of about 0.98."""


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

    result: Quantised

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
    """Writes a quantised model, and gives how far each output moved from the float model's.

    Up to a quarter of ``samples`` are held out to judge by, and the rest calibrate. Each tensor
    gets 8 bits or 16, unless ``bits`` says which. If the outputs move too far it raises
    ``QualityLost``, and writes the model only if ``bits`` was given.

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
    kept, held_out = split(given, _compiled(_on_trial(floats, source.name)))

    progress(f"Calibrating on {len(kept):,} sample{'s' * (len(kept) > 1)}")
    with _converting(source.name):
        judge = judge_for(floats, source.name, kept, held_out, progress)
        calibrated = floats.calibrated(kept, progress, bits=bits)
        trials = Trials(calibrated, judge, held_out, progress)
        wide, losses = _choose(calibrated, bits, trials)
        data = calibrated.written(wide)
        progress("Checking it on the core's numpy model")
        program = _compiled(Model(data, f"once quantised, {source.name}"))
        result = Quantised(judge.drifts(trials.final_outputs(wide, program)))
        if (error := max(drift.error for drift in result)) > RUINED:
            losses = trials.losses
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
            f"{model.name} is already quantised. Give the float model that it came from."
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


def _compiled(model: Model) -> Program:
    return compile_model(model, CoreChoice.parse("16x16"))


def _choose(
    model: Calibrated, bits: int | None, trials: Trials
) -> tuple[Set[Choice], Mapping[Choice, float]]:
    """The tensors that get 16 bits, and each one's loss in 8 if that had to be found."""
    if bits:
        return {each for each in model.choices if bits == 16 and each.tensor != "weights"}, {}
    if trials.error_with(set()) <= GOOD_IN_INT8:
        return set(), {}
    wide = fewest_wide(trials.losses, trials.error_with)
    if trials.error_with(wide) > 0.8 * RUINED:  # So near to ruin, no cycles are worth saving.
        wide = min(wide, frozenset(model.choices), key=trials.error_with)
    return wide, trials.losses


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
    more = "Give more samples, which span the inputs that the model will meet."
    if not bits:
        return f"{cause} Nothing was written.\n{more} To write one anyway, add --bits 16."
    way_out = "Leave --bits out." if bits == 8 else more
    return f"{cause} {output} was written, as the bits were given.\n{way_out}"


@contextmanager
def _converting(name: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except SystoliteError:
        raise
    except Exception as error:  # The runtimes and quantisers raise whatever they like.
        raise SystoliteError(f"{name} could not be quantised: {str(error)[:500]}") from None
