"""JAX functions through the whole compiler, on the model and on the RTL."""

import gc
import itertools
import re
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systolite
import train_on_core as example
from support.configs import CRAMPED, NARROW
from support.jax_cases import CASES, Case, assert_close_to_jax, random_case
from systolite.training.device import device_for
from systolite_hdl.spec.training.assembly import assemble
from systolite_hdl.spec.training.registers import COUNTERS
from systolite_sim.training.wave_view import TRAINING_VIEW
from systolite_sim.wave_view import read_header

normal = np.random.default_rng(0).standard_normal
on_model = partial(systolite.jit, backend="model")


def bits(tree):
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)]


def check(case, config, backend="model"):
    jitted = systolite.jit(case.function, backend=backend, config=config)
    results = jitted(*case.arguments)
    assert_close_to_jax(case, results)
    return results, jitted.last_run


def check_on_the_rtl(case):
    results, run = check(case, "train", "rtl")
    model = on_model(case.function)
    assert bits(model(*case.arguments)) == bits(results)
    assert model.last_run.cycles == pytest.approx(run.cycles, rel=0.12, abs=40)
    assert sum(kernel.cycles for kernel in run.kernels) == run.cycles or not run.kernels


@pytest.mark.parametrize("name", CASES)
def test_each_case_on_the_rtl(name):
    check_on_the_rtl(CASES[name])


@pytest.mark.parametrize("seed", range(12))
def test_random_jaxprs_on_the_rtl(seed):
    check_on_the_rtl(random_case(seed))


@pytest.mark.parametrize("name", CASES)
def test_each_case_in_a_cramped_core(name):
    """Most tensors overflow its vector memory, so they are tiled."""
    check(CASES[name], CRAMPED)


@pytest.mark.parametrize(
    ("config", "sizes"),
    [
        *itertools.product(
            [CRAMPED, NARROW, "train", "16x16"], [(1, 1, 1), (70, 9, 17), (5, 300, 3)]
        ),
        *itertools.product([CRAMPED, "train", "16x16"], [(130, 67, 41)]),
    ],
    ids=str,
)
def test_products_in_every_layout(config, sizes):
    m, k, n = sizes

    def products(a, b, at, bt):
        return a @ b, at.T @ b, a @ bt.T, (at.T @ bt.T).T, a[::-1, ::-1] @ b, a[:, ::2] @ b[::2]

    arrays = (normal(shape, np.float32) for shape in ((m, k), (k, n), (k, m), (n, k)))
    check(Case(products, tuple(arrays), dots=1), config)


def test_arrays_larger_than_the_vector_memory():
    def spilling(x, y):
        z = jnp.exp(x - y.T)
        return z.sum(), z.max(0), z.mean(1), (z * z[::-1]).T, z.reshape(-1, 7).argmin(0)

    check(Case(spilling, (normal((91, 150), np.float32), normal((150, 91), np.float32))), CRAMPED)


def test_a_last_tile_that_needs_more_padding_than_the_others_still_fits():
    def rolled(x, i):
        return jnp.roll(x.at[i].add(x[:1] * 2), 3, 1)

    x = np.arange(33 * 33, dtype=np.int32).reshape(33, 33)
    check(Case(rolled, (x, np.int32([1, 2, 3]))), CRAMPED)


def test_two_training_steps_equal_the_model_and_keep_the_array_busy():
    random = np.random.default_rng(0)
    data = random.random((128, 784), np.float32), random.integers(0, 10, 128, np.int32)
    rtl, model = (systolite.jit(example.step, backend=name) for name in ("rtl", "model"))
    history = [list(example.train(step, *data)) for step in (rtl, model, jax.jit(example.step))]
    assert len(history[0]) == 2
    assert bits(history[0]) == bits(history[1])
    assert history[0][1][1] == pytest.approx(history[2][1][1], rel=2**-7)
    assert rtl.last_run.utilisation > 0.75
    assert model.last_run.cycles == pytest.approx(rtl.last_run.cycles, rel=0.02)
    assert rtl.last_run.bytes_sent == 4 * 64 * (784 + 1)  # The parameters stayed on the device.


def test_the_example_learns(tmp_path, monkeypatch, capsys):
    def load(folder, part):
        labels = np.arange(512 if part == "train" else 20) % 10
        return (np.arange(784) % 10 == labels[:, None]).astype(np.uint8) * 255, labels

    monkeypatch.setattr(example, "load", load)
    monkeypatch.setattr(sys, "argv", ["train_on_core.py", "--steps", "8"])
    example.main()
    printed = capsys.readouterr().out
    assert "Test accuracy: 100.00% on the core, and 100.00% in JAX." in printed
    assert "|########\n" not in printed.split("Loss\n")[1].splitlines(keepends=True)[0]


def test_counts_are_those_of_the_registers():
    jitted = systolite.jit(lambda x: x @ x + 1)
    jitted(np.eye(3))
    machine = device_for("rtl", systolite.TrainingConfig(), print).machine
    for name, register in COUNTERS.items():
        assert jitted.last_run.counters[name] == machine.read_register(register) > 0


def test_loops_stay_loops():
    def walk(turns):
        return systolite.jit(
            lambda x: jax.lax.scan(lambda c, _: (c * 0.5 + 1, None), x, length=turns)[0],
            backend="model",
        )

    shape = jax.ShapeDtypeStruct((40,), np.float32)
    short, long = (walk(turns).disassemble(shape) for turns in (3, 3000))
    assert len(assemble(short, systolite.TrainingConfig())) == len(
        assemble(long, systolite.TrainingConfig())
    )


