"""Compiling and running models."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.config import Config
from systolite_hdl.errors import SystoliteError

from .backends import ConfigLike, Progress, open_backend, silent
from .board.machine import BoardMachine
from .compiler import compile_graph
from .files import read_file
from .importers.tflite import read_tflite
from .program import MAGIC, DeviceStep, Program
from .runtime import Result, Runner, layer_results
from .samples import stack_samples
from .waves import Waves


def compile(model: str | Path, *, config: ConfigLike = "8x8") -> Program:
    """Compiles an int8 ``.tflite`` file. ``config`` may be a size, a preset or a TOML file."""
    config = Config.parse(config)
    data = read_file(Path(model))
    if data.startswith(MAGIC):
        Program.from_bytes(data, str(model))
        raise SystoliteError(f"{model} is already a program. Compile the model that it came from.")
    return compile_graph(read_tflite(data, str(model)), config)


def load(source: str | Path | Program, config: Config | None) -> Program:
    """A program as it is, or a model compiled. A program brings its own configuration."""
    name = "the program"
    if not isinstance(source, Program):
        name, data = str(source), read_file(Path(source))
        if not data.startswith(MAGIC):
            return compile_graph(read_tflite(data, name), config or Config())
        source = Program.from_bytes(data, name)
    if config not in (None, source.config):
        raise SystoliteError(
            f"{name} was compiled for the configuration {source.config}, not {config}. "
            "Compile the model again for this one, or run the program on its own."
        )
    return source


def run(
    model: str | Path | Program,
    inputs: NDArray | Sequence[NDArray] | None = None,
    *,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    waves: Waves | None = None,
    progress: Progress = silent,
) -> Result:
    """Runs a model or a program on the ``rtl``, ``model`` or ``board`` backend.

    ``inputs`` has an array for each of the model's inputs, with one sample or a stack of them.
    Without it, one seeded random sample is used. A board is on ``port``, and has its own
    configuration.
    """
    if waves and backend != "rtl":
        raise SystoliteError("waveforms come from the RTL, so they need the rtl backend.")
    with open_backend(backend, config, port) as opened:
        program = load(model, opened.config)
        stacks = stack_samples(program, inputs)
        rows: list[list[NDArray]] = []

        def running(text: str) -> None:
            progress(f"Running: sample {len(rows) + 1} of {len(stacks[0])}, {text}")

        if waves:
            waves.check(program)
        machine = opened.machine(program, building=progress, running=running, waves=bool(waves))
        runner = Runner(program, machine)
        cycles = []
        for sample in zip(*stacks, strict=True):
            running("starting")
            rows.append(waves.record(runner, sample) if waves and not rows else runner.run(sample))
            cycles.append(sum(timing.cycles for timing in runner.timings))

    timings = runner.timings
    if isinstance(machine, BoardMachine):
        steps = [step for step in program.steps if isinstance(step, DeviceStep)]
        timings = [machine.estimate(step.start, step.end) for step in steps]
    counters: dict[str, int] = {}
    for timing in runner.timings:
        counters = {name: counters.get(name, 0) + n for name, n in timing.counters.items()}
    return Result(
        backend=backend,
        config=program.config,
        outputs=[np.stack(column) for column in zip(*rows, strict=True)],
        cycles=cycles,
        layers=layer_results(program, timings),
        counters=counters,
    )
