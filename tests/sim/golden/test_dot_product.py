"""The golden model and the RTL of a dot product, against GPUs, MPFR and numpy."""

import gmpy2
import numpy as np
import pytest

from support.shared import shared
from systolite.products.operands import DTYPES, lanes
from systolite_hdl.spec.formats import VARIANTS, find_variant
from systolite_sim.golden import dot_product as golden
from systolite_sim.golden.float_cases import cases, corners, numbers
from systolite_sim.rtl import dot_product as rtl

FUSED = [each for each in VARIANTS if each.arithmetic == "ieee"]
GPUS = [each for each in VARIANTS if each.aligned_bits]
USUAL = [find_variant(*each) for each in (("fp16", "v100"), ("bf16", "a100"), ("e4m3", "h100"))]
"""Each variant's RTL costs a build. The others' testbenches hold them to the golden model."""


def measured(variant):
    """The rows of a GPU's file, with zeros to fill the last block."""
    files = {path.stem.lower(): path for path in shared("tensor-cores").glob("*.npz")}
    assert {f"{each.arithmetic}_{each.operands.name}" for each in GPUS} == set(files)
    rows = np.load(files[f"{variant.arithmetic}_{variant.operands.name}"])
    a, b = (lanes(rows[name], variant.operands, variant.block) for name in "ab")
    suffix = "16" if variant.sums.bits == 16 else ""
    return a, b, rows["c" + suffix], rows["d" + suffix]


@pytest.mark.parametrize("variant", GPUS, ids=str)
def test_every_row_measured_on_a_gpu(variant):
    a, b, c, d = measured(variant)
    np.testing.assert_array_equal(golden.dot(variant, a, b, c), d)


@pytest.mark.parametrize(
    "variant",
    [pytest.param(each, marks=[pytest.mark.slow] * (each not in USUAL)) for each in GPUS],
    ids=str,
)
def test_those_rows_and_random_ones_on_the_rtl(variant):
    a, b, c, d = measured(variant)
    np.testing.assert_array_equal(rtl.dot(variant, a, b, c), d)
    a, b, c = cases(np.random.default_rng(1), variant, 20_000)
    np.testing.assert_array_equal(rtl.dot(variant, a, b, c), golden.dot(variant, a, b, c))


def mpfr(variant, a, b, c):
    """ml-dtypes and numpy say what the bits mean."""
    sums = variant.sums

    def values(bits, format):
        with np.errstate(invalid="ignore"):
            kept = bits.ravel() >> format.unused_bits << format.unused_bits
            return kept.view(DTYPES[format.name]).astype(np.float64).tolist()

    fma = gmpy2.ieee(sums.bits).fma
    operands = values(a, variant.operands), values(b, variant.operands), values(c, sums)
    exact = ([gmpy2.mpfr(x) for x in each] for each in operands)
    d = np.array([float(each) for each in map(fma, *exact)], DTYPES[sums.name])
    return np.where(np.isnan(d), sums.nan, d.view(c.dtype))


def corner_cases(variant):
    a, b, c = np.meshgrid(*[corners(variant.operands)] * 2, corners(variant.sums))
    return a.reshape(-1, 1), b.reshape(-1, 1), c.ravel()


def every_pair(variant):
    """Each pair of fp8 values with 16 addends: zeros, corners, its negation, and some near it."""
    random, sums = np.random.default_rng(2), variant.sums
    a, b = np.mgrid[:256, :256].astype(np.uint8).reshape(2, -1, 1)
    product = golden.dot(variant, a, b, np.zeros(len(a), np.uint32))
    exponents = (product >> 23 & 255).astype(int) - 127
    addends = [product * 0, product * 0 | 1 << 31, product ^ 1 << 31, product ^ (1 << 31 | 1)]
    addends += [random.choice(corners(sums), len(a)) for _ in range(2)]
    addends += [
        numbers(random, sums, (len(a),), exponents + apart)
        for apart in (-40, -24, -20, -8, 0, 8, 18, 21, 24, 40)
    ]
    return np.tile(a, (16, 1)), np.tile(b, (16, 1)), np.concatenate(addends)


@pytest.mark.parametrize("variant", FUSED, ids=str)
def test_the_golden_model_rounds_as_mpfr_does(variant):
    for case in (corner_cases(variant), cases(np.random.default_rng(0), variant, 20_000)):
        np.testing.assert_array_equal(golden.dot(variant, *case), mpfr(variant, *case))


@pytest.mark.slow
@pytest.mark.parametrize("variant", FUSED, ids=str)
def test_a_million_cases_on_the_rtl_and_in_mpfr(variant):
    many = [corner_cases(variant), cases(np.random.default_rng(1), variant, 1_000_000)]
    for case in many + ([every_pair(variant)] if variant.operands.bits == 8 else []):
        expected = mpfr(variant, *case)
        np.testing.assert_array_equal(golden.dot(variant, *case), expected)
        np.testing.assert_array_equal(rtl.dot(variant, *case), expected)


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [
        ([np.inf, 1], [0, 1], 0, np.nan),
        ([np.inf, np.inf], [1, -1], 0, np.nan),
        ([np.inf, 1], [-1, 1], 5, -np.inf),
        ([2.0**127, 2.0**127], [1, 1], 0, np.inf),  # Though the sum is truncated.
        ([2.0**-100, 2.0**-100], [2.0**-49, 2.0**-50], 0, 2.0**-149),
        ([2.0**-100, 0], [-(2.0**-100), 0], 0, -0.0),
        ([1, 1], [1, -1], -0.0, 0.0),
        ([2.0**100, 2.0**-20], [0, 2.0**-20], 0, 2.0**-40),  # A zero product aligns nothing.
    ],
)
def test_what_the_gpu_data_leaves_open(a, b, c, d):
    variant = find_variant("bf16", "a100")
    a, b = (lanes(np.array([x], DTYPES["bf16"]), variant.operands, 8) for x in (a, b))
    c, d = (np.array([x], np.float32).view(np.uint32) for x in (c, d))
    assert golden.dot(variant, a, b, c) == rtl.dot(variant, a, b, c) == d
