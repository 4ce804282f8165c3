"""The compiler's front half, run on the kernel interpreter."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

from support.jax_cases import CASES, assert_close_to_jax, mlp_loss, random_case, training_step
from support.oracles.kernel_interpreter import interpret
from systolite import SystoliteError
from systolite.training import kernels
from systolite.training.frontend import lower
from systolite.training.kernels import Apply, Loop, Map, View
from systolite.training.words import from_words, to_words


def lowered(function, *shapes) -> Any:
    arguments = [np.ones(shape, np.float32) for shape in shapes]
    return lower(jax.make_jaxpr(function)(*arguments), 8).function


def operations(kernel):
    found = kernels.nodes(*kernels.expressions(kernel))
    return [node.op for node in found if isinstance(node, Apply)]


@pytest.mark.parametrize("name", CASES)
def test_case_agrees_with_jax(name):
    case = CASES[name]
    assert_close_to_jax(case, interpret(case.function, *case.arguments))


@pytest.mark.parametrize("seed", range(4))
def test_random_jaxpr_agrees_with_jax(seed):
    case = random_case(seed)
    assert_close_to_jax(case, interpret(case.function, *case.arguments, lanes=4))


def test_a_dot_that_is_two_percent_wrong_is_not_close():
    case = CASES["dots"]
    first, *rest = interpret(case.function, *case.arguments)
    with pytest.raises(AssertionError, match="result 0"):
        assert_close_to_jax(case, [first * np.float32(1.02), *rest])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_integer_division_is_exact_at_every_size(dtype):
    random = np.random.default_rng(0)
    a, b = random.integers(2**32, size=(2, 20_000)) >> random.integers(32, size=(2, 20_000))
    a, b = a.astype(dtype), np.maximum(b, 1).astype(dtype)
    quotient, remainder = interpret(lambda a, b: (lax.div(a, b), lax.rem(a, b)), a, b)
    np.testing.assert_array_equal(remainder, np.fmod(a, b))
    np.testing.assert_array_equal(quotient, (a - remainder) // b)


def test_float_remainders_are_exact_at_every_size():
    random = np.random.default_rng(0)
    a, b = random.integers(2**32, size=(2, 20_000), dtype=np.uint32)
    b[:2000] >>= random.integers(8, 32, 2000, np.uint32)  # Subnormal numbers
    a[::3] = b[::3] + (random.integers(-9, 60, 6667) << 21).astype(np.uint32)
    a = np.append(a.view(np.float32), np.float32([1e9, 1, 6, 3.4028235e38, -4]))
    b = np.append(b.view(np.float32), np.float32([7, 0.1, 0.1, 1e-45, 2]))
    (result,) = interpret(lax.rem, a, b)
    with np.errstate(invalid="ignore"):
        expected = np.fmod(a, b)
    np.testing.assert_array_equal(result, expected)
    assert np.signbit(result[-1])


def test_a_constant_folds_to_the_bits_that_the_core_gives():
    def functions(x):
        return jnp.exp(x), jnp.log(x), lax.rsqrt(x), 1 / x

    for x in np.float32([0.3, 1.001, 7.7]):
        assert interpret(partial(functions, x)) == interpret(functions, x)


def test_rearrangements_fuse_into_their_consumer():
    (kernel,) = lowered(lambda x, y: (x.T[::-1, 1:] * y).reshape(2, 3, 3) + 1, (4, 6), (3,)).steps
    assert operations(kernel) == ["fmul", "fadd"]


def test_identities_fold():
    def function(x):
        return jnp.where(x > 0, x * 1 + 0, 0) / jnp.sqrt(16.0)

    (kernel,) = lowered(function, (5,)).steps
    assert operations(kernel) == ["flt", "and", "fmul"]


def test_a_dot_reads_its_arguments_and_writes_its_output_through_transposes():
    function = lowered(lambda a, b: (a.T @ b).T, (5, 3), (5, 7))
    (dot,) = function.steps
    assert (dot.left.buffer, dot.right.buffer, dot.target.buffer) == function.externals


def test_a_reduction_takes_in_its_operand_and_writes_its_output():
    function = lowered(lambda x: (x * x).sum(1), (5, 3, 4))
    (kernel,) = function.steps
    assert kernel.target.buffer is function.externals[1]


def test_windows_are_over_temporaries():
    def function(x, w):
        pooled = lax.reduce_window(x, 0.0, lax.add, (1, 1, 2), (1, 1, 1), "VALID")
        return pooled, lax.conv(x, w, (1,), "VALID")

    _, pool, _, convolution = lowered(function, (2, 3, 7), (4, 3, 2)).steps
    assert not pool.value.buffer.external and not convolution.left.buffer.external
    assert convolution.left.at.strides[-1] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (lambda e: e / e.sum())(jnp.exp(x)),
        lambda x: jnp.exp(x[:, :1]) * x,
        lambda x: (lambda e: (e + 1, e * 2))(jnp.exp(x)),
    ],
    ids=["two consumers", "broadcast", "two outputs"],
)
def test_a_costly_value_is_computed_once(function):
    needed = jax.make_jaxpr(function)(np.ones((64, 64), np.float32)).eqns
    (shape,) = (each.outvars[0].aval.shape for each in needed if each.primitive.name == "exp")
    (kernel,) = (each for each in lowered(function, (64, 64)).steps if "exp" in operations(each))
    assert np.prod(kernel.shape) == np.prod(shape)


def test_no_kernel_outgrows_the_registers():
    steps = lowered(CASES["more_than_one_kernel_holds"].function, *[(2, 9)] * 12).steps
    assert max(len(kernels.sources(each)) for each in steps) <= 8
    assert max(len(operations(each)) for each in steps) <= 96


@pytest.mark.parametrize(
    ("optimiser", "arrays", "most"), [(optax.sgd(0.1, 0.9), 2, 23), (optax.adam(0.1), 3, 29)]
)
def test_a_training_step_updates_each_weight_matrix_in_one_kernel(optimiser, arrays, most):
    parameters = [np.ones(shape, np.float32) for shape in ((784, 64), 64, (64, 10), 10)]
    batch = np.ones((64, 784), np.float32), np.ones(64, np.int32)
    step = jax.make_jaxpr(partial(training_step, optimiser, mlp_loss))
    steps = lower(step(parameters, jax.eval_shape(optimiser.init, parameters), *batch), 8)
    steps = steps.function.steps
    (update,) = (each for each in steps if isinstance(each, Map) and 784 in each.shape)
    assert [view.buffer.external for view in kernels.targets(update)] == [True] * arrays
    assert {kernels.index_of(leaf).strides[-1] for leaf in kernels.sources(update)} <= {0, 1}
    assert len(steps) <= most


def test_a_scan_stays_a_loop_and_updates_its_carry_in_place():
    def function(first, xs):
        return lax.scan(lambda total, x: (total + x, jnp.sort(x)), first, xs)[0]

    _, loop, _ = lowered(function, (3,), (1000, 3)).steps
    assert isinstance(loop, Loop) and loop.turns == 1000
    (kernel,) = kernels.kernels(loop.body)
    carry, row = kernels.sources(kernel)
    assert kernels.targets(kernel) == [carry]
    assert isinstance(row, View) and row.at.counters == ((loop.counter, 3),)


def test_dead_equations_and_empty_arrays_make_no_kernels():
    assert lowered(lambda x: (jnp.sort(x), x[:0] + 1)[1], (5,)).steps == ()


def test_a_kernel_is_named_after_its_primitive_and_the_users_line():
    def function(x):
        return optax.cosine_distance(x, x + 1)

    first, *_ = lowered(function, (5,)).steps
    line = function.__code__.co_firstlineno + 1
    assert first.name == f"reduce_sum test_jax_frontend.py:{line}"


@pytest.mark.parametrize(
    ("words", "function"),
    [
        ("`sort`", lambda x: jnp.sort(x)),
        ("`sort`", lambda x: lax.scan(lambda c, _: (jnp.sort(c), None), x, length=2)),
        ("`while`.*\n.*scan", lambda x: lax.while_loop(lambda x: x[0] < 5, lambda x: x + 1, x)),
        ("`cond`.*\n.*jnp.where", lambda x: lax.cond(x[0] > 0, jnp.exp, jnp.log, x)),
        ("`random_seed`.*\n.*outside", lambda x: x + jax.random.normal(jax.random.key(0))),
        ("`debug_", lambda x: jax.debug.print("{}", x)),
        ("float32 to int8", lambda x: lax.bitcast_convert_type(x, np.int8)),
        ("`scatter` with a function", lambda x: x.at[1].apply(jnp.exp)),
        ("complex64", lambda x: x.astype(np.complex64)),
    ],
)
def test_a_refusal_names_the_primitive_and_the_users_line(words, function):
    with pytest.raises(SystoliteError, match=words) as refusal:
        lowered(function, (5,))
    assert str(refusal.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")


@pytest.mark.parametrize(
    ("dtype", "value", "word"),
    [
        (bool, True, 0xFFFF_FFFF),
        (np.int8, -2, 0xFFFF_FFFE),
        (np.uint16, 0xFFFE, 0xFFFE),
        (np.float16, -1.5, 0xBFC0_0000),
        (jnp.bfloat16, 1.0, 0x3F80_0000),
    ],
)
def test_the_host_widens_to_words(dtype, value, word):
    assert to_words(np.array([value, 0], dtype)).tolist() == [word, 0]
    back = from_words(np.array([word, 0], np.uint32), dtype)
    assert back.dtype == dtype and back.tolist() == [value, 0]


def test_types_that_fit_no_word_are_refused():
    arrays = {"float64": np.ones(2), "int64": np.arange(2), "key": jax.random.key(0)}
    for name, array in arrays.items():
        with pytest.raises(SystoliteError, match=f"has type {name}"):
            to_words(array)
