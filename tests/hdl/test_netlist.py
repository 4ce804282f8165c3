"""Checks on the whole core's netlist."""

import re

from amaranth.back import rtlil

from support.configs import LARGE, TINY
from systolite_hdl.emit.storage import storage_bytes
from systolite_hdl.inference.core import Core


def test_the_16x16_core_keeps_the_measuring_rules():
    """Little storage, and no hidden multipliers."""
    design = rtlil.convert(Core(LARGE), emit_src=False)
    assert LARGE.buffer_bytes < storage_bytes(design) <= 128 * 1024

    # Selecting a word multiplies its index by a constant width, which is only wiring.
    multiplier = re.compile(
        r"cell \$mul .*\n(?:\s*(?:parameter|connect \\A) .*\n)+\s*connect \\B \D"
    )
    modules = [text for text in design.split("\nmodule ") if multiplier.search(text)]
    names = [text.split()[0] for text in modules]
    assert sum(".array.pe_" in name for name in names) == 16 * 16
    allowed = (".array.pe_", ".activation.", ".vector_unit.lane", ".zero_points", ".indexer")
    assert [name for name in names if not any(part in name for part in allowed)] == []


def test_every_signal_has_a_name():
    """Amaranth cannot name the signals of ``a, b = Signal(), Signal()``."""
    modules = rtlil.convert(Core(TINY), emit_src=False).split("\nmodule ")
    assert [text.split()[0] for text in modules if "$signal" in text] == []
