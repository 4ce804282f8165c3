"""Getting the core out: as Verilog, as a bitstream, and as firmware that drives it."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

from systolite_hdl.board.boards import BOARDS, find_board
from systolite_hdl.board.links.protocol import HEADER
from systolite_hdl.cores import AnyConfig, parse_any
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.settings import DERIVED
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_synth.fpga import bitstream
from systolite_synth.fpga.bitstream import Bitstream
from systolite_synth.ip import Export
from systolite_synth.ip.register_files import HEADER_NAME
from systolite_synth.ip.testbench import Script

from .data.samples import Source, read_samples, rereadable
from .files import read_start, write_files
from .ir.shapes import Shapes
from .language import names_a_checkpoint
from .runtime.backends import ConfigLike, CoreChoice, Progress, silent
from .runtime.firmware import CONVERSIONS, DRIVER, c_files
from .runtime.optional_units import without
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


def refuse_inputs(inputs: Source | None, shape: Shapes | None, option: str) -> None:
    if inputs is not None or shape:
        raise SystoliteError(f"inputs and shapes are for a model. Add {option} MODEL.")


def with_model(
    export: Export,
    config: ConfigLike | AnyConfig,
    model: str | Path | Program,
    inputs: Source | None,
    shape: Shapes | None,
    progress: Progress,
) -> tuple[Export, Program, Script]:
    """The export for a model's core, which is the one that ``compile`` takes ``config`` to mean."""
    export.check_runs_models()
    assert not isinstance(config, TrainingConfig)
    if not isinstance(model, Program) and names_a_checkpoint(model):
        raise SystoliteError(_NO_LANGUAGE)
    progress("Compiling")
    source = open_model(model, shape, inputs := rereadable(inputs))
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
    samples = read_samples(inputs, program.for_one_sample(program.inputs), program.expected)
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
    script = None
    if testbench is not None:
        export, _, script = with_model(export, config, testbench, inputs, shape, progress)
    else:
        refuse_inputs(inputs, shape, "--testbench")
    progress("Writing Verilog")
    return write_export(Path(folder), export.files(silicon=silicon, script=script))


def export_c(program: Program, folder: str | Path, *, name: str = "network") -> list[Path]:
    """Writes a program as the C constant ``NAME_model``, with the driver that runs it."""
    return write_export(Path(folder), c_files(program, name))


def build(
    board: str,
    folder: str | Path,
    *,
    config: ConfigLike | None = None,
    memory_kib: int | None = None,
    clock_mhz: float | None = None,
    baud: int | None = None,
    seed: int | None = None,
    native: bool = False,
    program: bool = False,
    progress: Progress = silent,
) -> Bitstream:
    """Builds a bitstream that meets timing, and with ``program`` loads it into the board.

    What is not given is as listed for the board and that core. ``native`` takes the tools from
    PATH.
    """
    usual = find_board(board)
    choice = CoreChoice.parse(config)
    core = choice.config or usual.config
    if choice.config and not choice.is_literal:
        core = without(core)  # As on every listed board.
    if core.format:
        raise SystoliteError(f"a board's core runs models, so it cannot have format {core.format}.")
    if core.weight_port:
        raise SystoliteError("a board has one memory port, so its core cannot have weight_port.")
    if usual.memory.dram:
        core = dataclasses.replace(core, dram=usual.memory.dram, bus_bytes=DERIVED)
    elif core.dram:
        raise SystoliteError(f"the {usual.name} has no DRAM, so its core cannot have dram.")
    for listed in (usual, *BOARDS.values()):  # A bare size stands for the listed core of that size.
        size = without(Config(rows=listed.config.rows, cols=listed.config.cols, dram=core.dram))
        meant = core == listed.config or (core == size and not choice.is_literal)
        if (listed.platform, listed.memory.dram) == (usual.platform, usual.memory.dram) and meant:
            usual, core = dataclasses.replace(listed, name=usual.name), listed.config
            break
    most_kib = min(1 << core.memory_bits, 1 << HEADER["address"].width) >> 10
    if memory_kib is None:
        memory_kib = min(usual.memory_bytes >> 10, most_kib)
    elif usual.memory.dram:
        raise SystoliteError(f"the {usual.name} uses its DRAM, so its memory has no other size.")
    if not 1 <= memory_kib <= most_kib:
        raise SystoliteError(f"the memory is {memory_kib} KiB, but must be from 1 to {most_kib}.")
    if seed is not None and not 0 <= seed < 2**31:
        raise SystoliteError(f"the seed is {seed}, but must be from 0 to {2**31 - 1}.")
    chosen = dataclasses.replace(
        usual,
        config=core,
        memory=dataclasses.replace(usual.memory, size=memory_kib << 10),
        clock_mhz=usual.clock_mhz if clock_mhz is None else clock_mhz,
        link=usual.link if baud is None else dataclasses.replace(usual.link, baud=baud),
        seed=usual.seed if seed is None else seed,
    )
    built = bitstream.build(chosen, Path(folder), native=native, progress=progress)
    if program:
        progress("Loading the board")
        bitstream.load(chosen, built.bitstream)
    return built
