"""Shows how the compiler cuts each layer of the example CNN into tiles and vectors."""

from collections import defaultdict
from pathlib import Path

import systolite
from systolite_hdl.spec import isa

MODEL = Path(__file__).parent.parent / "fashion/model.tflite"


def main() -> None:
    program = systolite.compile(MODEL, config="8x8")
    matmuls, layer = defaultdict(list), 0
    for job in program.instructions(program.steps[0]):
        if isinstance(job, isa.Tag):
            layer = job.value
        elif isinstance(job, isa.Matmul):
            matmuls[layer].append(job)

    print(f"{'Layer':17}{'Operator':18}{'MACs':>8}{'Tiles':>7}{'Rows':>6}{'Vectors':>9}")
    for number, jobs in matmuls.items():
        info, rows = program.layers[number], max(job.depth for job in jobs)
        tiles = sum(job.groups * job.tiles for job in jobs)
        vectors = sum(job.groups * job.tiles * job.rows * job.cols for job in jobs)
        print(f"{info.name:17}{info.op:18}{info.macs:8,}{tiles:7}{rows:6}{vectors:9,}")


if __name__ == "__main__":
    main()
