"""JAX functions with seeded arguments, and the check that a result agrees with JAX's own.

case = CASES[name]  # or random_case(seed)
assert_close_to_jax(case, systolite.jit(case.function)(*case.arguments))
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

BF16_ROUNDING = 2.0**-8
FLOAT32_ERROR = 2.0**-20
"""Eight last places: a few from each function, ours and XLA's, and from the order of a sum."""


@dataclass(frozen=True)
class Case:
    function: Callable
    arguments: tuple
    dots: int = 0
    """The most float dots or convolutions on any path from an argument to a result."""
    check: str = "scaled"
    """``exact``, ``relative`` to each element, or ``scaled`` by the largest of each result."""
    least_scale: float = 0.0
    """The size of the terms, where they may cancel in every element of a result."""

    @cached_property
    def expected(self):
        """JAX's results. Several tests use each case, and XLA takes longer than we do."""
        # Optimising takes longer than running, and XLA may otherwise skip the roundings to bf16.
        options = {"xla_backend_optimization_level": 0, "xla_allow_excess_precision": False}
        return jax.tree.leaves(jax.jit(self.function, compiler_options=options)(*self.arguments))


def assert_close_to_jax(case, results):
    """Integers and bools must be equal, and floats within a tolerance that comes from rounding.

    Rounding to bf16 moves a number by at most 2**-8 of itself, so a product of two by 2 * 2**-8.
    These errors have independent signs, and so grow in a sum as the terms do, with the root of
    their number. A dot's error is therefore within 2 * 2**-8 of its largest element. To first
    order, the errors of dots that follow one another add.
    """
    for n, (got, wanted) in enumerate(zip(jax.tree.leaves(results), case.expected, strict=True)):
        got, wanted, label = np.asarray(got), np.asarray(wanted), f"result {n}"
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
        is_float = jnp.issubdtype(wanted.dtype, jnp.floating)
        last_place = float(jnp.finfo(wanted.dtype).eps) if is_float else 0
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        if case.check == "exact" or not is_float:
            np.testing.assert_array_equal(got, wanted, label)
        elif case.check == "relative":
            # XLA flushes subnormal numbers to zero.
            np.testing.assert_allclose(got, wanted, FLOAT32_ERROR, 2.0**-126, err_msg=label)
        else:
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=case.least_scale)
            share = case.dots * 2 * BF16_ROUNDING + max(4 * FLOAT32_ERROR, last_place)
            np.testing.assert_allclose(got, wanted, 0, share * scale, err_msg=label)


CASES: dict[str, Case] = {}


def case(*arguments, **options):
    """Adds a function to ``CASES``. An argument is an array, or the shape of a random one."""

    def add(function):
        random = np.random.default_rng(zlib.crc32(function.__name__.encode()))
        made = (_normal(random, x) if isinstance(x, tuple) else x for x in arguments)
        CASES[function.__name__] = Case(function, tuple(made), **options)
        return function

    return add


def _normal(random, shape):
    """Exact in bf16, so that a first layer's ReLUs and maxima choose as they do in JAX."""
    return np.asarray(random.normal(size=shape)).astype(jnp.bfloat16).astype(np.float32)


def _pairs(values, dtype):
    """Every value against every other, by broadcasting."""
    array = np.array(values).astype(dtype)
    return array[:, None], array[None, :]


def _ints(*values):
    return np.array(values, np.int32)


def _with_gradient(function, *arguments):
    result, back = jax.vjp(function, *arguments)
    return result, back(
        jax.tree.map(lambda x: 1 + jnp.arange(x.size).reshape(x.shape) % 3.0, result)
    )


INF, NAN = np.inf, np.nan
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, INF, -INF, NAN]
SIZES = np.concatenate([np.geomspace(1e-30, 1e-2, 8), np.linspace(0.03, 1.3, 40), [3, 9, 20]])
SWEEP = np.array([*SPECIAL, *SIZES, *-SIZES, 200, -200], np.float32)
WORDS = [0, 1, 2, 3, 7, -1, -7, 31, 32, 100, -128, 255, 46341, 2**24 + 1, 2**31 - 1, -(2**31)]
LABELS = _ints(2, 0, 4, 4, 1, 3, 0)

