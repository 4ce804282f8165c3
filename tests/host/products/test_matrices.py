import numpy as np
import pytest

import systolite
from support.configs import AWKWARD, TALL, TINY

SHAPES = [
    ((1, 1), (1, 1)),
    ((5,), (5,)),
    ((7,), (7, 3)),
    ((9, 17), (17,)),
    ((33, 19), (19, 11)),
    ((2, 3, 5), (5, 4)),
    ((5,), (3, 5, 2)),
    ((2, 1, 3, 4), (3, 4, 2)),
    ((300, 3), (3, 2)),
    ((2, 5000), (5000, 3)),
    ((0, 4), (4, 2)),
    ((3, 0), (0, 2)),
]


def check_products(**options):
    random = np.random.default_rng(0)
    for shapes in SHAPES:
        a, b = (random.integers(-128, 128, shape, np.int8) for shape in shapes)
        exact = a.astype(np.int32) @ b.astype(np.int32)
        for add in (None, *(random.integers(-(2**30), 2**30, exact.shape[n:]) for n in (0, -1))):
            product = systolite.matmul(a, b, add=add, **options)
            expected = np.asarray(exact if add is None else exact + add, np.int32)
            np.testing.assert_array_equal(product.value, expected, str(shapes), strict=True)


@pytest.mark.parametrize("backend", ["rtl", "model"])
@pytest.mark.parametrize("name", AWKWARD)
def test_products_are_numpy_s(name, backend):
    check_products(config=AWKWARD[name], backend=backend)


def test_the_output_stationary_array():
    check_products(config="4x2", dataflow="output")
    for depth, cycles in ((1, 6 * 4 + 7), (9, 6 * 9 + 10)):  # A tile costs max(depth, rows).
        a, b = np.ones((8, depth), int), np.ones((depth, 6), int)
        assert systolite.matmul(a, b, config="4x2", dataflow="output").cycles == cycles


def test_a_tree_answers_sooner_than_a_chain():
    a = np.ones((2, 64), int)
    chain = systolite.matmul(a, a.T, config=TALL, dataflow="weight", backend="model")
    tree = systolite.matmul(a, a.T, config=chain.config, dataflow="tree")
    estimate = systolite.matmul(a, a.T, config=TALL, backend="model")
    assert (tree.config, chain.config.adder_tree) == (TALL, False)
    assert tree.cycles <= estimate.cycles == chain.cycles - 6


@pytest.mark.parametrize(
    ("dataflow", "message"), [("output", "needs --backend rtl"), ("row", "weight, output, tree")]
)
def test_a_dataflow_that_cannot_run_is_refused(dataflow, message):
    with pytest.raises(systolite.SystoliteError, match=message):
        systolite.matmul([1], [1], dataflow=dataflow, backend="model")


def test_results_reach_both_ends_of_int32():
    a, b = np.full((1, 9), -128), np.tile([-128, 127], (9, 1))
    ends = np.array([[2**31 - 1, -(2**31)]])
    np.testing.assert_array_equal(systolite.matmul(a, b, add=ends - a @ b, config=TINY).value, ends)


@pytest.mark.parametrize(
    "options",
    [
        *({"dataflow": name} for name in ("weight", "tree", "output")),
        *({"format": name} for name in ("int8", "int4", "int1")),
        {"format": "int1", "arithmetic": "xor"},
    ],
    ids=str,
)
def test_a_result_beyond_int32_is_refused(options):
    b = [0, 0, 0] if "arithmetic" in options else [1, 1, 1]
    with pytest.raises(systolite.SystoliteError, match=r"overflows int32.* 2,147,483,648\."):
        systolite.matmul([1, 1, 1], b, add=2**31 - 3, **options)


def test_a_long_sum_is_refused_only_if_it_overflows():
    a = np.full(2**17 + 1024, -128)
    with pytest.raises(systolite.SystoliteError, match="overflows int32"):
        systolite.matmul(a, a, backend="model")
    with pytest.raises(systolite.SystoliteError, match="-2,147,483,649"):
        systolite.matmul([-1], [1], add=-(2**31), backend="model")
    assert (
        systolite.matmul(a, a, add=-(2**30), config="32x32", backend="model").value == a @ a - 2**30
    )


@pytest.mark.parametrize(
    ("a", "b", "add", "message"),
    [
        ([[1, 2]], [[1, 2]], None, "A has 2 columns, but B has 1 rows"),
        ([[1.0]], [[1]], None, "A is float64"),
        ([[1]], [[200]], None, "B has values from 200 to 200"),
        (3, [[1]], None, "at least one axis"),
        ([[1]], [[1]], [1, 2], "does not broadcast"),
        (np.ones((2, 1, 1), int), np.ones((3, 1, 1), int), None, "leading axes"),
        (np.ones((9000, 1), int), np.ones((1, 9000), int), None, "over the limit"),
    ],
)
def test_refusals(a, b, add, message):
    with pytest.raises(systolite.SystoliteError, match=message):
        systolite.matmul(a, b, add=add, backend="model")
