"""Rewrites one module of Yosys's Verilog so that a person can review it. The logic stays the same.

Yosys gives each operator a wire with a number for a name, and each register two blocks::

    assign \\$2  = o_valid & o_ready;                  always @(posedge clk) begin
    assign \\$3  = held[20:4] - 1'h1;                    if (o_valid & o_ready) begin
    always @(posedge clk) left <= \\$4 ;        ─►         left <= held_count - 1'h1;
    always @* begin                                     end
      \\$4  = left;                                    end
      if (\\$2 ) \\$4  = \\$3 [16:0];
    end

The steps are the methods of :class:`_Module`. They rely on how Yosys lays its text out: one
operator in each ``assign``, and the same width on both sides of a plain assignment.
"""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

LONGEST_CONDITION = 72

_NAME = r"\\\S+ |[A-Za-z_][\w$]*"
_USE = re.compile(rf"(?<![\w.$'`\\])(?:{_NAME})")
"""A name, but not an instance's pin, a system function or the digits of a number."""
_DECLARATION = re.compile(rf"  (wire|reg) (signed )?(?:\[(\d+):0\] )?({_NAME}) ?(\[\d+:0\])?;")
_STATEMENT = re.compile(
    r"(?:  \(\* .*\n)*(?:`ifndef.*\n(?:.*\n)*?`endif\n|.*\n(?:(?:    .*|  end|  \).*)\n)*)"
)
_TEMPORARY = "yosys$"
"""Starts the name of each numbered wire, until it has a better one."""
_A_TEMPORARY = r"yosys\$\d+\b"
_OPERATORS = {
    "?": "mux", "+": "sum", "-": "difference", "*": "product", "/": "quotient", "%": "remainder",
    "<<": "shifted", ">>": "shifted", ">>>": "shifted", "==": "equal", "!=": "unequal",
    "<": "less", "<=": "at_most", ">": "greater", ">=": "at_least",
    "&": "and", "|": "or", "^": "xor", "~": "not", "!": "not",
}  # fmt: skip


def readable(text: str) -> str:
    module = _Module(text)
    module.share_equal_wires()
    module.join_registers()
    module.use_fields()
    module.inline_conditions()
    module.drop_unread()
    module.inline_results()
    module.name_temporaries()
    return module.text()


@dataclass
class _Wire:
    kind: str
    signed: bool
    width: int
    words: str


