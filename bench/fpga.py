"""Builds each board's bitstream, and runs models on its top, simulated at its UART pins."""

import argparse
import contextlib
import dataclasses
import sys
from pathlib import Path

import numpy as np

import systolite
from mlperf_tiny import MODELS, find_model, samples
from systolite.cli.progress import showing_progress
from systolite.runtime.backends import silent
from systolite.runtime.board.link import Link
from systolite.runtime.board.machine import Attached, BoardMachine
from systolite.runtime.runner import Runner
from systolite_hdl.board.boards import BOARDS, KIB, Board, find_board
from systolite_hdl.board.links.protocol import BAUD
from systolite_sim.machine import Timing
from systolite_sim.rtl.board import SimulatedBoard
from systolite_synth.ip.markdown import table

EXAMPLE = Path(__file__).parent.parent / "examples/fashion/model.tflite"
BYTE_MS = 10 * 1000 / BAUD
SIMULATED_MHZ = 4
"""The clock sets only the cycles in a bit of the serial line, so a low one simulates sooner."""


class PatientMachine(BoardMachine):
    """Counts one poll a run, as on a board: the driver sleeps for as long as a run should take."""

    def wait(self) -> Timing:
        counted = self._link.line_bytes
        super().wait()
        self._link.line_bytes = counted
        return super().wait()


def latency(board: Board, model: Path) -> tuple[int, float, float]:
    """A sample's cycles, its milliseconds, and those with its bytes on the serial line."""
    program = systolite.compile(model, config=board.config)
    inputs, expected, _ = samples(model, program)
    quick = dataclasses.replace(board, clock_mhz=SIMULATED_MHZ)
    with SimulatedBoard(quick) as simulated, contextlib.closing(Link(simulated.port)) as link:
        runner = Runner(program, PatientMachine(Attached(link), program.memory_bytes, silent))
        link.line_bytes = 0
        [output] = runner.run([inputs[0]])
    if not np.array_equal(output.ravel(), expected[0].ravel()):
        raise systolite.SystoliteError(f"{model} gave a wrong output on the {board.name}.")
    cycles = sum(timing.cycles for timing in runner.timings)
    core_ms = 1000 * cycles / board.clock_hz
    return cycles, core_ms, core_ms + BYTE_MS * link.line_bytes


def models_for(board: Board, folder: Path) -> dict[str, Path]:
    """All of MLPerf Tiny on a large board, the example on a tiny one, and otherwise kws."""
    if board.config.buffer_bytes < 16 * KIB:
        return {"example": EXAMPLE}
    names = MODELS if board.memory_bytes >= 280 * KIB else ["kws"]
    return {name: find_model(folder, name) for name in names}


def measure(board: Board, models: Path, folder: Path) -> list[tuple[object, ...]]:
    with showing_progress() as progress:
        built = systolite.build(board.name, folder / board.name, progress=progress)
    size = f"{board.config.rows}×{board.config.cols}"
    chip = [f"`{board.name}`", size, f"{built.luts:,}", built.dsps, built.brams]
    chip += [f"{built.fmax_mhz:.1f}", f"{built.clock_mhz:g}", board.seed]
    rows = []
    for name, path in models_for(board, models).items():
        cycles, core_ms, serial_ms = latency(board, path)
        rows.append((*chip, name, f"{cycles:,}", f"{core_ms:.2f}", f"{serial_ms:.1f}"))
        chip = [""] * len(chip)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="NAME/model.tflite folders, or mlcommons/tiny")
    parser.add_argument("boards", nargs="*", metavar="BOARD", default=list(BOARDS))
    parser.add_argument("-o", dest="folder", type=Path, default=Path("build"))
    args = parser.parse_args()
    rows = []
    try:
        find_model(args.models, "kws")
        for board in [find_board(name) for name in args.boards]:
            print(board.name, file=sys.stderr)
            rows += measure(board, args.models, args.folder)
    except systolite.SystoliteError as error:
        parser.exit(2, f"error: {error}\n")
    chip = "Board | Array | LUTs | DSPs | Block RAMs | Fmax, MHz | Clock, MHz | Seed"
    print(table(f"{chip} | Model | Cycles | Core, ms | With serial, ms", rows))


if __name__ == "__main__":
    main()
