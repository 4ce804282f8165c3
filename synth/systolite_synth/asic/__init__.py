"""A core in a user's standard cells: its area, its clock and its power, all before layout."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from systolite_hdl.emit.ram import ram_module, ram_name
from systolite_hdl.errors import SystoliteError

from ..ip import Export
from ..ip.memories import Memories
from ..ip.testbench import Script
from .library import Library
from .mapping import map_to_cells
from .models import cell_models
from .netlist import Netlist, read_blif, unit_of
from .switching import Evaluation, check_simulator, sample
from .timing import CellPower, Timing, analyse, has_opensta

UM2_PER_BIT = 17.4
"""That of OpenRAM's 2 KiB macro for SkyWater's 130 nm, which is 683.1 by 416.54 µm."""


@dataclass(frozen=True, kw_only=True)
class Unit:
    name: str
    logic_mm2: float
    flip_flops: int
    memory_bits: int
    microjoules: float | None


@dataclass(frozen=True, kw_only=True)
class Energy:
    """The logic's, for one sample. Memories, wires and the clock's tree are not in it."""

    cycles: int
    """Counted by the RTL, in the testbench."""
    operations: int
    """Two for each MAC that the core does."""
    seconds: float
    joules: dict[str, float]
    """In flip-flops, in clock gates, in other logic, and leaked."""

    @property
    def microjoules(self) -> float:
        return 1e6 * sum(self.joules.values())

    @property
    def milliwatts(self) -> float:
        return self.microjoules / self.seconds / 1e3

    @property
    def gops_per_watt(self) -> float:
        return self.operations / self.microjoules / 1e3


@dataclass(frozen=True, kw_only=True)
class Silicon:
    """Every figure is from before layout."""

    title: str
    config: str
    library: str
    units: list[Unit]
    cells: int
    gated_flip_flops: int
    memories: list[Memories] = field(repr=False)
    um2_per_bit: float
    timing: Timing | None
    """None without OpenSTA, as is ``energy``."""
    energy: Energy | None

    @property
    def logic_mm2(self) -> float:
        return sum(unit.logic_mm2 for unit in self.units)

    @property
    def flip_flops(self) -> int:
        return sum(unit.flip_flops for unit in self.units)

    @property
    def memory_bits(self) -> int:
        return sum(unit.memory_bits for unit in self.units)

    def mm2_of(self, bits: int) -> float:
        return bits * self.um2_per_bit / 1e6

    @property
    def fmax_mhz(self) -> float | None:
        return self.timing and 1000 / self.timing.period_ns


def check_figure(um2_per_bit: float) -> None:
    if not 0 < um2_per_bit < math.inf:
        raise SystoliteError(f"a bit of memory cannot take {um2_per_bit} µm². Give more than 0.")


def implement(
    export: Export,
    library: Library,
    work: Path,
    *,
    gated: bool,
    um2_per_bit: float,
    script: Script | None,
    operations: int,
    samples: int,
    progress: Callable[[str], None],
) -> tuple[Silicon, dict[str, str]]:
    """Also gives the files to keep. ``script`` runs so many ``samples``, each of ``operations``."""
    if gated and not library.can_gate_clocks:
        raise SystoliteError(
            f"{library.name} has no clock gate and no latch. Add --no-clock-gating."
        )
    if script and has_opensta():
        check_simulator()
    progress("Yosys is mapping to the cells")
    map_to_cells(export, library, work, gated=gated)
    top = export.top
    netlist = read_blif((work / "netlist.blif").read_text("utf-8"), library, ram_name(top))
    timing = energy = by_unit = None
    if has_opensta():
        progress("OpenSTA is timing")
        timing, power = analyse(netlist, work, power=bool(script))
        if script and power:
            progress("Running the model on the RTL")
            for name, text in export.files(script=script).items():
                (work / name).write_text(text, encoding="utf-8")
            sampled = sample(netlist, top, work, cycles=script.cycles)
            progress("Counting what switched")
            (evaluation := Evaluation(netlist, library.clock_gate, sampled)).check()
            cycles = -(-sampled.cycles // samples)
            seconds = cycles * timing.period_ns * 1e-9
            by_kind, by_unit = _joules(netlist, evaluation, power, seconds)
            energy = Energy(cycles=cycles, operations=operations, seconds=seconds, joules=by_kind)

    silicon = Silicon(
        title=export.title,
        config=export.config.spelled_out(),
        library=library.name,
        units=_units(export, netlist, by_unit),
        cells=len(netlist.instances),
        gated_flip_flops=netlist.gated_flip_flops,
        memories=export.memories,
        um2_per_bit=um2_per_bit,
        timing=timing,
        energy=energy,
    )
    used = {each.cell.name: each.cell for each in netlist.instances}.values()
    models = cell_models(used, library.clock_gate) + ram_module(ram_name(top))
    mapped = (work / "netlist.v").read_text("utf-8").partition("\n")[2]
    files = export.files(silicon=True, script=script)
    files[f"{top}.sdc"] = export.sdc(timing and timing.period_ns)
    files[f"{top}_netlist.v"] = f"// {export.title}, mapped to standard cells.\n{mapped}"
    files[f"{top}_cells.v"] = f"// {export.title}: models to simulate its netlist with.\n{models}"
    return silicon, files


def _joules(
    netlist: Netlist, evaluation: Evaluation, power: CellPower, seconds: float
) -> tuple[dict[str, float], dict[str, float]]:
    """By the kind of cell, and by unit."""
    by_kind = {"flip-flops": 0.0, "clock gates": 0.0, "other logic": 0.0}
    by_kind["leakage"] = float(power.leakage.sum()) * seconds
    by_unit = defaultdict[str, float](float)
    for each, unit, *watts in zip(netlist.instances, netlist.units, *power, strict=True):
        leakage, clock_inside, clock_load, data = map(float, watts)
        kind, active = "other logic", data * evaluation.toggles(each)
        if each.cell.is_flip_flop:
            kind, active = "flip-flops", active + clock_inside * evaluation.clocked(each)
        elif clock_inside or clock_load:
            kind, active = (
                "clock gates",
                active + clock_inside + clock_load * evaluation.pulses(each),
            )
        by_kind[kind] += active * seconds
        by_unit[unit] += (active + leakage) * seconds
    return by_kind, by_unit


def _units(export: Export, netlist: Netlist, joules: dict[str, float] | None) -> list[Unit]:
    """The largest come first. A block is one unit."""
    area, flip_flops, bits = defaultdict[str, float](float), Counter[str](), Counter[str]()
    for each, unit in zip(netlist.instances, netlist.units, strict=True):
        area[unit] += each.cell.area
        flip_flops[unit] += each.cell.is_flip_flop
    for memories in export.memories:
        bits[unit_of(memories.place)] += memories.bits
    return [
        Unit(
            name=name or export.block or "frame",
            logic_mm2=area[name] / 1e6,
            flip_flops=flip_flops[name],
            memory_bits=bits[name],
            microjoules=None if joules is None else 1e6 * joules[name],
        )
        for name in sorted({*area, *bits}, key=lambda name: (-area[name], name))
    ]
