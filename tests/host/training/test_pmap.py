"""Collectives on a pod, on the model and on the RTL."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import systolite
import train_on_pod as example
from support.configs import CRAMPED
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.assembly import assemble
from systolite_sim.machine import CoreFault
from systolite_sim.rtl.pod import PodRtl


def bits(tree):
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)]


def collectives(x, n):
    cores = lax.axis_size("i")
    shift = [(core, (core + 1) % cores) for core in range(cores)]
    mirror = [(core, cores - 1 - core) for core in range(cores)]

    def relay(total, row):
        return lax.ppermute(total, "i", shift) + row, lax.pmax(total, "i")

    return {
        "psum": lax.psum((x, n, x[0, 0]), "i"),
        "pmean": lax.pmean(x * 2, "i") + 1,
        "pmin": lax.pmin(n.astype(jnp.uint32), "i"),
        "all_gather": (lax.all_gather(n, "i"), lax.all_gather(x[:2].T, "i", axis=1, tiled=True)),
        "ppermute": lax.ppermute(x, "i", mirror),
        "vmap": jax.vmap(lambda r: (lax.pmean(r, "b"), lax.pmax(r, ("i", "b"))), axis_name="b")(n),
        "axis_index": lax.axis_index("i") * n,
        "scan": lax.scan(relay, x[0], x[1:4]),
        "gradient": jax.grad(lambda y: (lax.all_gather(y, "i") ** 2).sum())(x[0]),
    }


def arguments(cores, shape=(23, 50)):
    random = np.random.default_rng(cores)
    x = random.normal(size=(cores, *shape)).astype("f4")
    return x, random.integers(-99, 99, (cores, 5), "i4")


def check(function, *given, **options):
    """JAX's vmap gives each collective its meaning."""
    mapped = systolite.pmap(function, axis_name="i", **options)
    quickly = {"xla_backend_optimization_level": 0}
    wanted = jax.jit(jax.vmap(function, axis_name="i"), compiler_options=quickly)(*given)
    results = mapped(*given)
    for got, expected in zip(*map(jax.tree.leaves, (results, wanted)), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
    return results, mapped


@pytest.mark.parametrize(
    ("torus", "each", "config", "shape"),
    [
        ((1, 1), 1, "train", (23, 50)),
        ((1, 1), 2, "train", (23, 50)),
        ((1, 3), 1, CRAMPED, (23, 50)),
        ((3, 2), 2, CRAMPED, (3, 7)),
        ((3, 4), 1, "train", (3, 7)),
    ],
    ids=str,
)
def test_collectives_on_the_model(torus, each, config, shape):
    given = arguments(torus[0] * torus[1] * each, shape)
    check(collectives, *given, torus=torus, cores_per_chip=each, config=config, backend="model")


@pytest.mark.parametrize(
    ("torus", "options"),
    [
        ((2, 2), {"config": CRAMPED}),
        ((3, 1), {"config": CRAMPED}),
        pytest.param((2, 2), {}, marks=pytest.mark.slow),
        pytest.param((4, 4), {}, marks=pytest.mark.slow),
        pytest.param(
            (3, 2),
            {"cores_per_chip": 2, "link_bytes": 1, "link_latency": 50, "config": CRAMPED},
            marks=pytest.mark.slow,
        ),
    ],
    ids=str,
)
def test_collectives_on_the_rtl(torus, options):
    given = arguments(torus[0] * torus[1] * options.get("cores_per_chip", 1))
    results, mapped = check(collectives, *given, torus=torus, **options)
    # Other links, and no timing at all, give the same bits.
    same = options | {"link_bytes": 16, "link_latency": 1, "backend": "model"}
    assert bits(results) == bits(systolite.pmap(collectives, torus=torus, **same)(*given))
    assert len(set(bits(list(results["psum"][0])))) == 1
    assert mapped.estimate(*given).cycles == pytest.approx(mapped.last_run.cycles, rel=0.1)


def test_an_estimate_needs_only_shapes():
    mapped = systolite.pmap(lambda x: lax.psum(x, "i"), torus=(3, 1), backend="model")
    mapped(np.ones((3, 40)))
    assert mapped.estimate(jax.ShapeDtypeStruct((3, 40), "float32")) == mapped.last_run


def test_a_core_that_nobody_sends_to_gets_zeros():
    mapped = systolite.pmap(lambda x: lax.ppermute(x, "i", [(0, 2), (2, 3)]), backend="model")
    np.testing.assert_array_equal(mapped(np.arange(1.0, 5.0)), [0, 0, 1, 3])


@pytest.mark.parametrize(
    ("torus", "config", "rows"),
    [((1, 1), "train", 201), ((2, 2), CRAMPED, 15), ((3, 2), "train", 201)],
    ids=str,
)
def test_an_update_runs_inside_its_all_reduce(torus, config, rows):
    def step(weights, momentum, x):
        small, large = lax.pmean((x[0, :3], x * weights), "i")
        updates, state = optax.trace(0.9).update(large, optax.TraceState(momentum))
        return weights - updates, state, small

    given = np.random.default_rng(0).normal(size=(3, torus[0] * torus[1], rows, 99)).astype("f4")
    _, mapped = check(step, *given, torus=torus, config=config, backend="model")
    names = [kernel.name.split()[0] for kernel in mapped.last_run.kernels]
    assert "psum" in names
    assert not {"add", "sub"} & set(names)


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.slow)])
def test_training_on_four_cores_follows_one(backend):
    random = np.random.default_rng(0)
    data = random.random((512, 784), np.float32), random.integers(0, 10, 512, np.int32)
    *_, (losses, (core, pod)) = example.train(*data, backend)
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert pod.bytes_sent == core.bytes_sent == 4 * 256 * 785  # The weights stayed.
    assert core.cycles > 3.2 * pod.cycles


