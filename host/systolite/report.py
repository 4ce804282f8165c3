"""A run's result, for people and for scripts."""

import dataclasses
import json

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from systolite_hdl.config import Config

from .runtime import Result

SHOWN_SAMPLES = 10
SHOWN_VALUES = 16


def as_json(result: Result, *, random_input: bool) -> str:
    return json.dumps(
        {
            "backend": result.backend,
            "config": dataclasses.asdict(result.config),
            "random_input": random_input,
            "estimated": result.backend == "model",
            "layers_estimated": result.backend != "rtl",
            "cycles": result.cycles,
            "counters": result.counters,
            "layers": [dataclasses.asdict(layer) for layer in result.layers],
        }
    )


def utilisation(macs: int, cycles: int, config: Config) -> str:
    return f"{macs / (cycles * config.rows * config.cols):.1%}" if macs and cycles else "-"


def source_of_cycles(backend: str) -> str:
    counted = "counted by the board's core" if backend == "board" else "counted by the RTL"
    return "estimated by the model" if backend == "model" else counted


def _short(name: str, width: int) -> Text:
    """The end of a name, where converters put what tells layers apart. Never markup."""
    name = "".join(char if char.isprintable() else "?" for char in name)
    return Text(name if len(name) <= width else "..." + name[3 - width :])


def show(result: Result, console: Console) -> None:
    config = result.config
    cycles, macs = result.cycles[0], sum(layer.macs for layer in result.layers)
    heading = "Cycles" if result.backend == "rtl" else "Est. cycles"
    total = sum(layer.cycles for layer in result.layers)
    table = Table(
        Column("#", justify="right"),
        Column("Layer", "Total", no_wrap=True),
        Column("Operator", no_wrap=True),
        Column("Where"),
        Column("MACs", f"{macs:,}", justify="right"),
        Column(heading, f"{total:,}", justify="right"),
        Column("Util.", utilisation(macs, total, config), justify="right"),
        box=box.SIMPLE,
        show_footer=True,
        show_edge=False,
        padding=0,
    )
    for number, layer in enumerate(result.layers):
        table.add_row(
            str(number),
            _short(layer.name, max(console.width - 64, 12)),
            _short(layer.op, 24),
            layer.where,
            f"{layer.macs:,}" if layer.macs else "-",
            f"{layer.cycles:,}" if layer.where == "device" else "-",
            utilisation(layer.macs, layer.cycles, config),
        )
    console.print(table)

    lines = ["", f"{cycles:,} cycles a sample on {config}, {source_of_cycles(result.backend)}."]
    if result.counters:
        shares = (f"{k.replace('_', ' ')} {n / cycles:.1%}" for k, n in result.counters.items())
        lines.append(", ".join(shares).capitalize() + ".")
    for number, output in enumerate(result.outputs):
        lines += ["", f"output_{number}, {output.dtype} of shape {output.shape[1:]}:"]
        for sample, row in enumerate(output[:SHOWN_SAMPLES]):
            values = " ".join(f"{value:4d}" for value in row.flat[:SHOWN_VALUES])
            more = " ..." if row.size > SHOWN_VALUES else ""
            lines.append(f"  sample {sample}: largest at {np.argmax(row)} [{values}{more}]")
        if len(output) > SHOWN_SAMPLES:
            lines.append(f"  and {len(output) - SHOWN_SAMPLES} more; --output saves them all.")
    console.print("\n".join(lines), markup=False, highlight=False, emoji=False, soft_wrap=True)
