"""Quantises each model that export_transformers.py wrote, and measures it on its test samples.

The numpy model runs them all, for the cosine to onnxruntime's float outputs. The RTL runs the first
at 16x16, for the cycles, and must give the same bits.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

import systolite
from systolite.cli.progress import showing_progress
from systolite_synth.ip.markdown import table


def cosines(model: Path, samples: dict[str, np.ndarray], made: np.ndarray) -> np.ndarray:
    session, found = onnxruntime.InferenceSession(model), []
    for n, ours in enumerate(made):
        [wanted] = session.run(None, {name: x[n : n + 1] for name, x in samples.items()})
        found.append(np.vdot(wanted, ours) / np.linalg.norm(wanted) / np.linalg.norm(ours))
    return np.array(found)


def measure(folder: Path) -> list[str]:
    model, quantised = folder / "model.onnx", folder / "quantised.onnx"
    samples, began = dict(np.load(folder / "test.npz")), time.process_time()
    with showing_progress() as progress:
        systolite.quantize(model, folder / "calibration.npz", quantised, progress=progress)
        seconds = time.process_time() - began
        program = systolite.compile(quantised, config="16x16")
        every = systolite.run(program, list(samples.values()), backend="model", progress=progress)
        first = systolite.run(program, [x[:1] for x in samples.values()], progress=progress)
    if not np.array_equal(first.outputs[0], every.outputs[0][:1]):
        sys.exit(f"error: the RTL and the model differ on {folder.name}.")
    found, [cycles] = cosines(model, samples, every.real_outputs()[0]), first.cycles
    return [
        folder.name,
        f"{found.mean():.4f}",
        f"{found.min():.4f}",
        f"{cycles:,}",
        f"{sum(layer.macs for layer in program.layers) / cycles / 256:.0%}",
        str(len(program.device_steps)),
        f"{seconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args, rows = parser.parse_args(), []
    for folder in sorted(path.parent for path in args.folder.glob("*/test.npz")):
        if folder.name in args.names or not args.names:
            rows.append(measure(folder))
            print(*rows[-1], file=sys.stderr)
    heading = "Model | Mean cosine | Least | RTL cycles | Utilisation | Runs of the core"
    print(table(f"{heading} | CPU seconds to quantise", rows))


if __name__ == "__main__":
    main()
