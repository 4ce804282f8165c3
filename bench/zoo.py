"""Runs every model in a folder of folders, each with its input.npy and expected.npz.

All samples run on the numpy model at 8x8 and 16x16, and the first on the RTL at 16x16.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import systolite
from systolite.progress import showing_progress
from systolite_synth.register_files import table

RUNS = (("8x8", "model"), ("16x16", "model"), ("16x16", "rtl"))


def agreement(model: Path, result: systolite.Result, inputs: np.ndarray) -> tuple[bool, str]:
    if model.suffix == ".tflite":
        expected = np.load(model.with_name("expected.npz"))
        pairs = [
            (ours, expected[f"output_{n}"][: len(inputs)]) for n, ours in enumerate(result.outputs)
        ]
        exact = all(np.array_equal(*pair) for pair in pairs)
        return exact, "exact" if exact else "WRONG"
    check = systolite.check(model, inputs, config=result.config, backend=result.backend)
    least = min(1 - layer.differing / layer.values for layer in check.layers)
    sound = not check.exact and check.first_difference is None
    return sound, f"{least:.2%}" if sound else "WRONG"


def measure(model: Path) -> tuple[bool, tuple[object, ...]]:
    inputs, verdicts, cycles = np.load(model.with_name("input.npy")), [], {}
    for config, backend in RUNS:
        began = time.perf_counter()
        program = systolite.compile(model, config=config)
        seconds = time.perf_counter() - began
        some = inputs[:1] if backend == "rtl" else inputs
        with showing_progress() as progress:
            result = systolite.run(program, some, backend=backend, progress=progress)
        verdicts.append(agreement(model, result, some))
        cycles[backend] = result.cycles[0]
    macs = sum(layer.macs for layer in program.layers)
    figures = (
        f"{macs:,}",
        f"{cycles['rtl']:,}",
        f"{cycles['model'] / cycles['rtl'] - 1:+.1%}",
        f"{macs / cycles['rtl'] / 256:.1%}",
    )
    row = (model.parent.name, *(word for _, word in verdicts), *figures, f"{seconds:.1f} s")
    return all(sound for sound, _ in verdicts), row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    models = sorted(parser.parse_args().folder.glob("*/model.*"))
    if not models:
        parser.error("that folder has no NAME/model.tflite or NAME/model.onnx")
    results = []
    for model in models:
        print(model.parent.name, file=sys.stderr)
        results.append(measure(model))
    heading = "Model | Model, 8×8 | Model, 16×16 | RTL, 16×16 | MACs | RTL cycles"
    heading += " | Estimator | Utilisation | Compile"
    print(table(heading, [row for _, row in results]))
    if not all(sound for sound, _ in results):
        sys.exit("error: some outputs differ from the reference.")


if __name__ == "__main__":
    main()
