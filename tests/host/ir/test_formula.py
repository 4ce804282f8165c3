"""Formulas, against Python's own integers and the reference's fixed point."""

import math
from fractions import Fraction

import numpy as np
import pytest

from support.formulas import random_formula, value_of
from systolite.ir import fixed_point
from systolite.ir.formula import Rounding, Term, fixed, select
from systolite.ir.formula.terms import in_order
from systolite.ir.tensors import Tensor

WORDS = np.array([0, 1, -1, 2, -3, 5, 2**30, -(2**30), 2**31 - 1, -(2**31), 123456789, -987654321])
EXACTLY = {
    Rounding.DOWN: math.floor,
    Rounding.TIES_UP: lambda x: math.floor(x + Fraction(1, 2)),
    Rounding.TIES_AWAY: lambda x: math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1),
    Rounding.TIES_EVEN: round,
}


def given(values, dtype="int32"):
    values = np.asarray(values, dtype)
    tensor = Tensor(name="x", shape=values.shape, dtype=dtype)
    return Term.of(tensor), {tensor: values}


@pytest.mark.parametrize("first", [0, 1, 11, 31])
@pytest.mark.parametrize("rounding", Rounding)
def test_a_product_is_rounded_from_its_exact_value(rounding, first):
    x, values = given(WORDS[:, None, None])
    shifts = np.array([0, 1, 2, 30, 31, 32, 62, 63])
    found = value_of(x.scaled(WORDS[:, None], shifts, rounding, first=first), values)
    for (i, j, k), result in np.ndenumerate(found):
        product = EXACTLY[Rounding.TIES_UP](Fraction(int(WORDS[i]) * int(WORDS[j]), 2**first))
        exact = EXACTLY[rounding](Fraction(product, 2 ** min(int(shifts[k]), 63 - first)))
        assert result == max(-(2**31), min(exact, 2**31 - 1))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
@pytest.mark.parametrize("left", [0, 7, 20])
def test_rescaling_is_the_reference_s(dtype, left):
    random = np.random.default_rng(0)
    x, values = given(random.integers(-(2**31), 2**31, (200, 1)).astype(dtype), dtype)
    [raw] = values.values()
    multipliers = random.integers(2**30, 2**31, 9)
    for exponent in (-31, -7, 0, 3, random.integers(-9, 4, 9)):
        expected = fixed_point.rescale(raw.astype(np.int64) << left, multipliers, exponent)
        assert (value_of(x.rescaled(multipliers, exponent, left=left), values) == expected).all()


def test_the_reciprocal_is_the_reference_s():
    halves = np.append(np.random.default_rng(0).integers(2**30, 2**31, 5000), [2**30, 2**31 - 1])
    x, values = given(halves)
    expected = fixed_point.reciprocal_of_one_plus(2 * halves - 2**31)
    assert (value_of(fixed.reciprocal(x), values) == expected).all()


def test_tables():
    x, values = given(np.arange(-32768, 32768), "int16")
    [raw], knots = values.values(), np.random.default_rng(0).integers(-32768, 32768, 513)
    line = np.interp(raw, np.arange(-256, 257) * 128, knots * 128)
    assert (value_of(x.interpolate(knots, 7), values) == line).all()
    picked = value_of(x.clip(-3, 1).lookup([10, 20, -(2**31), 40, 50], first=-3), values)
    assert picked[32768 - 4 : 32768 + 3].tolist() == [10, 10, 20, -(2**31), 40, 50, 50]


def test_a_choice_is_right_however_far_apart_its_values():
    x, values = given(WORDS)
    found = value_of(select(x.less(1), x, WORDS[::-1]), values)
    assert (found == np.where(WORDS < 1, WORDS, WORDS[::-1])).all()


@pytest.mark.parametrize("seed", range(100))
def test_no_value_leaves_its_term_s_bounds(seed):
    result, values = random_formula(np.random.default_rng(seed))
    for term in in_order(result):
        found = value_of(term, values)
        assert found.shape == term.shape
        assert term.bounds[0] <= found.min() and found.max() <= term.bounds[1]
