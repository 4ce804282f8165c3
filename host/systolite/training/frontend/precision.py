"""The passes through the bf16 matrix unit that a product's ``precision`` asks for.

A float32 is the sum of three bf16 parts, each at most 2**-8 of the last. A pass multiplies a part
of one operand by a part of the other. As on a TPU, ``HIGH`` makes the 3 passes that matter most,
and ``HIGHEST`` 6::

            high  middle  low
    high     1      3      6
    middle   3      6      9
    low      6      9      9
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from jax.lax import DotAlgorithm, DotAlgorithmPreset

from ..kernels import Expression
from . import floats
from .alu import op, select
from .builder import Builder
from .dtypes import BFLOAT16, FLOAT16, FLOAT32, converted, kind
from .graph import Equation
from .refusals import unsupported
from .rules.elementwise import convert
from .values import Value

_MOST_PARTS = {BFLOAT16: 1, FLOAT16: 2}


@dataclass(frozen=True)
class Passes:
    parts: tuple[int, int]
    """Of each operand."""
    depth: int
    """Parts ``i`` and ``j`` are multiplied if ``i + j`` is below this."""
    operands: np.dtype = FLOAT32
    """The operands are rounded to this type first."""
    sums: np.dtype = FLOAT32

    def split(self, b: Builder, *operands: Value) -> list[list[Value]]:
        """Each operand's parts, largest first. The matrix unit rounds the last of them itself."""
        found = []
        for x, count in zip(operands, self.parts, strict=True):
            count = min(count, *(_MOST_PARTS.get(each, 3) for each in (x.dtype, self.operands)))
            x = convert(b, x, self.operands)
            left, parts = convert(b, x, FLOAT32) if kind(x.dtype) == "f" else x, []
            for _ in range(count - 1):
                left = b.reusable(left)
                parts.append(b.stored(left.holding(b.combine(_leading_part, left))))
                left = left.holding(b.combine(partial(op, "fsub"), left, parts[-1]))
            found.append([*parts, left])
        return found

    def pairs(self, lefts: Sequence[Value], rights: Sequence[Value]) -> list[tuple[Value, Value]]:
        """The operands of each pass, with the largest products first."""
        return [
            (left, rights[level - place])
            for level in range(self.depth)
            for place, left in enumerate(lefts)
            if 0 <= level - place < len(rights)
        ]

    def total(self, b: Builder, sums: Sequence[Value]) -> Value:
        """Adds the passes' results, smallest first."""
        result, *lesser = sums
        if lesser:
            rest = lesser.pop()
            for each in reversed(lesser):
                rest = rest.holding(b.combine(partial(op, "fadd"), rest, each))
            result = result.holding(b.combine(_corrected, result, rest))
        return convert(b, result, self.sums)


def _leading_part(x: Expression) -> Expression:
    """The nearest bf16, but no finite number becomes infinite."""
    rounded = converted(x, FLOAT32, BFLOAT16)
    return select(floats.is_finite(rounded), rounded, op("and", op("fmax", x, x), 0xFFFF_0000))


def _corrected(first: Expression, rest: Expression) -> Expression:
    """An infinite operand makes the lesser passes NaN, and then the first is right by itself."""
    return op("fadd", first, op("and", rest, floats.is_finite(rest)))


_ONE, _THREE, _SIX, _NINE = (Passes((n, n), depth) for n, depth in ((1, 1), (2, 2), (3, 3), (3, 5)))
_PRESETS = {
    "DEFAULT": _ONE,
    "BF16_BF16_BF16": Passes((1, 1), 1, sums=BFLOAT16),
    "BF16_BF16_F32": _ONE,
    "BF16_BF16_F32_X3": _THREE,
    "BF16_BF16_F32_X6": _SIX,
    "BF16_BF16_F32_X9": _NINE,
    "F16_F16_F16": Passes((2, 2), 3, FLOAT16, FLOAT16),
    "F16_F16_F32": Passes((2, 2), 3, FLOAT16),
    # The core lacks these types, and these passes are as accurate.
    "TF32_TF32_F32": _THREE,
    "TF32_TF32_F32_X3": _SIX,
    "F32_F32_F32": _SIX,
}
_SHORT_NAMES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}


def passes_of(equation: Equation) -> Passes:
    if kind(equation.dtype) != "f":
        return Passes((1, 1), 1, equation.dtype)
    match equation.params["precision"]:
        case None:
            return _ONE
        case DotAlgorithmPreset(name=name):
            pass
        case DotAlgorithm(left, right, sums, num_primitive_operations=count):
            types = (np.dtype(each).name for each in (left, right, sums))
            name = "_".join(_SHORT_NAMES.get(each, each) for each in types)
            name += f"_X{count}" if count > 1 else ""
        case left, right:
            parts = left.value + 1, right.value + 1  # DEFAULT, HIGH and HIGHEST are 0, 1 and 2.
            return Passes(parts, max(parts))
        case other:
            name = repr(other)
    if name not in _PRESETS:
        way_out = f"Use precision='high', 'highest' or one of {', '.join(_PRESETS)}."
        raise unsupported(equation, f"with the algorithm {name}", way_out)
    return _PRESETS[name]
