"""Runs the cocotb testbenches of the blocks named, or of all of them."""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from systolite_hdl.errors import SystoliteError

from . import runner

MOST_FAILURES_SHOWN = 3


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("blocks", nargs="*", metavar="BLOCK", help=", ".join(runner.BLOCKS))
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="default: %(default)s")
    parser.add_argument("--waves", action="store_true", help="keep a waveform for GTKWave")
    parser.add_argument(
        "-o",
        dest="folder",
        type=Path,
        default=Path("build/sim"),
        metavar="DIR",
        help="where Verilog, logs and waveforms go (default: %(default)s)",
    )
    return parser.parse_args(arguments)


def _run_variant(block: str, variant: str, options: argparse.Namespace) -> bool:
    began = time.monotonic()
    folder = options.folder / block / variant
    outcome = runner.run(block, variant, folder=folder, seed=options.seed, waves=options.waves)
    verdict, seconds = "FAIL" if outcome.failures else "ok", time.monotonic() - began
    lines = [f"{verdict:4} {block:14} {variant:12} {outcome.tests:3} tests {seconds:5.1f} s"]
    lines += outcome.failures[:MOST_FAILURES_SHOWN]
    if outcome.failures:
        lines.append(f"log: {outcome.log}")
    if outcome.waves:
        lines.append(f"waves: {outcome.waves}")
    print(*lines, sep="\n     ", flush=True)
    return not outcome.failures


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    os.environ.pop("WAVES", None)  # make exports it, and cocotb would let it overrule --waves.
    try:
        if unknown := [block for block in options.blocks if block not in runner.BLOCKS]:
            raise SystoliteError(
                f"no block is called {', '.join(unknown)}. "
                f"The blocks are {', '.join(runner.BLOCKS)}."
            )
        if options.seed < 0:
            raise SystoliteError(f"the seed is {options.seed}, but must be 0 or more.")
        passed = [
            _run_variant(block, variant, options)
            for block in options.blocks or runner.BLOCKS
            for variant in runner.variants(block)
        ]
    except (SystoliteError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
