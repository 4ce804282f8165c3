"""Runs ``a @ b`` on each kind of array, sized to fit, and lays out its registers."""

from collections.abc import Callable

from numpy.typing import NDArray

from systolite_hdl.matrix.matrix_unit import MatrixUnit
from systolite_hdl.matrix.variants.output_stationary import OutputStationaryArray
from systolite_hdl.matrix.variants.tree_unit import TreeUnit

from .drivers import Streaming, one_tile, sample
from .scene import Box, Feeds, Register, Scene

PITCH = 3
"""A cell has two registers each way, and then comes a gap."""


def _left_of(row: int, stages: int) -> list[tuple[int, int]]:
    return [(stage - stages - 1, PITCH * row) for stage in range(stages)]


def _above(x: int, stages: int) -> list[tuple[int, int]]:
    return [(x, stage - stages - 1) for stage in range(stages)]


def _streamed(kind: type[MatrixUnit], a: NDArray, b: NDArray) -> Scene:
    driver = Streaming(kind(rows=len(b), cols=b.shape[1], taps=0), a, b, rows=len(b))
    return Scene(sample(driver.unit, driver), driver.cycles)


def _column(col: int, cycles: range) -> dict[int, Feeds]:
    return dict.fromkeys(cycles, (None, col))


def _lined_up(scene: Scene, bottom: Register, col: int, stages: int, y: int) -> Register:
    for stage in range(1, stages + 1):
        bottom = scene.follow(bottom, f"sum{col}_{stage}", (bottom.x, y + stage - 1))
    return bottom


def weight_stationary(a: NDArray, b: NDArray) -> Scene:
    """The weights enter in the first ``depth`` cycles, and then the vectors."""
    scene, vectors, (depth, cols) = _streamed(MatrixUnit, a, b), range(len(a)), b.shape
    shadows = [
        scene.line(f"weight{c}", "next", _above(PITCH * c, 1 + c), _column(c, range(1, depth + 1)))
        for c in range(cols)
    ]
    sums: list[Register | None] = [None] * cols
    for r in range(depth):
        entering: dict[int, Feeds] = {depth + 1 + i: (i, None) for i in vectors}
        value = scene.line(f"lane{r}", "a", _left_of(r, 2 + r), entering)
        for c in range(cols):
            pe, x, y, swapped = f"array.pe_{r}_{c}", PITCH * c, PITCH * r, depth + 2 + r + c
            scene.boxes.append(Box(x, y, 2, 2))
            value = scene.follow(value, f"{pe}.a_out", (x, y))
            waiting = _column(c, range(2 + r + c, swapped))
            shadows[c] = scene.add(f"{pe}.shadow", "next", (x, y + 1), waiting, shadows[c])
            working = _column(c, range(swapped, scene.cycles))
            weight = scene.add(f"{pe}.weight", "b", (x + 1, y), working)
            summed: dict[int, Feeds] = {swapped + 1 + i: (i, c) for i in vectors}
            sums[c] = total = scene.add(f"{pe}.sum_out", "sum", (x + 1, y + 1), summed, sums[c])
            scene.credit(total, value, weight)
            if r == depth - 1:
                scene.deliver(_lined_up(scene, total, c, cols - 1 - c, PITCH * depth))
    return scene


def output_stationary(a: NDArray, b: NDArray) -> Scene:
    (rows, depth), cols = a.shape, b.shape[1]
    array = OutputStationaryArray(rows=rows, cols=cols)
    scene = Scene(sample(array, one_tile(array, a, b)), depth + array.latency + rows - 1)
    steps = range(1, depth + 1)
    above = [
        scene.line(f"b{c}", "b", _above(PITCH * c + 1, 1 + c), _column(c, steps))
        for c in range(cols)
    ]
    totals: list[list[Register]] = [[] for _ in range(cols)]
    for r in range(rows):
        value = scene.line(f"a{r}", "a", _left_of(r, 1 + r), dict.fromkeys(steps, (r, None)))
        for c in range(cols):
            cell, x, y = f"cell_{r}_{c}", PITCH * c, PITCH * r
            scene.boxes.append(Box(x, y, 2, 2))
            value = scene.follow(value, f"{cell}.a_out", (x, y))
            above[c] = scene.follow(above[c], f"{cell}.b_out", (x + 1, y))
            summing: dict[int, Feeds] = dict.fromkeys(value.held, (r, c))
            totals[c].append(scene.add(f"{cell}.total", "sum", (x, y + 1), summing))
            scene.credit(totals[c][-1], value, above[c])
    for c in range(cols):
        leaving: dict[int, Feeds] = {depth + 2 + r + c: (r, c) for r in range(rows)}
        bus = scene.add(f"sum{c}_1", "sum", (PITCH * c, PITCH * rows), leaving, *totals[c])
        for stage in range(2, cols - c + 1):
            bus = scene.follow(bus, f"sum{c}_{stage}", (bus.x, bus.y + 1))
        scene.deliver(scene.follow(bus, f"result{c}", (bus.x, bus.y + 1)))
    return scene


def adder_tree(a: NDArray, b: NDArray) -> Scene:
    """Each column's tree stands to the right of its multipliers."""
    scene, vectors, (depth, cols) = _streamed(TreeUnit, a, b), range(len(a)), b.shape
    entering: dict[int, Feeds] = {depth + 1 + i: (i, None) for i in vectors}
    shared = [
        scene.follow(
            scene.line(f"lane{r}", "a", [(-3, PITCH * r)], entering),
            f"shared{r}_1",
            (-2, PITCH * r),
        )
        for r in range(depth)
    ]
    heights = range(1, (depth - 1).bit_length() + 1)
    for c in range(cols):
        x, column, level = (PITCH + len(heights)) * c, f"column{c}", []
        shadow = scene.line(f"weight{c}", "next", _above(x, 1), _column(c, range(1, depth + 1)))
        summed: dict[int, Feeds] = {depth + 3 + i: (i, c) for i in vectors}
        for r in range(depth):
            y, waiting = PITCH * r, _column(c, range(2 + r, depth + 2))
            scene.boxes.append(Box(x, y, 2, 2))
            shadow = scene.add(f"{column}.shadow{r}", "next", (x, y + 1), waiting, shadow)
            working = _column(c, range(depth + 2, scene.cycles))
            weight = scene.add(f"{column}.weight{r}", "b", (x + 1, y), working, shared[r])
            level.append(scene.add(f"{column}.node0_{r}", "sum", (x + 1, y + 1), summed))
            scene.credit(level[-1], shared[r], weight, late=1)
        for height in heights:
            summed = {cycle + 1: feeds for cycle, feeds in summed.items()}
            pairs = [level[n : n + 2] for n in range(0, len(level), 2)]
            level = []
            for n, pair in enumerate(pairs):
                at = (x + 1 + height, (pair[0].y + pair[-1].y + 1) // 2)
                level.append(scene.add(f"{column}.node{height}_{n}", "sum", at, summed, *pair))
        scene.deliver(level[0])
    return scene


DATAFLOWS: dict[str, Callable[[NDArray, NDArray], Scene]] = {
    "weight": weight_stationary,
    "output": output_stationary,
    "tree": adder_tree,
}
