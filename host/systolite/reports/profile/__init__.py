"""Where a run's cycles went: a page to read, and a timeline for Perfetto."""

import json
from pathlib import Path

from systolite.files import replacing
from systolite.names import own_name
from systolite.runtime.attribution import layer_turns
from systolite.runtime.runner import Result
from systolite.training.run import Run
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.operands import queued_units

from .. import pages
from ..blocks import find_blocks
from .energy import read_prices
from .page import page_data
from .timeline import block_turns, spans


def write_report(
    result: Result | Run,
    path: str | Path,
    *,
    energy: str | Path | None = None,
    name: str = "the model",
) -> None:
    """Writes one HTML file. ``energy`` is a TOML file that replaces entries of the energy table."""
    if not isinstance(result, Run):
        page = pages.render("report", **page_data(result, read_prices(energy), name))
    elif energy:
        raise SystoliteError("there is no estimate of the training core's energy.")
    else:
        title = f"Where the cycles go in {name}" + ", estimated" * (result.backend != "rtl")
        page = pages.render("kernels", run=result, title=title)
    with replacing(Path(path)) as file:
        file.write(page)


def write_trace(result: Result, path: str | Path) -> None:
    """Writes the timeline as JSON trace events, in which a microsecond stands for a cycle."""
    program, timings = result.program, result.timings
    estimated = ", estimated" * (result.backend != "rtl")
    process = f"Systolite {result.config}{estimated}"
    units = queued_units(result.config)
    tracks = ["layers", *(unit.name.lower() for unit in units)]
    tracks += ["blocks"] * bool(blocks := find_blocks(program.layers))
    events = [{"ph": "M", "name": "process_name", "args": {"name": process}}]
    events += [
        {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": name + estimated}}
        for track, name in enumerate(tracks, start=1)
    ]
    turns = list(layer_turns(program, timings))
    slices = [
        (1, own_name(program.layers[layer].name), layer, cycles)
        for layer, cycles in turns
        if cycles
    ]
    slices += [
        (len(tracks), blocks[number].name, blocks[number].layers.start, range(start, stop))
        for start, stop, number in (block_turns(blocks, turns) if blocks else ())
    ]
    slices += [
        (2 + units.index(span.job.runs_on), span.job.opcode.name.lower(), span.layer, span.cycles)
        for span in spans(program, timings)
    ]
    events += [
        {"ph": "X", "tid": track, "name": name, "ts": at.start, "dur": len(at)}
        | {"args": {"layer": layer}}
        for track, name, layer, at in slices
    ]
    with replacing(Path(path)) as file:
        file.write(json.dumps({"traceEvents": [{"pid": 1} | each for each in events]}).encode())
