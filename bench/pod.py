"""The pod on the RTL beside its estimator, and a plot of estimated scaling for the manual."""

import argparse
import sys
from pathlib import Path
from typing import Any

import jax
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

import systolite
from systolite_synth.ip.markdown import table

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))
import train_on_core as single  # noqa: E402
import train_on_pod as example  # noqa: E402

WORDS = 65_536
LINK_BYTES = 4
SIDES = (1, 2, 3, 4, 6, 8, 12, 16)


def all_reduce(torus: tuple[int, int], **options: object) -> tuple[Any, np.ndarray]:
    mapped = systolite.pmap(lambda x: jax.lax.psum(x, "i"), torus=torus, **options)
    cores = torus[0] * torus[1]
    return mapped, np.random.default_rng(0).integers(-99, 99, (cores, WORDS)).astype(np.float32)


def bound(torus: tuple[int, int]) -> float:
    """Each core must send 2 (n - 1) / n of its bytes, over the links that lead anywhere."""
    cores, links = torus[0] * torus[1], 2 * sum(side > 1 for side in torus)
    return 2 * (cores - 1) / cores * 4 * WORDS / (links * LINK_BYTES)


def training_arguments(cores: int) -> tuple:
    parameters = single.initial_parameters()
    batch = np.zeros((single.BATCH, 784), np.float32), np.zeros(single.BATCH, np.int32)
    arguments = parameters, single.OPTIMISER.init(parameters), *batch
    return jax.tree.map(lambda x: np.broadcast_to(x, (cores, *x.shape)), arguments)


def measure() -> None:
    rows, missed = [], []

    def add(name: str, counted: int, estimated: int, figure: str) -> None:
        rows.append((name, f"{counted:,}", f"{estimated / counted - 1:+.1%}", figure))
        missed.extend([f"the estimate of {name}"] * (abs(estimated / counted - 1) > 0.1))

    for torus in ((2, 1), (2, 2), (3, 3), (4, 2), (4, 4)):
        mapped, x = all_reduce(torus)
        if (mapped(x) != x.sum(axis=0)).any():
            sys.exit(f"error: the sums are wrong on {torus}.")
        share = bound(torus) / mapped.last_run.cycles
        name = f"All-reduce of 256 KiB on {torus[0]}×{torus[1]}"
        add(name, mapped.last_run.cycles, mapped.estimate(x).cycles, f"{share:.1%} of the bound")
        missed += [name] * (torus == (4, 4) and share < 0.8)

    random = np.random.default_rng(0)
    batch = random.random((256, 784), np.float32), random.integers(0, 10, 256)
    (core, pod), (core_model, pod_model) = (
        next(example.train(*batch, b)).runs for b in ("rtl", "model")
    )
    add("Training step, one core at batch 256", core.cycles, core_model.cycles, "")
    ratio = core.cycles / pod.cycles
    add("Training step on 2×2, 64 a core", pod.cycles, pod_model.cycles, f"{ratio:.2f}× fewer")
    missed += ["the training step"] * (ratio < 3.2)
    print(table("Work | RTL cycles | Estimator | Figure", rows))
    if missed:
        sys.exit(f"error: short of the goal: {', '.join(missed)}.")


def plot(path: Path) -> None:
    steps, shares = [], []
    for side in SIDES:
        mapped = systolite.pmap(example.step, torus=(side, side), backend="model")
        steps.append(mapped.estimate(*training_arguments(side * side)).cycles)
        mapped, x = all_reduce((side, side), backend="model")
        shares += [100 * bound((side, side)) / mapped.estimate(x).cycles] if side > 1 else []
        print(f"{side}×{side}: a step takes an estimated {steps[-1]:,} cycles.", flush=True)
    cores = np.square(SIDES)
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.loglog(cores, cores, color="0.7", label="Ideal")
    left.loglog(cores, cores * steps[0] / steps, "o-", label="64 samples a core")
    left.set(title="Training, estimated", ylabel="Samples a cycle, against one core")
    left.legend()
    right.semilogx(cores[1:], shares, "o-")
    right.set(
        title="All-reduce of 256 KiB, estimated", ylabel="% of the links' bound", ylim=(0, 100)
    )
    for axes in (left, right):
        axes.set_xticks([n * n for n in (1, 2, 4, 8, 16)], [f"{n}×{n}" for n in (1, 2, 4, 8, 16)])
        axes.set_xticks([], minor=True)
    with mpl.rc_context({"svg.hashsalt": "pod", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("rtl", "plot"))
    part = parser.parse_args().part
    if part != "rtl":
        plot(ROOT / "docs/pod-scaling.svg")
    if part != "plot":
        measure()


if __name__ == "__main__":
    main()
