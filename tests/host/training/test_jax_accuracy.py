"""Float functions and precise products, against float64, over the whole range of a float32."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import systolite
from support.configs import CRAMPED
from support.oracles.kernel_interpreter import interpret

on_model = partial(systolite.jit, backend="model")
random = np.random.default_rng(0)
NEAREST_TO_A_QUARTER_TURN = 16367173 * 2.0**72
EDGES = [0, 1, 2, 0.5, 1e8, 1e-45, 1e-39, 3.4028235e38, NEAREST_TO_A_QUARTER_TURN, np.inf, np.nan]
X = np.concatenate(
    [
        np.float32([*EDGES, *np.negative(np.float32(EDGES))]),
        random.integers(2**32, size=20_000, dtype=np.uint32).view(np.float32),
        np.float32(random.uniform(-2, 2, 10_000)),
        np.float32(random.uniform(-160, 160, 3000)),
        np.float32(1 + random.normal(size=3000) * 2.0 ** -random.integers(24, size=3000)),
        np.float32(np.arange(3000) * np.pi / 2),
    ]
)


@np.errstate(all="ignore")
def assert_within(ulps, function, reference, *arguments):
    (got,) = interpret(function, *arguments)
    true = reference(*(each.astype(np.float64) for each in arguments))
    rounded = true.astype(np.float32)
    special = ~np.isfinite(rounded) | (true == 0)
    np.testing.assert_array_equal(got[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(got[true == 0]), np.signbit(true[true == 0]))
    errors = np.where(special, 0, abs(got - true) / 2.0 ** np.maximum(np.frexp(true)[1] - 24, -149))
    assert errors.max() <= ulps, [each[errors.argmax()] for each in (*arguments, got, true)]


@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        *((name, 1) for name in ("cbrt", "exp2")),
        *((name, 1.5) for name in ("exp", "log", "sqrt")),
        *((name, 2) for name in ("sin", "cos")),
        *((name, 4) for name in ("tan", "tanh", "expm1", "log1p", "log2", "log10")),
    ],
)
def test_a_function_is_right_for_every_size(name, ulps):
    assert_within(ulps, getattr(jnp, name), getattr(np, name), X)


def test_the_logistic_function_is_right_down_to_the_least_normal_number():
    assert_within(4, lax.logistic, lambda x: 1 / (1 + np.exp(-x)), X[~(X < -87)])


def test_quotients_are_right_for_every_size():
    assert_within(1.5, lax.div, np.divide, X, np.roll(X, 5000))
    assert_within(1.5, lax.div, np.divide, *np.meshgrid(X[:200], X[:200]))
    assert_within(0.5, lambda x: x / 2.0**-140, lambda x: x / 2.0**-140, X)


@np.errstate(all="ignore")
def test_powers_are_right_for_every_size():
    x = X[np.isfinite(X)]
    in_range = np.float32(np.linspace(-150, 127, x.size) / np.log2(abs(x)))
    assert_within(4, lax.pow, np.power, abs(x), in_range)
    assert_within(4, lax.pow, np.power, *np.meshgrid(x[:200], x[:200]))
    assert_within(4, lambda x: x**16.0, lambda x: x**16, X)


def test_results_that_are_floats_are_exact():
    def results(zero, n, base, exponent):
        at_zero = jnp.cos(zero), jnp.exp(zero), jnp.log(zero + 1), lax.logistic(zero)
        return *at_zero, jnp.exp2(n), base**exponent, jnp.cbrt(base**3)

    n, base = np.arange(-149, 128, dtype=np.float32), np.arange(1, 26, dtype=np.float32)
    exponent = np.float32([[1], [2], [3], [5]])
    expected = 1, 1, 0, 0.5, 2.0 ** np.float64(n), np.float64(base) ** exponent, base
    for got, true in zip(on_model(results)(0.0, n, base, exponent), expected, strict=True):
        np.testing.assert_array_equal(got, true)


@pytest.mark.skipif(not hasattr(lax, "sinpi"), reason="this JAX lacks them")
def test_angles_in_half_turns():
    def sinpi(x):
        whole = np.round(x)
        return np.where(x == whole, 0 * x, np.sin(np.pi * (x - whole)) * (1 - whole % 2 * 2))

    assert_within(4, lax.sinpi, sinpi, X)
    assert_within(4, lax.cospi, lambda x: sinpi(0.5 - abs(x) % 2) + 0.0, X)


def test_a_tolerance_that_may_be_missed_is_refused():
    def exp(ulps):
        return on_model(partial(lax.exp, accuracy=lax.Tolerance(ulps=ulps)))(0.0)

    with pytest.raises(systolite.SystoliteError, match=r"`exp` to that tolerance.\nAllow ulps=4"):
        exp(1)
    assert exp(4) == 1


# Products

A, B = (random.standard_normal(shape, np.float32) for shape in ((9, 40), (40, 7)))


def error(got, true):
    return abs(got - true).max() / abs(true).max()


@pytest.mark.parametrize(
    ("precision", "passes", "bits"),
    [
        (None, 1, 7),
        ("high", 3, 15),
        ("highest", 6, 21),
        ("BF16_BF16_F32", 1, 7),
        ("BF16_BF16_F32_X3", 3, 15),
        ("BF16_BF16_F32_X6", 6, 21),
        ("BF16_BF16_F32_X9", 9, 21),
        ("TF32_TF32_F32", 3, 15),
        ("F32_F32_F32", 6, 21),
        (lax.DotAlgorithm(jnp.bfloat16, jnp.bfloat16, np.float32, 1, 1, 6), 6, 21),
    ],
    ids=str,
)
def test_precision_chooses_the_passes(precision, passes, bits):
    product = on_model(partial(jnp.matmul, precision=precision))
    assert error(product(A, B), np.float64(A) @ B) < 2.0**-bits
    assert product.last_run.macs == passes * 9 * 40 * 7


@pytest.mark.parametrize(
    ("precision", "types", "rounded_to", "passes"),
    [
        (("default", "highest"), (np.float32, np.float32), (jnp.bfloat16, np.float32), 3),
        ("highest", (jnp.bfloat16, jnp.bfloat16), (jnp.bfloat16, jnp.bfloat16), 1),
        ("highest", (np.float16, np.float16), (np.float16, np.float16), 4),
        ("F16_F16_F32", (np.float32, np.float32), (np.float16, np.float16), 4),
    ],
)
def test_an_operand_has_only_the_parts_that_it_needs(precision, types, rounded_to, passes):
    product = on_model(partial(lax.dot, precision=precision, preferred_element_type=np.float32))
    a, b = (np.float64(x.astype(each)) for x, each in zip((A, B), rounded_to, strict=True))
    assert error(product(A.astype(types[0]), B.astype(types[1])), a @ b) < 2.0**-21
    assert product.last_run.macs == passes * 9 * 40 * 7


def test_the_default_precision_reaches_convolutions_gradients_and_a_compiled_function():
    def loss(filters, dense, images):
        features = lax.conv(images, filters, (2, 1), "SAME")
        return (jnp.tanh(features.reshape(2, -1) @ dense / 30) ** 2).sum()

    shapes = (4, 3, 2, 3), (60, 5), (2, 3, 6, 5)
    arguments = [np.random.default_rng(1).standard_normal(each, np.float32) for each in shapes]
    gradients = jax.grad(loss, (0, 1, 2))
    with jax.enable_x64():
        true = [np.asarray(each) for each in jax.jit(gradients)(*map(np.float64, arguments))]
    jitted = on_model(gradients, config=CRAMPED)
    assert max(map(error, jitted(*arguments), true)) > 2.0**-12
    for name, bits in (("high", 13), ("highest", 19)):
        with jax.default_matmul_precision(name):
            assert max(map(error, jitted(*arguments), true)) < 2.0**-bits


@pytest.mark.parametrize("precision", ["high", "highest"])
def test_more_passes_keep_infinities_and_the_largest_floats(precision):
    a = np.float32([[np.inf, 1], [-np.inf, 1], [np.nan, 1], [3.4028235e38, 0], [1.001, 2]])
    b = np.float32([[0.3, -0.5, 0], [1, 1, 1]])
    with np.errstate(invalid="ignore"):
        true = np.float64(a) @ b
    np.testing.assert_allclose(on_model(partial(jnp.dot, precision=precision))(a, b), true, 2**-14)


def test_an_algorithm_that_the_core_lacks_is_refused():
    with pytest.raises(systolite.SystoliteError, match=r"algorithm F64_F64_F64.\nUse .*'highest'"):
        on_model(partial(jnp.dot, precision="F64_F64_F64"))(A, B)
