"""Maps an export to standard cells with Yosys, and gates its clocks."""

import json
import re
import textwrap
from collections import Counter
from pathlib import Path

from systolite_hdl.emit.ram import ram_guard, ram_module, ram_name

from ..ip import Export
from .gating import gate_clocks
from .library import FILE, UNUSABLE, Library, yosys

_ABC = "+strash;map,-G,250;topo;buffer,-p,-N,10;upsize;dnsize"
"""ABC's newer mapper, `&nf`, takes a sixth less area, but its clock is a fifth slower."""


def clock_gate_module(name: str, library: Library) -> str:
    """A latch holds the enable while the clock is high, so that no pulse is cut short."""
    if gate := library.clock_gate:
        pins = {gate.clock: "clock", gate.enable: "enable", gate.gated: "gated"}
        pins |= dict.fromkeys(gate.tied_low, "1'b0")
        body = f"  {gate.cell} gate({', '.join(f'.{pin}({net})' for pin, net in pins.items())});"
    else:
        body = "  reg held;\n  always @* if (!clock) held = enable;\n  assign gated = clock & held;"
    return f"module {name}(input clock, enable, output gated);\n{body}\nendmodule\n"


def _mapped_alone(verilog: str) -> list[str]:
    """Cells and lanes of which there are several are mapped once for all, to save time.

    The rest is flat, as ABC cannot see a path that crosses a module's edge.
    """
    kinds = re.findall(r"^  (\w+_(?:element|lane|requantizer\d*)) \S+ +\($", verilog, flags=re.M)
    return [kind for kind, copies in Counter(kinds).items() if copies >= 4]


def map_to_cells(export: Export, library: Library, work: Path, *, gated: bool) -> None:
    """Writes ``netlist.v``, and the same flat as ``netlist.blif``."""
    top, ram, gate = export.top, ram_name(export.top), f"{export.top}_clock_gate"
    verilog = export.verilog(silicon=True)
    sources = {
        "design.v": verilog,
        "ram.v": ram_module(ram),
        "clock_gate.v": clock_gate_module(gate, library),
        "abc.constraints": f"set_driving_cell {library.buffer.name}\nset_load 10\n",
    }
    for name, text in sources.items():
        (work / name).write_text(text, encoding="utf-8")
    alone = " ".join(_mapped_alone(verilog))
    unused = " ".join(f"-dont_use *{word}*" for word in UNUSABLE)
    to_gates = f"""
        read_verilog -lib ram.v
        read_verilog -D{ram_guard(ram)} design.v
        hierarchy -check -top {top}
        {f"setattr -mod -set keep_hierarchy 1 {alone}" * bool(alone)}
        synth -flatten -nofsm -noshare -run coarse:fine
        opt -full; memory_map
        techmap -map +/techmap.v -map +/choices/sklansky.v
        opt -fast
        dfflegalize -cell $_DFF_P_ x -cell $_DFFE_PP_ x; opt_merge; opt_clean
        rename -wire -suffix _reg t:$_DFF*
        delete ={ram}
        write_json gates.json
    """
    to_cells = f"""
        read_liberty -lib -ignore_buses {FILE}
        read_verilog -lib ram.v
        read_json gates.json
        read_verilog clock_gate.v; proc; techmap; flatten -noscopeinfo; hierarchy -top {top}
        dfflegalize -cell $_DFF_P_ x -cell $_DLATCH_N_ x
        dfflibmap -liberty {FILE}
        abc -liberty {FILE} {unused} -constr abc.constraints -script {_ABC}
        setundef -zero; opt_clean -purge
        write_verilog -noattr -noexpr netlist.v
        setattr -mod -unset keep_hierarchy; flatten -noscopeinfo; opt_clean -purge
        delete ={ram}
        write_blif -cname -noalias -impltf netlist.blif
    """
    yosys(textwrap.dedent(to_gates), work, "gates")
    if gated:
        design = json.loads((work / "gates.json").read_bytes())
        for module in design["modules"].values():
            gate_clocks(module, gate)
        (work / "gates.json").write_text(json.dumps(design), encoding="utf-8")
    yosys(textwrap.dedent(to_cells), work, "cells")
