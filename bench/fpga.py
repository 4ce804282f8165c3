"""Builds each board's bitstream, and runs models on its top, simulated at its pins."""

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
from systolite.runtime.board import link
from systolite.runtime.board.line import PATIENCE_SECONDS
from systolite.runtime.board.machine import Attached, BoardMachine
from systolite.runtime.runner import Runner
from systolite_hdl.board.boards import BOARDS, KIB, Board, find_board
from systolite_hdl.board.links.protocol import BAUD
from systolite_hdl.board.links.usb import FullSpeedUsb, HighSpeedUsb
from systolite_sim.machine import Timing
from systolite_sim.rtl.board import SimulatedBoard
from systolite_synth.ip.markdown import table

EXAMPLE = Path(__file__).parent.parent / "examples/fashion/model.tflite"
SIMULATED_MHZ = 4
"""With on-chip memory, the clock sets only the cycles in a bit. A low one simulates sooner."""
UART = (BAUD / 10, 2e-3)
LINKS = {FullSpeedUsb: (1.0e6, 2e-3), HighSpeedUsb: (19e6, 0.5e-3)}
"""Bytes a second, and seconds for a turnaround.

Full speed has 19 packets of 64 bytes in a frame at best, and high speed is held to the rate at
which the bridge reads DDR3. A turnaround is taken as two frames, or as four microframes.
"""


class PatientMachine(BoardMachine):
    """Counts one poll a run, as on a board: the driver sleeps for as long as a run should take."""

    def wait(self) -> Timing:
        own, line = self._link, self._link.line
        counted = line.sent, line.received, own.turnarounds
        super().wait()
        line.sent, line.received, own.turnarounds = counted
        return super().wait()


def link_ms(board: Board, connection: link.Link) -> float:
    """An estimate. A UART carries both ways at once, and USB one at a time."""
    (rate, turnaround), line = LINKS.get(type(board.link), UART), connection.line
    moved = (
        line.sent + line.received if connection.facts.over_usb else max(line.sent, line.received)
    )
    return 1000 * (moved / rate + connection.turnarounds * turnaround)


def latency(board: Board, model: Path) -> tuple[int, float, float]:
    """A sample's cycles, its milliseconds, and those with its time on the link."""
    program = systolite.compile(model, config=board.config)
    inputs, expected, _ = samples(model, program)
    quick = board if board.memory.dram else dataclasses.replace(board, clock_mhz=SIMULATED_MHZ)
    with SimulatedBoard(quick) as simulated, contextlib.closing(link.Link(simulated.port)) as own:
        runner = Runner(program, PatientMachine(Attached(own), program.memory_bytes, silent))
        own.line.sent = own.line.received = own.turnarounds = 0
        [output] = runner.run([inputs[0]])
    if not np.array_equal(output.ravel(), expected[0].ravel()):
        raise systolite.SystoliteError(f"{model} gave a wrong output on the {board.name}.")
    core_ms = 1000 * runner.cycles / board.clock_hz
    return runner.cycles, core_ms, core_ms + link_ms(board, own)


def models_for(board: Board, folder: Path) -> dict[str, Path]:
    """All of MLPerf Tiny on a large board, the example on a tiny one, and otherwise kws."""
    if board.config.buffer_bytes < 16 * KIB:
        return {"example": EXAMPLE}
    names = MODELS if board.memory_bytes >= 280 * KIB else ["kws"]
    return {name: find_model(folder, name) for name in names}


def built(board: Board, folder: Path) -> list[object]:
    with showing_progress() as progress:
        made = systolite.build(board.name, folder / board.name, progress=progress)
    return [f"{made.luts:,}", made.dsps, made.brams, f"{made.fmax_mhz:.1f}", board.seed]


def measure(board: Board, models: Path, folder: Path | None) -> list[tuple[object, ...]]:
    chip = [f"`{board.name}`", f"{board.config.rows}×{board.config.cols}", f"{board.clock_mhz:g}"]
    chip += built(board, folder) if folder else [""] * 5
    rows = []
    for name, path in models_for(board, models).items():
        cycles, core_ms, whole_ms = latency(board, path)
        rows.append((*chip, name, f"{cycles:,}", f"{core_ms:.2f}", f"{whole_ms:.1f}"))
        chip = [""] * len(chip)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="NAME/model.tflite folders, or mlcommons/tiny")
    parser.add_argument("boards", nargs="*", metavar="BOARD", default=list(BOARDS))
    parser.add_argument("-o", dest="folder", type=Path, help="without it, nothing is built")
    args = parser.parse_args()
    link.FIRST_WAIT_SECONDS = PATIENCE_SECONDS  # A simulation is slow, and a repeat would count.
    rows = []
    try:
        find_model(args.models, "kws")
        for board in [find_board(name) for name in args.boards]:
            print(board.name, file=sys.stderr)
            rows += measure(board, args.models, args.folder)
    except systolite.SystoliteError as error:
        parser.exit(2, f"error: {error}\n")
    chip = "Board | Array | Clock, MHz | LUTs | DSPs | Block RAMs | Fmax, MHz | Seed"
    print(table(f"{chip} | Model | Cycles | Core, ms | With the link, estimated ms", rows))


if __name__ == "__main__":
    main()
