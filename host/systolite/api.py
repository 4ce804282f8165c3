"""Compiling, running and checking models."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from .compiler import compile_graph
from .compiler.passes.batch import batched
from .data.samples import Source, read_samples
from .files import check_outputs, read_file
from .importers import read_model
from .ir.expected import PixelScaling
from .ir.graph import Graph
from .references.comparison import Check, compare
from .reports.waves import Waves
from .runtime.backends import ConfigLike, CoreChoice, Progress, open_backend, silent
from .runtime.board.machine import BoardMachine
from .runtime.program import MAGIC, MOST_MEMORY, Program, TensorInfo
from .runtime.runner import Result, Runner, layer_results
from .runtime.threads import Crew


def compile(model: str | Path, *, config: ConfigLike = "8x8", batch: int = 1) -> Program:
    """Compiles a quantised ``.tflite`` or ``.onnx`` file, to run ``batch`` samples at a time.

    If the model has int4 weights, a bare size such as ``16x16`` gets ``int4_weights``.
    """
    choice = CoreChoice.parse(config)
    return _compile(model_bytes(model), str(model), choice, batch)


def _compile(data: bytes, name: str, choice: CoreChoice, batch: int) -> Program:
    graph = batched(read_model(data, name), batch)
    program = compile_graph(graph, choice.core(int4_weights=graph.has_int4_weights))
    if graph.has_int4_weights and not program.config.int4_weights:
        logging.getLogger(__name__).warning(
            f"The int4 weights of {name} are widened to int8, as {program.config} lacks "
            "int4_weights. The results are the same, but the weights take twice the memory."
        )
    return program


def model_bytes(model: str | Path) -> bytes:
    data = read_file(Path(model))
    if data.startswith(MAGIC):
        Program.from_bytes(data, str(model))
        raise SystoliteError(f"{model} is already a program. Give the model that it came from.")
    return data


def load(source: str | Path | Program, choice: CoreChoice, batch: int | None = None) -> Program:
    """A program as it is, or a model compiled. A program brings its own configuration and batch."""
    name = "the program"
    if not isinstance(source, Program):
        name, data = str(source), read_file(Path(source))
        if not data.startswith(MAGIC):
            return _compile(data, name, choice, 1 if batch is None else batch)
        source = Program.from_bytes(data, name)
    for what, wanted, own, suits in (
        ("configuration", choice.config, source.config, choice.allows(source.config)),
        ("batch", batch, source.batch, batch in (None, source.batch)),
    ):
        if not suits:
            raise SystoliteError(
                f"{name} was compiled for the {what} {own}, not {wanted}. "
                "Compile the model again for this one, or run the program on its own."
            )
    return source


def run(
    model: str | Path | Program,
    inputs: Source | None = None,
    *,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    batch: int | None = None,
    reset_every: int | None = None,
    scaling: PixelScaling | None = None,
    any_range: bool = False,
    waves: Waves | None = None,
    progress: Progress = silent,
) -> Result:
    """Runs a model or a program on the ``rtl``, ``model`` or ``board`` backend.

    ``inputs`` has an array or a file for each of the model's inputs, with one sample or a stack of
    them; or it is pictures. Without it, one seeded random sample is used. With ``scaling``, an
    array holds pixels. Values that miss the model's range are refused, unless ``any_range``.

    A board is on ``port``, and has its own configuration. A model's state starts from reset, and
    again after ``reset_every`` samples.
    """
    if waves and backend != "rtl":
        raise SystoliteError("waveforms come from the RTL, so they need the rtl backend.")
    if reset_every is not None and reset_every < 1:
        raise SystoliteError(f"the state cannot be reset every {reset_every} samples.")
    with open_backend(backend, config, port) as opened:
        program = load(model, opened.choice, batch)
        tensors = program.for_one_sample(program.inputs)
        samples = read_samples(
            inputs, tensors, program.expected, scaling=scaling, any_range=any_range
        )
        count, done = len(samples), 0
        firsts = range(0, count, program.batch)
        crew = Crew(_cores(program, backend, len(firsts)) if waves is None else 1)

        def running(text: str) -> None:
            crew.check()
            progress(f"Running: sample {min(done + 1, count)} of {count}, {text}")

        def take(runner: Runner, first: int) -> tuple[list[NDArray], int]:
            nonlocal done
            running("starting")
            if reset_every and first % reset_every == 0:
                runner.reset()
            some = samples.batch(first, program.batch)
            row = waves.record(runner, some) if waves and not first else runner.run(some)
            done += program.batch
            return row, -(-sum(timing.cycles for timing in runner.timings) // program.batch)

        if waves:
            waves.check(program)
            named = (each for each in (model, config) if isinstance(each, str | Path))
            check_outputs(waves.files, [*samples.files, *named])
        runners = [
            Runner(
                program,
                opened.machine(program, building=progress, running=running, waves=bool(waves)),
            )
            for _ in range(crew.size)
        ]
        rows, shares = zip(*crew.map(take, runners, firsts), strict=True)

    runner = max(runners, key=lambda each: len(each.timings))
    cycles = [share for share in shares for _ in range(program.batch)]
    timings = runner.timings
    if isinstance(machine := runner.machine, BoardMachine):
        steps = program.device_steps
        timings = [machine.estimate(step.start, step.end) for step in steps]
    counters: dict[str, int] = {}
    for timing in runner.timings:
        counters = {name: counters.get(name, 0) + n for name, n in timing.counters.items()}
    outputs = program.for_one_sample(program.outputs)
    return Result(
        backend=backend,
        config=program.config,
        batch=program.batch,
        outputs=[
            np.stack([row[n] for row in rows]).reshape(-1, *t.sample_shape)[:count]
            for n, t in enumerate(outputs)
        ],
        output_tensors=outputs,
        cycles=cycles[:count],
        layers=layer_results(program, timings),
        counters=counters,
        program=program,
        timings=timings,
    )


def _cores(program: Program, backend: str, batches: int) -> int:
    """Simulators to run side by side. Each has its own memory, so state would not carry over."""
    if backend != "rtl" or program.state_bytes:
        return 1
    return min(os.cpu_count() or 1, batches, MOST_MEMORY // program.memory_bytes)


def check(
    model: str | Path,
    inputs: Source | None = None,
    *,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    scaling: PixelScaling | None = None,
    progress: Progress = silent,
) -> Check:
    """Runs a model with every layer's output kept, and compares each with the reference runtime."""
    data = model_bytes(model)
    graph = read_model(data, str(model))
    with open_backend(backend, config, port) as opened:
        core = opened.choice.core(int4_weights=graph.has_int4_weights)

        def prepare(graph: Graph) -> Callable[[Sequence[NDArray]], list[NDArray]]:
            program = compile_graph(graph, core)
            machine = opened.machine(
                program,
                building=progress,
                running=lambda text: progress(f"Running: the check, {text}"),
            )
            return Runner(program, machine).run

        tensors = [TensorInfo.of(tensor, 0) for tensor in graph.inputs]
        expected = [graph.expected[tensor] for tensor in graph.inputs]
        # Values that clip are as good as any for a comparison.
        samples = read_samples(inputs, tensors, expected, scaling=scaling, any_range=True)
        return compare(data, graph, samples, prepare)