# Elementwise


@case(SWEEP, check="relative")
def functions_near_zero_and_infinity(x):
    return [f(x) for f in (jnp.expm1, jnp.log1p, jnp.tanh, lax.logistic, jnp.sqrt, lax.rsqrt)]


@case(np.array([*SPECIAL, 1e-3, 0.3, 7.7], np.float32), check="relative")
def exponentials_and_powers(x):
    powers = [x**n for n in (0, 2, 5, -1, -3, 3.0, 0.7)]
    return jnp.exp(x), jnp.exp2(x), jnp.log(x), jnp.cbrt(x), jnp.square(x), 0.9**x, powers


@case(*_pairs([*SPECIAL, -3.0, 2.0], np.float32), check="relative")
def powers_and_quotients_of_special_values(x, y):
    return x**y, x / y, lax.rem(x, y)


@case(
    np.array([*np.linspace(-30, 30, 77), 1e-20, 9999.5, 1e8, -3e38, INF, NAN], "f"),
    check="relative",
)
def sines(x):
    return jnp.sin(x), jnp.cos(x), jnp.tan(x)


@case(*np.meshgrid(*[np.arange(1, 4000, 197, dtype=np.float32)] * 2), check="exact")
def exact_quotients_and_roots(x, y):
    """Neither is broadcast, since XLA would then multiply by a reciprocal."""
    return x * y / y, jnp.sqrt(x * x), x / 8


@case(*_pairs(SPECIAL, np.float32), check="exact")
def float_comparisons(x, y):
    ordered = x < y, x <= y, x > y, x >= y, x == y, x != y
    return ordered, jnp.maximum(x, y), jnp.minimum(x, y), jnp.where(x < y, x, -y), x - y


@case(np.array([*SPECIAL, 1.5, 2.5, -0.3, 0.49999997, 2**23 + 1, -3e9], np.float32), check="exact")
def roundings(x):
    whole = jnp.floor(x), jnp.ceil(x), jnp.round(x), lax.round(x)
    return whole, jnp.sign(x), jnp.abs(x), jnp.isfinite(x), lax.clamp(-1.0, x, 2.0)


def _integer_arithmetic(x, y):
    x, y = jnp.broadcast_arrays(x, y)
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    binary = (
        lax.add,
        lax.sub,
        lax.mul,
        lax.div,
        lax.rem,
        lax.max,
        lax.min,
        lax.lt,
        lax.ge,
        *shifts,
    )
    unary = -x, ~x, abs(x), lax.sign(x), lax.clz(x), x**3, x // 4, x % 3, x.astype(np.float32)
    return [f(x, y) for f in binary], unary, (x & y) ^ (x | 5), y.max(1), y[:, 3:].min(1), y.sum(1)


for _name in ("int32", "uint32", "int8", "uint16"):
    CASES[f"{_name}_arithmetic"] = Case(_integer_arithmetic, _pairs(WORDS, _name))


@case(*_pairs([False, True], bool), _ints(2, 0))
def logic(p, q, which):
    chosen = lax.select_n(which, which + 5, which * 7, -which)
    return p & q, p | ~q, p ^ q, p < q, p == q, (p & q).any(0), (p | q).all(1), p * 3, chosen


@case(
    np.array([*SPECIAL, 257, 259, 2049, 2051, 65519, 65520, 1e-7, -300.7, 3e9, 5e9], np.float32),
    _ints(*WORDS),
    check="exact",
)
def conversions(x, n):
    types = bool, "int8", "uint8", "int16", "uint16", "int32", "uint32", jnp.bfloat16, "float16"
    bits = lax.bitcast_convert_type(x, "int32"), lax.bitcast_convert_type(n, "uint32")
    reduced = lax.reduce_precision(x, 5, 10), lax.reduce_precision(x, 8, 7)
    return [(x.astype(each), n.astype(each)) for each in types], bits, reduced


@case((3, 11), (3, 11), check="exact")
def narrow_floats_round_after_each_operation(x, y):
    def chain(dtype):
        a, b = x.astype(dtype), y.astype(dtype)
        return (a * b + a) / b

    return chain(jnp.bfloat16), chain(jnp.float16)