@pytest.mark.parametrize("counted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_all_reduce_nears_the_links_bound(counted):
    x = np.random.default_rng(0).integers(-99, 99, (4, 65536), np.int32)
    mapped = systolite.pmap(lambda x: lax.psum(x, "i"))
    if counted:
        assert (mapped(x) == x.sum(axis=0)).all()
    bound = 2 * 3 / 4 * x[0].nbytes / 16
    assert bound < (mapped.last_run if counted else mapped.estimate(x)).cycles < bound / 0.8


@pytest.mark.parametrize("torus", [(2, 1), (2, 2), (3, 2)], ids=str)
def test_an_all_reduce_of_many_groups_stores_none_before_it_has_landed(torus):
    x = np.random.default_rng(0).integers(-99, 99, (torus[0] * torus[1], 40_000), np.int32)
    mapped = systolite.pmap(lambda x: lax.psum(x, "i"), torus=torus, backend="model")
    assert (mapped(x) == x.sum(axis=0)).all()


POD = PodConfig(core=CRAMPED)


def run(machine, text):
    code = np.frombuffer(assemble(text, POD.core), np.uint8)
    machine.memory[:, : len(code)] = code
    machine.start(0, len(code))
    return machine.wait()


def shift_east(rows=3, length=37):
    """Unaligned rows go east, between two writes to memory on the same queue."""
    return f"""
        mov s1, 1024 | mov s2, {POD.remote(1, 0) + 1003}
        dma_in s1, s0, length=256 | mov s3, 1000
        wait flag=0 | mov s4, 1400 | mov s5, 5
        vstore v0, s3, lanes=0 | mov s6, 1700
        dma_out s4, s0, length=40, flag=1
        dma_out s2, s5, length={length}, rows={rows}, memory_step=50, vector_step=41, flag=2
        wait flag=10 | add s3, s3, 3
        wait flag=2
        dma_out s6, s3, length={length}, rows={rows}, memory_step={length}, vector_step=50, flag=1
        halt
    """


def test_remote_rows_land_whatever_the_stalls():
    machine = PodRtl(POD, 8192, stall_percent=40)
    words = machine.memory.view(np.uint32)
    words[:, 1024:1280] = sent = np.random.default_rng(0).integers(1, 1 << 32, (4, 256))
    run(machine, shift_east())
    rows = [sent[[1, 0, 3, 2], 5 + 41 * row :][:, :37] for row in range(3)]
    np.testing.assert_array_equal(words[:, 1700 : 1700 + 111], np.hstack(rows))
    np.testing.assert_array_equal(words[:, 1400:1440], sent[:, :40])


def test_errors_name_the_link_or_the_core_and_the_pod_recovers():
    machine = PodRtl(POD, 8192)
    machine.cut(0, 1, "east")
    with pytest.raises(
        systolite.SystoliteError, match=r"link east from chip \(0, 1\) to chip \(1, 1\)"
    ):
        run(machine, shift_east())
    beyond = POD.remote(0, 1) + POD.core.vector_memory_words - 1
    with pytest.raises(CoreFault, match="out of range in the load unit, on core 0"):
        run(machine, f"mov s1, {beyond}\ndma_out s1, s0, length=2, flag=2\nwait flag=2\nhalt")
    assert run(machine, shift_east()).counters["dma_out"] == 3


@pytest.mark.parametrize(
    ("options", "argument", "message"),
    [
        ({}, np.ones(3), "needs a leading axis of 4"),
        ({}, 1.0, "needs a leading axis of 4"),
        ({"torus": (0, 2)}, np.ones(0), "two sizes from 1 to 64"),
        ({"torus": 4}, np.ones(4), "two sizes"),
        ({"cores_per_chip": 3}, np.ones(12), "1 or 2"),
        ({"link_bytes": 3}, np.ones(4), "power of two"),
        ({"torus": (16, 16)}, np.ones(256), "too many to simulate"),
    ],
)
def test_refusals(options, argument, message):
    with pytest.raises(systolite.SystoliteError, match=message):
        systolite.pmap(jnp.exp, **options)(argument)
