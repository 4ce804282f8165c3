"""Layers that make each output from the inputs at the same place."""

import enum
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .layer import Layer, PerSample, Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Layer):
    """``clamp(scale * (a / 2 + second_scale * b) + the output's zero point)``, broadcasting.

    ``a`` and ``b`` are the inputs less their zero points, times ``2**20``. The input with the
    larger scale comes first, and either may be a constant.
    """

    second_scale: Scale
    scale: Scale
    negate: int | None = None
    """The input, if any, that is subtracted. Its sign is changed before it is scaled."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(Layer):
    """``clamp(scale * a * b + the output's zero point)``, with the inputs less their zero points.

    The first input has the output's shape, and the second broadcasts to it.
    """

    scale: Scale

    @property
    def macs(self) -> int:
        return self.output.size


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Layer):
    """Any function of one value. The table has an entry for each code of the input's type."""

    table: NDArray[np.signedinteger] = field(repr=False)

    def apply(self, x: NDArray) -> NDArray:
        return self.table[x.astype(int) - self.inputs[0].dtype.limits[0]]


class Function(enum.StrEnum):
    """By numpy's name. IEEE 754 fixes every bit of these, so that they match any runtime."""

    NEGATIVE = "negative"
    ABSOLUTE = "absolute"
    SQUARE = "square"
    SQRT = "sqrt"
    FLOOR = "floor"
    CEIL = "ceil"
    RINT = "rint"
    LOGICAL_NOT = "logical_not"
    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    DIVIDE = "divide"
    """A quotient of integers is rounded towards zero."""
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    EQUAL = "equal"
    NOT_EQUAL = "not_equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"
    GREATER = "greater"
    GREATER_EQUAL = "greater_equal"
    LOGICAL_AND = "logical_and"
    LOGICAL_OR = "logical_or"

    @property
    def arity(self) -> int:
        return getattr(np, self).nin


@dataclass(frozen=True, eq=False, kw_only=True)
class Arithmetic(PerSample):
    """A function of plain numbers, which have no scale: floats, integers or truth values.

    The inputs broadcast.
    """

    function: Function
    bounds: tuple[float, float] | None = None
    """The lowest and highest result."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantise(PerSample):
    """Plain numbers to the output's scale and zero point, divided in float32, and saturating."""

    ties: Literal["even", "away"]
    """Where a value halfway between two steps goes: to the even one, or away from zero."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dequantise(PerSample):
    """The real values that the input stands for."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Cast(PerSample):
    """The same numbers in another type, as C converts them. Scales play no part."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FlipSign(PerSample):
    """Inverts the top bit: from an unsigned type to the signed one that holds it, or back."""