@case((3, 11))
def activations(x):
    names = "relu", "gelu", "silu", "softplus", "softmax", "log_softmax", "logsumexp", "standardize"
    return [_with_gradient(getattr(jax.nn, name), x) for name in names]


@case((3, 11), (4,))
def functions_that_each_jax_writes_in_its_own_way(x, coefficients):
    smooth = jnp.sinc, jnp.tanh, partial(jnp.polyval, coefficients), lambda x: jnp.log2(1 + x * x)
    rest = jnp.frexp(x), jnp.hanning(7), jnp.empty_like(x).at[:].set(x), jax.named_call(jnp.sin)(x)
    return [f(x) for f in smooth], [_with_gradient(f, x) for f in smooth[1:]], rest


@case(*[(2, 9)] * 12)
def more_than_one_kernel_holds(*xs):
    total = sum(xs)
    for x in xs[:4]:
        total = jnp.tanh(total) * x + total / 3
    return total


# Shapes and reductions


@case((3, 5, 4), check="exact")
def rearrangements(x):
    turned = x.transpose(2, 0, 1)
    reshaped = x.reshape(15, 4), x.reshape(2, 30), turned.reshape(6, 10), (x + 1).T.reshape(4, 15)
    sliced = x[::-1, 1::2, 3], jnp.split(x, [1, 3], 1), jnp.unstack(turned, axis=1)
    spread = jnp.broadcast_to(x[:, None, :, 0], (3, 2, 5)).reshape(6, 5), jnp.tile(x[0], (2, 3))
    return reshaped, sliced, spread, lax.reshape(x, (20, 3), (1, 2, 0)), x[:1, :, :1].squeeze()


@case((3, 5), (3, 2), check="exact")
def joins_and_pads(x, y):
    paddings = [(1, 2, 0), (0, 0, 2)], [(-1, 1, 1), (-3, -2, 2)], [(0, -1, 0), (-6, 3, 0)]
    padded = [lax.pad(x, y[0, 0], each) for each in paddings]
    return jnp.concatenate([x, -y, x[:, :0], x], 1), jnp.stack([x, 2 * x], 1), padded


@case((2, 3), (), check="exact")
def outputs_that_are_not_computed(x, scalar):
    doubled, table = 2 * x, np.arange(6, dtype=np.int8).reshape(2, 3)
    made = jnp.arange(5), jnp.eye(3), jax.nn.one_hot(_ints(1, 0, 7), 3)
    return x, x, doubled, doubled, scalar, 1.5, table, x + table, lax.stop_gradient(x).copy(), made


@case((0, 3), (3, 2), check="exact")
def empty_arrays(none, x):
    return none + 1, none.sum(0), none @ x, none.T @ none, jnp.pad(none, 1), none.prod()


@case((3, 11, 5))
def float_reductions(x):
    turned = x.transpose(2, 0, 1)
    centred = jax.vmap(lambda row: row - lax.pmean(row, "batch"), axis_name="batch")(x)
    return (
        centred,
        x.sum(),
        x.mean((0, 2)),
        x.max(1),
        turned.min(0),
        x.prod(0),
        turned.var(2),
        x[:1].sum(0),
    )


@case(np.array([[1, 5, 5, 0, 0], [2, NAN, 9, NAN, -INF], [-INF] * 5], np.float32), LABELS)
def places_of_extremes(x, n):
    return x.argmax(1), x.argmin(1), x.argmax(0), x[::2].argmax(), n.argmax(), (n > 0).argmin()


# Dots, convolutions and pooling


@case((5, 11), (11, 3), (2, 3, 5, 4), (4, 2, 7, 3), dots=1)
def dots(a, b, c, d):
    general = lax.dot_general(c, d, (((3, 1), (0, 3)), ((0,), (1,))))
    vectors = a @ b[:, 0], a[0] @ a[1], jnp.einsum("i,j->ij", a[0], b[0])
    narrow = a.astype(jnp.bfloat16) @ b.astype(jnp.bfloat16)
    return a @ b, (b.T @ a.T).T, jnp.exp(a)[::-1] @ jnp.ones((11, 2)), general, vectors, narrow


@case((5, 11), (11, 3))
def precise_dots(a, b):
    return _with_gradient(partial(jnp.dot, precision="highest"), a / 3, b / 7)


