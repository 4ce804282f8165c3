"""The longest path in a routed design, with the delay that nextpnr leaves out of its DSPs.

nextpnr treats each pin of an iCE40 DSP as a register, and ignores a Gowin DSP's, so it sees no path
through one. This walks the same delays, from its SDF file, with the DSPs joined up again.
"""

import graphlib
import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from systolite_hdl.errors import SystoliteError

_DELAY = r"\(-?[\d.]+:-?[\d.]+:(-?[\d.]+)\)"  # In picoseconds: least, usual and most.
_CLOCK_PINS = ("CLK", "CLKA", "CLKB", "RCLK", "WCLK", "CLOCK", "INPUT_CLK", "OUTPUT_CLK")
_OPERANDS = ("/A", "/B", "/C", "/D")
_CLOCK = "clock"


@dataclass(frozen=True)
class TimedPath:
    nanoseconds: float
    start: str
    end: str


def longest_path(path: Path, *, dsp_ns: float, registered: Container[str] = ()) -> TimedPath:
    """Each DSP takes ``dsp_ns`` from its operands to its result.

    ``registered`` has the ports, as ``cell/A``, that have a register inside the DSP.
    """
    sdf = path.read_text(encoding="utf-8").replace("\\", "")
    before: dict[str, dict[str, float]] = defaultdict(dict)  # For each pin, its sources' delays.
    setup: dict[str, float] = {}
    dsps = set()
    for kind, name, body in re.findall(
        r'\(CELLTYPE "(\w+)"\)\s*\(INSTANCE (\S+)\)(.*?)(?=\(CELLTYPE|\Z)', sdf, re.S
    ):
        for source, sink, delay in re.findall(rf"\(IOPATH (\S+) (\S+) {_DELAY}", body):
            origin = _CLOCK if source in _CLOCK_PINS else f"{name}/{source}"
            before[f"{name}/{sink}"][origin] = float(delay)
        for pin, delay in re.findall(rf"\(SETUPHOLD \(\w+ (\S+)\) \(\w+ \S+\) {_DELAY}", body):
            setup[f"{name}/{pin}"] = float(delay)
        if re.search("DSP|MULT", kind):
            dsps.add(name)
            before[name][_CLOCK], setup[name] = 1000 * dsp_ns, 0

    for source, sink, delay in re.findall(rf"\(INTERCONNECT (\S+) (\S+) {_DELAY}", sdf):
        before[sink][source] = float(delay)
        driver, load = source.rpartition("/")[0], sink.rpartition("/")[0]
        source_port, sink_port = (pin.rstrip("_0123456789") for pin in (source, sink))
        if load in dsps and sink_port[-2:] in _OPERANDS and sink_port not in registered:
            before[load][sink] = 1000 * dsp_ns
        if driver in dsps and source_port not in registered:
            before[source][driver] = 0

    arrival: dict[str, tuple[float, str]] = {_CLOCK: (0, "")}  # And the pin that it came from.
    try:
        for pin in graphlib.TopologicalSorter(before).static_order():
            if options := [
                (arrival[source][0] + delay, arrival[source][1] or pin)
                for source, delay in before.get(pin, {}).items()
                if source in arrival
            ]:
                arrival[pin] = max(options)
    except graphlib.CycleError as error:
        raise SystoliteError(f"cannot bound the loop through {error.args[1][0]}.") from None
    time, end = max(
        (arrival[pin][0] + delay, pin) for pin, delay in setup.items() if pin in arrival
    )
    return TimedPath(time / 1000, arrival[end][1], end)
