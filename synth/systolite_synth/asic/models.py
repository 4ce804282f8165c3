"""Verilog models of a netlist's cells, so that it can be simulated with the Liberty file alone."""

from collections.abc import Iterable

from .library import Cell, ClockGate

_STATEMENTS = {
    "$_NOT_": "assign {Y} = ~{A};",
    "$_AND_": "assign {Y} = {A} & {B};",
    "$_OR_": "assign {Y} = {A} | {B};",
    "$_XOR_": "assign {Y} = {A} ^ {B};",
    "$_DFF_P_": "always @(posedge {C}) {Q} <= {D};",
    "$_DLATCH_P_": "always @* if ({E}) {Q} = {D};",
    "$_DLATCH_N_": "always @* if (!{E}) {Q} = {D};",
}


def _stored(name: str) -> list[str]:
    return [f"reg {name};", f"initial {name} = $random;"]


def cell_models(cells: Iterable[Cell], clock_gate: ClockGate | None) -> str:
    """They have no delays, and what they store starts at random."""
    modules = []
    for cell in sorted(cells, key=lambda each: each.name):
        ports = [f"input {pin}" for pin in cell.inputs] + [f"output {pin}" for pin in cell.outputs]
        is_gate = clock_gate and cell.name == clock_gate.cell
        body = _gating(clock_gate) if clock_gate and is_gate else _logic(cell)
        modules.append("\n  ".join([f"module {cell.name}({', '.join(ports)});", *body]))
    return "".join(f"{module}\nendmodule\n\n" for module in modules)


def _gating(gate: ClockGate) -> list[str]:
    latch = f"always @* if (!{gate.clock}) state = {gate.enable};"
    return [*_stored("state"), latch, f"assign {gate.gated} = {gate.clock} & state;"]


def _logic(cell: Cell) -> list[str]:
    names = {"0": "1'b0", "1": "1'b1"} | {net: pin for pin, net in cell.inputs.items()}
    stored = [gate["connections"]["Q"][0] for gate in cell.gates if "Q" in gate["connections"]]
    lines, statements = [], []
    for gate in cell.gates:
        for [net] in gate["connections"].values():
            if net not in names:
                names[net] = f"net{net}"
                lines += _stored(names[net]) if net in stored else [f"wire {names[net]};"]
        pins = {pin: names[net] for pin, [net] in gate["connections"].items()}
        statements.append(_STATEMENTS[gate["type"]].format(**pins))
    return [
        *lines,
        *statements,
        *(f"assign {p} = {names[net]};" for p, net in cell.outputs.items()),
    ]
