"""Writes the tables in the manual that derive from the source. A test keeps them current."""

import dataclasses
import inspect
import re
import textwrap
from collections import defaultdict
from enum import Enum
from pathlib import Path

from systolite.compiler.passes.place import places
from systolite.importers.onnx import operators as onnx_operators
from systolite.importers.registry import Registry
from systolite.importers.tflite import operators as tflite_operators
from systolite.training.frontend import PRIMITIVES
from systolite_hdl.board.boards import BOARDS, in_units
from systolite_hdl.emit.ram import RULES
from systolite_hdl.spec import operands
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import mnemonic, word_count
from systolite_hdl.spec.formats import choices
from systolite_hdl.spec.isa import INSTRUCTIONS, OPTIONAL, instructions_of
from systolite_hdl.spec.training import isa as training
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_synth.ip.markdown import table
from systolite_synth.ip.register_files import register_map, training_differences


def _setting(name: str) -> str:
    return "`depthwise_rows` over 3" if name == "banked" else f"`{name}`"


def _operand(field: dataclasses.Field) -> tuple[str, ...]:
    default = "" if field.default is dataclasses.MISSING else field.default
    shown = f"`{default.name.lower()}`" if isinstance(default, Enum) else str(default)
    return f"`{field.name}`", field.metadata["kind"].name, shown, field.metadata["meaning"]


def instructions() -> str:
    parts = []
    for form in INSTRUCTIONS:
        cores = {"Inference core": Config(depthwise_rows=6), "Tensor core": Config(format="int8")}
        having = [name for name, config in cores.items() if form in instructions_of(config)]
        words, unit = word_count(form, cores[having[0]]), form.runs_on.name.lower()
        parts += [
            f"### `{mnemonic(form)}`",
            f"Opcode {form.opcode.value}, {unit}{' unit' * (unit != 'sequencer')}, "
            f"{words} word{'s' * (words > 1)} at `8x8`."
            + f" {having[0]} only." * (len(having) == 1)
            + (f" It needs {_setting(OPTIONAL[form])}." if form in OPTIONAL else ""),
            inspect.cleandoc(form.__doc__ or ""),
        ]
        fields = dataclasses.fields(form)
        if (parent := form.__base__) in INSTRUCTIONS:
            fields = fields[len(dataclasses.fields(parent)) :]
            parts.append(
                f"It has the operands of `{mnemonic(parent)}`{', and then these' * bool(fields)}."
            )
        if fields:
            parts.append(table("Operand | Kind | Default | Meaning", map(_operand, fields)))
    return "\n\n".join(parts)


def kinds() -> str:
    found = [kind for kind in vars(operands).values() if isinstance(kind, operands.Kind)]
    return table("Kind | Values", [(kind.name, kind.meaning) for kind in found])


def variants() -> str:
    rows = [[", ".join(f"`{n}`" for n in cell.split(", ")) for cell in row] for row in choices()]
    return table("`--format` | `--sums` | `--arithmetic`", rows)


def bundles() -> str:
    def operands(form: training.Form) -> str:
        kinds = ["/".join(f"{kind}{name}" for kind in getattr(form, name)) for name in "dab"]
        return ", ".join(filter(None, [*kinds, *(f"{name}=" for name in form.numbers)]))

    uses = defaultdict(lambda: defaultdict(list))  # An operation may be both scalar and vector.
    for slot, forms in training.SLOTS.items():
        for form in forms:
            uses[form.name, form.meaning][f"`{f'{form.name} {operands(form)}'.strip()}`"].append(
                slot
            )
    rows = [
        ("<br>".join(", ".join(slots) for slots in ways.values()), "<br>".join(ways), meaning)
        for (_, meaning), ways in uses.items()
    ]
    return table("Slots | Operation | Result", rows)


def bundle_numbers() -> str:
    config = TrainingConfig()
    rows = [
        (f"`{name}`", f"{(v := n.values(config))[0]:,} to {v[-1]:,}", n.default(config), n.meaning)
        for name, n in training.NUMBERS.items()
    ]
    return table("Name | Values on `train` | Default | Meaning", rows)


def primitives() -> str:
    return textwrap.fill(
        ", ".join(f"`{name}`" for name in sorted(PRIMITIVES)), 110, break_on_hyphens=False
    )


def boards() -> str:
    rows = [
        (
            f"`{board.name}`",
            f"{board.config.rows}×{board.config.cols}" + ", compact" * board.config.compact,
            f"{board.clock_mhz:g} MHz",
            in_units(board.memory_bytes)
            + f" of {(board.memory.dram or '').upper()}" * bool(board.memory.dram),
            in_units(board.config.buffer_bytes),
            board.link.KIND,
        )
        for board in BOARDS.values()
    ]
    return table("Board | Array | Clock | Memory | Unified buffer | Link", rows)


def _operators(readers: Registry) -> str:
    rows = defaultdict(list)
    for op, reader in sorted(readers.items()):
        where = " or ".join(sorted(places(reader.makes, Config()))) or "compiler"
        rows[where, " ".join((reader.function.__doc__ or "").split())].append(f"`{op}`")
    return table("Operators | Where | Notes", [(", ".join(rows[k]), *k) for k in sorted(rows)])


def tflite() -> str:
    return _operators(tflite_operators.READERS)


def tflite_floats() -> str:
    return ", ".join(f"`{op}`" for op in sorted(tflite_operators.FLOAT_READERS))


def onnx() -> str:
    return _operators(onnx_operators.READERS)


def memory_rules() -> str:
    return "\n".join(f"- {rule}" for rule in RULES)


def refreshed(text: str) -> str:
    """Fills each ``<!-- generated: NAME -->`` section from the function of that name."""
    sections = {
        each.__name__: each
        for each in (
            boards,
            instructions,
            kinds,
            memory_rules,
            onnx,
            register_map,
            tflite,
            tflite_floats,
            variants,
            bundles,
            bundle_numbers,
            primitives,
            training_differences,
        )
    }
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{sections[match[2]]()}\n{match[3]}",
        text,
        flags=re.S,
    )


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
