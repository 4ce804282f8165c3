"""Maps an export to standard cells with Yosys, and gates its clocks."""

import re
from pathlib import Path

from systolite_hdl.emit.ram import ram_guard, ram_module, ram_name

from ..ip import Export
from .library import FILE, UNUSABLE, Library, yosys

LEAST_GATED = 4
"""Flip-flops that must share an enable for a clock gate to pay."""

_ABC = "+strash;&get,-n;&dch;&nf,-R,1000;&put;buffer,-p,-N,10;topo;upsize;dnsize"


def clock_gate_module(name: str, library: Library) -> str:
    """A latch holds the enable while the clock is high, so that no pulse is cut short."""
    if gate := library.clock_gate:
        pins = {gate.clock: "clock", gate.enable: "enable", gate.gated: "gated"}
        pins |= dict.fromkeys(gate.tied_low, "1'b0")
        body = f"  {gate.cell} gate({', '.join(f'.{pin}({net})' for pin, net in pins.items())});"
    else:
        body = "  reg held;\n  always @* if (!clock) held = enable;\n  assign gated = clock & held;"
    return f"module {name}(input clock, enable, output gated);\n{body}\nendmodule\n"


def _mapped_alone(export: Export, verilog: str) -> list[str]:
    """Each unit, so that its area is known, and the array's cells, so that one is mapped for all."""
    parent = export.top if export.block else f"{export.top}_core"
    body = verilog.partition(f"\nmodule {parent}(")[2].partition("\nendmodule")[0]
    units = [] if export.block else re.findall(r"^  (\w+) \S+ +\($", body, flags=re.M)
    repeated = re.findall(r"^module (\w+_(?:element|lane|requantizer\d*))\(", verilog, flags=re.M)
    return sorted({*units, *repeated} - {export.top})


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
    alone = " ".join(_mapped_alone(export, verilog))
    unused = " ".join(f"-dont_use *{word}*" for word in UNUSABLE)
    gating = f"""
        dfflegalize -cell $_DFF_P_ x -cell $_DFFE_PP_ x; opt_merge; opt_clean
        clockgate -pos {gate} enable:clock:gated -min_net_size {LEAST_GATED}
        read_verilog clock_gate.v; proc; techmap; hierarchy -top {top}
    """
    script = f"""
        read_liberty -lib -ignore_buses {FILE}
        read_verilog -lib ram.v
        read_verilog -D{ram_guard(ram)} design.v
        hierarchy -check -top {top}
        {f"setattr -mod -set keep_hierarchy 1 {alone}" * bool(alone)}
        synth -flatten -hieropt -nofsm -noshare -run coarse:fine
        opt -full; memory_map
        techmap -map +/techmap.v -map +/choices/sklansky.v
        opt -fast -hier; opt_clean
        {gating * gated}
        dfflegalize -cell $_DFF_P_ x -cell $_DLATCH_N_ x
        rename -wire -suffix _reg t:$_DFF_P_
        dfflibmap -liberty {FILE}
        abc -liberty {FILE} {unused} -constr abc.constraints -script {_ABC}
        setundef -zero; opt_clean -purge
        write_verilog -noattr -noexpr netlist.v
        setattr -mod -unset keep_hierarchy; flatten -noscopeinfo; opt_clean -purge
        delete ={ram}
        write_blif -cname -noalias -impltf netlist.blif
    """
    yosys(re.sub(r"^ +", "", script, flags=re.M), work, "mapping")
