"""Times a simulator's first build, with empty caches, and then how fast it runs the example."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import systolite
from systolite_sim.rtl.build import default_simulator

EXAMPLE = Path(__file__).parent.parent / "examples" / "fashion"


def watch(command: list[str]) -> tuple[float, int]:
    """Runs a command, and gives its seconds and the most memory that it and its children held."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - began, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="8x8")
    config = parser.parse_args().config
    model = EXAMPLE / "model.tflite"
    command = [sys.executable, "-m", "systolite", "run", str(model), "--config", config]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = os.environ["YOWASP_CACHE_DIR"] = folder
        for attempt, state in enumerate(("Yosys never used", "Yosys used before")):
            os.environ["SYSTOLITE_CACHE"] = f"{folder}/{attempt}"
            seconds, peak = watch(command)
            print(f"{config}, {default_simulator()}, {state}: {seconds:.0f} s, {peak / 1e9:.2f} GB")
        began = time.perf_counter()
        result = systolite.run(model, np.load(EXAMPLE / "input.npy"), config=config)
        print(f"{sum(result.cycles) / (time.perf_counter() - began):,.0f} cycles a second")


if __name__ == "__main__":
    main()
