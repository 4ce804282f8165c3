"""An exploration's designs as rows of a table, a CSV file and a page."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from systolite_hdl.config import Config
from systolite_synth.area import Area

from .. import pages
from ..pages.plot import Plot, Point

HEADINGS = ("Array", "Buffer KiB", "Sums", "Bus", "Est. cycles", "LUTs", "DSPs", "RAMs", "Area")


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

    @property
    def total(self) -> int:
        return sum(self.cycles.values())

    def cells(self) -> list[str]:
        """Under ``HEADINGS``, and then the RTL's cycles."""
        c = self.config
        counts = (c.buffer_bytes >> 10, c.accumulator_rows, c.bus_bytes, self.total, *self.area)
        verified = "" if self.rtl_cycles is None else f"{self.rtl_cycles:,}"
        return [
            f"{c.rows}x{c.cols}",
            *(f"{n:,}" for n in counts),
            f"{self.area.share:.0%}",
            verified,
        ]


def _text(cell: str) -> str:
    """Keeps a spreadsheet from reading a name as a formula."""
    return "'" * cell.lstrip().startswith(tuple("=+-@")) + cell


def as_csv(designs: Sequence[Design], models: Sequence[str]) -> str:
    """A row for each design and model."""
    settings = ("rows", "cols", "buffer_bytes", "accumulator_rows", "bus_bytes")
    estimates = (f"estimated_{name}" for name in ("cycles", "total_cycles", *Area._fields, "area"))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["model", *settings, *estimates, "on_front", "rtl_total_cycles", "problem"])
    writer.writerows(
        [
            _text(model),
            *(getattr(d.config, name) for name in settings),
            d.cycles.get(model),
            None if d.problem else d.total,
            *d.area,
            round(d.area.share, 4),
            int(d.on_front),
            d.rtl_cycles,
            _text(d.problem),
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
            str(d.config),
            str(front.get(d.config, "")),
            d.on_front,
        )
        for d in sound
    ]
    line = [(point.x, point.y) for point in points if point.strong]
    plot = Plot("Estimated area, % of an ECP5-85F", "Estimated cycles", points, line)
    data = {"designs": designs, "front": front, "models": models, "headings": HEADINGS}
    return pages.render("pareto", title="Cycles against area", plot=plot, **data).decode()