@case(_ints(*WORDS).reshape(4, 4))
def integer_dots(n):
    small = n.astype(np.int8)
    return n @ n.T, small @ small, jnp.dot(small, small, preferred_element_type=np.int32)


def _convolution(name, image, filters, strides, padding, **options):
    convolve = partial(lax.conv_general_dilated, window_strides=strides, padding=padding, **options)

    def function(x, w):
        return _with_gradient(convolve, x, w)

    function.__name__ = f"convolution_{name}"
    case(image, filters, dots=1)(function)


NHWC = ("NHWC", "HWIO", "NHWC")
_convolution("strided", (2, 7, 6, 3), (3, 2, 3, 5), (2, 1), "SAME", dimension_numbers=NHWC)
_convolution("dilated", (2, 3, 6), (4, 3, 3), (1,), [(-1, 3)], lhs_dilation=(2,), rhs_dilation=(3,))
_convolution("feature_groups", (2, 4, 5, 4), (6, 2, 2, 3), (1, 1), "VALID", feature_group_count=2)
_convolution(
    "batch_groups", (4, 2, 3, 3, 4), (6, 2, 2, 1, 2), (1, 1, 2), "SAME", batch_group_count=2
)


@case((2, 7, 6, 3))
def pooling(x):
    def pools(x):
        return (
            lax.reduce_window(x, -INF, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
            lax.reduce_window(x, -INF, lax.max, (1, 3, 3, 1), (1, 2, 1, 1), "SAME"),
            lax.reduce_window(x, INF, lax.min, (1, 2, 1, 2), (1, 3, 2, 1), "VALID"),
            lax.reduce_window(x, 0.0, lax.add, (1, 2, 3, 1), (1, 1, 2, 1), "SAME"),
        )

    # Rounding makes ties, of which the first must win.
    return _with_gradient(pools, jnp.round(x)), jax.jvp(pools, (x,), (x[::-1],))


@case((5, 6))
def dilated_pooling(x):
    window = (2, 2), (1, 2), [(1, 0), (2, 1)], (2, 1), (1, 2)
    small = (x * 30).astype(np.int8)
    lowest = np.int8(-128)
    return lax.reduce_window(x, 0.0, lax.add, *window), lax.reduce_window(
        small, lowest, lax.max, *window
    )


# Indices that are data


@case((5, 3), _ints(4, 0, -1, 7, 2, 2, -9), check="exact")
def gathers(x, n):
    modes = [x.at[n].get(mode=mode) for mode in ("clip", "fill")]
    pairs = x[n, n[::-1] % 3], jnp.take_along_axis(x, n[:5, None], 1), jnp.take(n, n, fill_value=-5)
    windows = jax.vmap(lambda start: lax.dynamic_slice(x, (start, start), (2, 2)))(n)
    return modes, pairs, windows, jnp.take(x, 1, 1), x[:, np.array([2, 0])]


@case((5, 3), _ints(4, 0, -1, 7, 2, 2, -9), (7, 3))
def scatters(x, n, new):
    modes = [x.at[n].add(new, mode=mode) for mode in ("clip", "drop")]
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (0,))
    slabs = new[:, :2, None] * new[:, None, 1:]
    windows = [lax.scatter_add(x, n[:, None], slabs, numbers, mode=m) for m in ("clip", "drop")]
    batched = jax.grad(lambda x: jnp.take_along_axis(x, n[:5, None], 1, mode="clip").sum())(x)
    rest = x.at[n].max(new), x.at[n].mul(new), x.at[n].set(new), x.at[1:3, 0].set(7.0)
    return modes, windows, batched, rest, jnp.zeros(5, np.int32).at[n].add(1)


@case((5, 4), (2, 3), _ints(2, 9, -1), check="exact")
def dynamic_slices(x, new, n):
    taken = [lax.dynamic_slice(x, (n[k], n[k - 1]), (2, 3)) for k in range(3)]
    return taken, [lax.dynamic_update_slice(x, new, (n[k], n[k - 1])) for k in range(3)], x[n[0]]


# Loops and calls


