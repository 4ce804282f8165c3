"""A core's area on an ECP5: estimated at once, or synthesised in minutes.

The array multiplies in LUTs, as on the large boards.
"""

import json
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

from amaranth.lib import wiring

from systolite_hdl.board.boards import LFE5U_85F
from systolite_hdl.bus.fetcher import fifo_beats
from systolite_hdl.emit.tools import run_tool
from systolite_hdl.emit.verilog import emit
from systolite_hdl.queued.sequencer import piece_bytes
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import TABLE_BYTES

from .families import check_ecp5_multipliers, ecp5_synthesis
from .fit import LANE_DSPS
from .reports import read_cells, read_report
from .toolchain import find_tool

LUTS_EACH = {
    "core": 8482,
    "cell": 98,
    "column": 746,
    "buffer_byte": 33,
    "bus_byte": 93,
    "int4_cell": 22,
    "lane": 871,
    "lut_table": 257,
    "stencil_byte": 106,
}
"""Fitted by bench/area.py, with other settings than those of a sweep left as usual."""
_CELLS = {
    "luts": {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6},
    "flip_flops": {"TRELLIS_FF": 1},
    "dsps": {"MULT18X18D": 1},
    "brams": {"DP16KD": 1},
}
_DEEPEST_IN_LUTS = 32
"""Yosys makes a FIFO of no more words than this from LUTs."""
_RAM_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))


class Area(NamedTuple):
    luts: int
    dsps: int
    brams: int

    @property
    def share(self) -> float:
        """Of an ECP5-85F, by the resource that runs out first."""
        return max(count / LFE5U_85F[name] for name, count in self._asdict().items())


def parts(config: Config) -> dict[str, float]:
    """How many there are of each thing in ``LUTS_EACH``. A word's rotators have log₂ levels.

    A column counts half a lane, so only the lanes over or under that are counted apart.
    """
    return {
        "core": 1,
        "cell": config.rows * config.cols,
        "column": config.cols,
        "buffer_byte": config.word_bytes * math.log2(config.word_bytes),
        "bus_byte": config.bus_bytes,
        "int4_cell": config.rows * config.cols * config.int4_weights,
        "lane": config.lanes - config.cols / 2,
        "lut_table": config.lanes * _has_tables_in_luts(config),
        "stencil_byte": config.banked * config.neighbours * config.cols,
    }


def _has_tables_in_luts(config: Config) -> bool:
    return config.full_rate and TABLE_BYTES // config.cols <= _DEEPEST_IN_LUTS


def _block_rams(depth: int, width: int, shapes: tuple[tuple[int, int], ...] = _RAM_SHAPES) -> int:
    return min(math.ceil(depth / deep) * math.ceil(width / wide) for deep, wide in shapes)


def estimate_area(config: Config) -> Area:
    banks = 4 if config.banked else 2
    words = math.ceil(config.buffer_bytes / (banks * config.word_bytes))
    brams = banks * _block_rams(words, 9 * config.word_bytes, _RAM_SHAPES[:3])
    brams += _block_rams(config.accumulator_rows, 32 * config.cols)
    brams += _block_rams(config.result_fifo_rows, 32 * config.cols)
    brams += 0 if _has_tables_in_luts(config) else config.lanes
    for row_bytes, rows in (
        (config.cols, config.weight_fifo_rows),
        (config.cols, config.prefetch_rows),  # Parameters
        (piece_bytes(config), config.prefetch_rows),  # Instructions
    ):
        if (beats := fifo_beats(config.bus, row_bytes=row_bytes, rows=rows)) > _DEEPEST_IN_LUTS:
            brams += _block_rams(beats, 8 * config.bus_bytes)
    luts = sum(LUTS_EACH[name] * count for name, count in parts(config).items())
    return Area(round(luts), LANE_DSPS * config.lanes, brams)


def synthesise(design: wiring.Component, *, route: bool = False) -> dict[str, float]:
    """Counts ``luts``, ``flip_flops``, ``dsps`` and ``brams``.

    With ``route``, also gives ``fmax_mhz`` between the block's own registers, on a 45F. It fails
    if nextpnr would leave a multiplier out of that.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(tool: str, *arguments: str) -> None:
            run_tool(tool, [*find_tool(tool, native=False), "-q", *arguments], folder=folder)

        (folder / "top.v").write_text(emit(design, name="top"), encoding="utf-8")
        ending = "; write_json top.json" if route else " -run :check"
        script = f"read_verilog top.v; {ecp5_synthesis()}{ending}; tee -o stat.json stat -json"
        run("yosys", "-p", script)
        cells = json.loads((folder / "stat.json").read_bytes())["design"]["num_cells_by_type"]
        found: dict[str, float] = {
            resource: sum(size * cells.get(cell, 0) for cell, size in sizes.items())
            for resource, sizes in _CELLS.items()
        }
        if route:
            check_ecp5_multipliers(read_cells(folder))
            options = "--45k --out-of-context --json top.json --report report.json --seed 1"
            run("nextpnr-ecp5", *options.split())
            clocks = read_report(folder)["fmax"].values()
            found["fmax_mhz"] = min(clock["achieved"] for clock in clocks)
    return found
