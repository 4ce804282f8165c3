"""Which core to build: estimates cycles and area over many configurations."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from systolite.files import write_files
from systolite.ir.shapes import Shapes
from systolite.runtime.backends import Progress, silent
from systolite.workload import model_only
from systolite_hdl.board.boards import find_board
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import DEPTHWISE_ROWS, TAPS, Config
from systolite_sim.rtl.build import MOST_CELLS
from systolite_synth.fpga.area import Area, estimate_area

from .outputs import Design, as_csv, as_page
from .trials import Notebook, Trial, workers

MOST_CONFIGS = 100_000
VERIFIED = 3


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Every combination of these values. ``bus_bytes`` is the memory's bandwidth, each cycle.

    The optional units are left out unless asked for, as the estimate of area does not count them.
    ``None`` is each size's usual value. An array that is too small for some ``depthwise_rows`` or
    ``lanes`` gets the most that it can have. ``board`` adds that board's own core. If it has DRAM,
    so does every core, which settles ``bus_bytes``.
    """

    rows: Sequence[int] = (4, 8, 16, 32)
    cols: Sequence[int] = (4, 8, 16, 32)
    buffer_kib: Sequence[int] = (16, 64)
    accumulator_rows: Sequence[int] = (256,)
    bus_bytes: Sequence[int] = (4, 8, 16)
    depthwise_rows: Sequence[int | None] = (None,)
    lanes: Sequence[int | None] = (None,)
    int16_activations: Sequence[bool] = (False,)
    vector_lanes: Sequence[int] = (0,)
    data_movement: Sequence[bool] = (False,)
    board: str | None = None

    def configs(self) -> list[Config]:
        given = {name: values for name, values in vars(self).items() if name != "board"}
        own = [] if self.board is None else [find_board(self.board).config]
        if own and own[0].dram:
            given |= {"dram": [own[0].dram], "bus_bytes": [own[0].bus_bytes]}
        axes = {name: list(dict.fromkeys(values)) for name, values in given.items()}
        if empty := [name for name, values in axes.items() if not values]:
            raise SystoliteError(f"the sweep is empty, as it has no {empty[0]}. Give one or more.")
        if (count := math.prod(map(len, axes.values()))) > MOST_CONFIGS:
            raise SystoliteError(f"the sweep has {count:,} cores; the limit is {MOST_CONFIGS:,}.")
        axes["buffer_kib"] = [1024 * kib for kib in axes["buffer_kib"]]
        axes = {name.replace("_kib", "_bytes"): values for name, values in axes.items()}
        points = (dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values()))
        swept = (Config.from_dict(_held_to_size(point)) for point in points)
        return list(dict.fromkeys([*swept, *own]))


def _held_to_size(settings: dict[str, int]) -> dict[str, int]:
    """A value that no array could have stays, to be refused."""
    rows, lanes = settings["depthwise_rows"], settings["lanes"]
    if rows in DEPTHWISE_ROWS:
        rows = max((n for n in DEPTHWISE_ROWS if n <= min(rows, settings["rows"])), default=TAPS)
    if lanes and lanes.bit_count() == 1:
        lanes = min(lanes, settings["cols"])
    return settings | {"depthwise_rows": rows, "lanes": lanes}


def explore(
    models: str | Path | Sequence[str | Path],
    folder: str | Path,
    *,
    shape: Shapes | None = None,
    sweep: Sweep | None = None,
    keep_dead_channels: bool = False,
    verify: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> list[Design]:
    """Writes designs.csv and pareto.html, and gives the designs, smallest first.

    Each finished trial is kept in the folder, and is not run again. ``verify`` runs the three
    designs on the front with the least cycles × area on the RTL. ``scheduler`` is the address of a
    Dask cluster, to use in place of this machine's cores. If a model has int4 weights, every core
    gets ``int4_weights``.
    """
    names = [str(m) for m in ([models] if isinstance(models, str | Path) else models)]
    if not names:
        raise SystoliteError("the sweep is empty, as it has no model.")
    configs = (sweep or Sweep()).configs()
    opened = {name: model_only(name, shape) for name in names}
    graphs = [model.graph for model in opened.values()]
    files = {name: model.data for name, model in opened.items()}
    if any(graph.has_int4_weights for graph in graphs):
        configs = [dataclasses.replace(config, int4_weights=True) for config in configs]
    notebook = Notebook(Path(folder) / "trials")
    trial = functools.partial(Trial, keep_dead_channels=keep_dead_channels)

    with workers(scheduler) as pool:
        trials = [trial(data, config) for config in configs for data in files.values()]
        found = notebook.run(trials, pool, progress)
    designs = []
    for config in configs:
        outcomes = {name: found[trial(data, config)] for name, data in files.items()}
        problems = [f"{name}: {o}" for name, o in outcomes.items() if isinstance(o, str)]
        ran = {name: o for name, o in outcomes.items() if not isinstance(o, str)}
        cycles, on_host = (
            {name: o.cycles for name, o in ran.items()},
            sum(o.host_layers for o in ran.values()),
        )
        area = estimate_area(config)
        designs.append(Design(config, area, cycles, " ".join(problems), host_layers=on_host))
    if all(design.problem for design in designs):
        raise SystoliteError(f"no core of this sweep runs every model. {designs[-1].problem}")
    designs = _with_front(designs)

    if verify:
        able = [d for d in designs if d.on_front and d.config.rows * d.config.cols <= MOST_CELLS]
        for design in sorted(able, key=lambda d: d.total * d.area.share)[:VERIFIED]:
            counted = (notebook.verify(trial(f, design.config), progress) for f in files.values())
            designs[designs.index(design)] = dataclasses.replace(design, rtl_cycles=sum(counted))
    texts = {"designs.csv": as_csv(designs, list(files)), "pareto.html": as_page(designs, names)}
    write_files(Path(folder), texts)
    return designs


def _with_front(designs: list[Design]) -> list[Design]:
    """A design is on the Pareto front if each one that is no larger is slower.

    The host's time is not counted, so one that leaves the host more layers is no rival.
    """

    def order(design: Design) -> tuple[float, int, int, Area]:
        return design.area.share, design.host_layers, design.total, design.area

    marked: list[Design] = []
    front: list[Design] = []
    for design in sorted(designs, key=order):
        rivals = (each for each in front if each.host_layers <= design.host_layers)
        better = not design.problem and all(design.total < each.total for each in rivals)
        front += [design] * better
        marked.append(dataclasses.replace(design, on_front=better))
    return marked
