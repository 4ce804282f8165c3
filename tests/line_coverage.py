"""The share of each core's Verilog lines that its tests reach, as Verilator counts them."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from systolite_sim.rtl import build

ROOT = Path(__file__).parents[1]
LEAST_SHARE = 0.95
CORES = {
    "inference, 2x2": [
        "tests/sim/rtl/test_random_programs.py::test_rtl_and_model_leave_the_same_memory[2x2]",
        "tests/host/compiler/test_networks.py::test_random_networks_on_the_rtl[2x2]",
        "tests/sim/rtl/test_faults.py",
    ],
    "training, train": ["tests/sim/rtl/test_training_rtl.py"],
}
"""Tests that all run one configuration."""


def hits_by_line(tests, folder):
    environment = os.environ | {build.COVERAGE: str(folder)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], env=environment, check=True)
    merge = ["verilator_coverage", "--write-info", folder / "lines.info", *folder.glob("*.dat")]
    subprocess.run(merge, check=True)
    lines = re.findall(r"^DA:(\d+),(\d+)", (folder / "lines.info").read_text(), re.M)
    return {int(line): int(hits) for line, hits in lines}


def main():
    os.chdir(ROOT)
    shares = []
    for core, tests in CORES.items():
        with tempfile.TemporaryDirectory() as folder:
            hits = hits_by_line(tests, Path(folder))
        missed = [line for line, count in hits.items() if not count]
        shares.append(1 - len(missed) / len(hits))
        print(f"{core}: {shares[-1]:.1%} of {len(hits):,} lines. Not reached: {missed}", flush=True)
    return min(shares) < LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main())
