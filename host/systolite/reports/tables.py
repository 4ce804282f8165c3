"""A run's result, for people and for scripts."""

import dataclasses
import heapq
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from systolite_hdl.board.boards import BOARDS, boards_that_hold
from systolite_hdl.spec.config import Config

from ..names import printable, shortened
from ..references.comparison import Check
from ..runtime import host_layers
from ..runtime.program import LayerInfo, Program
from ..runtime.runner import Result
from .blocks import find_blocks

SHOWN_SAMPLES = 10
SHOWN_VALUES = 16
MOST_ROWS = 150
"""With more layers than this, a table has a row for each operator, and then the busiest layers."""
BUSIEST = 15
LEAST_NAME = 12
"""Letters of a layer's name that even a narrow terminal shows."""


@dataclass(frozen=True)
class Notes:
    """What is known beside a run's result. Each part may be empty."""

    sample_names: list[str]
    class_names: list[str]
    labels: NDArray | None
    check: Check | None


def classes(result: Result) -> NDArray:
    """Each sample's answer: where its first output is largest."""
    return result.outputs[0].reshape(len(result.cycles), -1).argmax(axis=1)


def as_json(result: Result, notes: Notes, *, random_input: bool) -> str:
    extra: dict[str, object] = {"samples": notes.sample_names} if notes.sample_names else {}
    if notes.class_names:
        extra["classes"] = [notes.class_names[n] for n in classes(result)]
    if notes.labels is not None:
        extra["accuracy"] = float(np.mean(classes(result) == notes.labels))
    if check := notes.check:
        first = check.first_difference
        extra["check"] = dataclasses.asdict(check) | {"first_difference": first and first.number}
    return json.dumps(
        {
            "backend": result.backend,
            "config": dataclasses.asdict(result.config),
            "random_input": random_input,
            "estimated": result.backend == "model",
            "layers_estimated": result.backend != "rtl",
            "batch": result.batch,
            "cycles": result.cycles,
            "counters": result.counters,
            "layers": [dataclasses.asdict(layer) for layer in result.layers],
        }
        | _about_blocks(result.layers)
        | _about_host(result.program)
        | extra
    )


def _about_blocks(layers: Sequence[LayerInfo]) -> dict[str, object]:
    blocks = [
        {"name": name, "first_layer": own[0], "last_layer": own[-1]}
        for name, own in find_blocks(layers)
    ]
    return {"blocks": blocks} if blocks else {}


def _about_host(program: Program) -> dict[str, object]:
    numbers = [n for n, layer in enumerate(program.layers) if layer.where == "host"]
    return {
        "uncounted_host_layers": numbers,
        "config_for_host_layers": host_layers.config_that_takes(program.config, program.layers),
    }


def utilisation(macs: int, cycles: int, config: Config) -> str:
    return f"{macs / (cycles * config.products):.1%}" if macs and cycles else "-"


def source_of_cycles(backend: str) -> str:
    counted = "counted by the board's core" if backend == "board" else "counted by the RTL"
    return "estimated by the model" if backend == "model" else counted


class _Row(NamedTuple):
    """One layer, or several added up."""

    number: str
    name: str
    op: str
    where: str
    macs: int
    cycles: int


def _total(name: str, rows: Sequence[_Row], op: str = "", where: str = "") -> _Row:
    return _Row("", name, op, where, sum(r.macs for r in rows), sum(r.cycles for r in rows))


def _block_row(name: str, rows: Sequence[_Row]) -> _Row:
    where = ", ".join(sorted({row.where for row in rows}))
    return _total(name, rows, where=where)._replace(number=f"{rows[0].number}-{rows[-1].number}")


