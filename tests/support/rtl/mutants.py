"""Every small slip that could be made in the gateware's source."""

import ast
import copy
from pathlib import Path
from typing import NamedTuple

import systolite_hdl

PACKAGE = Path(systolite_hdl.__file__).parent
_BITWISE = {ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd, ast.BitXor: ast.BitOr}
_ARITHMETIC = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.LShift: ast.RShift, ast.RShift: ast.LShift}
_COMPARING = {ast.Eq: ast.NotEq, ast.Lt: ast.LtE, ast.Gt: ast.GtE}
_COMPARING |= {wrong: right for right, wrong in _COMPARING.items()}
_METHODS = {"any": "all", "all": "any", "as_signed": "as_unsigned"}
_MAKE_LOGIC = ("eq", "If", "Elif", "Mux", "stage")
"""Arithmetic in the arguments of these is the gateware's. Elsewhere it mostly sizes a signal."""


class Mutant(NamedTuple):
    file: str
    before: str
    after: str
    place: tuple[int, int, int, int]
    """The first line and column, and the last."""

    def __str__(self):
        return f"{self.file}: {self.before} -> {self.after}"

    def plant(self, package):
        """Changes a copy of the package."""
        first, start, last, stop = self.place
        lines = (PACKAGE / self.file).read_bytes().splitlines(keepends=True)
        changed = lines[first - 1][:start] + f"({self.after})".encode() + lines[last - 1][stop:]
        (package / self.file).write_bytes(b"".join([*lines[: first - 1], changed, *lines[last:]]))


def mutants():
    for path in sorted(PACKAGE.glob("*/**/*.py")):
        for function in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(function, ast.FunctionDef) and _is_gateware(function):
                for statement in function.body:
                    yield from _within(statement, path.relative_to(PACKAGE).as_posix(), False)


def _is_gateware(function):
    gives_value = function.returns and ast.unparse(function.returns) == "Value"
    return gives_value or {"m", "platform"} & {argument.arg for argument in function.args.args}


def _called(node):
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2]


def _within(node, file, in_logic):
    for slip in _slips(node, in_logic):
        place = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        yield Mutant(file, ast.unparse(node), ast.unparse(slip), place)
    for field, children in ast.iter_fields(node):
        for child in children if isinstance(children, list) else [children]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns", "slice"):
                inner = in_logic or (field != "func" and _called(node) in _MAKE_LOGIC)
                yield from _within(child, file, inner)


def _slips(node, in_logic):
    def but(original=node, **changes):
        changed = copy.copy(original)
        vars(changed).update(changes)
        return changed

    if isinstance(node, ast.BinOp):
        if other := (_BITWISE | (_ARITHMETIC if in_logic else {})).get(type(node.op)):
            yield but(op=other())
        if isinstance(node.op, ast.BitAnd | ast.BitOr):
            yield from (node.left, node.right)  # A forgotten term.
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert):
        yield node.operand
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in _COMPARING:
        yield but(ops=[_COMPARING[type(node.ops[0])](), *node.ops[1:]])
    elif _called(node) in _METHODS and isinstance(node.func, ast.Attribute):
        yield but(func=but(node.func, attr=_METHODS[node.func.attr]))
    elif _called(node) == "Mux":
        yield from node.args[1:]
    elif _called(node) == "eq":
        yield but(args=[ast.Constant(int(ast.unparse(node.args[0]) == "0"))])  # A stuck signal.
