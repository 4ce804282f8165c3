"""Runs every model in a folder of folders, each with its input.npy and expected.npz.

All samples run on the numpy model at 8x8 and 16x16, and the first on the RTL at 16x16. Vela
estimates an Ethos-U55 with 256 MACs on each .tflite file, less the operators that our host runs.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import pyplot

import systolite
import vela
from systolite.cli.progress import showing_progress
from systolite_synth.ip.markdown import table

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


class Row(NamedTuple):
    name: str
    sound: bool
    verdict: str
    macs: int
    cycles: int
    estimate: int
    active: int
    compile_seconds: float
    peer: vela.Estimate | None

    def cells(self) -> list[str]:
        cells = [
            self.name,
            self.verdict,
            f"{self.cycles:,}",
            f"{self.estimate / self.cycles - 1:+.1%}",
        ]
        cells += [f"{self.macs / self.cycles / 256:.0%}", f"{self.active / self.cycles:.0%}"]
        if not self.peer:
            return [*cells, "", "", ""]
        ratio = self.cycles / self.peer.cycles
        return [*cells, f"{self.peer.cycles:,}", f"{self.peer.sram_kib:,.0f}", f"{ratio:.2f}"]


def measure(model: Path) -> Row:
    inputs, verdicts, results = np.load(model.with_name("input.npy")), [], {}
    for config, backend in RUNS:
        began = time.perf_counter()
        program = systolite.compile(model, config=config)
        seconds = time.perf_counter() - began
        some = inputs[:1] if backend == "rtl" else inputs
        with showing_progress() as progress:
            results[backend] = systolite.run(program, some, backend=backend, progress=progress)
        verdicts.append(agreement(model, results[backend], some))
    comparable = model.suffix == ".tflite"  # Vela leaves variables to the processor.
    comparable &= all(layer.op != "READ_VARIABLE" for layer in program.layers)
    return Row(
        name=model.parent.name,
        sound=all(sound for sound, _ in verdicts),
        verdict=min(verdicts)[1],
        macs=sum(layer.macs for layer in program.layers),
        cycles=results["rtl"].cycles[0],
        estimate=results["model"].cycles[0],
        active=results["rtl"].counters["array_active"],
        compile_seconds=seconds,
        peer=vela.estimate(vela.without_host_operators(model.read_bytes()), 256)
        if comparable
        else None,
    )


def plot(ratios: dict[str, float], path: Path) -> None:
    names = sorted(ratios, key=ratios.__getitem__, reverse=True)
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "systolite"}):
        figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
        axes.bar_label(axes.barh(names, [ratios[name] for name in names]), fmt="%.2f", padding=3)
        axes.set(xlim=(0, 1), xlabel="Cycles at 16×16, as a share of Vela's for an Ethos-U55-256")
        axes.spines[["top", "right"]].set_visible(False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path, default=Path("build/zoo.svg"))
    args = parser.parse_args()
    if not (models := sorted(args.folder.glob("*/model.*"))):
        parser.error(f"{args.folder} has no NAME/model.tflite or NAME/model.onnx")
    rows = []
    for model in models:
        print(model.parent.name, file=sys.stderr)
        rows.append(measure(model))
    heading = "Model | Outputs | RTL cycles | Estimator | Utilisation | Array active"
    print(table(f"{heading} | Vela | Vela's tensors, KiB | RTL ÷ Vela", [r.cells() for r in rows]))
    slowest = max(rows, key=lambda row: row.compile_seconds)
    print(f"\nThe slowest to compile is {slowest.name}, in {slowest.compile_seconds:.1f} s.")
    if ratios := {row.name: row.cycles / row.peer.cycles for row in rows if row.peer}:
        print(
            f"The geometric mean of RTL ÷ Vela is {statistics.geometric_mean(ratios.values()):.3f}."
        )
        plot(ratios, args.plot)
    if not all(row.sound for row in rows):
        sys.exit("error: some outputs differ from the reference.")


if __name__ == "__main__":
    main()
