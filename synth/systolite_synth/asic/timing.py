"""What OpenSTA says of a netlist: the clock that it meets, and each cell's power."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.emit.tools import run_tool
from systolite_hdl.errors import SystoliteError

from ..ip.constraints import CLOCKS, OUTSIDE_SHARE
from .library import FILE
from .netlist import ONE, ZERO, Netlist

INSTALL = (
    "Install OpenSTA for the clock and the power. On Debian or Ubuntu: sudo apt install opensta"
)


class Step(NamedTuple):
    """One cell on a path."""

    cell: str
    unit: str
    arrival_ns: float


@dataclass(frozen=True, kw_only=True)
class Timing:
    period_ns: float
    start: str
    end: str
    path: list[Step]


class CellPower(NamedTuple):
    """For each instance, in watts, at the period that the design meets."""

    leakage: NDArray[np.float64]
    clock_inside: NDArray[np.float64]
    """What it uses within itself, for a clock that ticks in every cycle."""
    clock_load: NDArray[np.float64]
    """What it uses to pass that clock on."""
    data: NDArray[np.float64]
    """What it costs more if its data changes in every cycle."""


def has_opensta() -> bool:
    return shutil.which("sta") is not None


# A latch in a clock gate opens in mid-cycle, and the ports' delays are shares of the cycle. So the
# slack is not quite what the period can shrink by, and the period is found in a few steps.
_SCRIPT = """
read_liberty {liberty}
read_verilog timed.v
link_design timed
set_cmd_units -time ns
proc constrain {{period}} {{
  create_clock -name clock -period $period {clock}
  set_input_delay -clock clock [expr {{{share} * $period}}] [get_ports -quiet in*]
  set_output_delay -clock clock [expr {{{share} * $period}}] [get_ports -quiet out*]
  set_input_delay -clock clock 0 [get_ports -quiet from_memory*]
  set_output_delay -clock clock 0 [get_ports -quiet to_memory*]
}}
# A clock that comes through a gate is as ideal as any other: a tree of buffers will drive it.
foreach pin {{{gated}}} {{ set_assigned_transition 0 [get_pins $pin] }}
set period 1.0
for {{set step 0}} {{$step < 40}} {{incr step}} {{
  constrain $period
  set slack [sta::time_sta_ui [sta::worst_slack_cmd max]]
  if {{$slack >= 0}} break
  set period [expr {{ceil(($period - $slack) * 100) / 100}}]
}}
puts "period: $period, slack: $slack"
report_checks -digits 3 -sort_by_slack
"""
_POWER = """
set file [open power.txt w]
set corner [sta::cmd_corner]
foreach activity {0 1} {
  set_power_activity -global -activity $activity -duty 0.5
  foreach cell [get_cells *] {
    puts $file "$activity [string range [get_name $cell] 1 end] [sta::instance_power $cell $corner]"
  }
}
close $file
"""


def analyse(netlist: Netlist, work: Path, *, power: bool) -> tuple[Timing, CellPower | None]:
    """There are no wires, and the clock is ideal. A path ends or starts at a memory's pin."""
    verilog, ports = _plain_verilog(netlist)
    (work / "timed.v").write_text(verilog, encoding="utf-8")
    clock = "[get_ports clock]" * ("clock" in ports)
    clocks = {each.pins[each.cell.pin_for("C")] for each in netlist.flip_flops}
    gated = [
        f"g{number}/{pin}"
        for number, each in enumerate(netlist.instances)
        for pin in each.cell.outputs
        if each.pins.get(pin) in clocks
    ]
    script = _SCRIPT.format(liberty=FILE, clock=clock, share=OUTSIDE_SHARE, gated=" ".join(gated))
    script += _POWER * power
    (work / "timing.tcl").write_text(script + 'puts "finished"\n', encoding="utf-8")
    log = run_tool("OpenSTA", ["sta", "-no_splash", "-no_init", "-exit", "timing.tcl"], folder=work)
    (work / "timing.log").write_text(log, encoding="utf-8")
    found = re.search(r"^period: (\S+), slack: [^-]", log, flags=re.M)
    if not found or "finished" not in log or "Startpoint" not in log:
        raise SystoliteError(f"OpenSTA failed:\n{log[-1500:]}")

    def named(name: str) -> str:
        path = ports.get(name) or netlist.instances[int(name[1:])].name
        return re.sub(r"(.*)_reg_clock\..*", r"the clock gate of \1", path).removesuffix("_reg")

    worst = log.split("Startpoint: ")[1].split("data arrival time")[0]
    steps = [
        Step(cell, netlist.units[int(name[1:])], float(at))
        for at, name, cell in re.findall(r"([\d.]+) [v^] (g\d+)/\S+ \((\S+)\)", worst)
        if float(at)  # The clock's pin, at which it starts.
    ]
    start, end = named(worst.split()[0]), named(worst.split("Endpoint: ")[1].split()[0])
    timing = Timing(period_ns=float(found[1]), start=start, end=end, path=steps)
    return timing, _read_power(work, len(netlist.instances)) if power else None


def _read_power(work: Path, count: int) -> CellPower:
    """A line has the activity, the instance, and its internal, switching and leakage power."""
    rows = np.loadtxt(work / "power.txt", ndmin=2)
    watts = np.zeros((2, count, 3))
    activity, instance = rows[:, :2].astype(int).T
    watts[activity, instance] = rows[:, 2:5]
    (inside, load, leakage), (busy_inside, busy_load, _) = watts.transpose(0, 2, 1)
    return CellPower(leakage, inside, load, busy_inside + busy_load - inside - load)


def _plain_verilog(netlist: Netlist) -> tuple[str, dict[str, str]]:
    """With names that any version of OpenSTA reads. Also gives each port's name in the RTL."""
    nets, ports, lines = {ZERO: "1'b0", ONE: "1'b1"}, {}, []
    for way, bits in (("input", netlist.inputs), ("output", netlist.outputs)):
        for bit, net in bits.items():
            if net not in nets:  # An output may be a constant, or an input passed straight on.
                memory = "from_memory" if way == "input" else "to_memory"
                kind = way.removesuffix("put") if bit in netlist.ports else memory
                nets[net] = name = "clock" if bit in CLOCKS else f"{kind}{len(ports)}"
                ports[name] = bit
                lines.append(f"{way} {name};")
    cells = []
    for number, instance in enumerate(netlist.instances):
        for net in instance.pins.values():
            if net not in nets:
                nets[net] = f"n{len(nets)}"
                lines.append(f"wire {nets[net]};")
        pins = ", ".join(f".{pin}({nets[net]})" for pin, net in instance.pins.items())
        cells.append(f"{instance.cell.name} g{number} ({pins});")
    return "\n".join([f"module timed({', '.join(ports)});", *lines, *cells, "endmodule", ""]), ports
