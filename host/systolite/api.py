"""Compiling, running and checking models."""

from collections.abc import Callable
from pathlib import Path

from systolite_hdl.errors import SystoliteError

from .data.samples import Source, rereadable
from .ir.expected import PixelScaling
from .ir.shapes import Shapes
from .language import names_a_checkpoint, open_checkpoint
from .references.comparison import Check
from .runtime.backends import ConfigLike, CoreChoice, Progress, open_backend, silent
from .runtime.program import Program
from .runtime.runner import Result
from .runtime.waves import Waves
from .workload import Workload, check_model, compile_model, model_only


def compile(
    model: str | Path,
    *,
    config: ConfigLike = "8x8",
    batch: int = 1,
    shape: Shapes | None = None,
    context: int | None = None,
    keep_dead_channels: bool = False,
) -> Program:
    """Compiles a quantised ``.tflite`` or ``.onnx`` file, to run ``batch`` samples at a time.

    If the model has int4 weights, a bare size such as ``16x16`` gets ``int4_weights``.

    ``shape`` gives lengths to the axes that the model leaves open. It is one shape, a list with
    one for each input, or a dict by the names of inputs or of axes.

    A folder, or a name on the Hugging Face Hub, is a language model. It holds ``context`` tokens.

    Channels that cannot change the outputs are not computed, unless ``keep_dead_channels``.
    """
    choice, keep = CoreChoice.parse(config), keep_dead_channels
    return prepared(model, choice, batch, shape, context, silent, keep_dead_channels=keep)[1]()


def prepared(
    model: str | Path,
    choice: CoreChoice,
    batch: int,
    shape: Shapes | None,
    context: int | None,
    progress: Progress,
    *,
    keep_dead_channels: bool,
) -> tuple[list[Path], Callable[[], Program]]:
    """Opens a model of any kind. Gives the files that it is read from, and what compiles it."""
    if not names_a_checkpoint(model):
        if context is not None:
            raise SystoliteError(f"a context is for a language model, and {model} is none.")
        source = model_only(model, shape)
        return source.files, lambda: compile_model(
            source, choice, batch, keep_dead_channels=keep_dead_channels
        )
    if batch != 1 or shape:
        raise SystoliteError("a language model takes no batch and no shape, but a context.")
    language = open_checkpoint(model, choice, context, progress)
    language.checkpoint.fetch_weights()
    return language.checkpoint.files, lambda: language.program


def run(
    model: str | Path | Program,
    inputs: Source | None = None,
    *,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    shape: Shapes | None = None,
    batch: int | None = None,
    reset_every: int | None = None,
    scaling: PixelScaling | None = None,
    any_range: bool = False,
    keep_dead_channels: bool = False,
    waves: Waves | None = None,
    progress: Progress = silent,
) -> Result:
    """Runs a model or a program on the ``rtl``, ``model`` or ``board`` backend.

    ``inputs`` has an array or a file for each of the model's inputs, with one sample or a stack of
    them; or it is pictures. Without it, one seeded random sample is used. With ``scaling``, an
    array holds pixels. Values that miss the model's range are refused, unless ``any_range``.
    An open axis has the length that ``shape`` gives, as in :func:`compile`, or else the samples'.

    A board is on ``port``, and has its own configuration. A model's state starts from reset, and
    again after ``reset_every`` samples.
    """
    with open_backend(backend, config, port, progress) as opened:
        return Workload(
            opened,
            model,
            inputs,
            shape=shape,
            batch=batch,
            reset_every=reset_every,
            scaling=scaling,
            any_range=any_range,
            keep_dead_channels=keep_dead_channels,
            waves=waves,
        ).run()


def check(
    model: str | Path,
    inputs: Source | None = None,
    *,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    shape: Shapes | None = None,
    scaling: PixelScaling | None = None,
    progress: Progress = silent,
) -> Check:
    """Runs a model with every layer's output kept, and compares each with the reference runtime."""
    with open_backend(backend, config, port, progress) as opened:
        inputs = rereadable(inputs)
        return check_model(opened, model_only(model, shape, inputs), inputs, scaling)
