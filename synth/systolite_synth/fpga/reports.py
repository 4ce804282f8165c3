"""The JSON that Yosys and nextpnr write, as far as the build reads it."""

import json
from pathlib import Path
from typing import TypedDict


class Cell(TypedDict):
    type: str
    parameters: dict[str, str]


class Count(TypedDict):
    used: int
    available: int


class Clock(TypedDict):
    achieved: float
    """In MHz, as is ``constraint``."""
    constraint: float


class Place(TypedDict):
    cell: str


class Step(TypedDict):
    to: Place


CriticalPath = TypedDict("CriticalPath", {"from": str, "to": str, "path": list[Step]})


class Report(TypedDict):
    """nextpnr's."""

    utilization: dict[str, Count]
    fmax: dict[str, Clock]
    critical_paths: list[CriticalPath]


def read_report(folder: Path) -> Report:
    return json.loads((folder / "report.json").read_bytes())


def read_cells(folder: Path) -> dict[str, Cell]:
    """Those of the netlist that Yosys made, by name."""
    return json.loads((folder / "top.json").read_bytes())["modules"]["top"]["cells"]
