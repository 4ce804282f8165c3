"""A run's result, for people and for scripts."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from systolite_hdl.boards import BOARDS
from systolite_hdl.config import Config

from .comparison import Check
from .names import printable
from .program import Program
from .runtime import Result

SHOWN_SAMPLES = 10
SHOWN_VALUES = 16
_PLAIN: dict[str, Any] = {"box": box.SIMPLE, "show_footer": True, "show_edge": False, "padding": 0}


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
        | extra
    )


def utilisation(macs: int, cycles: int, config: Config) -> str:
    return f"{macs / (cycles * config.products):.1%}" if macs and cycles else "-"


def source_of_cycles(backend: str) -> str:
    counted = "counted by the board's core" if backend == "board" else "counted by the RTL"
    return "estimated by the model" if backend == "model" else counted


def _short(name: str, width: int) -> Text:
    """The end of a name, where converters put what tells layers apart. Never markup."""
    name = printable(name)
    return Text(name if len(name) <= width else "..." + name[3 - width :])


def show(result: Result, notes: Notes, console: Console) -> None:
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
        **_PLAIN,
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
    lines += _outputs(result, notes)
    if notes.labels is not None:
        right, count = int(np.sum(classes(result) == notes.labels)), len(notes.labels)
        lines += ["", f"Accuracy: {right} of {count} right ({right / count:.1%})."]
    if notes.check:
        lines += ["", _verdict(notes.check)]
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
        {"config": dataclasses.asdict(program.config), "batch": program.batch} | parts | sizes
    )


def show_program(program: Program, console: Console) -> None:
    macs = Column("MACs", f"{sum(layer.macs for layer in program.layers):,}", justify="right")
    table = Table(
        Column("#", justify="right"), Column("Layer", "Total"), "Operator", "Where", macs, **_PLAIN
    )
    for number, layer in enumerate(program.layers):
        name = _short(layer.name, max(console.width - 50, 12))
        table.add_row(
            str(number),
            name,
            _short(layer.op, 24),
            layer.where,
            f"{layer.macs:,}" if layer.macs else "-",
        )
    console.print(table)

    lines = [""]
    for role, tensors in (("Input", program.inputs), ("Output", program.outputs)):
        for t in program.for_one_sample(tensors):
            meaning = f", standing for {t.scale:.6g} × (q - {t.zero_point})" * ("int8" in t.dtype)
            lines.append(f"{role} {t.name!r}: {t.dtype} {t.shape}{meaning}.")
    parts = ", ".join(f"{size:,} of {name}" for name, size in _needs(program).items() if size)
    lines += ["", "Every operator is supported."]
    lines.append(f"On {program.config} it needs {program.memory_bytes:,} bytes of memory: {parts}.")
    for board in BOARDS.values():
        if board.config == program.config:
            verb = "fits" if program.memory_bytes <= board.memory_bytes else "does not fit"
            lines.append(f"That {verb} the {board.memory_bytes:,} bytes of the {board.name}.")
    _print(console, lines)