def test_pytrees_keywords_static_arguments_and_nesting():
    inner = on_model(lambda x: x + 1)

    def function(tree, times, *, shift):
        return {"sum": [inner(tree["a"]) * times + tree["b"][0] + shift], "none": None}

    jitted = on_model(function, static_argnums=1)
    for times, size in itertools.product((2, 3), (1, 5)):
        result = jitted({"a": jnp.arange(size), "b": (np.float64(0.5),)}, times, shift=1)
        assert result["none"] is None
        np.testing.assert_array_equal(result["sum"][0], (np.arange(size) + 1) * times + 1.5)


def test_a_static_argument_can_be_named_left_out_or_equal_to_one_of_another_type():
    jitted = on_model(lambda x, by=2: np.array(by) * x, static_argnums=-1)
    x = np.arange(2, dtype=np.int32)
    results = jitted(x), jitted(x, by=3), jitted(x, 1), jitted(x, 1.0)
    assert [repr(each.tolist()) for each in results] == ["[0, 2]", "[0, 3]", "[0, 1]", "[0.0, 1.0]"]


def test_jax_s_own_errors_name_the_users_function_and_argument():
    def absolute(signal):
        return signal if signal > 0 else -signal

    with pytest.raises(jax.errors.ConcretizationTypeError, match=r"(?s)absolute.*argument signal"):
        on_model(absolute)(1.0)


def test_results_of_narrow_types_are_read_only_too():
    results = on_model(lambda x: (x > 0, x.astype(jnp.bfloat16)))(2.0)
    assert [(each.item(), each.flags.writeable) for each in results] == [(1, False), (2, False)]


def test_results_last_while_they_are_held_and_free_their_memory_after():
    double = on_model(lambda x: 2 * x, config=NARROW)
    part = double(np.arange(100.0))[10:20]
    gc.collect()
    addresses = {double(np.zeros(100)).ctypes.data for _ in range(20)}
    assert len(addresses) <= 2
    np.testing.assert_array_equal(double(part), 4 * np.arange(10, 20))
    assert double.last_run.bytes_sent == 0
    with pytest.raises(ValueError, match="read-only"):
        part[0] = 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: on_model(lambda x: jnp.sort(x))(np.ones(3)),
            r"test_jit\.py.*`sort`",
        ),
        (lambda: systolite.jit(jnp.exp, backend="board"), "Use rtl or model"),
        (lambda: systolite.jit(jnp.exp, config="4x8"), "square"),
        (lambda: systolite.jit(jnp.exp, config="tpuv1"), "train, train-4x4, tpuv2"),
        (lambda: systolite.jit(jnp.exp, config="tpuv2")(1.0), "too large to simulate"),
        (lambda: on_model(len)("text"), "static_argnums"),
        (lambda: on_model(jnp.exp)(1j), "complex64"),
        (lambda: on_model(jnp.sort)(np.ones(3)), r"test_jit\.py.*`sort`"),
        (lambda: on_model(lambda s: s)({"k": jax.random.key(0)}), r"argument s\['k'\] has type"),
        (lambda: on_model(jnp.exp)(2**40), "does not fit an int32"),
        (lambda: on_model(jnp.abs)(np.array([1, 2**31])), "holds 2147483648.*fit int32"),
        (lambda: on_model(jnp.exp)(jax.ShapeDtypeStruct((), "float32")), "needs its values"),
        (lambda: on_model(lambda x: x, static_argnums=1), r"positional arguments are \(x\)"),
        (lambda: on_model(lambda x: x, static_argnums="x"), "one or more integers"),
        (lambda: on_model(lambda x: 1, static_argnums=0)([1]), "argument 0 has an unhashable"),
        (lambda: on_model(3), "not a function"),
        (lambda: jax.grad(on_model(jnp.exp))(1.0), "outermost"),
        (lambda: jax.grad(lambda w: on_model(lambda x: x * w)(1.0))(1.0), "outermost"),
        (lambda: on_model(systolite.pmap(jnp.exp))(np.ones(4)), "pmap must be outermost"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(systolite.SystoliteError, match=re.compile(message, re.S)):
        call()


def test_the_report_lists_each_kernel(tmp_path, visit):
    _, run = check(CASES["cnn_gradient"], "train", "rtl")
    systolite.write_report(run, tmp_path / "report.html", name="<b>")
    page = visit(tmp_path / "report.html")
    assert page.locator("#kernels tr").count() == len(run.kernels) + 1
    assert f"array active {run.counters['array_active']:,}" in page.inner_text("#totals")
    assert page.inner_text("h1").endswith("<b>")


@pytest.mark.slow
def test_a_waveform_names_each_slot_s_operation(tmp_path):
    path = tmp_path / "run.vcd"
    jitted = systolite.jit(lambda x: x @ x, config=NARROW)
    result = jitted.record(systolite.Waves(path, cycles=range(50, 90)), np.eye(2))
    np.testing.assert_array_equal(result, np.eye(2))
    names, start = read_header(path)
    assert start // 2 == 50
    for pattern in itertools.chain(*TRAINING_VIEW.groups.values()):
        assert any(re.fullmatch(pattern, name) for name in names), pattern
    assert "run.push.txt" in path.with_suffix(".gtkw").read_text()
    assert "1 weights\n" in path.with_suffix(".push.txt").read_text()
