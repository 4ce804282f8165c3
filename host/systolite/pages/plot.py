"""The geometry of a scatter plot with logarithmic axes, which ``plot.html`` draws."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Point(NamedTuple):
    x: float
    y: float
    about: str
    label: str = ""
    strong: bool = True


class Axis:
    def __init__(self, title: str, values: Sequence[float], start: int, end: int) -> None:
        self.title, self.start, self.end = title, start, end
        self.low, self.high = min(values) / 1.5, max(values) * 1.5

    def place(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        steps = (1, 2, 5) if len(powers) < 5 else (1,)
        values = (step * 10**power for power in powers for step in steps)
        return [(self.place(v), f"{v:,.12g}") for v in values if self.low <= v <= self.high]


class Plot:
    def __init__(
        self, x: str, y: str, points: list[Point], line: list[tuple[float, float]]
    ) -> None:
        self.points, self.line = points, line
        xs, ys = zip(*line, *((point.x, point.y) for point in points), strict=True)
        self.x, self.y = Axis(x, xs, 90, 700), Axis(y, ys, 355, 10)

    def labels(self) -> list[tuple[float, float, str]]:
        """Points that lie close together share one."""
        groups: dict[tuple[float, float], list[str]] = {}
        for point in filter(lambda point: point.label, self.points):
            at = self.x.place(point.x), self.y.place(point.y)
            near = next((other for other in groups if math.dist(at, other) < 14), at)
            groups.setdefault(near, []).append(point.label)
        return [(x, y, ", ".join(labels)) for (x, y), labels in groups.items()]