def _print_layers(
    console: Console, program: Program, layers: Sequence[LayerInfo], timed: Sequence[str] = ()
) -> None:
    """``timed`` has the headings for cycles and utilisation, if the layers have been run."""
    rows = [
        _Row(str(n), each.name, each.op, each.where, each.macs, getattr(each, "cycles", 0))
        for n, each in enumerate(layers)
    ]
    total = _total("Total", rows)
    if blocks := find_blocks(layers):
        _print(console, [f"The {len(layers):,} layers by block.", ""])
        summed = [_block_row(name, rows[own.start : own.stop]) for name, own in blocks]
        _print_rows(console, [*summed, total], timed, program.config, of="Block")
        _print(console, [""])
    if len(rows) > MOST_ROWS:
        kinds: dict[tuple[str, str], list[_Row]] = {}
        for row in rows:
            kinds.setdefault((row.op, row.where), []).append(row)
        summed = [_total(f"All {len(some):,}", some, *kind) for kind, some in kinds.items()]
        busiest = {row.number for row in heapq.nlargest(BUSIEST, rows, key=_work)}
        rows = [*sorted(summed, key=_work, reverse=True), *(r for r in rows if r.number in busiest)]
        summary = f"The {len(layers):,} layers by operator, and then the {BUSIEST} busiest."
        _print(console, [f"{summary} --json lists them all.", ""])
    _print_rows(console, [*rows, total], timed, program.config)


def _work(row: _Row) -> tuple[int, int]:
    return row.cycles, row.macs


def _print_rows(
    console: Console, rows: list[_Row], timed: Sequence[str], config: Config, of: str = "Layer"
) -> None:
    """The last row is the total. Only names are cut."""
    columns = {
        "#": [row.number for row in rows],
        of: [],
        "Operator": [shortened(row.op, 24) for row in rows],
        "Where": [row.where for row in rows],
        "MACs": [f"{row.macs:,}" if row.macs or row is rows[-1] else "-" for row in rows],
    }
    if not any(columns["Operator"]):
        del columns["Operator"]
    if timed:
        columns[timed[0]] = ["-" if row.where == "host" else f"{row.cycles:,}" for row in rows]
        columns[timed[1]] = [utilisation(row.macs, row.cycles, config) for row in rows]
    rest = sum(1 + max(map(len, [k, *cells])) for k, cells in columns.items() if cells)
    room = max(console.width - rest, LEAST_NAME)
    columns[of] = [shortened(row.name, room) for row in rows]
    table = Table(box=box.SIMPLE, show_footer=True, show_edge=False, padding=0)
    for heading, cells in columns.items():
        is_text = heading in (of, "Operator", "Where")
        side, most = "left" if is_text else "right", room if heading == of else None
        table.add_column(heading, cells[-1], justify=side, no_wrap=True, max_width=most)
    for row in list(zip(*columns.values(), strict=True))[:-1]:
        table.add_row(*map(Text, row))  # As plain strings, names would be read as markup.
    console.width = max(console.width, rest + room)
    console.print(table)


def show(result: Result, notes: Notes, console: Console) -> None:
    config, cycles = result.config, result.cycles[0]
    headings = ("Cycles", "Util.") if result.backend == "rtl" else ("Est. cycles", "Est. util.")
    _print_layers(console, result.program, result.layers, headings)

    batches = f" in batches of {result.batch}" if result.batch > 1 else ""
    lines = [
        "",
        f"{cycles:,} cycles a sample on {config}{batches}, {source_of_cycles(result.backend)}.",
    ]
    if result.counters:
        shares = (
            f"{k.replace('_', ' ')} {n / sum(result.counters.values()):.1%}"
            for k, n in result.counters.items()
        )
        lines.append(", ".join(shares).capitalize() + ".")
    lines += host_layers.remarks(result.program)
    lines += _outputs(result, notes)
    if notes.labels is not None:
        right, count = int(np.sum(classes(result) == notes.labels)), len(notes.labels)
        lines += ["", f"Accuracy: {right} of {count} right ({right / count:.1%})."]
    if notes.check:
        lines += ["", f"{_verdict(notes.check)} {notes.check.remark}".rstrip()]
    _print(console, lines)


