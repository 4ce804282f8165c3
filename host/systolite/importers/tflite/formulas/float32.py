"""float32's products and sums in whole numbers, with each of its roundings.

It takes about 5 passes for a product and 15 for a sum. So it is only for a reference that computes
integers by way of float32, where nothing quicker gives its bits. No value may be subnormal.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite.ir.formula import Rounding, Term

_BITS = 24
"""Of a float32's significand."""
_ALIGNED_BITS = 28
"""Of the larger term of a sum. Those beyond the significand's decide the rounding."""
_LENGTHS = 32 - np.arange(33)
"""Of a number in bits, by its leading zeros."""
_LENGTH_OF_ZERO = -200
"""Puts zero below any other term of a sum."""


@dataclass(frozen=True)
class Float32:
    """The values ``significand * 2**exponent``. A significand is no larger than ``2**24``."""

    significand: Term
    exponent: Term

    @classmethod
    def of(cls, whole: Term) -> "Float32":
        return cls(whole, Term.constant(0))

    @classmethod
    def constant(cls, values: NDArray[np.float32] | np.float32) -> "Float32":
        fraction, exponent = np.frexp(values)
        significand = np.ldexp(fraction, _BITS).astype(np.int32)
        return cls(Term.constant(significand), Term.constant(exponent - _BITS))

    def __mul__(self, other: "Float32") -> "Float32":
        excess = _size(self.significand).scaled(_size(other.significand), _BITS, Rounding.DOWN)
        dropped = excess.leading_zeros().lookup(_LENGTHS)
        product = self.significand.scaled(other.significand, dropped, Rounding.TIES_EVEN)
        return Float32(product, self.exponent + other.exponent + dropped)

    def __add__(self, other: "Float32") -> "Float32":
        unit = self._top().maximum(other._top()) - _ALIGNED_BITS
        total = self._doubled(unit) + other._doubled(unit)
        dropped = _size(total).leading_zeros().lookup(np.maximum(_LENGTHS - _BITS, 0))
        return Float32(total.shifted(dropped, Rounding.TIES_EVEN), unit + dropped - 1)

    def floor(self) -> Term:
        """Of a sum that is below ``2**23``."""
        return self.significand >> (-self.exponent).clip(0, 31)

    def _top(self) -> Term:
        """The exponent of the power of two above each value."""
        lengths = np.where(_LENGTHS, _LENGTHS, _LENGTH_OF_ZERO)
        return _size(self.significand).leading_zeros().lookup(lengths) + self.exponent

    def _doubled(self, unit: Term) -> Term:
        """In halves of ``2**unit``: the floor plus the ceiling, which is odd if they differ."""
        bits = (unit - self.exponent + _ALIGNED_BITS).clip(0, 63)
        floor, less_ceiling = (
            self.significand.scaled(sign << _ALIGNED_BITS, bits, Rounding.DOWN) for sign in (1, -1)
        )
        return floor - less_ceiling


def _size(term: Term) -> Term:
    return term if term.bounds[0] >= 0 else abs(term)
