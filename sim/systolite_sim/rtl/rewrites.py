"""Rewrites the emitter's Verilog into forms that mean the same, and that Verilator runs faster."""

import itertools
import re
from collections import Counter

_NEXT = r"\\\$\d+ "
_NAME = r"\\\S+ |\w+"
_REGISTER = re.compile(rf"^  (always @\(posedge \w+\))\n    ({_NAME}) <= ({_NEXT});\n", re.M)
_BLOCK = re.compile(r"^  always @\* begin\n    if \(\w+\) begin end\n((?:    .*\n)+)  end\n", re.M)
_ASSIGNMENT = re.compile(rf"^( +)({_NEXT})((?:\[[\d:]+\])?) = (.*);\n", re.M)


def for_verilator(verilog: str) -> str:
    modules = re.split(r"(?m)^(?=module )", _with_replication(verilog))
    return "".join(map(_with_fused_registers, modules))


def _with_replication(verilog: str) -> str:
    """Yosys extends a sign by listing its bit again and again, which is then copied bit by bit."""

    def shortened(match: re.Match[str]) -> str:
        runs = [(part, len(list(run))) for part, run in itertools.groupby(match[1].split(", "))]
        return f"{{ {', '.join(part if n == 1 else f'{{{n}{{{part}}}}}' for part, n in runs)} }}"

    return re.sub(r"\{ ([^{}\n]*) \}", shortened, verilog)


def _with_fused_registers(text: str) -> str:
    """Yosys works out a register's next value apart, so even an idle one is copied twice a cycle::

        always @* begin                          always @(posedge clk) begin
          next = held;                             if (enable) held <= new;
          if (enable) next = new;          ->    end
        end
        always @(posedge clk) held <= next;

    ``text`` is one module.
    """
    registers = {match[3]: (match[1], match[2]) for match in _REGISTER.finditer(text)}
    mentions = Counter(re.findall(_NEXT, text))
    fused: set[str] = set()

    def fuse(block: re.Match[str]) -> str:
        targets = [match[2] for match in _ASSIGNMENT.finditer(block[1])]
        is_plain = len(set(targets)) == 1 and len(targets) == block[1].count(";\n") - _idle(
            block[1]
        )
        # Beside these, its declaration and its register must be all that name it.
        if not is_plain or targets[0] not in registers or mentions[targets[0]] != len(targets) + 2:
            return block[0]
        fused.add(targets[0])
        clock, register = registers[targets[0]]
        return f"  {clock} begin\n{_assigning(register, block[1])}  end\n"

    text = _BLOCK.sub(fuse, text)
    return _REGISTER.sub(lambda match: "" if match[3] in fused else match[0], text)


def _idle(statements: str) -> int:
    """Counts the cases that do nothing."""
    return statements.count("/* empty */;\n")


def _assigning(register: str, statements: str) -> str:
    """Those that keep a value are left out, if they come before every condition."""
    first_condition = re.search(r"^    (?:if|case|\(\*)|\Z", statements, re.M)
    assert first_condition

    def assign(match: re.Match[str]) -> str:
        indent, _, bits, value = match.groups()
        keeps = value == register + bits and match.start() < first_condition.start()
        return "" if keeps else f"{indent}{register}{bits} <= {value};\n"

    return _ASSIGNMENT.sub(assign, statements)
