"""How busy the training core's array is, on the RTL. With --steps, also compares RTL and model."""

import argparse
import itertools
import sys
from pathlib import Path

import jax
import numpy as np

import systolite
from systolite_synth.ip.markdown import table

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import train_on_core as example
from fashion_data import FOLDER


def utilisation() -> None:
    random = np.random.default_rng(0)
    square = random.normal(size=(2, 256, 256)).astype(np.float32)
    parameters = example.initial_parameters()
    batch = random.random((example.BATCH, 784), np.float32), random.integers(0, 10, example.BATCH)
    state = example.OPTIMISER.init(parameters)
    work = {
        "256×256×256 product": (lambda a, b: a @ b, square, 0.85),
        "Step of 784-64-10 with momentum": (example.step, (parameters, state, *batch), 0.75),
    }
    rows, missed = [], []
    for name, (function, arguments, goal) in work.items():
        runs = []
        for backend, config in (("rtl", "train"), ("model", "train"), ("model", "tpuv2")):
            jitted = systolite.jit(function, backend=backend, config=config)
            runs.append((jax.tree.leaves(jitted(*arguments)), jitted.last_run))
        (counted, rtl), (modelled, model), (_, large) = runs
        if any(a.tobytes() != b.tobytes() for a, b in zip(counted, modelled, strict=True)):
            sys.exit(f"error: the RTL and the model differ on the {name}.")
        active, error = rtl.counters["array_active"] / rtl.cycles, model.cycles / rtl.cycles - 1
        shares = (f"{rtl.utilisation:.1%}", f"{active:.1%}", f"{error:+.1%}")
        rows.append((name, f"{rtl.cycles:,}", *shares, f"{large.cycles:,}"))
        missed += [name] * (rtl.utilisation < goal)
    print(
        table(
            "Work | RTL cycles | Utilisation | Array active | Estimator | `tpuv2`, estimated", rows
        )
    )
    if missed:
        sys.exit(f"error: the array is too idle on: {', '.join(missed)}.")


def compare(steps: int, folder: Path) -> None:
    data = example.dataset(folder, "train")
    runs = (example.train(systolite.jit(example.step, backend=b), *data) for b in ("rtl", "model"))
    for number, pair in enumerate(itertools.islice(zip(*runs, strict=True), steps), start=1):
        rtl, model = ([np.asarray(x).tobytes() for x in jax.tree.leaves(each)] for each in pair)
        if rtl != model:
            sys.exit(f"error: the RTL and the model differ after step {number}.")
        print(f"Step {number}: loss {pair[0][1]:.4f}, and every bit is the same.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=0, help="of training on Fashion-MNIST")
    parser.add_argument("--data", type=Path, default=FOLDER)
    options = parser.parse_args()
    utilisation()
    if options.steps:
        compare(options.steps, options.data)


if __name__ == "__main__":
    main()
