"""The model backend's time for one sample, beside tflite-micro's for the same one.

A first run opens a fresh machine, so it decodes the program, checks it for races and estimates its
cycles. Times are of the processor. The two take turns, and each figure is the least of its turns.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime

import systolite
from systolite_hdl.spec import encoding

MOST_RATIO = 3
REPEATS = 4
"""Samples after the first, to time a later run by."""


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def measure(model: Path, config: str) -> dict[str, float]:
    sample = np.load(model.with_name("input.npy"))[:1]
    interpreter = runtime.Interpreter.from_file(str(model), arena_size=1 << 26)
    interpreter.set_input(sample.reshape(interpreter.get_input_details(0)["shape"]), 0)
    programs, results = [], []

    def run(samples: int) -> None:
        encoding.decoders.cache_clear()
        results.append(systolite.run(programs[0], sample.repeat(samples, 0), backend="model"))

    times = {"Compile": seconds(lambda: programs.append(systolite.compile(model, config=config)))}
    times["tflite-micro"] = seconds(interpreter.invoke)
    times["First run"] = seconds(lambda: run(1))
    times["First run, and later ones"] = seconds(lambda: run(1 + REPEATS))
    if not np.array_equal(results[0].outputs[0].ravel(), interpreter.get_output(0).ravel()):
        sys.exit("error: the outputs differ from tflite-micro's.")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .tflite file, with input.npy beside it")
    parser.add_argument("--config", default="16x16")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    turns = [measure(args.model, args.config) for _ in range(args.turns)]
    least = {name: min(turn[name] for turn in turns) for name in turns[0]}
    later = least.pop("First run, and later ones") - least["First run"]
    least["Each later run"] = later / REPEATS
    for name, taken in least.items():
        print(f"{name:<16}{taken:6.2f} s{taken / least['tflite-micro']:6.1f} x tflite-micro")
    if least["First run"] > MOST_RATIO * least["tflite-micro"]:
        sys.exit(f"error: a first run takes over {MOST_RATIO} times tflite-micro's time.")


if __name__ == "__main__":
    main()
