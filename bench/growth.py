"""How time and memory grow, from a usual size of work to ten times that.

Each measurement has a fresh process, and runs on the model backend. Its time is the processor's,
less most imports. Its memory is the most that the process held.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

import systolite
from tflite_writer import Operator, Tensor, constant, write_tflite

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "fashion"
CONFIG = "16x16"
GROWTH = 10
MOST_RATIO = 20
"""Linear growth gives 10, and quadratic 100."""
SCALE = 1 / 128

Shape = tuple[int, ...]
Result = TypeVar("Result")


class Network:
    """Int8 layers with seeded random weights. Every tensor has the same scale."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self.operators: list[Operator] = []

    def layer(self, op: str, inputs: list[Tensor], shape: Shape, **options: float) -> Tensor:
        output = Tensor(name=f"layer_{len(self.operators)}", shape=shape, scale=SCALE)
        self.operators.append(Operator(op, [*inputs], [output], {**options}))
        return output

    def weights(self, *shape: int) -> Tensor:
        values = self._random.integers(-127, 128, shape, np.int8)
        return constant(f"weights_{len(self.operators)}", values, 1e-3)

    def dense(self, x: Tensor, channels: int) -> Tensor:
        inputs = [x, self.weights(channels, x.shape[-1])]
        return self.layer("FULLY_CONNECTED", inputs, (*x.shape[:-1], channels), KeepNumDims=True)

    def depthwise(self, x: Tensor) -> Tensor:
        inputs = [x, self.weights(1, 3, 3, x.shape[-1])]
        return self.layer(
            "DEPTHWISE_CONV_2D", inputs, x.shape, StrideH=1, StrideW=1, DepthMultiplier=1
        )

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.layer("ADD", [a, b], a.shape)

    def save(self, folder: Path, x: Tensor, outputs: list[Tensor]) -> Path:
        path = folder / "model.tflite"
        path.write_bytes(write_tflite(self.operators, inputs=[x], outputs=outputs))
        return path


def deep_network(folder: Path, layers: int) -> Path:
    """MobileNetV2's blocks, whose wide tensors are too large for the unified buffer."""
    net = Network()
    x = y = Tensor(name="x", shape=(1, 56, 56, 16), scale=SCALE)
    while len(net.operators) < layers:
        y = net.add(y, net.dense(net.depthwise(net.dense(y, 96)), 16))
    return net.save(folder, x, [y])


def unrolled_network(folder: Path, layers: int) -> Path:
    """A recurrent cell, written out for each step. Each step's small result is an output."""
    net = Network()
    states = [x := Tensor(name="x", shape=(1, 16), scale=SCALE)]
    while len(net.operators) < layers:
        total = net.add(net.dense(x, 16), net.dense(states[-1], 16))
        states.append(net.layer("TANH", [total], x.shape))
    return net.save(folder, x, states[1:])


def wide_network(folder: Path, megabytes: int) -> Path:
    """Always 60 layers, with as many channels as give that many weights."""
    net, layers = Network(), 60
    channels = 16 * round((megabytes * 1e6 / layers) ** 0.5 / 16)
    x = y = Tensor(name="x", shape=(1, 7, 7, channels), scale=SCALE)
    for _ in range(layers):
        y = net.dense(y, channels)
    return net.save(folder, x, [y])


def language_model(folder: Path, context: int) -> Path:
    sys.path.append(str(ROOT / "tests"))
    from support.checkpoints import Tiny

    return Tiny.of("llama", max_position_embeddings=context).save(folder / "llama")


def pictures(folder: Path, count: int) -> Path:
    some = np.load(EXAMPLE / "input.npy")
    np.save(path := folder / "input.npy", np.resize(some, (count, *some.shape[1:])))
    return path


def compile_and_run(model: Path, size: int) -> None:
    systolite.run(model, config=CONFIG, backend="model")


def compile_and_decode(model: Path, context: int) -> None:
    """Decodes the context's last 8 tokens, which attend to all of the cache.

    The tokens before them are not fed. That takes quadratic time on any machine, as each attends
    to those before it, and the time of these does not depend on what the cache holds.
    """
    from systolite.language.decoding import Decoding
    from systolite.runtime.backends import open_backend, silent

    program = systolite.compile(model, config=CONFIG, context=context)
    with open_backend("model", CONFIG, None, silent) as backend:
        decoding = Decoding(backend, program)
        for position in range(context - 8, context):
            decoding.next_logits([0] * (position + 1), "decoding")


def classify(samples: Path, count: int) -> None:
    systolite.run(EXAMPLE / "model.tflite", samples, config=CONFIG, backend="model")


class Case(NamedTuple):
    title: str
    usual: int
    make: Callable[[Path, int], Path]
    """Writes the input of that size into a folder."""
    work: Callable[[Path, int], None]


CASES = {
    "layers": Case("Layers of a MobileNet", 60, deep_network, compile_and_run),
    "unrolled": Case("Layers of an unrolled recurrence", 400, unrolled_network, compile_and_run),
    "weights": Case("Megabytes of weights", 3, wide_network, compile_and_run),
    "context": Case("Context of a language model", 1024, language_model, compile_and_decode),
    "samples": Case("Samples of the example", 1000, pictures, classify),
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def timed(case: Case, path: Path, size: int) -> Cost:
    systolite.run(EXAMPLE / "model.tflite", backend="model")  # This does most of the imports.
    began = time.process_time()
    case.work(path, size)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Cost(time.process_time() - began, peak / (1e6 if sys.platform == "darwin" else 1e3))


def in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as pool:
        return pool.submit(function, *arguments).result()


def measure(case: Case, size: int) -> Cost:
    """A child starts with its parent's peak of memory, so the input is made in a child too."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYSTOLITE_CACHE"] = folder
        path = in_fresh_process(case.make, Path(folder), size)
        return in_fresh_process(timed, case, path, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads spin, which would count as time.
    cases, too_steep = [CASES[name] for name in parser.parse_args().cases], []
    print("| What grows | Size | Seconds | Ratio | Peak MB | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in cases:
        usual, large = measure(case, case.usual), measure(case, GROWTH * case.usual)
        slower, larger = large.seconds / usual.seconds, large.megabytes / usual.megabytes
        print(
            f"| {case.title} | {case.usual:,} → {GROWTH * case.usual:,} "
            f"| {usual.seconds:.1f} → {large.seconds:.1f} | {slower:.1f} "
            f"| {usual.megabytes:,.0f} → {large.megabytes:,.0f} | {larger:.1f} |",
            flush=True,
        )
        if max(slower, larger) > MOST_RATIO:
            too_steep.append(case.title.lower())
    if too_steep:
        sys.exit(f"error: a ratio is over {MOST_RATIO} for {', and for '.join(too_steep)}.")


if __name__ == "__main__":
    main()
