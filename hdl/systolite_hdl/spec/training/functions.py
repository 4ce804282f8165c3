"""How the function unit approximates: its table, and the steps around it.

Each function comes down to a curve over ``0 <= f < 1``, given in ``FRACTION_BITS`` bits. The top
``INDEX_BITS`` choose a segment, and the other ``REST_BITS`` are ``x``. With shifts that round
down::

    y = c0 + ((c1 + (c2 * x >> REST_BITS)) * x >> REST_BITS)       in units of 2**-POINT

Take a finite input's size as ``m * 2**(e - 23)``, with ``2**23 <= m < 2**24`` even if it is
subnormal. Then ``f`` is ``(m - 2**23) * 2``, except in ``exp``. Each exact result below is rounded
once to a float, to nearest even.

=========  ==============================================================================
``exp``    If ``e >= 7``, infinity or 0. Otherwise ``t = m * LOG2_E >> 32 - e``, negated for
           a negative input. ``f`` is its low 24 bits, and the result ``y * 2**(t >> 24)``.
``log``    ``y + e * LN_2``
``recip``  ``y * 2**-e``, with the input's sign
``rsqrt``  ``y * 2**-(e >> 1)``, from the curve for an even or an odd ``e``
=========  ==============================================================================

Zeros, infinities, NaN and negative inputs give what IEEE 754 recommends: ``log(±0)`` is minus
infinity, ``rsqrt(-0)`` too, and both give NaN below that.
"""

import math
from collections.abc import Callable
from functools import cache

INDEX_BITS, REST_BITS = 7, 17
FRACTION_BITS = INDEX_BITS + REST_BITS
POINT = 30
LOG2_E = round(math.log2(math.e) * 2**33)
LN_2 = round(math.log(2) * 2**POINT)

CURVES: dict[str, Callable[[float], float]] = {
    "exp": lambda f: 2**f,
    "log": math.log1p,
    "recip": lambda f: 1 / (1 + f),
    "rsqrt_even": lambda f: 1 / math.sqrt(1 + f),
    "rsqrt_odd": lambda f: 1 / math.sqrt(2 + 2 * f),
}

ERROR_ULPS = {"exp": 1.5, "log": 1.0, "recip": 1.0, "rsqrt": 1.0}
"""The most that a result is from the true value, in units of that value's last place."""
LOG_ERROR = 2**-26
"""Near 1, where a logarithm is small, its error is bounded by this instead."""


@cache
def segments(curve: str) -> list[tuple[int, int, int]]:
    """Parabolas through each segment's ends and middle, so ``f = 0`` is exact: c0, c1 and c2."""
    found = []
    for index in range(1 << INDEX_BITS):
        left, middle, right = (
            round(CURVES[curve]((index + part) / 2**INDEX_BITS) * 2**POINT) for part in (0, 0.5, 1)
        )
        bend = 2 * (left + right) - 4 * middle
        found.append((left, right - left - bend, bend))
    return found
