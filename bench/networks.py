"""Runs networks in the shapes of YOLOv8n and MobileNetV3-small, and checks their outputs.

They are all int8, with seeded random weights. The reference is tflite-micro, or else LiteRT. Vela
estimates an Ethos-U85 with as many MACs on the same files.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import shapes
import systolite
import vela
from converted import Net
from systolite.cli.progress import showing_progress
from systolite.importers import read_model
from systolite.references import open_reference
from systolite_synth.ip.markdown import table


def check_outputs(path: Path, inputs: list[np.ndarray], result: systolite.Result) -> None:
    """Exits unless they are the reference runtime's."""
    model = path.read_bytes()
    graph = read_model(model, path.name)
    reference = open_reference(model, [graph.sources[y].key for y in graph.outputs])
    assert reference
    for ours, wanted in zip(result.outputs, reference.step(inputs), strict=True):
        if not np.array_equal(ours.ravel(), wanted.ravel()):
            sys.exit(f"error: an output of {path} differs from {reference.name}'s.")


def measure(path: Path, sample: np.ndarray, config: str, backend: str) -> list[str]:
    program = systolite.compile(path, config=config)
    with showing_progress() as progress:
        result = systolite.run(program, sample, backend=backend, progress=progress)
    check_outputs(path, [sample], result)
    macs, [cycles] = sum(layer.macs for layer in program.layers), result.cycles
    peer = vela.estimate(path.read_bytes(), vela.U85, program.config.products).cycles
    utilisation = macs / cycles / program.config.products
    return [
        path.stem,
        f"{macs:,}",
        f"{cycles:,}",
        f"{utilisation:.1%}",
        f"{peer:,}",
        f"{cycles / peer:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files and their inputs are written")
    parser.add_argument("--size", type=int, default=320, help="of YOLO's pictures")
    parser.add_argument("--config", default="16x16")
    parser.add_argument("--backend", default="rtl", choices=("rtl", "model"))
    args, rows = parser.parse_args(), []
    if args.size < 32 or args.size % 32:
        parser.error("--size must be a multiple of 32")
    args.folder.mkdir(parents=True, exist_ok=True)
    for build, size in ((shapes.mobilenetv3_small, 224), (shapes.yolov8n, args.size)):
        net, path = Net(size), args.folder / f"{build.__name__}_{size}.tflite"
        path.write_bytes(net.to_bytes(*build(net)))
        np.save(path.with_suffix(".npy"), net.sample)
        rows.append(measure(path, net.sample, args.config, args.backend))
    cycles = "RTL cycles" if args.backend == "rtl" else "Estimated cycles"
    print(table(f"Network | MACs | {cycles} | Utilisation | Ethos-U85 | Ratio", rows))
    print("\nEvery output is the reference's.")


if __name__ == "__main__":
    main()
