"""Division as a formula, against Python's own."""

import numpy as np
import pytest

from support.formulas import value_of
from systolite.ir.formula import Term
from systolite.ir.formula.division import divided, floor_divided
from systolite.ir.tensors import Tensor


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_it_is_exact_for_numbers_of_any_size(dtype):
    rng, (low, high) = np.random.default_rng(0), Tensor(name="", shape=(), dtype=dtype).dtype.limits
    spread = rng.integers(low, high, 300) >> rng.integers(high.bit_length(), size=300)
    powers = 1 << np.arange(high.bit_length())
    numbers = np.concatenate([spread, powers, -powers, powers - 1, [low, low + 1, high, high - 1]])
    a, b = numbers[:, None], numbers[numbers != 0]
    x, y = (Tensor(name="x", shape=each.shape, dtype=dtype) for each in (a, b))
    wanted = [*np.divmod(a, b), (a - np.fmod(a, b)) // b, np.fmod(a, b)]
    terms = [*floor_divided(Term.of(x), Term.of(y)), *divided(Term.of(x), Term.of(y))]
    for term, values in zip(terms, wanted, strict=True):
        np.testing.assert_array_equal(value_of(term, {x: a, y: b}), values.astype(np.int32))
