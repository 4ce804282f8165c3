"""A user's standard cells, as Yosys reads them from a Liberty file."""

import gzip
import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypedDict

from systolite_hdl.emit.tools import run_tool, yowasp
from systolite_hdl.errors import SystoliteError

FILE = "cells.lib"
"""The tools read a plain copy, in the work folder."""
MOST_BYTES = 1 << 30


class Gate(TypedDict):
    """One of Yosys's own, in a cell's model. Its nets are numbers, or ``"0"`` and ``"1"``."""

    type: str
    connections: dict[str, list[int | str]]


@dataclass(frozen=True, kw_only=True)
class Cell:
    name: str
    area: float
    """In µm², by custom."""
    inputs: Mapping[str, int | str]
    outputs: Mapping[str, int | str]
    """Each pin's net in ``gates``."""
    gates: list[Gate]
    """What it computes. A clock gate, or a cell with no function, has none."""

    @cached_property
    def storage(self) -> Gate | None:
        return next(
            (each for each in self.gates if re.match(r"\$_D(FF|LATCH)", each["type"])), None
        )

    @property
    def is_flip_flop(self) -> bool:
        return bool(self.storage and self.storage["type"].startswith("$_DFF"))

    def pin_for(self, role: str) -> str:
        """A flip-flop's clock for ``"C"``, and for ``"D"`` its data, which may come inverted."""
        assert self.storage
        [net] = self.storage["connections"]["C"]
        return next(pin for pin, own in self.inputs.items() if (own == net) == (role == "C"))


class ClockGate(NamedTuple):
    """An integrated clock gate, and its pins."""

    cell: str
    clock: str
    enable: str
    gated: str
    tied_low: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Library:
    name: str
    cells: Mapping[str, Cell]
    clock_gate: ClockGate | None

    @property
    def can_gate_clocks(self) -> bool:
        kinds = {cell.storage["type"] for cell in self.cells.values() if cell.storage}
        return bool(self.clock_gate or kinds & {"$_DLATCH_P_", "$_DLATCH_N_"})

    @property
    def buffer(self) -> Cell:
        """A middling one, which stands for whatever drives a module's inputs."""
        buffers = sorted(filter(_is_buffer, self.cells.values()), key=lambda cell: cell.area)
        return next((cell for cell in buffers if cell.area > buffers[0].area), buffers[0])


def _is_buffer(cell: Cell) -> bool:
    is_wire = list(cell.inputs.values()) == list(cell.outputs.values())
    return is_wire and len(cell.inputs) == 1 and not is_unusable(cell.name)


UNUSABLE = ("dly", "lpflow", "probe")
"""In the names of cells for delays, power domains and probes, which some libraries do not mark."""


def is_unusable(name: str) -> bool:
    return any(word in name for word in UNUSABLE)


def yosys(script: str, work: Path, name: str) -> None:
    (work / f"{name}.ys").write_text(script, encoding="utf-8")
    run_tool("yosys", [*yowasp("yosys"), "-q", "-l", f"{name}.log", f"{name}.ys"], folder=work)


def read_liberty(path: Path) -> bytes:
    """The text of a Liberty file, which may be gzipped."""
    try:
        with path.open("rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
        with gzip.open(path) if is_packed else path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is cut short or damaged"
        raise SystoliteError(f"cannot read {path}: {reason}.") from None
    if len(text) > MOST_BYTES:
        raise SystoliteError(f"{path}: over the limit of {MOST_BYTES >> 20} MiB.")
    if not re.search(rb"\blibrary\s*\(", text):
        raise SystoliteError(
            f"{path} is not a Liberty file. Give a .lib or a .lib.gz, not a .db or a .lef."
        )
    return text.decode("utf-8-sig", "replace").replace("\r\n", "\n").encode()


# The last lines have Yosys gate one flip-flop, to learn which clock gate it would choose.
_SURVEY = f"""
read_liberty -ignore_miss_func -ignore_miss_data_latch -ignore_buses {FILE}
opt_clean
write_json functions.json
design -reset
read_liberty -lib -ignore_buses {FILE}
read_verilog one_register.v
proc; opt; clockgate -liberty {FILE} one_register; opt_clean
write_json outlines.json
"""
_ONE_REGISTER = """
module one_register(input clock, enable, d, output reg q);
  always @(posedge clock) if (enable) q <= d;
endmodule
"""


def load_library(text: bytes, name: str, work: Path) -> Library:
    (work / FILE).write_bytes(text)
    (work / "one_register.v").write_text(_ONE_REGISTER, encoding="utf-8")
    try:
        yosys(_SURVEY, work, "library")
    except SystoliteError as error:
        raise SystoliteError(f"{name} is cut short, or Yosys cannot read it. {error}") from None
    functions, outlines = (
        json.loads((work / f"{each}.json").read_bytes())["modules"]
        for each in ("functions", "outlines")
    )
    register, cells = outlines.pop("one_register"), {}
    for cell, outline in outlines.items():
        module = functions.get(cell, outline)
        inputs, outputs = (
            {
                pin: port["bits"][0]
                for pin, port in module["ports"].items()
                if port["direction"] == way
            }
            for way in ("input", "output")
        )
        area = float(outline["attributes"].get("area", 0))
        gates = list(module["cells"].values())
        cells[cell] = Cell(name=cell, area=area, inputs=inputs, outputs=outputs, gates=gates)

    if not any(cell.storage and cell.storage["type"] == "$_DFF_P_" for cell in cells.values()):
        raise SystoliteError(
            f"{name} has no plain flip-flop. If the library is several files, merge them."
        )
    if not any(map(_is_buffer, cells.values())):
        raise SystoliteError(f"{name} has no buffer. If the library is several files, merge them.")

    clock_gate = None
    for instance in (each for each in register["cells"].values() if each["type"] in cells):
        pins = {bits[0]: pin for pin, bits in instance["connections"].items()}
        clock, enable = (pins[register["ports"][port]["bits"][0]] for port in ("clock", "enable"))
        own = cells[instance["type"]]
        low = tuple(pin for pin in own.inputs if pin not in (clock, enable))
        clock_gate = ClockGate(own.name, clock, enable, next(iter(own.outputs)), low)
    found = re.search(rb'\blibrary\s*\(\s*"?([^")]*)', text)
    return Library(
        name=found[1].decode().strip() if found else name, cells=cells, clock_gate=clock_gate
    )
