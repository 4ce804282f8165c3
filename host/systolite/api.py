"""Compiling and running models, and exporting the core."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.config import Config
from systolite_hdl.errors import SystoliteError
from systolite_hdl.verilog import TOP, check_size, core_verilog

from .backends import Progress, check_backend, open_machine, silent
from .compiler import compile_graph
from .files import read_file, replacing
from .importers.tflite import read_tflite
from .program import MAGIC, Program
from .runtime import Result, Runner, layer_results
from .samples import stack_samples
from .waves import Waves

ConfigLike = Config | str | Path


def compile(model: str | Path, *, config: ConfigLike = "8x8") -> Program:
    """Compiles an int8 ``.tflite`` file. ``config`` may be a size, a preset or a TOML file."""
    config = Config.parse(config)
    data = read_file(Path(model))
    if data.startswith(MAGIC):
        Program.from_bytes(data, str(model))
        raise SystoliteError(f"{model} is already a program. Compile the model that it came from.")
    return compile_graph(read_tflite(data, str(model)), config)


def load(source: str | Path | Program, config: ConfigLike | None) -> Program:
    """A program as it is, or a model compiled. A program brings its own configuration."""
    name = "the program"
    if not isinstance(source, Program):
        name, data = str(source), read_file(Path(source))
        if not data.startswith(MAGIC):
            wanted = Config() if config is None else Config.parse(config)
            return compile_graph(read_tflite(data, name), wanted)
        source = Program.from_bytes(data, name)
    if config is not None and (wanted := Config.parse(config)) != source.config:
        raise SystoliteError(
            f"{name} was compiled for the configuration {source.config}, not {wanted}. "
            "Leave the configuration out, or compile the model again for this one."
        )
    return source


def run(
    model: str | Path | Program,
    inputs: NDArray | Sequence[NDArray] | None = None,
    *,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    waves: Waves | None = None,
    progress: Progress = silent,
) -> Result:
    """Runs a model or a program on the ``rtl`` or the ``model`` backend.

    ``inputs`` has an array for each of the model's inputs, with one sample or a stack of them.
    Without it, one seeded random sample is used.
    """
    check_backend(backend)
    program = load(model, config)
    stacks = stack_samples(program, inputs)
    samples = len(stacks[0])
    rows: list[list[NDArray]] = []

    def running(text: str) -> None:
        progress(f"Running: sample {len(rows) + 1} of {samples}, {text}")

    if waves:
        if backend != "rtl":
            raise SystoliteError("waveforms come from the RTL, so they need the rtl backend.")
        waves.check(program)
    machine = open_machine(backend, program, building=progress, running=running, waves=bool(waves))
    runner = Runner(program, machine)
    cycles = []
    for sample in zip(*stacks, strict=True):
        running("starting")
        rows.append(waves.record(runner, sample) if waves and not rows else runner.run(sample))
        cycles.append(sum(timing.cycles for timing in runner.timings))

    counters: dict[str, int] = {}
    for timing in runner.timings:
        counters = {name: counters.get(name, 0) + n for name, n in timing.counters.items()}
    return Result(
        backend=backend,
        config=program.config,
        outputs=[np.stack(column) for column in zip(*rows, strict=True)],
        cycles=cycles,
        layers=layer_results(program, runner.timings),
        counters=counters,
    )


def export_verilog(
    folder: str | Path, *, config: ConfigLike = "8x8", progress: Progress = silent
) -> Path:
    """Writes the core as one Verilog-2005 file in ``folder``, and returns that file's path."""
    config = Config.parse(config)
    check_size(config)
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystoliteError(f"cannot make the folder {folder}: {error.strerror}.") from None
    progress("Writing Verilog")
    path = Path(folder) / f"{TOP}.v"
    with replacing(path) as file:
        file.write(f"// The Systolite inference core, configured as {config}.\n".encode())
        file.write(core_verilog(config).encode())
    return path
