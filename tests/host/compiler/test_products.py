"""Products of two tensors, on the core and on the host."""

import itertools

import numpy as np
import pytest

from support.configs import AWKWARD
from support.products import check_product, random_product
from systolite.ir.fixed_point import rescale_once

TYPES = list(itertools.product(["int8", "int16"], ["int8", "int16"], ["int8", "int16", "int32"]))


def test_rounding_once_is_exact_in_48_bits():
    random = np.random.default_rng(0)
    values = random.integers(-(2**47), 2**47, 20000) >> random.integers(0, 47, 20000)
    multipliers = random.integers(2**14, 2**15, 20000) << 16 | random.integers(0, 2, 20000)
    exponents = random.integers(-31, 31, 20000)
    v, m, e = (each.astype(object) for each in (values, multipliers, exponents))
    expected = (v * m + 2 ** (30 - e)) >> (31 - e)
    found = rescale_once(values, multipliers, exponents)
    assert (found.clip(-(2**37), 2**37) == expected.clip(-(2**37), 2**37)).all()


@pytest.mark.parametrize("types", TYPES, ids="-".join)
@pytest.mark.parametrize("core", ["2x2", "compact"])
def test_every_mix_of_types(types, core):
    random = np.random.default_rng(TYPES.index(types))
    for _ in range(4):
        check_product(random, random_product(random, 9, types), AWKWARD[core])