def _print(console: Console, lines: list[str]) -> None:
    text = "\n".join(map(printable, lines))
    console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _outputs(result: Result, notes: Notes) -> Iterator[str]:
    for number, output in enumerate(result.outputs):
        yield from ("", f"output_{number}, {output.dtype} of shape {output.shape[1:]}:")
        form = "9.4g" if output.dtype.kind == "f" else "4d"
        for sample, row in enumerate(output[:SHOWN_SAMPLES]):
            who = notes.sample_names[sample] if notes.sample_names else f"sample {sample}"
            top = int(np.argmax(row))
            if notes.class_names and number == 0:
                score = (
                    float(np.max(row)) - result.output_tensors[0].zero_point
                ) * result.output_tensors[0].scale
                yield f"  {who}: {notes.class_names[top]} (class {top}, score {score:.3g})"
            else:
                values = " ".join(
                    f"{value:{form}}" for value in row.ravel()[:SHOWN_VALUES].tolist()
                )
                yield f"  {who}: largest at {top} [{values}{' ...' * (row.size > SHOWN_VALUES)}]"
        if len(output) > SHOWN_SAMPLES:
            yield f"  and {len(output) - SHOWN_SAMPLES} more; --output saves them all."


def _verdict(check: Check) -> str:
    if layer := check.first_difference:
        return (
            f"Layer {layer.number} ({layer.op} {layer.name!r}) is the first to differ from "
            f"{check.reference}: in {layer.differing:,} of {layer.values:,} values, "
            f"by up to {layer.largest:g}."
        )
    worst = max(check.layers, key=lambda each: each.differing / each.values, default=None)
    if not worst or not worst.differing:
        return f"All {len(check.layers)} layers that were compared match {check.reference}."
    return (
        f"Each layer, given the reference's input, is within one step of {check.reference}. The "
        f"least alike is {worst.number} ({worst.op}): "
        f"{1 - worst.differing / worst.values:.2%} identical."
    )


def _needs(program: Program) -> dict[str, int]:
    code = sum(step.end - step.start for step in program.device_steps)
    return {
        "tensors": program.image_address,
        "state": program.state_bytes,
        "weights": len(program.image) - program.state_bytes - code,
        "code": code,
    }


def program_as_json(program: Program) -> str:
    parts = {
        name: list(map(dataclasses.asdict, getattr(program, name)))
        for name in ("inputs", "outputs", "layers")
    }
    sizes = {"memory_bytes": program.memory_bytes, "memory": _needs(program)}
    return json.dumps(
        {"config": dataclasses.asdict(program.config), "batch": program.batch}
        | parts
        | sizes
        | _about_blocks(program.layers)
        | _about_host(program)
    )


def show_program(program: Program, console: Console) -> None:
    _print_layers(console, program, program.layers)

    lines = [""]
    for role, tensors in (("Input", program.inputs), ("Output", program.outputs)):
        for t in program.for_one_sample(tensors):
            is_quantised = "int8" in t.dtype or (t.scale, t.zero_point) != (1, 0)
            meaning = f", standing for {t.scale:.6g} × (q - {t.zero_point})" * is_quantised
            lines.append(f"{role} {t.name!r}: {t.dtype} {t.shape}{meaning}.")
    parts = ", ".join(f"{size:,} of {name}" for name, size in _needs(program).items() if size)
    lines += ["", "Every operator is supported.", *host_layers.remarks(program)]
    lines.append(f"On {program.config} it needs {program.memory_bytes:,} bytes of memory: {parts}.")
    for board in BOARDS.values():
        if board.config == program.config:
            room = f"the {board.memory_bytes:,} bytes of the {board.name}"
            if program.memory_bytes <= board.memory_bytes:
                lines.append(f"That fits {room}.")
            else:
                lines.append(f"That does not fit {room}. {boards_that_hold(program.memory_bytes)}")
    _print(console, lines)
