"""The roundings against exact fractions, and the elementary functions against floating point."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from systolite.ir import fixed_point
from systolite.ir.fixed_point import INT32_MAX, INT32_MIN

int32s = st.integers(INT32_MIN, INT32_MAX)
seeded = settings(derandomize=True, deadline=None, database=None)


def ties_up(value):
    return math.floor(value + Fraction(1, 2))


def ties_away(value):
    return ties_up(value) if value >= 0 else -ties_up(-value)


@pytest.mark.parametrize(
    ("value", "rounded"), [(0.5, 1), (2.5, 3), (-2.5, -3), (-2.4, -2), (math.nextafter(0.5, 0), 0)]
)
def test_round_half_away(value, rounded):
    assert fixed_point.round_half_away(value) == rounded


@pytest.mark.parametrize(
    ("factor", "split"),
    [
        (0.5, (2**30, 0)),
        (3.0, (3 * 2**29, 2)),
        (1 - 2**-40, (2**30, 1)),  # rounds up to the next power of two
        (0.5 + 2**-32, (2**30 + 1, 0)),  # a tie
        (2**-32, (2**30, -31)),
        (2**-33, (0, 0)),
        (0.0, (0, 0)),
    ],
)
def test_split_multiplier_at_its_edges(factor, split):
    assert fixed_point.split_multiplier(factor) == split


@seeded
@given(st.floats(2**-31, 2**30))
def test_split_multiplier_keeps_31_bits(factor):
    multiplier, exponent = fixed_point.split_multiplier(factor)
    assert 2**30 <= multiplier < 2**31
    assert abs(multiplier - math.ldexp(factor, 31 - exponent)) <= 0.5


def test_the_two_roundings_break_ties_differently():
    assert fixed_point.multiply([-3, -1, 1, 3], 2**30).tolist() == [-1, 0, 1, 2]
    assert fixed_point.shift_right([-3, -1, 1, 3], 1).tolist() == [-2, -1, 1, 2]


def test_multiply_saturates():
    assert fixed_point.multiply(INT32_MIN, INT32_MIN) == INT32_MAX


@seeded
@given(int32s, st.integers(2**30, INT32_MAX), st.integers(-31, 0))
def test_rescale_rounds_twice(value, multiplier, exponent):
    first = ties_up(Fraction(value * multiplier, 2**31))
    expected = ties_away(Fraction(first, 2**-exponent))
    assert fixed_point.rescale(value, multiplier, exponent) == expected


def test_rescale_shifts_left_before_it_rounds():
    assert fixed_point.rescale([1, 1], 2**30, [0, 3]).tolist() == [1, 4]


def test_the_left_shift_wraps():
    assert fixed_point.rescale(2**30, 2**30, 1) == -(2**30)


@pytest.mark.parametrize(
    ("function", "exact", "integer_bits", "highest"),
    [
        (fixed_point.exp_of_negative, np.exp, 4, 0),
        (fixed_point.exp_of_negative, np.exp, 5, 0),
        (fixed_point.logistic, lambda x: 1 / (1 + np.exp(-x)), 4, INT32_MAX),
        (fixed_point.tanh, np.tanh, 4, INT32_MAX),
    ],
)
def test_elementary_functions_are_accurate(function, exact, integer_bits, highest):
    x = np.linspace(-INT32_MAX, highest, 20001).astype(np.int64)
    expected = exact(x / 2 ** (31 - integer_bits))
    np.testing.assert_allclose(function(x, integer_bits) / 2**31, expected, rtol=0, atol=5e-7)


def test_reciprocal_is_accurate():
    x = np.linspace(0, INT32_MAX, 20001).astype(np.int64)
    result = fixed_point.reciprocal_of_one_plus(x) / 2**31
    np.testing.assert_allclose(result, 1 / (1 + x / 2**31), rtol=0, atol=1e-8)
