"""A product on its way through an array, as a page, a moving picture or text."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.formats import INT8
from systolite_sim.arrays.dataflows import DATAFLOWS
from systolite_sim.arrays.scene import Register, Scene

from ..data.arrays import read_array
from ..files import replacing
from ..products import as_matrices, check_dataflow, stack_shape
from ..products.operands import convert
from . import pages

LONGEST_SIDE = 16
FRAME_MILLISECONDS = 700
_FORMS = {"a": "{}", "b": "×{}", "next": "({})", "sum": "={}"}
_COLOURS = {"a": "#0b62c4", "b": "#b45309", "next": "#5b6472", "sum": "#15753f"}
_ABOUT = {
    "weight": "Weight-stationary: B shifts down and stays, A passes right, and the sums pass down.",
    "output": "Output-stationary: A passes right, B passes down, and each sum stays in its cell.",
    "tree": "Adder trees: B stays, a row of A meets every column at once, and sums join in pairs.",
}


def read_matrix(text: str) -> NDArray:
    """A ``.npy`` file, or a matrix typed as ``1,2;3,4``, ``1 2; 3 4`` or ``[[1,2],[3,4]]``."""
    if Path(text[:4096]).suffix.lower() == ".npy":
        return read_array(Path(text))
    rows = [re.findall(r"[^\s,\[]+", row) for row in re.split(r"[;\]\n]", text.replace("−", "-"))]
    try:
        return np.array([[int(word) for word in row] for row in rows if row], np.int64)
    except (ValueError, OverflowError):
        raise SystoliteError(
            f"{text[:60]!r} is no .npy file, and no matrix of integers with rows of one length, "
            'such as "1,2,3;5,6,7".'
        ) from None


@dataclass(frozen=True)
class Animation:
    dataflow: str
    a: NDArray[np.int8]
    b: NDArray[np.int8]
    scene: Scene

    @property
    def value(self) -> NDArray[np.int32]:
        """The product, as it left the RTL."""
        values = [outcome.value for _, outcome in sorted(self.scene.results.items())]
        return np.array(values, np.int32).reshape(len(self.a), -1)

    def text(self) -> str:
        """Each cycle's registers, laid out as on the page. A dot holds no part of this product."""
        scene, width = self.scene, self._longest + 1
        lines = [_ABOUT[self.dataflow], "A is plain, ×B, (a weight that waits), =a sum."]
        for cycle in range(scene.cycles):
            grid: dict[int, list[str]] = defaultdict(lambda: [""] * scene.extent.width)
            for each in scene.registers:
                grid[each.y][each.x - scene.extent.x] = _label(each, cycle) or "."
            inside = {box.y + down for box in scene.boxes for down in range(box.height)}
            shown = [grid[y] for y in sorted(grid) if y in inside or set(grid[y]) - {"", "."}]
            lines += ["", self._caption(cycle)]
            lines += ["".join(word.rjust(width) for word in row).rstrip() for row in shown]
        return "\n".join(lines) + "\n"

    def save(self, path: str | Path) -> None:
        """Writes a page, a picture or text, by the suffix."""
        forms = {".html": self._page, ".gif": self._picture, ".txt": lambda: self.text().encode()}
        if (form := forms.get(Path(path).suffix.lower())) is None:
            raise SystoliteError(f"{path} must end in .html, .gif or .txt.")
        with replacing(Path(path)) as file:
            file.write(form())

    @property
    def _longest(self) -> int:
        return max(len(_label(each, cycle)) for each in self.scene.registers for cycle in each.held)

    def _caption(self, cycle: int) -> str:
        results = sorted(self.scene.results.items())
        leaving = [f"D[{i},{j}] = {out.value}" for (i, j), out in results if out.cycle == cycle]
        return f"Cycle {cycle}" + f": {', '.join(leaving)}" * bool(leaving)

    def _page(self) -> bytes:
        scene, (rows, cols) = self.scene, self.value.shape
        registers = [
            vars(each) | {"held": {t: (_label(each, t), *h.feeds) for t, h in each.held.items()}}
            for each in scene.registers
        ]
        data = {
            "a": self.a.tolist(),
            "b": self.b.tolist(),
            "results": [[vars(scene.results[i, j]) for j in range(cols)] for i in range(rows)],
            "registers": registers,
            "wires": [(start.x, start.y, end.x, end.y) for start, end in scene.wires],
            "boxes": scene.boxes,
            "extent": scene.extent,
            "unit": (8.5 * self._longest + 10, 26),
            "cycles": scene.cycles,
            "milliseconds": FRAME_MILLISECONDS,
        }
        title = f"A product in {scene.cycles} cycles"
        return pages.render("animation", title=title, about=_ABOUT[self.dataflow], scene=data)

    def _picture(self) -> bytes:
        scene, (wide, tall) = self.scene, (9 * self._longest + 14, 26)
        left, top, across, down = scene.extent

        def at(x: float, y: float) -> tuple[float, float]:
            return (x - left + 1) * wide, (y - top + 2) * tall

        board = Image.new("RGB", (max((across + 1) * wide, 320), (down + 2) * tall), "white")
        pen, font = ImageDraw.Draw(board), ImageFont.load_default(15)
        for start, end in scene.wires:
            pen.line([at(start.x, start.y), at(end.x, end.y)], "#c6ccd6")
        for x, y, width, height in scene.boxes:
            corners = at(x - 0.55, y - 0.6), at(x + width - 0.45, y + height - 0.4)
            pen.rounded_rectangle(corners, 6, "#e9edf3", "#9aa4b3")
        for each in scene.registers:
            corners = at(each.x - 0.44, each.y - 0.42), at(each.x + 0.44, each.y + 0.42)
            pen.rounded_rectangle(corners, 3, "white", "#c6ccd6")

        def frame(cycle: int) -> Image.Image:
            pen = ImageDraw.Draw(picture := board.copy())
            pen.text((10, 8), self._caption(cycle), "#1b1f27", font)
            for each in scene.registers:
                label = _label(each, cycle).replace("×", "x")  # Pillow's font has only ASCII.
                pen.text(at(each.x, each.y), label, _COLOURS[each.role], font, "mm")
            return picture

        file, later = io.BytesIO(), map(frame, range(1, scene.cycles))
        frame(0).save(
            file, "GIF", save_all=True, append_images=later, duration=FRAME_MILLISECONDS, loop=0
        )
        return file.getvalue()


def _label(register: Register, cycle: int) -> str:
    held = register.held.get(cycle)
    return _FORMS[register.role].format(held.value) if held else ""


def animate(a: ArrayLike, b: ArrayLike, *, dataflow: str = "weight") -> Animation:
    """Runs ``a @ b`` on the RTL of an array that is just its size, and samples its registers."""
    check_dataflow(dataflow)
    for name, shape in (("A", np.shape(a)), ("B", np.shape(b))):
        if not 1 <= len(shape) <= 2 or not 1 <= min(shape) <= max(shape) <= LONGEST_SIDE:
            raise SystoliteError(
                f"{name} has shape {shape}, but only a matrix with 1 to {LONGEST_SIDE} rows and "
                "columns can be drawn. `systolite matmul` takes any shape."
            )
    a, b = convert("A", a, INT8).values, convert("B", b, INT8).values
    stack_shape(a, b)
    a, b = as_matrices(a, b)
    return Animation(dataflow, a, b, DATAFLOWS[dataflow](a, b))
