"""An exploration's designs as rows of a table, a CSV file and a page."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from systolite.runtime.optional_units import without
from systolite_hdl.spec.config import Config
from systolite_synth.fpga.area import Area

from .. import pages
from ..pages.plot import Plot, Point

SETTINGS = ("rows", "cols", "buffer_bytes", "accumulator_rows", "bus_bytes")
"""Those that a sweep varies, beside the optional units."""


@dataclass(frozen=True)
class Design:
    config: Config
    area: Area
    """An estimate."""
    cycles: dict[str, int]
    """An estimate for each model that compiles."""
    problem: str
    """Why a model does not, if there is one."""
    on_front: bool = False
    rtl_cycles: int | None = None
    """The total as the RTL counts it, if this design was verified."""
    host_layers: int = 0
    """Those that it leaves to the host, over all the models. Their time is not counted."""

    @property
    def total(self) -> int:
        return sum(self.cycles.values())

    @property
    def fits(self) -> bool:
        """Whether an ECP5-85F holds it, by the estimate."""
        return self.area.share <= 1

    def cells(self) -> dict[str, str]:
        """Its figures, each under its heading."""
        return {name: f"{getattr(self.config, name):,}" for name in SETTINGS} | {
            "Est. cycles": "-" if self.problem else f"{self.total:,}",
            "Host layers": "-" if self.problem else f"{self.host_layers:,}",
            "RTL cycles": "" if self.rtl_cycles is None else f"{self.rtl_cycles:,}",
            "Est. area": f"{self.area.share:.0%}",
            "Est. LUTs": f"{self.area.luts:,}",
            "Est. DSPs": f"{self.area.dsps:,}",
            "Est. RAMs": f"{self.area.brams:,}",
        }


def filled_headings(designs: Sequence[Design]) -> list[str]:
    verified = any(design.rtl_cycles is not None for design in designs)
    shown = {"RTL cycles": verified, "Host layers": any(d.host_layers for d in designs)}
    return [heading for heading in designs[0].cells() if shown.get(heading, True)]


def caveats(designs: Sequence[Design]) -> list[str]:
    lines = []
    if any(design.host_layers for design in designs):
        lines.append("The time of layers on the host is not counted.")
    if any(without(design.config) != design.config for design in designs):
        lines.append("The area leaves out the optional units, so a core with any is larger.")
    return lines


def as_text(designs: Sequence[Design]) -> str:
    """The Pareto front, and then how to get each of its cores. No line is wrapped or cut."""
    front = [design for design in designs if design.on_front]
    numbers = [str(n) for n in range(1, len(front) + 1)]
    columns = [["", "#", *numbers]]
    for heading in filled_headings(designs):
        if heading not in ("Est. LUTs", "Est. DSPs", "Est. RAMs"):
            above, _, below = heading.rpartition(" ")
            columns.append([above, below, *(design.cells()[heading] for design in front)])
    widths = [max(map(len, column)) for column in columns]
    marks = ["", "", *(" *" * (not design.fits) for design in front)]
    lines = [
        " ".join(map(str.rjust, row, widths)).rstrip() + mark
        for *row, mark in zip(*columns, marks, strict=True)
    ]
    lines += ["", f"This is the Pareto front of {len(designs):,} cores."]
    lines[-1] += " Area is a share of an ECP5-85F."
    lines += caveats(front)
    if any(marks):
        lines.append("* does not fit that chip.")
    if unable := sum(bool(design.problem) for design in designs):
        lines.append(f"{unable:,} of the cores cannot run every model; the CSV file says why.")
    lines += ["", "To get a core, give this to systolite run, verilog or build:"]
    for number, design in zip(numbers, front, strict=True):
        lines.append(f"{number:>{widths[0]}}  --config {design.config.inline()}")
    return "\n".join(lines)


def _text(cell: str) -> str:
    """Keeps a spreadsheet from reading a name as a formula."""
    return "'" * cell.lstrip().startswith(tuple("=+-@")) + cell


def as_csv(designs: Sequence[Design], models: Sequence[str]) -> str:
    """A row for each design and model."""
    estimates = (f"estimated_{name}" for name in ("cycles", "total_cycles", *Area._fields, "area"))
    writer = csv.writer(text := io.StringIO())
    rest = ("on_front", "rtl_total_cycles", "problem", "fits", "config", "host_layers")
    writer.writerow(["model", *SETTINGS, *estimates, *rest])
    writer.writerows(
        [
            _text(model),
            *(getattr(d.config, name) for name in SETTINGS),
            d.cycles.get(model),
            None if d.problem else d.total,
            *d.area,
            round(d.area.share, 4),
            int(d.on_front),
            d.rtl_cycles,
            _text(d.problem),
            int(d.fits),
            d.config.inline(),
            d.host_layers,
        ]
        for d in designs
        for model in models
    )
    return text.getvalue().encode(errors="replace").decode()


def as_page(designs: Sequence[Design], models: Sequence[str]) -> str:
    sound = [design for design in designs if not design.problem]
    front = {design.config: n for n, design in enumerate((d for d in sound if d.on_front), start=1)}
    points = [
        Point(
            100 * d.area.share,
            max(d.total, 1),
            d.config.inline(),
            str(front.get(d.config, "")),
            d.on_front,
        )
        for d in sound
    ]
    line = [(point.x, point.y) for point in points if point.strong]
    plot = Plot("Estimated area, % of an ECP5-85F", "Estimated cycles", points, line, x_limit=100)
    data = {
        "designs": designs,
        "front": front,
        "models": models,
        "caveats": caveats(designs),
        "headings": filled_headings(designs),
    }
    return pages.render("pareto", title="Cycles against area", plot=plot, **data).decode()
