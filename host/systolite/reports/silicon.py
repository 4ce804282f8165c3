"""A core's figures in standard cells: for the terminal, as JSON, and as a page."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from systolite_synth.asic import Silicon

from .pages import figure, render

TPUV1 = {"buffers": 37, "arithmetic": 30, "input and output": 10, "control": 2, "other": 21}
"""Percentages of its die, from Figure 2 of Jouppi et al., ISCA 2017, which names no other part."""
_KINDS = {
    "arithmetic": (
        "matrix_unit",
        "activation",
        "vector_unit",
        "zero_points",
        "matrix_port",
        "misc_unit",
    ),
    "input and output": (
        "memory_port",
        "weight_port",
        "load_dma",
        "store_dma",
        "weight_fetcher",
        "parameter_fetcher",
    ),
    "control": ("control", "sequencer", "scalar_unit", "frame"),
    "buffers": ("unified_buffer", "accumulators", "data_setup", "matrix_reader", "vector_memory"),
}
"""Where each unit's logic counts. Every memory counts among the buffers."""
SIDE = 360


class Tile(NamedTuple):
    name: str
    kind: str
    share: float
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0


def floor_plan(
    tiles: Sequence[Tile], x: float = 0, y: float = 0, width: float = SIDE, height: float = SIDE
) -> list[Tile]:
    """Cuts a rectangle across its longer side into two like halves, and so on. The order stays."""
    if len(tiles) == 1:
        return [tiles[0]._replace(x=x, y=y, width=width, height=height)]
    total = sum(tile.share for tile in tiles)
    parts = {cut: sum(tile.share for tile in tiles[:cut]) / total for cut in range(1, len(tiles))}
    cut = min(parts, key=lambda each: abs(parts[each] - 0.5))
    if width >= height:
        left = width * parts[cut]
        first, second = (x, y, left, height), (x + left, y, width - left, height)
    else:
        top = height * parts[cut]
        first, second = (x, y, width, top), (x, y + top, width, height - top)
    return floor_plan(tiles[:cut], *first) + floor_plan(tiles[cut:], *second)


def _tiles(silicon: Silicon, *, memories: bool) -> list[Tile]:
    tiles = []
    for unit in silicon.units:
        name = unit.name.replace("_", " ")
        kind = next((kind for kind, names in _KINDS.items() if unit.name in names), "other")
        tiles.append(Tile(name, kind, unit.logic_mm2))
        tiles += [Tile(f"{name} memory", "buffers", silicon.mm2_of(unit.memory_bits))] * memories
    total = sum(tile.share for tile in tiles)
    shares = [tile._replace(share=tile.share / total) for tile in tiles if tile.share]
    return sorted(shares, key=lambda tile: ([*TPUV1].index(tile.kind), -tile.share))


def summary(silicon: Silicon) -> list[str]:
    lines = [
        f"Logic: {figure(silicon.logic_mm2)} mm², in {silicon.cells:,} cells. "
        f"{silicon.gated_flip_flops:,} of its {silicon.flip_flops:,} flip-flops are gated.",
        f"Memories: {silicon.memory_bits:,} bits, or {figure(silicon.mm2_of(silicon.memory_bits))} "
        f"mm² at {silicon.um2_per_bit:g} µm² a bit. --um2-per-bit gives your own figure.",
    ]
    if timing := silicon.timing:
        lines.append(
            f"Clock: {silicon.fmax_mhz:.1f} MHz. The critical path takes {timing.period_ns:.2f} "
            f"ns, from {timing.start} to {timing.end}."
        )
    if energy := silicon.energy:
        shares = (
            f"{kind} {1e6 * each / energy.microjoules:.0%}" for kind, each in energy.joules.items()
        )
        lines.append(
            f"One sample: {energy.cycles:,} cycles on the RTL, and {figure(energy.microjoules)} "
            f"µJ in the logic: {', '.join(shares)}."
        )
        lines.append(
            f"Power at that clock: {figure(energy.milliwatts)} mW, and "
            f"{figure(energy.gops_per_watt)} billion operations a second for each watt."
        )
    return lines


CAVEAT = (
    "All figures are from before layout. They have no wires and no clock tree, and leave out the "
    "memories' delay and energy."
)


def _rows(silicon: Silicon) -> tuple[list[str], list[list[str]]]:
    headings = ["Unit", "Logic, mm²", "Flip-flops", "Memory, bits", *["µJ"] * bool(silicon.energy)]
    rows = [
        [unit.name, figure(unit.logic_mm2), f"{unit.flip_flops:,}", f"{unit.memory_bits:,}"]
        + ([] if unit.microjoules is None else [figure(unit.microjoules)])
        for unit in silicon.units
    ]
    return headings, rows


def show(silicon: Silicon, console: Console) -> None:
    headings, rows = _rows(silicon)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading == "Unit" else "right")
    for row in rows:
        table.add_row(*row)
    console.out(f"{silicon.title}, in {silicon.library}, before layout", highlight=False)
    console.print(table)
    console.out(*summary(silicon), CAVEAT, sep="\n", highlight=False)


def as_json(silicon: Silicon) -> str:
    timing, energy = silicon.timing, silicon.energy
    found = {
        "stage": "before layout",
        "config": silicon.config,
        "library": silicon.library,
        "logic_mm2": silicon.logic_mm2,
        "memory_bits": silicon.memory_bits,
        "memory_mm2": silicon.mm2_of(silicon.memory_bits),
        "um2_per_bit": silicon.um2_per_bit,
        "fmax_mhz": silicon.fmax_mhz,
        "critical_path": timing
        and {"from": timing.start, "to": timing.end, "ns": timing.period_ns},
        "units": [dataclasses.asdict(unit) for unit in silicon.units],
    }
    if energy:
        names = ("cycles", "milliwatts", "microjoules", "gops_per_watt")
        found |= {name: getattr(energy, name) for name in names}
    return json.dumps(found)


def page(silicon: Silicon) -> str:
    whole = _tiles(silicon, memories=True)
    tpu = [Tile(kind, kind, share / 100) for kind, share in TPUV1.items()]
    plans = {
        "This core": whole,
        "The TPUv1's die": tpu,
        "This core's logic alone": _tiles(silicon, memories=False),
    }
    shares = {
        kind: (sum(t.share for t in whole if t.kind == kind), TPUV1[kind] / 100) for kind in TPUV1
    }
    return render(
        "silicon",
        title=f"{silicon.title}, before layout",
        silicon=silicon,
        summary=[*summary(silicon), CAVEAT],
        plans={name: floor_plan(tiles) for name, tiles in plans.items() if tiles},
        side=SIDE,
        shares=shares,
        units=_rows(silicon),
    ).decode()
