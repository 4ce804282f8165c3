"""A GTKWave view of the core: the signals worth watching, grouped by unit, with opcodes named."""

import io
import math
import re
from pathlib import Path
from typing import NamedTuple

from vcd.gtkw import GTKWSave, make_translation_filter

from systolite_hdl.emit.verilog import TOP
from systolite_hdl.spec.isa import Opcode
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit


def _queue(unit: Unit) -> dict[str, str]:
    name = unit.name.lower()
    return {
        rf"sequencer\.{name}_queue\.head_opcode": "next",
        rf"sequencer\.completed\.{QUEUED_UNITS.index(unit)}": "completed",
    }


# For each group, a pattern for signals' names, and the label to give its matches.
GROUPS: dict[str, dict[str, str]] = {
    "sequencer": {
        "clk": "clk",
        r"control\.counters\.counts\.cycles": "cycle",
        r"sequencer\.(pc|opcode|tag)": r"\1",
    },
    "load DMA": _queue(Unit.LOAD) | {r"load_dma\.buffer_(valid|payload\.address)": r"write \1"},
    "data movement": {
        r"load_dma\.row_reader\.buffer_request_(valid|payload\.address)": r"read \1",
        r"load_dma\.transposer\.(head|tail|o_valid)": r"transposer \1",
        r"(load|store)_dma\.indexer\.(o_valid|outside|row_3)": r"\1 indexer \2",
    },
    "weight fetcher": _queue(Unit.WEIGHTS)
    | {r"weight_fetcher\.weight_fifo\.spare": "FIFO room, less a burst"},
    "matrix reader": {
        r"matrix_reader\.(busy|row)": r"\1",
        r"matrix_reader\.buffer_request_(valid|payload\.address)": r"read \1",
        r"zero_points\.ahead": "zero point vectors sent",
    },
    "parameter fetcher": _queue(Unit.PARAMETERS)
    | {r"parameter_fetcher\.spare": "FIFO room, less a burst"},
    "systolic data setup": _queue(Unit.MATRIX)
    | {r"data_setup\.buffer_request_(valid|payload\.address)": r"read \1"},
    "matrix unit": {
        r"matrix_unit\.(loaded|swap)": r"\1",
        r"matrix_unit\.array\.pe_(\d+)_0\.a_in": r"a into row \1",
        r"matrix_unit\.array\.pe_(\d+)_0\.weight": r"weight (\1, 0)",
        r"matrix_unit\.sums\.(\d+)": r"sum of column \1",
    },
    "accumulators": {
        r"accumulators\.book_(valid|ready)": r"book \1",
        r"accumulators\.book_payload\.(row|first|last)": r"\1",
        r"accumulators\.spare": "result FIFO room, less one",
    },
    "activation": _queue(Unit.ACTIVATION)
    | {
        r"activation\.(stale|stepping)": r"\1",
        r"activation\.lane0\.(value|byte)": r"lane 0 \1",
    },
    "int16": {
        r"data_setup\.(holds_first|holds_highs)": r"\1",
        r"activation\.joiner\.(has_lows|o_valid)": r"joiner \1",
        r"activation\.lane0\.short": "lane 0 short",
    },
    "vector unit": _queue(Unit.VECTOR)
    | {
        r"vector_unit\.(busy|moving)": r"\1",
        r"vector_unit\.lane0\.(?:i\.)?(a|b|factor|shift|addend|o)": r"lane 0 \1",
    },
    "store DMA": _queue(Unit.STORE) | {r"store_dma\.memory_done": "done"},
    "memory port": {r"m_axi_((?:ar|aw)(?:valid|addr|len)|[rw](?:valid|data)|bvalid)": r"\1"},
}
_SIGNED = re.compile(r"a_in|weight$|sums|lane0|spare")


class WaveView(NamedTuple):
    groups: dict[str, dict[str, str]]
    codes: dict[str, tuple[str, list[str]]]
    """For each list of operations: a pattern for the signals that hold one, and their names."""


INFERENCE_VIEW = WaveView(
    GROUPS,
    {"opcodes": (".*opcode", ["-" if op is Opcode.BLANK else op.name.lower() for op in Opcode])},
)


def read_header(dump: Path) -> tuple[dict[str, int], int]:
    """The width of each signal in a VCD file, by its name below the top, and the first time."""
    widths, scopes = {}, []
    with dump.open(encoding="ascii") as file:
        for words in map(str.split, file):
            if words[0] == "$scope":
                scopes.append(words[2])
            elif words[0] == "$upscope":
                scopes.pop()
            elif words[0] == "$var":
                widths[".".join([*scopes[1:], words[4]])] = int(words[2])
            elif words[0].startswith("#"):
                return widths, int(words[0][1:])
    return widths, 0


def view_files(dump: Path, shown: WaveView) -> dict[Path, str]:
    """The ``.gtkw`` view for a VCD file of the core, and the lists of opcodes that it uses."""
    dump = dump.absolute()
    view, filters = dump.with_suffix(".gtkw"), {}
    widths, start = read_header(dump)
    names = sorted(widths, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(4), name))

    text = io.StringIO()
    save = GTKWSave(text)
    save.dumpfile(str(dump))
    save.savefile(str(view))
    save.size(1500, 950)
    save.timestart(start)
    save.zoom_markers(-math.log2(12))
    save.signals_width(260)
    for group, patterns in shown.groups.items():
        with save.group(group):
            for pattern, label in patterns.items():
                for match in filter(None, (re.fullmatch(pattern, name) for name in names)):
                    name, width = match[0], widths[match[0]]
                    opcodes = None
                    for kind, (holders, labels) in shown.codes.items():
                        if re.fullmatch(holders, name):
                            opcodes = dump.with_suffix(f".{kind}.txt")
                            filters[opcodes] = (
                                make_translation_filter(list(enumerate(labels)), size=width) + "\n"
                            )
                    is_hex = opcodes or name.endswith("data")
                    save.trace(
                        f"{TOP}.{name}" + (f"[{width - 1}:0]" if width > 1 else ""),
                        alias=match.expand(label).replace("payload.", ""),
                        datafmt="hex" if is_hex else "signed" if _SIGNED.search(name) else "dec",
                        translate_filter_file=str(opcodes) if opcodes else None,
                    )
    return {view: text.getvalue()} | filters
