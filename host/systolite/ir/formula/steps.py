"""The primitives of a formula. Each makes int32 values, and broadcasts as numpy does."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from ..fixed_point import INT32_MAX, INT32_MIN, Integers
from ..views import Strides

LOOKUP_ENTRIES = 256
KNOTS = 513


class Primitive(enum.StrEnum):
    """Program files store these names."""

    INPUT = "input"
    """Values of the layer's input ``number``, at ``strides``. Only an int64 loses bits."""
    CONSTANT = "constant"
    """The ``number`` itself, in the shape of ``strides``."""
    ADD = "add"
    SUBTRACT = "subtract"
    SHIFT_LEFT = "shift_left"
    """By the second operand's low five bits. These three wrap."""
    MINIMUM = "minimum"
    MAXIMUM = "maximum"
    AND = "and"
    OR = "or"
    XOR = "xor"
    LESS = "less"
    EQUAL = "equal"
    """These two give 0 or 1."""
    LEADING_ZEROS = "leading_zeros"
    SCALE = "scale"
    """``a * b / 2**(number + c)``, saturating.

    The exact product first loses ``number`` bits, with ties up, and then ``c`` more by
    ``rounding``. Only the low six bits of ``c`` count, and no more than 63 bits go in all.
    """
    LOOKUP = "lookup"
    """The entry of a ``table`` of 256 int32 that the operand's low byte picks."""
    INTERPOLATE = "interpolate"
    """The broken line through a ``table`` of 513 int16, times ``2**number``, which is exact.

    The knots lie ``2**number`` apart, with the middle one at 0. Beyond them the line repeats.
    """
    SUM = "sum"
    LARGEST = "largest"
    """These two leave the last axis with a length of 1. A sum wraps."""

    @property
    def reduces(self) -> bool:
        return self in (Primitive.SUM, Primitive.LARGEST)


class Rounding(enum.StrEnum):
    DOWN = "down"
    TIES_UP = "ties_up"
    TIES_AWAY = "ties_away"
    TIES_EVEN = "ties_even"


@dataclass(frozen=True)
class Step:
    primitive: Primitive
    operands: tuple[int, ...] = ()
    """The places of earlier steps."""
    number: int = 0
    rounding: Rounding = Rounding.DOWN
    strides: Strides | None = None
    table: tuple[int, ...] = field(default=(), repr=False)


def evaluate(steps: Sequence[Step], inputs: Sequence[NDArray]) -> Integers:
    """The last step's values."""
    last_use = {place: n for n, step in enumerate(steps) for place in step.operands}
    values: dict[int, Integers] = {}
    for n, step in enumerate(steps):
        result = _apply(step, [values[place] for place in step.operands], inputs)
        values[n] = np.asarray(result).astype(np.int32).astype(np.int64)
        for place in set(step.operands):
            if last_use[place] == n:
                del values[place]
    return values[len(steps) - 1]


def _apply(step: Step, x: list[Integers], inputs: Sequence[NDArray]) -> NDArray:
    match step.primitive:
        case Primitive.INPUT:
            if step.strides is None:
                raise ValueError("an input has no strides")
            return step.strides.of(np.ascontiguousarray(inputs[step.number]))
        case Primitive.CONSTANT:
            return np.broadcast_to(step.number, step.strides.shape if step.strides else ())
        case Primitive.ADD:
            return x[0] + x[1]
        case Primitive.SUBTRACT:
            return x[0] - x[1]
        case Primitive.SHIFT_LEFT:
            return x[0] << (x[1] & 31)
        case Primitive.MINIMUM:
            return np.minimum(x[0], x[1])
        case Primitive.MAXIMUM:
            return np.maximum(x[0], x[1])
        case Primitive.AND:
            return x[0] & x[1]
        case Primitive.OR:
            return x[0] | x[1]
        case Primitive.XOR:
            return x[0] ^ x[1]
        case Primitive.LESS:
            return x[0] < x[1]
        case Primitive.EQUAL:
            return x[0] == x[1]
        case Primitive.LEADING_ZEROS:
            return 32 - np.frexp(x[0] & 0xFFFF_FFFF)[1]
        case Primitive.SCALE:
            product = _shifted(x[0] * x[1], np.asarray(step.number), Rounding.TIES_UP)
            bits = np.minimum(x[2] & 63, 63 - step.number)
            return np.clip(_shifted(product, bits, step.rounding), INT32_MIN, INT32_MAX)
        case Primitive.LOOKUP:
            return np.array(step.table)[x[0] % LOOKUP_ENTRIES]
        case Primitive.INTERPOLATE:
            knots = np.array(step.table)
            whole, part = np.divmod(x[0], 1 << step.number)
            left = (whole + KNOTS // 2) % (KNOTS - 1)
            return (knots[left] << step.number) + np.diff(knots)[left] * part
        case Primitive.SUM:
            return x[0].sum(axis=-1, keepdims=True)
        case Primitive.LARGEST:
            return x[0].max(axis=-1, keepdims=True)
        case _:
            assert_never(step.primitive)


def _shifted(value: Integers, bits: Integers, rounding: Rounding) -> Integers:
    """``value / 2**bits``. Nothing is added before the shift, as that could pass 64 bits."""
    floor = value >> bits
    if rounding is Rounding.DOWN:
        return floor
    rest, half = value - (floor << bits), 1 << np.maximum(bits - 1, 0)
    if rounding is Rounding.TIES_UP:
        return floor + (rest >= half)
    goes_up = value >= 0 if rounding is Rounding.TIES_AWAY else floor & 1 == 1
    return floor + ((rest > half) | (rest == half) & goes_up)