@case((3, 3), (3, 3), (4, 3))
def scans_whose_carries_swap_and_alias(a, b, xs):
    def turn(carry, x):
        a, b, c, d, e, same = carry
        return (b, a, c.T + x, a + d, a + d + e[::-1], same), (a, d.sum(0))

    return [lax.scan(turn, (a, b, a, a, b, b), xs, reverse=back) for back in (False, True)]


@case((3, 4, 5))
def nested_scans(xs):
    def outer(total, rows):
        last, ys = lax.scan(lambda c, x: (c * 0.5 + x * rows[0], c), total, rows, reverse=True)
        return jnp.tanh(last), ys

    counted = lax.fori_loop(0, 3, lambda n, x: x.at[n].add(xs[n, 0, 0] * n), xs[0, 0])
    never = lax.scan(outer, xs[0, 0], xs[:0])
    return _with_gradient(lambda xs: lax.scan(outer, xs[0, 1], xs), xs), counted, never


@case((5, 5), (3, 2, 5), dots=6)
def recurrent_gradient(w, xs):
    def loss(w):
        last, ys = lax.scan(lambda h, x: (jnp.tanh(h @ w / 3 + x), h), jnp.zeros((2, 5)), xs)
        return (last**2).sum() + ys.sum()

    return jax.value_and_grad(loss)(w)


@case((3, 5))
def calls(x):
    @jax.custom_vjp
    def reversed_gradient(x):
        return x * 2

    reversed_gradient.defvjp(lambda x: (x * 2, None), lambda _, g: (-g,))
    inner = jax.jit(lambda x: jax.checkpoint(lambda x: jnp.exp(jnp.tanh(x)))(x) * np.arange(5.0))
    return reversed_gradient(x), _with_gradient(lambda x: inner(reversed_gradient(inner(x) / 9)), x)


# Training


def mlp_loss(parameters, images, labels):
    w1, b1, w2, b2 = parameters
    logits = jax.nn.relu(images @ w1 + b1) @ w2 / 8 + b2
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def training_step(optimiser, loss, parameters, state, *batch):
    value, gradients = jax.value_and_grad(loss)(parameters, *batch)
    updates, state = optimiser.update(gradients, state, parameters)
    return optax.apply_updates(parameters, updates), state, value


@case((11, 9), (9,), (9, 5), (5,), (7, 11), LABELS, dots=4)
def mlp_step_with_momentum(w1, b1, w2, b2, images, labels):
    optimiser, parameters = optax.sgd(0.1, momentum=0.9), (w1, b1, w2, b2)
    state = jax.tree.map(lambda x: x + 0.01, optimiser.init(parameters))
    return training_step(optimiser, mlp_loss, parameters, state, images, labels)


@case((3, 5), (4, 3, 5))
def adam_with_clipping_and_a_schedule(w, targets):
    schedule = optax.warmup_cosine_decay_schedule(0.01, 0.1, 2, 6)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, b2=0.9))

    def step(carry, target):
        *carry, loss = training_step(optimiser, lambda w: ((w - target) ** 2).sum(), *carry)
        return tuple(carry), loss

    return lax.scan(step, (w, optimiser.init(w)), targets)


@case((7, 5), LABELS)
def losses(logits, labels):
    targets = optax.smooth_labels(jax.nn.one_hot(labels, 5), 0.1)
    names = "softmax_cross_entropy", "sigmoid_binary_cross_entropy", "huber_loss", "cosine_distance"
    found = [_with_gradient(getattr(optax, name), logits, targets) for name in names]
    return found, (logits.argmax(1) == labels).mean()


@case((3, 3, 2, 4), (4,), (36, 5), (3, 6, 7, 2), LABELS[:3], dots=4)
def cnn_gradient(filters, bias, dense, images, labels):
    def loss(filters, bias, dense):
        x = lax.conv_general_dilated(images, filters, (1, 1), "SAME", dimension_numbers=NHWC)
        window = (1, 2, 2, 1)
        x = lax.reduce_window(jax.nn.relu(x + bias), -INF, lax.max, window, window, "VALID")
        logits = x.reshape(3, -1) @ dense / 32
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    return jax.value_and_grad(loss, (0, 1, 2))(filters, bias, dense)


