"""Gives each float tensor its codes, in 8 bits and in 16."""

import functools
import math
from collections.abc import Iterator, Mapping

from ..noise import GIANT, HEADROOM
from . import kinds
from .net import Net, Op, Value
from .statistics import Codes, Spread

_CARRY_MASKS = (*kinds.MOVES, *kinds.JOINS, "ADD", "SUB", "MUL", "SELECT", "SELECT_V2", "MAXIMUM")
_DEEPEST_MASK = 30 * GIANT
"""It is still a mask once a softmax's temperature has scaled it, and int16 holds it."""
_HIDDEN = 8
"""A score that is this far below all others gets next to nothing from a softmax."""
_EVERYTHING = (-math.inf, math.inf)
_LEVEL_BEYOND = {
    "GELU": (-4.5, math.inf),
    "HARD_SWISH": (-3.0, math.inf),
    "LOGISTIC": (-12.0, 12.0),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "TANH": (-6.0, 6.0),
}
_ALIKE = 2
_UNLIKE = 8
"""Outputs are joined as floats if one's range is this many times another's."""


def scores(net: Net) -> set[Value]:
    """The tensors that go nowhere but into a softmax, and so may hold masks."""
    ends = {op.inputs[0] for op in net.ops if op.kind in ("SOFTMAX", "LOG_SOFTMAX")}
    return net.leading_to(ends - {*net.outputs}, _CARRY_MASKS)


def tame_masks(net: Net) -> None:
    """-∞ and the lowest float become numbers that a scale can span."""
    for x in scores(net):
        if x.data is not None:
            x.data = x.data.clip(-_DEEPEST_MASK, _DEEPEST_MASK)


class Ranges:
    def __init__(self, net: Net, seen: Mapping[Value, Spread]) -> None:
        self._net, self._seen, self._scores = net, seen, scores(net)
        self._readers, self._makers = net.readers(), net.makers()
        self._last = net.leading_to({*net.outputs}, (*kinds.MOVES, *kinds.JOINS))
        self._last -= {y for y in net.outputs if self._readers[y]}
        self.codes = functools.cache(self._codes)
        self._spread = functools.cache(self._spread_of)
        self._masked = {x for x in self._scores if self._spread(x).mask}
        for op in net.ops:  # The samples may never have used a mask that the model has.
            if not self._masked.isdisjoint(op.inputs):
                self._masked.update(self._scores.intersection(op.outputs))

    def is_last(self, value: Value) -> bool:
        """Whether it is only moved or joined on its way to an output."""
        return value in self._last

    def stays_in_float(self, op: Op) -> bool:
        """A last join of unlike tensors does, as no scale suits a detector's boxes and scores."""
        if op.kind not in kinds.QUANTISED or not op.floats:
            return True
        if op.kind not in kinds.JOINS or not self.is_last(op.y):
            return False
        spans = [span for x in op.floats if x.data is None and (span := self._spread(x).span)]
        return max(spans, default=0) > _UNLIKE * min(spans, default=0)

    def operand(self, op: Op, x: Value, wide: bool) -> Codes:
        """The codes in which the operator takes that input."""
        if op.kind in kinds.COMPARISONS:
            return Spread.over(map(self._spread, op.floats)).codes(*_EVERYTHING, wide=wide)
        if op.kind in kinds.OF_ONE_SCALE:
            return self.codes(op.y, wide)
        return self.codes(x, wide and not (op.kind == "PRELU" and x is op.inputs[1]))

    def _codes(self, value: Value, wide: bool) -> Codes:
        maker = self._makers.get(value)
        if maker and maker.kind in kinds.FIXED:
            if not wide:
                return Codes(*kinds.FIXED[maker.kind], "int8")
            if maker.kind not in kinds.ONLY_IN_8_BITS:
                return Codes(2**-15, 0, "int16")
        if join := self._join_to_follow(value):
            return self.codes(join.y, wide)
        spread, (low, high) = self._spread(value), self._window(value)
        if maker and maker.kind in kinds.AVERAGES:  # Its input has the same codes.
            spread = Spread.over([spread, self._spread(maker.inputs[0])])
        if value in self._masked:
            return self._masked_codes(value, spread, wide)
        return spread.codes(low, high, wide=wide)

    def _spread_of(self, value: Value) -> Spread:
        if value.data is not None:
            (spread := Spread(may_be_masked=value in self._scores)).add(value.data)
            return spread
        used = [self._seen[each] for each in self._uses(value)]
        return used[0] if len(used) == 1 else Spread.over(used)

    def _uses(self, value: Value) -> Iterator[Value]:
        """The tensors with its codes that are computed with. A slice may take a small part."""
        readers = self._readers[value]
        if value in self._net.outputs or not readers or any(_computes(op) for op in readers):
            yield value
        else:
            yield from (each for op in readers for y in op.outputs for each in self._uses(y))

    def _window(self, value: Value) -> tuple[float, float]:
        """The values that its readers tell apart."""
        windows = [_LEVEL_BEYOND.get(op.kind, _EVERYTHING) for op in self._readers[value]]
        if not windows or value in self._net.outputs:
            return _EVERYTHING
        return min(low for low, _ in windows), max(high for _, high in windows)

    def _join_to_follow(self, value: Value) -> Op | None:
        """One whose codes it can take at no loss, which saves a pass to rescale it."""
        readers = self._readers[value]
        for op in readers:
            if op.kind in kinds.OF_ONE_SCALE and op.y.is_float and not self.stays_in_float(op):
                is_alike = self._spread(op.y).span <= _ALIKE * self._spread(value).span
                has_all = op.kind in (*kinds.JOINS, *kinds.AVERAGES) and op.y in self._uses(op.y)
                is_whole = has_all and self._window(op.y) == _EVERYTHING
                if (len(readers) == 1 and value not in self._net.outputs) or (
                    is_whole and is_alike
                ):
                    return op
        return None

    def _masked_codes(self, value: Value, spread: Spread, wide: bool) -> Codes:
        """A mask that is mixed with scores saturates, just far enough below them."""
        if not spread.span:
            return Codes.spanning(max(spread.mask, -_DEEPEST_MASK) or -_DEEPEST_MASK, 0, wide=wide)
        depth = _HIDDEN
        if any(
            op.kind in ("ADD", "SUB", "MUL") for x in self._uses(value) for op in self._readers[x]
        ):
            depth += 2 * max(self._seen[x].span for x in self._scores if x.data is None)
        reach = HEADROOM if wide else 1
        return Codes.spanning((spread.low - depth) * reach, spread.high * reach, wide=wide)


def _computes(op: Op) -> bool:
    return op.kind not in kinds.MOVES or bool(op.activation)
