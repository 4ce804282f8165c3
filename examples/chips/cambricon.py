"""Cambricon's work: a restricted Boltzmann machine learns digits, in hand-written assembly.

The update is in ``cambricon.s``. The parameters stay in the core's memory. For each update, the
host loads 64 images and uniform random numbers, and checks the result against numpy.
"""

import argparse
import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
from sklearn.datasets import load_digits

from systolite import TrainingConfig
from systolite_hdl.spec.training.assembly import assemble
from systolite_sim.rtl.training import TrainingRtl
from systolite_sim.training.machine import TrainingModel

N = 64
"""Visible units, hidden units, and images in a batch."""
RATE = 0.25 / N
WORDS = {"W": N * N, "a": N, "b": N} | dict.fromkeys("V0 U P0 H V1 P1 T C0 C1".split(), N * N)
PLACES = dict(zip(WORDS, itertools.accumulate(WORDS.values(), initial=0), strict=False))
MEMORY = 4096
"""The word in memory, after the program, from which W, a, b, V0 and U lie in the same order."""


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """As in the matrix unit, the operands are rounded to bf16."""
    return np.matmul(*(each.astype(ml_dtypes.bfloat16).astype(float) for each in (a, b)))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def update(parameters: np.ndarray, v0: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The reference. The parameters are the rows of W, then a, then b."""
    w, (a, b) = parameters[:N], parameters[N:]
    p0 = sigmoid(dot(v0, w) + b)
    v1 = sigmoid(dot(uniform < p0, w.T) + a)
    p1 = sigmoid(dot(v1, w) + b)
    change = [dot(v0.T, p0) - dot(v1.T, p1), (v0 - v1).sum(0), (p0 - p1).sum(0)]
    return parameters + RATE * np.vstack(change)


def reconstruction_error(parameters: np.ndarray, images: np.ndarray) -> float:
    w, (a, b) = parameters[:N], parameters[N:]
    return np.mean((sigmoid(sigmoid(images @ w + b) @ w.T + a) - images) ** 2)


def run(backend: str, updates: int = 10) -> tuple[float, float, int]:
    """Checks each update. Gives the error on held-out images before and after, and the cycles."""
    config, source = TrainingConfig(), Path(__file__).with_suffix(".s").read_text()
    lengths = {"parameters": PLACES["V0"], "inputs": PLACES["P0"]}
    code = assemble(source.format(**PLACES, **lengths, memory=MEMORY, rate=RATE), config)
    core = {"rtl": TrainingRtl, "model": TrainingModel}[backend](config, 2**17)

    random, cycles = np.random.default_rng(0), 0
    held_out, images = np.split(random.permutation(load_digits().data / 16).astype("f4"), [256])
    first = parameters = random.normal(0, 0.1, (N + 2, N)).astype("f4")
    core.write(0, code)
    core.write(4 * MEMORY, parameters.tobytes())
    for _ in range(updates):
        batch, uniform = random.choice(images, N), random.random((N, N), np.float32)
        expected = update(parameters, batch, uniform)
        core.write(4 * (MEMORY + PLACES["V0"]), batch.tobytes() + uniform.tobytes())
        core.start(0, len(code))
        cycles += core.wait().cycles
        parameters = np.frombuffer(core.read(4 * MEMORY, first.nbytes), "f4").reshape(-1, N)
        np.testing.assert_allclose(parameters, expected, atol=1e-4)
    return reconstruction_error(first, held_out), reconstruction_error(parameters, held_out), cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("rtl", "model"), default="rtl")
    backend = parser.parse_args().backend
    before, after, cycles = run(backend)
    print(f"Every update agrees with numpy. {cycles:,} cycles ({backend})")
    print(f"The mean squared error of a reconstruction went from {before:.3f} to {after:.3f}.")


if __name__ == "__main__":
    main()
