"""Large cores: exports tpuv1, estimates its roofline, and runs resnet8 on 32x32 and 64x64."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import systolite
from first_build import watch
from mlperf_tiny import find_model, samples
from systolite.cli.progress import showing_progress
from systolite_hdl.emit.tools import run_tool, yowasp
from systolite_hdl.spec import isa
from systolite_sim.timing import estimate
from systolite_synth.ip.markdown import table

TPU = systolite.Config.parse("tpuv1")
CLOCK_HZ, WEIGHT_BYTES_A_SECOND = 700e6, 34e9
TILES = 200


def tops(vectors: int) -> float:
    """The estimate for a long product in which each weight meets that many vectors."""
    program = [
        isa.ReadWeights(memory=0, length=TILES * TPU.rows * TPU.cols, depth=TPU.rows),
        isa.Matmul(address=0, width=1, depth=TPU.rows, chunks=TILES, rows=vectors, hold=True),
        isa.Halt(),
    ]
    cycles = estimate(program, TPU, weight_bandwidth=WEIGHT_BYTES_A_SECOND / CLOCK_HZ).cycles
    return 2 * TILES * vectors * TPU.rows * TPU.cols / cycles * CLOCK_HZ / 1e12


def roofline() -> None:
    points = {vectors: tops(vectors) for vectors in (16, 256, 1024, 1350, 2048, 4096)}
    rows = [(f"{vectors:,}", f"{value:.1f}") for vectors, value in points.items()]
    print(table("MACs a weight byte | Estimated TOPS", rows))
    ridge = points[4096] / (points[16] / 16)
    print(f"The ridge is at {ridge:,.0f} MACs a byte. The paper has 92 TOPS, and 1,350.\n")


def export() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "systolite", "verilog", "--config", "tpuv1", "-o", folder]
        seconds, peak = watch(command)
        script = "read_verilog systolite.v; hierarchy -check -top systolite"
        run_tool("yosys", [*yowasp("yosys"), "-q", "-p", script], folder=Path(folder))
    print(f"tpuv1 exports in {seconds:.0f} s and {peak / 1e9:.1f} GB, and Yosys reads it.\n")


def large_arrays(model: Path) -> bool:
    rows = []
    for size in ("32x32", "64x64"):
        program = systolite.compile(model, config=size)
        inputs, expected, _ = samples(model, program)
        with showing_progress() as progress:
            result = systolite.run(program, inputs[:4], progress=progress)
        exact = np.array_equal(result.outputs[0], expected[:4])
        rows.append((size, "exact" if exact else "WRONG", f"{result.cycles[0]:,}"))
    print(table("Array | resnet8 on the RTL | Cycles", rows))
    return all(row[1] == "exact" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="NAME/model.tflite folders, or mlcommons/tiny")
    model = find_model(parser.parse_args().models, "resnet8")
    roofline()
    export()
    if not large_arrays(model):
        sys.exit("error: some outputs differ from the reference.")


if __name__ == "__main__":
    main()
