"""Times the simulators on the 16x16 core and its bare array, and what a run spends besides."""

import argparse
import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import systolite
from mlperf_tiny import find_model
from systolite.runtime.runner import Runner
from systolite_hdl.emit.tools import installed_version
from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.matrix.array import SystolicArray
from systolite_hdl.matrix.choice import cell_for
from systolite_sim.rtl import build
from systolite_sim.rtl.machine import RtlMachine
from systolite_synth.ip.markdown import table

CONFIG = systolite.Config(rows=16, cols=16)
ARRAY_CYCLES = 100_000
SAMPLES = 16


def seconds(action: Callable[[], object]) -> float:
    """The least of three tries."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def array_speed(simulator: str) -> float:
    harness = Path(__file__).absolute().with_name("array_harness.cc")
    design = build.Design(
        "array",
        harness.read_text(),
        lambda: emit(SystolicArray(rows=16, cols=16, cell=cell_for(CONFIG)), name=TOP),
        str(harness),
    )
    path = build.library(design, simulator=simulator, waves=False, announce=lambda _: None)
    library = build.load(path, run=(ctypes.c_uint32, ctypes.c_uint64))
    return ARRAY_CYCLES / seconds(lambda: library.run(ARRAY_CYCLES))


def core_speed(simulator: str, program: systolite.Program, sample: np.ndarray) -> float:
    runner = Runner(program, RtlMachine(CONFIG, program.memory_bytes, simulator=simulator))
    taken = seconds(lambda: runner.run([sample]))
    return sum(timing.cycles for timing in runner.timings) / taken


def command(*words: object) -> float:
    line = [sys.executable, "-m", "systolite", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="NAME/model.tflite folders, or mlcommons/tiny")
    model = find_model(parser.parse_args().models, "resnet8")
    program = systolite.compile(model, config=CONFIG)
    shape = (SAMPLES, *program.inputs[0].shape)
    inputs = np.random.default_rng(0).integers(-128, 128, shape, np.int8)

    rows = []
    has_verilator = installed_version("verilator") >= build.OLDEST_VERILATOR
    for simulator in build.SIMULATORS[: 1 + has_verilator]:
        array, core = array_speed(simulator), core_speed(simulator, program, inputs[0])
        rows.append((simulator, f"{array:,.0f}", f"{core:,.0f}", f"{core / array:.2f}"))
    print(table("Cycles a second | Bare 16×16 array | Whole core | Ratio", rows))

    one = seconds(lambda: systolite.run(program, inputs[0]))
    many = seconds(lambda: systolite.run(program, inputs))
    compiling = seconds(lambda: systolite.compile(model, config=CONFIG))
    around = command("run", model, "--config", CONFIG) - one - compiling
    print(
        f"\n{SAMPLES} samples on {os.cpu_count()} cores: {SAMPLES * one / many:.1f} times as fast"
    )
    print(f"`systolite run`, beyond compiling and simulating: {around:.2f} s")
    print(f"`systolite --help`: {command('--help'):.2f} s")


if __name__ == "__main__":
    main()
