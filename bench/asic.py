"""Cores in a library's cells, with the energy of one sample of a model. All is before layout."""

import argparse
import sys
import time
from pathlib import Path

import systolite
from systolite_synth.asic import Silicon
from systolite_synth.asic.timing import INSTALL, has_opensta
from systolite_synth.ip.markdown import table

FIRST, LEAST_MHZ, MOST_SECONDS = "4x4", 170, 600


def measure(args: argparse.Namespace, size: str, *, gated: bool) -> tuple[Silicon, float]:
    started = time.monotonic()
    found = systolite.asic(
        args.output / (size if gated else f"{size}-ungated"),
        liberty=args.liberty,
        config=size,
        model=args.model,
        inputs=args.model.with_name("input.npy"),
        clock_gating=gated,
    )
    return found, time.monotonic() - started


def row(name: str, found: Silicon, seconds: float) -> tuple[str, ...]:
    energy = found.energy
    assert energy
    figures = found.fmax_mhz, energy.milliwatts, energy.microjoules, energy.gops_per_watt
    sizes = f"{found.logic_mm2:.2f}", f"{found.memory_bits:,}", f"{energy.cycles:,}"
    return name, *sizes, *(f"{each:.1f}" for each in figures), f"{seconds / 60:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("liberty", type=Path)
    parser.add_argument("model", type=Path, help="with its samples beside it, as input.npy")
    parser.add_argument("sizes", nargs="*", default=[FIRST, "8x8", "16x16"])
    parser.add_argument("-o", dest="output", type=Path, default=Path("build/asic"))
    args = parser.parse_args()
    if not has_opensta():
        sys.exit(f"error: {INSTALL}")
    print(table("Core | Logic, mm² | Memory, bits | Cycles | MHz | mW | µJ | GOPS/W | Minutes", []))
    misses = []
    for size in args.sizes:
        found, seconds = measure(args, size, gated=True)
        print(f"| {' | '.join(row(size, found, seconds))} |", flush=True)
        if size == FIRST:
            plain, plain_seconds = measure(args, size, gated=False)
            print(f"| {' | '.join(row(f'{size}, ungated', plain, plain_seconds))} |", flush=True)
            misses += [f"is below {LEAST_MHZ} MHz"] * (found.fmax_mhz < LEAST_MHZ)
            misses += [f"takes over {MOST_SECONDS} s"] * (seconds > MOST_SECONDS)
            saves = found.energy.microjoules <= plain.energy.microjoules / 2
            misses += ["does not halve its energy by gating"] * (not saves)
    if misses:
        sys.exit(f"error: {FIRST} {', and '.join(misses)}.")


if __name__ == "__main__":
    main()
