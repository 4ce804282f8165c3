"""Estimates 65,536 MACs as one core, four or sixteen, which share 16 samples and all resources."""

import argparse
from collections import Counter
from pathlib import Path

import systolite
from systolite.reports.profile.work import work_of
from systolite_sim.timing import estimate

EXAMPLE = Path(__file__).parent.parent / "fashion/model.tflite"
SAMPLES = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=EXAMPLE)
    model = parser.parse_args().model
    print("Cores    Array  Est. cycles  Utilisation  While active")
    for cores, side in ((1, 256), (4, 128), (16, 64)):
        config = systolite.Config(
            rows=side,
            cols=side,
            buffer_bytes=(24 << 20) // cores,
            accumulator_rows=16 * side,
            result_fifo_rows=16 * side,
            weight_fifo_rows=4 * side,
            depthwise_rows=3,
            lanes=128 // cores,
            bus_bytes=128 // cores,
            vector_lanes=0,  # The host takes the softmax, so that only the arrays are compared.
            int16_activations=False,
            data_movement=False,
        )
        program = systolite.compile(model, config=config, batch=SAMPLES // cores)
        if any("int16" in need for layer in program.layers for need in layer.needs):
            parser.error("these cores have no int16. Quantise the model with --bits 8.")
        runs = [program.instructions(step) for step in program.device_steps]
        cycles = sum(estimate(code, config).cycles for code in runs)
        work = sum((work_of(job, config) for code in runs for job in code), Counter())
        least = sum(layer.macs for layer in program.layers) / side**2
        shares = f"{least / cycles:13.1%}{least / work['vectors']:14.1%}"
        print(f"{cores:5}{f'{side}x{side}':>9}{cycles:13,}{shares}")


if __name__ == "__main__":
    main()
