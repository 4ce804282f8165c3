"""Getting the core out as Verilog, and a model as firmware that drives it."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

from systolite_hdl.cores import AnyConfig, parse_any
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_synth.ip import Export
from systolite_synth.ip.register_files import HEADER_NAME
from systolite_synth.ip.testbench import Script

from .data.samples import Source, read_samples, rereadable
from .files import read_start, write_files
from .ir.expected import PixelScaling
from .ir.shapes import Shapes
from .language import names_a_checkpoint
from .runtime.backends import ConfigLike, CoreChoice, Progress, silent
from .runtime.firmware import CONVERSIONS, DRIVER, c_files
from .runtime.program import Program
from .runtime.replay import script_for
from .workload import open_model, program_for

_NO_LANGUAGE = "a testbench runs one sample, so it cannot run a language model. Give another model."

_EXPORTED = re.compile(
    rb"^((// |# |<!-- |description: )?The Systolite "
    rb"|/\* The Systolite driver on Linux"
    rb"|<title>The Systolite "
    rb"|/\* A model compiled for the Systolite "
    rb"|static const struct systolite_tensor )",
    re.MULTILINE,
)
"""A line that each file has near its top, unless only Systolite would use its name."""


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """An export replaces an earlier one, but no other file: a name such as ``top`` may be taken."""
    for path in (
        folder / name for name in names if name not in (HEADER_NAME, CONVERSIONS, *DRIVER)
    ):
        if path.is_file() and (top := read_start(path, 512)) and not _EXPORTED.search(top):
            raise SystoliteError(
                f"{path} is there already, and Systolite did not write it. "
                "Move it, or choose another folder or name."
            )


def write_export(folder: Path, texts: dict[str, str]) -> list[Path]:
    check_replaceable(folder, texts)
    return write_files(folder, texts)


@dataclasses.dataclass(frozen=True)
class Stimulus:
    """Where a testbench gets its sample. The fields are those of :func:`systolite.run`."""

    inputs: Source | None
    shape: Shapes | None
    scaling: PixelScaling | None
    any_range: bool

    def refuse_without(self, option: str) -> None:
        if self.inputs is not None or self.shape or self.scaling or self.any_range:
            raise SystoliteError(f"inputs and their options are for a model. Add {option} MODEL.")


def with_model(
    export: Export,
    config: ConfigLike | AnyConfig,
    model: str | Path | Program,
    stimulus: Stimulus,
    progress: Progress,
) -> tuple[Export, Program, Script]:
    """The export for a model's core, which is the one that ``compile`` takes ``config`` to mean."""
    export.check_runs_models()
    assert not isinstance(config, TrainingConfig)
    if not isinstance(model, Program) and names_a_checkpoint(model):
        raise SystoliteError(_NO_LANGUAGE)
    progress("Compiling")
    source = open_model(model, stimulus.shape, inputs := rereadable(stimulus.inputs))
    choice = CoreChoice.parse(config)
    if isinstance(source, Program) and not choice.fitted(source):
        raise SystoliteError(
            f"the program was compiled for another core. Add --config {source.config.inline()}"
        )
    program = program_for(source, choice)
    if program.language:
        raise SystoliteError(_NO_LANGUAGE)
    if not program.device_steps:
        raise SystoliteError("the host computes all of this model, so it would not test the core.")
    tensors = program.for_one_sample(program.inputs)
    samples = read_samples(
        inputs, tensors, program.expected, scaling=stimulus.scaling, any_range=stimulus.any_range
    )
    core = choice.core(int4_weights=program.config.int4_weights)
    return dataclasses.replace(export, config=core), program, script_for(program, samples)


def export_verilog(
    folder: str | Path,
    *,
    config: ConfigLike | AnyConfig = "8x8",
    format: str | None = None,
    arithmetic: str | None = None,
    sums: str | None = None,
    top: str | None = None,
    block: str | None = None,
    host: str = "axi",
    lut_multipliers: bool = False,
    silicon: bool = False,
    testbench: str | Path | Program | None = None,
    inputs: Source | None = None,
    shape: Shapes | None = None,
    scaling: PixelScaling | None = None,
    any_range: bool = False,
    progress: Progress = silent,
) -> list[Path]:
    """Writes the core, or one block, as an IP core. The first path is the Verilog's.

    ``testbench`` is a model or a program. The testbench runs the first sample of ``inputs``, or a
    random one.
    """
    core = parse_any(config)
    if isinstance(core, Config):
        core = core.with_format(format, arithmetic, sums)
    elif format or arithmetic or sums:
        raise SystoliteError("a training core's matrix unit is bf16, so it takes no format.")
    export = Export(config=core, name=top, block=block, host=host, lut_multipliers=lut_multipliers)
    script, stimulus = None, Stimulus(inputs, shape, scaling, any_range)
    if testbench is not None:
        export, _, script = with_model(export, config, testbench, stimulus, progress)
    else:
        stimulus.refuse_without("--testbench")
    progress("Writing Verilog")
    return write_export(Path(folder), export.files(silicon=silicon, script=script))


def export_c(program: Program, folder: str | Path, *, name: str = "network") -> list[Path]:
    """Writes a program as the C constant ``NAME_model``, with the driver that runs it."""
    return write_export(Path(folder), c_files(program, name))
