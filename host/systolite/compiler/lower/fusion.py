"""Covers a formula with as few passes of the vector unit as a greedy walk finds."""

import enum
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from systolite.ir.formula import Primitive, Term
from systolite.ir.formula.terms import in_order
from systolite_hdl.spec.operands import Alu, Reduce, Rounding, Table

_IN_ALU = {Primitive[each.name]: each for each in Alu}
_ORDERED = (Alu.SUBTRACT, Alu.SHIFT_LEFT, Alu.LESS, Alu.LEADING_ZEROS)
_TABLES = {Primitive.LOOKUP: Table.LOOKUP, Primitive.INTERPOLATE: Table.INTERPOLATE}
_FEW_VALUES = 32
"""A pass over no more than these takes about as long as one over a single value."""


@dataclass
class Fused:
    """The terms that one ``vector`` instruction computes, down from its ``result``."""

    result: Term
    shape: tuple[int, ...]
    """Of the values that pass through the lanes, before any reduction."""
    sources: dict[str, Term] = field(default_factory=dict)
    """Each is a constant, an input or the result of an earlier pass."""
    settings: dict[str, int | enum.Enum] = field(default_factory=dict)
    table: bytes = b""


def fuse(result: Term, kept: Collection[Term] = ()) -> list[Fused]:
    """The passes in order. The terms in ``kept`` get passes of their own.

    A stage of a pass costs nothing, so a term is computed again wherever it fits, rather than
    stored. The second walk reads those that turned out to be stored anyway.
    """
    stored = {each.result for each in _cover(result, set(kept))}
    return _cover(result, stored)


def _cover(result: Term, kept: set[Term]) -> list[Fused]:
    passes, wanted = [], {result}
    for term in reversed(list(in_order(result))):
        if term in wanted:
            passes.append(_Walk(term, kept | wanted).fused)
            wanted.update(each for each in passes[-1].sources.values() if each.operands)
    return passes[::-1]


class _Walk:
    """Goes through a lane's stages from the last. Each takes the term at hand, if it is its own."""

    def __init__(self, result: Term, kept: set[Term]) -> None:
        self.fused, self._kept = Fused(result, result.shape), kept
        term = result
        stages: list[Callable[[Term], Term]] = [self._reduce, self._high, self._low, self._add]
        for stage in [*stages, self._scale, self._table, self._alu, self._left]:
            if self._is_open(term):
                term = stage(term)
        self.fused.sources["a"] = term

    def _is_open(self, term: Term) -> bool:
        """Whether this pass may compute it. A smaller term is cheaper to read, in a long pass."""
        if term is self.fused.result:
            return bool(term.operands)
        values = math.prod(self.fused.shape)
        is_whole = math.prod(term.shape) == values or values <= _FEW_VALUES
        is_free = bool(term.operands) and term not in self._kept
        return is_free and is_whole and not term.step.primitive.reduces

    def _main_first(self, a: Term, b: Term, *wanted: Collection[Primitive]) -> list[Term]:
        """Two operands that commute, led by the one that the stages before can do most of."""

        def rank(term: Term) -> int:
            fits = [term.step.primitive in each and self._is_open(term) for each in wanted]
            return fits.index(True) if any(fits) else len(wanted) + (term.value is not None)

        return sorted((a, b), key=rank)

    def _reduce(self, term: Term) -> Term:
        if not term.step.primitive.reduces:
            return term
        self.fused.settings["reduce"] = Reduce[term.step.primitive.name]
        self.fused.shape = term.operands[0].shape
        return term.operands[0]

    def _high(self, term: Term) -> Term:
        return self._limit(term, Primitive.MINIMUM, "high")

    def _low(self, term: Term) -> Term:
        return self._limit(term, Primitive.MAXIMUM, "low")

    def _limit(self, term: Term, primitive: Primitive, name: str) -> Term:
        if term.step.primitive is not primitive:
            return term
        main, limit = self._main_first(term.operands[0], term.operands[1])
        if limit.value is None:
            return term
        self.fused.settings[name] = limit.value
        return main

    def _add(self, term: Term) -> Term:
        if term.step.primitive is not Primitive.ADD:
            return term
        a, b = term.operands
        main, self.fused.sources["addend"] = self._main_first(
            a, b, [Primitive.SCALE], _TABLES, _IN_ALU
        )
        return main

    def _scale(self, term: Term) -> Term:
        if term.step.primitive is not Primitive.SCALE:
            return term
        a, b, self.fused.sources["shift"] = term.operands
        main, factor = self._main_first(a, b, _TABLES, _IN_ALU)
        self.fused.settings |= {"first": term.step.number, "square": a is b}
        self.fused.settings["rounding"] = Rounding[term.step.rounding.name]
        if a is not b:
            self.fused.sources["factor"] = factor
        return main

    def _table(self, term: Term) -> Term:
        if (use := _TABLES.get(term.step.primitive)) is None:
            return term
        self.fused.settings |= {"table": use, "bits": term.step.number}
        table = np.array(term.step.table, "<i4" if use is Table.LOOKUP else "<i2").tobytes()
        self.fused.table = table + bytes(-len(table) % 4)
        return term.operands[0]

    def _alu(self, term: Term) -> Term:
        if (function := _IN_ALU.get(term.step.primitive)) is None:
            return term
        operands = list(term.operands)
        if function not in _ORDERED:
            operands = self._main_first(operands[0], operands[1], [Primitive.SHIFT_LEFT])
        is_clip = function is Alu.MINIMUM and operands[0].step.primitive is Primitive.MAXIMUM
        if is_clip and operands[1].value is not None and self._is_open(operands[0]):
            return term  # The pass before does both halves, and may then store fewer bytes.
        self.fused.settings["alu"] = function
        self.fused.sources |= dict(zip("b", operands[1:], strict=False))
        return operands[0]

    def _left(self, term: Term) -> Term:
        has_shifter = self.fused.settings.get("alu") is not Alu.SHIFT_LEFT
        if not has_shifter or term.step.primitive is not Primitive.SHIFT_LEFT:
            return term
        shifted, bits = term.operands
        if bits.value is None:
            return term
        self.fused.settings["left"] = bits.value % 32
        return shifted