@case((3, 6, 2, 3), (2, 3, 6), (6,), (2, 5, 6), dots=8)
def attention_gradient(projections, output, gain, tokens):
    def loss(projections, output, gain, tokens):
        x = jax.nn.standardize(tokens) * gain
        q, k, v = jnp.einsum("btd,pdhe->pbhte", x, projections / 3)
        scores = jnp.where(jnp.tri(5, dtype=bool), q @ k.mT / 3**0.5, -INF)
        mixed = jnp.einsum("bhte,hed->btd", jax.nn.softmax(scores) @ v, output / 3)
        return ((tokens + mixed) ** 2).mean()

    return jax.value_and_grad(loss, (0, 1, 2, 3))(projections, output, gain, tokens)


# Random jaxprs


def _like(x, y):
    """The elements of ``y``, repeated or cut to the shape of ``x``."""
    return jnp.tile(y.ravel(), -(-x.size // y.size))[: x.size].reshape(x.shape)


def _dot(x, y, axis, size):
    matrix = _like(np.empty((x.shape[axis], size)), y)
    return jnp.tensordot(x, matrix, (axis, 0)) / x.shape[axis]


def _scan(x, y, axis, size):
    xs = jnp.moveaxis(x, axis, 0)
    return lax.scan(lambda c, x: (c / 2 + x / 2, c), _like(xs[0], y), xs, reverse=size > 4)[1]


def _pool(x, y, axis, size):
    window = [2 + size % 2 if each == axis else 1 for each in range(x.ndim)]
    return lax.reduce_window(x, 0.0, lax.add, window, [min(n, 2) for n in window], "SAME") / 2


# Each takes two arrays, an axis of the first and a size. All are continuous, with values near 1.
_STEPS = (
    lambda x, y, axis, size: (x + _like(x, y)) / 2,
    lambda x, y, axis, size: x * jnp.tanh(_like(x, y)),
    lambda x, y, axis, size: x / (2 + _like(x, y) ** 2),
    lambda x, y, axis, size: jnp.sqrt(1 + x * x) - jax.nn.sigmoid(y).mean(),
    lambda x, y, axis, size: jax.nn.softplus(x) - jnp.clip(x, -0.3, 0.7),
    lambda x, y, axis, size: jax.nn.softmax(x, axis),
    lambda x, y, axis, size: x - x.mean(axis, keepdims=True),
    lambda x, y, axis, size: jnp.where(lax.broadcasted_iota(int, x.shape, axis) % 3 > 0, x, -x),
    lambda x, y, axis, size: jnp.moveaxis(x, axis, 0),
    lambda x, y, axis, size: jnp.flip(x, axis),
    lambda x, y, axis, size: x.reshape(x.shape[axis], -1),
    lambda x, y, axis, size: lax.slice_in_dim(x, x.shape[axis] // 3, None, 2, axis),
    lambda x, y, axis, size: jnp.concatenate([x, _like(x, y)], axis),
    lambda x, y, axis, size: jnp.pad(x, [(0, size % 3)] * x.ndim, constant_values=0.5),
    lambda x, y, axis, size: jnp.take(x, np.arange(size) * 5 % x.shape[axis], axis),
    lambda x, y, axis, size: x.mean(axis)[..., None] * _like(np.empty(size), jnp.tanh(y)),
    _scan,
    _pool,
    _dot,
    _dot,
)


def random_case(seed, length=8):
    """A random graph of those steps. An odd seed has no dots, and takes the gradient too."""
    random = np.random.default_rng(seed)
    shapes = [tuple(random.integers(1, 10, random.integers(1, 4))) for _ in range(3)]
    steps = _STEPS[:-2] if seed % 2 else _STEPS
    plan = [
        (steps[pick % len(steps)], *rest) for pick, *rest in random.integers(999, size=(length, 5))
    ]

    def function(*arguments):
        values = list(arguments)
        for step, first, second, axis, size in plan:
            x, y = values[-1 - first % 2], values[second % len(values)]
            values.append(step(x, y, int(axis % x.ndim), int(1 + size % 9)))
        return values[-3:]

    arguments = tuple(_normal(random, shape) for shape in shapes)
    dots = sum(step is _dot for step, *_ in plan)
    return Case(
        partial(_with_gradient, function) if seed % 2 else function, arguments, dots, least_scale=1
    )
