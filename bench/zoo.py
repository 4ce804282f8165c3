"""Runs every model in a folder of folders, each with its input.npy and expected.npz.

All samples run on the numpy model at 8x8 and 16x16, and the first on the RTL at 16x16. Vela
estimates an Ethos-U85 with 256 MACs on each .tflite file, less the operators that our host runs.
Vela's Ethos-U55 is put beside our own estimate for a core with no more bus or storage than that.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from amaranth.back import rtlil
from matplotlib import pyplot

import systolite
import vela
from systolite.cli.progress import showing_progress
from systolite_hdl.emit.storage import storage_bytes
from systolite_hdl.inference.core import Core
from systolite_sim.timing import estimate
from systolite_synth.ip.markdown import table

RUNS = (("8x8", "model"), ("16x16", "model"), ("16x16", "rtl"))
U55_BYTES = 48 * 1024
LIKE_THE_U55 = (
    "16x16,bus_bytes=8,lanes=8,depthwise_rows=9,vector_lanes=4,buffer_bytes=16384,"
    "accumulator_rows=64,result_fifo_rows=64,weight_fifo_rows=64"
)
"""The quickest that was found with its bus and its storage, and with every optional unit."""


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


class Peers(NamedTuple):
    u85: vela.Estimate
    u55: vela.Estimate
    held: int
    """Our estimated cycles on ``LIKE_THE_U55``."""

    @classmethod
    def of(cls, model: Path) -> "Peers | None":
        """None unless the U85 runs all that our core does."""
        if model.suffix != ".tflite":
            return None
        if (u85 := vela.estimate(model.read_bytes(), vela.U85)).left_out:
            return None
        program = systolite.compile(model, config=LIKE_THE_U55)
        runs = map(program.instructions, program.device_steps)
        held = sum(estimate(code, program.config).cycles for code in runs)
        return cls(u85, vela.estimate(model.read_bytes(), vela.U55), held)


class Row(NamedTuple):
    name: str
    sound: bool
    verdict: str
    macs: int
    cycles: int
    estimate: int
    active: int
    compile_seconds: float
    peers: Peers | None

    def cells(self) -> list[str]:
        cells = [
            self.name,
            self.verdict,
            f"{self.cycles:,}",
            f"{self.estimate / self.cycles - 1:+.1%}",
        ]
        cells += [f"{self.macs / self.cycles / 256:.0%}", f"{self.active / self.cycles:.0%}"]
        if not self.peers:
            return [*cells, *[""] * 6]
        u85, u55, held = self.peers
        cells += [f"{u85.cycles:,}", f"{u85.sram_kib:,.0f}", f"{self.cycles / u85.cycles:.2f}"]
        theirs = f"{u55.cycles:,}" + f", less {u55.left_out} operators" * bool(u55.left_out)
        return [*cells, theirs, f"{held:,}", f"{held / u55.cycles:.2f}"]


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
    return Row(
        name=model.parent.name,
        sound=all(sound for sound, _ in verdicts),
        verdict=min(verdicts)[1],
        macs=sum(layer.macs for layer in program.layers),
        cycles=results["rtl"].cycles[0],
        estimate=results["model"].cycles[0],
        active=results["rtl"].counters["array_active"],
        compile_seconds=seconds,
        peers=Peers.of(model),
    )


def plot(ratios: dict[str, float], path: Path) -> None:
    names = sorted(ratios, key=ratios.__getitem__, reverse=True)
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "systolite"}):
        figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
        axes.bar_label(axes.barh(names, [ratios[name] for name in names]), fmt="%.2f", padding=3)
        axes.set(xlim=(0, 1), xlabel="Cycles at 16×16, as a share of Vela's for an Ethos-U85-256")
        axes.spines[["top", "right"]].set_visible(False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def summarise(rows: list[Row], path: Path) -> None:
    compared = [(row, row.peers) for row in rows if row.peers]
    if not compared:
        return
    ratios = {row.name: row.cycles / peers.u85.cycles for row, peers in compared}
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios.values())
    print(f"Over {len(ratios)} models, RTL ÷ U85 has a geometric mean of {mean:.3f}.", end=" ")
    print(f"The highest is {worst:.2f}.")
    plot(ratios, path)
    stored = storage_bytes(
        rtlil.convert(Core(systolite.Config.parse(LIKE_THE_U55)), emit_src=False)
    )
    if stored > U55_BYTES:
        sys.exit(f"error: {LIKE_THE_U55} stores {stored:,} bytes, and the U55 {U55_BYTES:,}.")
    mean = statistics.geometric_mean(peers.held / peers.u55.cycles for _, peers in compared)
    print(f"Held to the U55's bus and {stored:,} bytes, ours ÷ U55 is an estimated {mean:.3f}.")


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
    heading += " | U85 | Its tensors, KiB | RTL ÷ U85 | U55 | Ours held to it, estimated | ÷ U55"
    print(table(heading, [row.cells() for row in rows]))
    slowest = max(rows, key=lambda row: row.compile_seconds)
    print(f"\nThe slowest to compile is {slowest.name}, in {slowest.compile_seconds:.1f} s.")
    summarise(rows, args.plot)
    if not all(row.sound for row in rows):
        sys.exit("error: some outputs differ from the reference.")


if __name__ == "__main__":
    main()