class _Module:
    def __init__(self, text: str) -> None:
        header, body = text.split(");\n", 1)
        self._start, (*statements, _) = header.split("(")[0], _STATEMENT.findall(body)
        self._ports = {
            found[2]: found[1]
            for each in statements
            if (
                found := re.match(
                    rf"  (input|output|inout) (?:signed )?(?:\[\S+ )?({_NAME});", each
                )
            )
        }
        self._wires: dict[str, _Wire] = {}
        self._statements: list[str] = []
        self._initial: dict[str, str] = {}
        for each in statements:
            if found := _DECLARATION.fullmatch(each, endpos=len(each) - 1):
                kind, signed, top, name, words = found.groups()
                self._wires[name] = _Wire(kind, bool(signed), int(top or 0) + 1, words or "")
            elif found := re.fullmatch(rf"  initial ({_NAME}) = (\S+);\n", each):
                self._initial[found[1]] = found[2]
            elif not re.match(r"  (input|output|inout) ", each):
                self._statements.append(each)
        self._taken = set(_USE.findall(text))
        self._rename(self._plain_names())

    def _plain_names(self) -> dict[str, str]:
        """For each wire with a name that is no word, such as ``\\job.rows`` or ``\\total$12``."""
        names, numbers = {}, itertools.count()
        for name in (each for each in self._wires if each not in self._ports):
            if re.match(r"\\\$|_\d+_$", name):
                names[name] = f"{_TEMPORARY}{next(numbers)}"
            elif name.startswith("\\"):  # A keyword's own name is free only with its backslash.
                self._taken.add(name.strip("\\ "))
                word = "_".join(re.findall(r"\w+", re.sub(r"\$\d+", "", name), flags=re.A))
                names[name] = self._unused(word if word[:1].isalpha() else f"wire_{word}")
        return names

    def _unused(self, wanted: str) -> str:
        tries = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(2)))
        self._taken.add(name := next(each for each in tries if each not in self._taken))
        return name

    def _rename(self, names: dict[str, str]) -> None:
        def renamed(name: re.Match[str]) -> str:
            return names.get(name[0], name[0])

        self._statements = [_USE.sub(renamed, each) for each in self._statements]
        self._wires = {names.get(name, name): wire for name, wire in self._wires.items()}
        self._initial = {names.get(name, name): value for name, value in self._initial.items()}

    def _assigned(self, names: str = _A_TEMPORARY) -> dict[str, str]:
        """The expression of each of these wires that one ``assign`` drives whole."""
        found = (re.fullmatch(rf"  assign ({names}) = (.*);\n", each) for each in self._statements)
        return {each[1]: each[2] for each in found if each}

    def _uses(self) -> Counter[str]:
        return Counter(_USE.findall("".join(self._statements)))

    def _remove(self, names: set[str]) -> None:
        def drives_one(statement: str) -> bool:
            return bool(found := re.match(rf"  assign ({_NAME})", statement)) and found[1] in names

        self._statements = [each for each in self._statements if not drives_one(each)]
        self._wires = {name: wire for name, wire in self._wires.items() if name not in names}

    def share_equal_wires(self) -> None:
        """Amaranth builds an expression again wherever it is used."""
        while True:
            first: dict[tuple[str, int], str] = {}
            same = {
                name: first.setdefault((value, self._wires[name].width), name)
                for name, value in self._assigned().items()
            }
            if not (repeats := {name: other for name, other in same.items() if name != other}):
                return
            self._remove(set(repeats))
            self._rename(repeats)

    def join_registers(self) -> None:
        """Moves the logic for a register's next value into its clocked block."""
        uses, clocked = Counter(n for s in self._statements for n in set(_USE.findall(s))), {}
        for number, each in enumerate(self._statements):
            register = rf"(  always @\(\w+ \S+\))\n    ({_NAME}) <= ({_A_TEMPORARY});\n"
            if (found := re.fullmatch(register, each)) and uses[found[3]] == 2:
                clocked[found[3]] = number, found[1], found[2]
        for number, each in enumerate(self._statements):
            start = re.match(rf"  always @\* begin\n.*\n    ({_A_TEMPORARY}) = ", each)
            if start and start[1] in clocked:
                own, edge, name = clocked[following := start[1]]
                body = each.split("\n", 2)[2].removeprefix(f"    {following} = {name};\n")
                lines = re.findall(r"^ *(\S+?)(?:\[[\d:]+\])? = ", body, flags=re.M)
                if set(lines) <= {following} and len(lines) == body.count(" = "):
                    body = body.replace(" = ", " <= ")
                    body = _USE.sub(
                        lambda n, old=following, new=name: new if n[0] == old else n[0], body
                    )
                    self._statements[number], self._statements[own] = f"{edge} begin\n{body}", ""
                    del self._wires[following]

    def use_fields(self) -> None:
        """Reads ``job_rows`` in place of ``job[20:4]``, as Amaranth has a wire for each field."""
        uses = self._uses()
        fields = {
            value: name
            for name, value in self._assigned(r"\w+").items()
            if uses[name] == 1
            and name not in self._ports
            and (found := re.fullmatch(r"(\w+)\[[\d:]+\]", value))
            and name.startswith(f"{found[1]}_")
        }
        for name in fields.values():
            self._wires[name].signed = False  # As the bits are that it stands for.

        def with_fields(line: re.Match[str]) -> str:
            if line[1].split()[-2:-1] == [fields.get(line[2].rstrip(";"))]:
                return line[0]
            return line[1] + re.sub(
                r"(?<![\w$])\w+\[[\d:]+\]", lambda b: fields.get(b[0], b[0]), line[2]
            )

        reading = re.compile(r"^(.*? <?= | *(?:end else )?(?:if|casez) )(.*)", re.M)
        self._statements = [
            each
            if each.startswith("  always @*") and self._reads_its_own(each)
            else reading.sub(with_fields, each)
            for each in self._statements
        ]

    @staticmethod
    def _reads_its_own(block: str) -> bool:
        """Whether a block reads what it has just written, which a field would show too late."""
        written = re.findall(r"^(.*) = ", block, flags=re.M)
        read = re.sub(r"^.* = ", "", block, flags=re.M)
        return not set(_USE.findall(" ".join(written))).isdisjoint(_USE.findall(read))

    def _is_one_bit(self, expression: str) -> bool:
        """Whether it has one bit, whatever surrounds it."""
        operands = r"(?:\$signed\([^()]*\)|\{[^{}]*\}|[^\s{}()]+)"
        if re.fullmatch(rf"[!&|^] {operands}|{operands} (?:[=!<>]=|[<>]) {operands}", expression):
            return True
        return all(map(self._is_bit_or_logic, expression.split()))

    def _is_bit_or_logic(self, word: str) -> bool:
        """Whether it is one bit, or an operator that gives one bit from single bits."""
        if word in self._wires:
            return self._wires[word].width == 1
        return bool(re.fullmatch(r"[&|^~?:]|1'h\d|[\w$]+\[\d+\]", word))

    def inline_conditions(self) -> None:
        """Writes one-bit logic out where it is used, if that too has one bit and stays short."""
        values = self._assigned()
        short: dict[str, str | None] = {}

        def spelled(name: str) -> str | None:
            if name not in short:
                short[name] = None  # Also ends a loop.
                if (
                    name in values
                    and self._wires[name].width == 1
                    and self._is_one_bit(values[name])
                ):
                    text = expanded(values[name])
                    length = len(re.sub(_A_TEMPORARY, "_" * 20, text))
                    short[name] = text if length <= LONGEST_CONDITION else None
            return short[name]

        def expanded(expression: str, *, to_one_bit: bool = True) -> str:
            words = expression.split(" ")
            is_logic = to_one_bit and all(map(self._is_bit_or_logic, words))
            for place, word in enumerate(words):
                selects = words[place + 1 : place + 2] == ["?"]
                if (is_logic or selects) and (inner := spelled(word)):
                    words[place] = inner if _binds_tightly(inner, words) else f"({inner})"
            return re.sub(r"^([~!&|^-]) ", r"\1", " ".join(words))

        def assignment(found: re.Match[str]) -> str:
            return f"{found[1]} = {expanded(found[3], to_one_bit=self._is_bit_or_logic(found[2]))};"

        for place, each in enumerate(self._statements):
            each = re.sub(r"^(  assign (.*?)) = (.*);$", assignment, each)
            each = re.sub(rf"\bif \(({_A_TEMPORARY})\)", lambda c: f"if ({expanded(c[1])})", each)
            self._statements[place] = each

    def inline_results(self) -> None:
        """Lets a wire or a register take an operator's result itself, if nothing else does.

        The low bits of a result do not depend on how many more are computed, but for a signed
        value's shift to the right.
        """
        values, uses, inlined = self._assigned(), self._uses(), set()

        def result(line: re.Match[str]) -> str:
            name = line[2]
            if (
                uses[name] != 2
                or name not in values
                or ") >>" in values[name]
                or re.search(_A_TEMPORARY, line[1])
            ):
                return line[0]
            inlined.add(name)
            return f"{line[1]}{values[name]};"

        whole = re.compile(rf"^(.* <?= )({_A_TEMPORARY})(?:\[(?:\d+:)?0\])?;$", re.M)
        self._statements = [whole.sub(result, each) for each in self._statements]
        self._remove(inlined)

    def drop_unread(self) -> None:
        """Wires that nothing reads are other names for bits, which only a waveform would show."""
        while True:
            needed, driven = set(self._ports), []
            for each in self._statements:
                target, _, value = each.partition(" = ")
                driven.append(
                    set(_USE.findall(target[8:])) if target.startswith("  assign ") else set()
                )
                needed.update(_USE.findall(value if driven[-1] else each))
            kept = [n for n, names in enumerate(driven) if not names or names & needed]
            if len(kept) == len(driven):
                break
            self._statements = [self._statements[n] for n in kept]
        needed.update(*driven)
        self._wires = {name: wire for name, wire in self._wires.items() if name in needed}

    def name_temporaries(self) -> None:
        """Each is called after the signal that it first leads to, and after its operator."""
        leads_to: dict[str, str] = {}
        for each in self._statements:
            target = re.search(rf"^ *(?:assign )?(?:\{{ )?({_NAME}).* <?= ", each, re.M)
            for line in each.splitlines():
                pin = re.match(r" *\.(\w+)\(", line)
                made = pin[1] if pin else target[1] if target else "unused"
                for name in re.findall(_A_TEMPORARY, line):
                    if name != made:
                        leads_to.setdefault(name, made)
        values, names = self._assigned(), {}
        for name in (each for each in self._wires if each.startswith(_TEMPORARY)):
            passed, end = set(), name
            while end in leads_to and end not in passed:
                passed.add(end)
                end = leads_to[end]
            words = re.sub(
                r"\([^()]*\)|^(?=.)", " ", re.sub(r"^([~!&|^-])", r"\1 ", values.get(name, ""))
            ).split()
            operator = next((_OPERATORS[word] for word in _OPERATORS if word in words), "next")
            stem = "unused" if end.startswith(_TEMPORARY) else end.strip("\\ ")
            names[name] = self._unused(f"{stem}_{operator}")
        self._rename(names)

    def text(self) -> str:
        ports = sorted(self._ports, key=self._ports.__getitem__)
        others = [name for name in self._wires if name not in self._ports]
        # A branch that does nothing is kept, as it takes its turn before the others.
        body = "".join(self._statements).replace("/* empty */;", "/* unchanged */;")
        body = re.sub(r"begin\n( *)end\b", r"begin\n\1  /* unchanged */\n\1end", body)
        body = re.sub(r"^ *\(\* full_case = 1 \*\)\n(?= *if )", "", body, flags=re.M)
        groups = ["".join(map(self._declaration, names)) for names in (ports, others)]
        header = f"{self._start}(" + ",".join(f"\n  {name}" for name in ports) + "\n);\n"
        return header + "\n".join(filter(None, [*groups, body])) + "endmodule\n\n"

    def _declaration(self, name: str) -> str:
        wire = self._wires[name]
        kind = f"{self._ports.get(name, '')} {wire.kind}".removesuffix(" wire").strip() or "wire"
        shape = "signed " * wire.signed + f"[{wire.width - 1}:0] " * (wire.width > 1)
        initial = f"  initial {name} = {self._initial[name]};\n" if name in self._initial else ""
        return f"  {kind} {shape}{name}{wire.words and ' ' + wire.words};\n{initial}"


def _binds_tightly(inner: str, outer: list[str]) -> bool:
    """Whether ``inner`` needs no brackets as an operand of ``outer``."""
    while (outline := re.sub(r"\([^()]*\)|\{[^{}]*\}", "x", inner)) != inner:
        inner = outline
    operators = set(inner.split()[1::2])
    if len(outer) == 1:
        return True
    if not operators:  # A reduction after another operator would read as part of that.
        return len(outer) > 2 and inner[0] not in "&|^"
    return len(outer) == 3 and operators == {outer[1]} <= {"&", "|"}
