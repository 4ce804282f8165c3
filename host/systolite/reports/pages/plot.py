"""The geometry of a scatter plot with logarithmic axes, which ``plot.html`` draws.

Text keeps its size on any screen, so a plot is laid out twice: wide, and for a phone.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WIDTHS = {"wide": 720, "narrow": 340}
HEIGHT = 400
LETTER_WIDTH, LETTER_HEIGHT = 7.8, 15
"""In pixels: enough for a digit in the widest of the usual fonts."""
RADIUS = 4
SHARED_LABEL = 6
"""Points that lie closer than so many pixels share a label."""
_TICK_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


class Point(NamedTuple):
    x: float
    y: float
    about: str
    label: str = ""
    strong: bool = True


class Label(NamedTuple):
    """Text whose middle is at ``x`` and ``y``. Its leader is a line from its point to its edge."""

    text: str
    x: float
    y: float
    leader: tuple[float, float, float, float]


@dataclass(frozen=True)
class Plot:
    """Earlier points get the better places for their labels."""

    x_title: str
    y_title: str
    points: Sequence[Point]
    line: Sequence[tuple[float, float]]
    x_limit: float = math.inf
    """Beyond this the plot is shaded."""

    def layouts(self) -> dict[str, "Layout"]:
        return {name: Layout(self, width) for name, width in WIDTHS.items()}


class Axis:
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self.start, self.end = start, end
        self.low, self.high = min(values) / 1.5, max(values) * 1.5

    def place(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, *, side_by_side: bool) -> list[tuple[float, str]]:
        """The finest that leave room between their labels."""
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        ticks = []
        for steps, stride in [*((steps, 1) for steps in _TICK_STEPS), ((1,), 2), ((1,), 3)]:
            values = (step * 10.0**power for power in powers[::stride] for step in steps)
            ticks = [(self.place(v), _plain(v)) for v in values if self.low <= v <= self.high]
            if all(
                abs(b - a) >= (_width(one + other) / 2 + 12 if side_by_side else 2 * LETTER_HEIGHT)
                for (a, one), (b, other) in itertools.pairwise(ticks)
            ):
                break
        return ticks


class Layout:
    """A plot in pixels, at one width."""

    def __init__(self, plot: Plot, width: int) -> None:
        self.width, self.height = width, HEIGHT
        xs, ys = zip(*plot.line, *((point.x, point.y) for point in plot.points), strict=True)
        self.y = Axis(ys, HEIGHT - 45, 10)
        self.y_ticks = self.y.ticks(side_by_side=False)
        left = 28 + max(_width(text) for _, text in self.y_ticks)
        self.x = Axis(xs, round(left), width - 4)
        self.x_ticks = [
            (at, text)
            for at, text in self.x.ticks(side_by_side=True)
            if at + _width(text) / 2 <= width
        ]
        self.shaded_from = self.x.place(min(max(plot.x_limit, self.x.low), self.x.high))
        self.line = [(self.x.place(x), self.y.place(y)) for x, y in plot.line]
        self.points = [p._replace(x=self.x.place(p.x), y=self.y.place(p.y)) for p in plot.points]

    def labels(self) -> Iterator[Label]:
        """Each takes the nearest place that is clear of the points, the line and other labels."""
        taken = [(point.x, point.y, RADIUS + 1, RADIUS + 1) for point in self.points]
        for start, end in itertools.pairwise(self.line):
            dots = np.linspace(start, end, 2 + int(math.dist(start, end) / 4))
            taken += [(x, y, 1, 1) for x, y in dots]
        boxes = np.unique(np.round(taken), axis=0)  # Each has a middle, and half of its size.
        for (x, y), text in self._shared_labels().items():
            half = np.array([_width(text), LETTER_HEIGHT]) / 2
            for middle in self._places(x, y, half):
                if (abs(boxes[:, :2] - middle) >= boxes[:, 2:] + half).any(axis=1).all():
                    boxes = np.vstack([boxes, [*middle, half[0] + 2, half[1]]])
                    edge = np.clip((x, y), middle - half, middle + half).round(1).tolist()
                    yield Label(text, *middle.tolist(), leader=(x, y, edge[0], edge[1]))
                    break

    def _shared_labels(self) -> dict[tuple[float, float], str]:
        groups: dict[tuple[float, float], list[str]] = {}
        for point in filter(lambda point: point.label, self.points):
            at = point.x, point.y
            near = next((other for other in groups if math.dist(at, other) < SHARED_LABEL), at)
            groups.setdefault(near, []).append(point.label)
        return {at: _listed(labels) for at, labels in groups.items()}

    def _places(
        self, x: float, y: float, half: NDArray[np.float64]
    ) -> Iterator[NDArray[np.float64]]:
        """Middles for a label of a point, within the axes, in widening rings around it."""
        least = np.array([self.x.start, self.y.end]) + half
        most = np.array([self.x.end, self.y.start]) - half
        for gap, turn in itertools.product(range(7, HEIGHT, 6), range(16)):
            angle = 2 * math.pi * (6 + 7 * turn) / 16
            way = np.array([math.cos(angle), math.sin(angle)])
            middle = (np.array([x, y]) + gap * way + half * way / abs(way).max()).round(1)
            if (least <= middle).all() and (middle <= most).all():
                yield middle


def _listed(labels: Sequence[str]) -> str:
    """Numbers in order. Only so many fit across a phone."""
    ordered = sorted(labels, key=lambda label: (len(label), label))
    return ", ".join(ordered[:5]) + "…" * (len(ordered) > 5)


def _plain(value: float) -> str:
    return f"{value:,.9f}".rstrip("0").rstrip(".")


def _width(text: str) -> float:
    return LETTER_WIDTH * len(text)
