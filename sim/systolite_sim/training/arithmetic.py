"""What each operation makes of its operands. Numbers are uint32 arrays of their bits."""

import operator
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.training import functions
from systolite_hdl.spec.training.functions import FRACTION_BITS, LN_2, LOG2_E, POINT, REST_BITS

Words = NDArray[np.uint32]
Binary = Callable[[Words, Words], Words]
NAN = 0x7FC00000
ONES = 0xFFFFFFFF
SIGN = 1 << 31

_quiet = np.errstate(all="ignore")


def floats(words: Words) -> NDArray[np.float32]:
    return words.view(np.float32)


def float_bits(values: NDArray[np.floating]) -> Words:
    """Rounds to float32, and makes every NaN the same one."""
    words = values.astype(np.float32).view(np.uint32)
    words[np.isnan(values)] = NAN
    return words


@_quiet
def round_bf16(a: Words) -> Words:
    """The nearest bf16, in the top half of each word. Ties go to even."""
    rounded = np.bitwise_and(a + (a >> 16 & 1) + 0x7FFF, 0xFFFF0000)
    rounded[np.isnan(floats(a))] = NAN
    return rounded


def _signed(words: Words) -> NDArray[np.int32]:
    return words.view(np.int32)


def _mask(truth: NDArray[np.bool_]) -> Words:
    return truth * np.uint32(ONES)


def _rounded(operation: np.ufunc) -> Binary:
    return _quiet(lambda a, b: float_bits(operation(floats(a), floats(b))))


def _compared(operation: np.ufunc) -> Binary:
    return _quiet(lambda a, b: _mask(operation(floats(a), floats(b))))


def _extreme(operation: np.ufunc, join_zeros: np.ufunc) -> Binary:
    """Equal floats differ at most in the sign of a zero."""

    def extreme(a: Words, b: Words) -> Words:
        x, y = floats(a), floats(b)
        return np.where(x == y, join_zeros(a, b), float_bits(operation(x, y)))

    return _quiet(extreme)


ALU: dict[str, Callable[..., Words]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": lambda a, b: np.minimum(_signed(a), _signed(b)).view(np.uint32),
    "max": lambda a, b: np.maximum(_signed(a), _signed(b)).view(np.uint32),
    "lt": lambda a, b: _mask(_signed(a) < _signed(b)),
    "eq": lambda a, b: _mask(a == b),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "andn": lambda a, b: a & ~b,
    "shl": lambda a, b: np.where(b < 32, a << (b & 31), 0),
    "shr": lambda a, b: np.where(b < 32, a >> (b & 31), 0),
    "sra": lambda a, b: (_signed(a) >> _signed(np.minimum(b, 31))).view(np.uint32),
    "fadd": _rounded(np.add),
    "fsub": _rounded(np.subtract),
    "fmul": _rounded(np.multiply),
    "fmin": _extreme(np.minimum, np.bitwise_or),
    "fmax": _extreme(np.maximum, np.bitwise_and),
    "flt": _compared(np.less),
    "fle": _compared(np.less_equal),
    "feq": _compared(np.equal),
    "clz": lambda a, _=None: (32 - np.frexp(a)[1]).astype(np.uint32),
}

SCALAR: dict[str, Callable[[int, int], int]] = {
    "add": lambda a, b: a + b & ONES,
    "sub": lambda a, b: a - b & ONES,
    "mul": lambda a, b: a * b & ONES,
    "min": lambda a, b: a if a ^ SIGN < b ^ SIGN else b,
    "max": lambda a, b: b if a ^ SIGN < b ^ SIGN else a,
    "lt": lambda a, b: ONES * (a ^ SIGN < b ^ SIGN),
    "eq": lambda a, b: ONES * (a == b),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn": lambda a, b: a & ~b,
    "shl": lambda a, b: a << min(b, 32) & ONES,
    "shr": operator.rshift,
    "sra": lambda a, b: (a ^ SIGN) - SIGN >> b & ONES,
}
"""The integer operations again, on Python's integers from 0 to ``ONES``."""


def reduce(a: Words, by: str) -> Words:
    """Joins the last axis in a tree that pairs neighbours, and gives every lane the result."""
    lanes = a.shape[-1]
    while a.shape[-1] > 1:
        a = ALU[by](a[..., 0::2], a[..., 1::2])
    return a.repeat(lanes, axis=-1)


@cache
def _table(curve: str) -> NDArray[np.int64]:
    return np.array(functions.segments(curve), np.int64).T


def _curve(name: str, f: NDArray[np.int64]) -> NDArray[np.int64]:
    c0, c1, c2 = _table(name)[:, f >> REST_BITS]
    x = f & (1 << REST_BITS) - 1
    return c0 + ((c1 + (c2 * x >> REST_BITS)) * x >> REST_BITS)


def _split(
    x: NDArray[np.float32],
) -> tuple[NDArray[np.bool_], NDArray[np.int64], NDArray[np.int64]]:
    """Where ``x`` is finite and not zero, and there ``m`` and ``e``. Elsewhere they are 1's."""
    ordinary = np.isfinite(x) & (x != 0)
    fraction, exponent = np.frexp(np.where(ordinary, abs(x), 1).astype(np.float64))
    return ordinary, (fraction * 2**24).astype(np.int64), exponent.astype(np.int64) - 1


@_quiet
def exp(a: Words) -> Words:
    ordinary, m, e = _split(x := floats(a))
    t = m * LOG2_E >> np.minimum(32 - np.minimum(e, 7), 63)
    t = np.where(x < 0, -t, t)
    y = np.ldexp(1.0 * _curve("exp", t & (1 << FRACTION_BITS) - 1), (t >> FRACTION_BITS) - POINT)
    return float_bits(np.where(ordinary & (e < 7), y, np.exp(x)))


@_quiet
def log(a: Words) -> Words:
    ordinary, m, e = _split(x := floats(a))
    y = (_curve("log", 2 * m - 2**24) + e * LN_2) / 2**POINT
    return float_bits(np.where(ordinary & (x > 0), y, np.log(x)))


@_quiet
def recip(a: Words) -> Words:
    ordinary, m, e = _split(x := floats(a))
    y = np.ldexp(1.0 * _curve("recip", 2 * m - 2**24), -e - POINT)
    return float_bits(np.where(ordinary, np.copysign(y, x), 1 / x))


@_quiet
def rsqrt(a: Words) -> Words:
    ordinary, m, e = _split(x := floats(a))
    f = 2 * m - 2**24
    y = np.where(e & 1, _curve("rsqrt_odd", f), _curve("rsqrt_even", f))
    y = np.ldexp(1.0 * y, -(e >> 1) - POINT)
    return float_bits(np.where(ordinary & (x > 0), y, 1 / np.sqrt(x)))


def itof(a: Words) -> Words:
    return _signed(a).astype(np.float32).view(np.uint32)


@_quiet
def ftoi(a: Words) -> Words:
    wide = floats(a).astype(np.float64)
    return np.where(np.isnan(wide), 0, wide).clip(-SIGN, SIGN - 1).astype(np.int32).view(np.uint32)


FUNCTIONS: dict[str, Callable[[Words], Words]] = {
    function.__name__: function for function in (exp, log, recip, rsqrt, itof, ftoi)
}
