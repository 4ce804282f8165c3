"""Fits the area estimate to synthesis runs, and checks it on others.

The runs are kept in area.csv beside this file. Only a row with no counts is synthesised, so empty
those columns after a change to the gateware.
"""

import csv
import dataclasses
import io
import sys
from pathlib import Path

import numpy as np

from systolite.files import write_files
from systolite_hdl.inference.core import Core
from systolite_hdl.matrix.multiplier import LutMultiplier
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS
from systolite_synth.fpga.area import Area, estimate_area, parts, synthesise
from systolite_synth.ip.markdown import table

RUNS = Path(__file__).with_suffix(".csv")
SETTINGS = (
    "rows",
    "cols",
    "buffer_bytes",
    "accumulator_rows",
    "bus_bytes",
    "depthwise_rows",
    "lanes",
)


def main() -> None:
    runs = list(csv.DictReader(RUNS.read_text().splitlines()))
    configs = [
        Config.from_dict(
            {name: int(run[name]) for name in SETTINGS}
            | {"int4_weights": run["int4_weights"] == "1"}
            | WITHOUT_OPTIONAL_UNITS
        )
        for run in runs
    ]
    for run, config in zip(runs, configs, strict=True):
        if not run["luts"]:
            print(f"Synthesising {config}", file=sys.stderr)
            found = synthesise(Core(config, multiplier=LutMultiplier))
            run |= {name: found[name] for name in Area._fields}
            writer = csv.DictWriter(text := io.StringIO(), list(run), lineterminator="\n")
            writer.writeheader()
            writer.writerows(runs)
            write_files(RUNS.parent, {RUNS.name: text.getvalue()})

    pairs = list(zip(runs, configs, strict=True))
    shares = [
        np.array([*parts(c).values()]) / int(r["luts"]) for r, c in pairs if r["use"] == "fit"
    ]
    best = np.linalg.lstsq(shares, np.ones(len(shares)))[0].round().astype(int).tolist()
    print(f"LUTS_EACH = {dict(zip(parts(configs[0]), best, strict=True))}\n")
    rows = []
    for run, config in pairs:
        estimate = estimate_area(config)._asdict().items()
        errors = (f"{int(run[name]):,} ({n / int(run[name]) - 1:+.0%})" for name, n in estimate)
        name = dataclasses.replace(config, **dict.fromkeys(WITHOUT_OPTIONAL_UNITS)).spelled_out()
        rows.append((name, run["use"], *errors))
    print(table("Core | Use | LUTs (error) | DSPs | Block RAMs", rows))


if __name__ == "__main__":
    main()
