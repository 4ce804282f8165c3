"""A run's result, for people and for scripts."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from systolite_hdl.board.boards import BOARDS
from systolite_hdl.spec.config import Config

from ..names import printable, shortened
from ..references.comparison import Check
from ..runtime.program import LayerInfo, Program
from ..runtime.runner import Result

SHOWN_SAMPLES = 10
SHOWN_VALUES = 16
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
        | extra
    )


def utilisation(macs: int, cycles: int, config: Config) -> str:
    return f"{macs / (cycles * config.products):.1%}" if macs and cycles else "-"


def source_of_cycles(backend: str) -> str:
    counted = "counted by the board's core" if backend == "board" else "counted by the RTL"
    return "estimated by the model" if backend == "model" else counted


def _print_layers(
    console: Console, layers: Sequence[LayerInfo], figures: dict[str, list[str]]
) -> None:
    """Each of ``figures`` has a cell for every layer, and then the total. Only names are cut."""
    columns = {
        "#": [*map(str, range(len(layers))), ""],
        "Layer": [],
        "Operator": [*(shortened(layer.op, 24) for layer in layers), ""],
        "Where": [*(layer.where for layer in layers), ""],
        "MACs": [f"{layer.macs:,}" if layer.macs else "-" for layer in layers],
    } | figures
    columns["MACs"].append(f"{sum(layer.macs for layer in layers):,}")
    rest = sum(1 + max(map(len, [k, *cells])) for k, cells in columns.items() if cells)
    room = max(console.width - rest, LEAST_NAME)
    columns["Layer"] = [*(shortened(layer.name, room) for layer in layers), "Total"]
    table = Table(box=box.SIMPLE, show_footer=True, show_edge=False, padding=0)
    for heading, cells in columns.items():
        is_text = heading in ("Layer", "Operator", "Where")
        side, most = "left" if is_text else "right", room if heading == "Layer" else None
        table.add_column(heading, cells[-1], justify=side, no_wrap=True, max_width=most)
    for row in list(zip(*columns.values(), strict=True))[:-1]:
        table.add_row(*map(Text, row))  # As plain strings, names would be read as markup.
    console.width = max(console.width, rest + room)
    console.print(table)


def show(result: Result, notes: Notes, console: Console) -> None:
    config, layers, cycles = result.config, result.layers, result.cycles[0]
    macs, total = sum(layer.macs for layer in layers), sum(layer.cycles for layer in layers)
    counts = [f"{layer.cycles:,}" if layer.where == "device" else "-" for layer in layers]
    used = [utilisation(layer.macs, layer.cycles, config) for layer in layers]
    headings = ("Cycles", "Util.") if result.backend == "rtl" else ("Est. cycles", "Est. util.")
    figures = [*counts, f"{total:,}"], [*used, utilisation(macs, total, config)]
    _print_layers(console, layers, dict(zip(headings, figures, strict=True)))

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
        {"config": dataclasses.asdict(program.config), "batch": program.batch} | parts | sizes
    )


def show_program(program: Program, console: Console) -> None:
    _print_layers(console, program.layers, {})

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
