"""Refuses a design that its board cannot hold, and says what would fit."""

import math

from systolite_hdl.board.boards import BOARDS, Board, in_units
from systolite_hdl.errors import SystoliteError
from systolite_hdl.matrix.multiplier import HalfInLuts, LutMultiplier, Multiplier

from .families import Family
from .reports import Report

RESOURCES = {"luts": "LUTs", "flip_flops": "flip-flops", "dsps": "DSPs", "brams": "block RAMs"}
LANE_DSPS = 6
"""Four in a requantiser and two in its adder."""
SERIAL_DSPS, INT16_DSPS, VECTOR_LANE_DSPS, ZERO_POINT_DSPS = 2, 2, 5, 2
CELL_LUTS = 100
"""Fewer than a cell takes with a multiplier of LUTs."""


def _dsps(board: Board, family: Family) -> tuple[int, int]:
    """Those that the array would take, and those that the other units take."""
    config = board.config
    cells = config.rows * config.cols // family.cells_per_dsp
    if config.compact:
        return cells, SERIAL_DSPS
    lanes = config.lanes * (LANE_DSPS + INT16_DSPS * config.int16_activations)
    indexers = 2 * math.ceil(config.memory_bits / 16) ** 2  # Each multiplies two offsets.
    movement = (indexers + ZERO_POINT_DSPS) * config.data_movement
    return cells, lanes + VECTOR_LANE_DSPS * config.vector_lanes + movement


def multiplier_for(board: Board, family: Family) -> type[Multiplier]:
    cells, others = _dsps(board, family)
    spare = 0 if board.lut_multipliers else family.most_dsp_share * board.holds["dsps"] - others
    if cells <= spare:
        return Multiplier
    return HalfInLuts if board.half_in_dsps and cells / 2 <= spare else LutMultiplier


def least_needs(board: Board, family: Family) -> dict[str, int]:
    """Lower bounds, which catch most hopeless designs with no synthesis."""
    config, (cells, dsps) = board.config, _dsps(board, family)
    on_chip = 0 if board.memory.dram else board.memory_bytes
    stored = config.buffer_bytes + max(on_chip - family.large_ram_bytes, 0)
    needs = {"dsps": dsps, "brams": stored // family.ram_bytes}
    in_luts = {Multiplier: 0, HalfInLuts: 0.5, LutMultiplier: 1}[multiplier_for(board, family)]
    luts = round(in_luts * config.rows * config.cols * CELL_LUTS)
    return {"luts": luts} | needs | {"dsps": dsps + round((1 - in_luts) * cells)}


def check_fit(board: Board, needs: dict[str, int], chip: dict[str, int] | None = None) -> None:
    """What ``board.holds`` does not limit is held to what nextpnr says that the chip has."""
    holds = {"flip_flops": board.holds["luts"]} | (chip or {}) | board.holds
    over = [
        f"at least {count:,} {RESOURCES.get(name, name)} where the chip has {holds[name]:,}"
        for name, count in needs.items()
        if count > holds[name]
    ]
    if over:
        usual = BOARDS[board.name]
        raise SystoliteError(
            f"{board.config} with {in_units(board.memory_bytes)} of memory does not fit the "
            f"{board.name}: it needs {', and '.join(over)}.\n"
            f"What fits is {usual.config.spelled_out()} with {in_units(usual.memory_bytes)}. "
            "Leave the configuration out to get that, or start a TOML file from those settings."
        )


def check_packed(board: Board, family: Family, report: Report) -> None:
    """Covers every kind of cell, as nextpnr can try for hours to place one that has run out."""
    named = {next(iter(cells)) for cells in family.cells.values()}
    # Kinds of which the chip has none are the packer's own, and take no place.
    others = {k: n for k, n in report["utilization"].items() if n["available"] and k not in named}
    needs = resources_used(family, report) | {cell: n["used"] for cell, n in others.items()}
    check_fit(board, needs, {cell: n["available"] for cell, n in others.items()})


def resources_used(family: Family, report: Report) -> dict[str, int]:
    """From nextpnr's report."""
    counts = report["utilization"]
    return {
        resource: math.ceil(
            sum(counts[k]["used"] * size for k, size in sizes.items() if k in counts)
        )
        for resource, sizes in family.cells.items()
    }
