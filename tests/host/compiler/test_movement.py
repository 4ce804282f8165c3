"""Copies, transposes, gathers and scatters, against numpy."""

import dataclasses

import numpy as np
import pytest

from support import movement
from support.configs import AWKWARD, COMPACT, LARGE, TINY
from support.products import graph_of, run_graph
from systolite.compiler import compile_graph
from systolite.compiler.passes.batch import batched
from systolite.ir import graph
from systolite.ir.tensors import Tensor
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec import movement as moves
from systolite_hdl.spec.config import Config

CRAMPED = Config(rows=2, cols=2, bus_bytes=2, buffer_bytes=256, count_bits=6)
CORES = AWKWARD | {"16x16": LARGE, "cramped": CRAMPED}
RANDOM = np.random.default_rng(0)


def tensor(*shape, dtype="int8", **more):
    return Tensor(name="x", shape=shape, dtype=dtype, **more)


def run(*layers, config=LARGE, backend="model"):
    """Gives the cycles and the instructions, for random bytes and indices of zero."""
    network = graph_of(*layers)
    inputs = [
        movement.random_bytes(RANDOM, t.shape, t.dtype) * np.array(t.name != "indices", t.dtype)
        for t in network.inputs
    ]
    runner = movement.check(network, inputs, config, backend)
    [step] = runner.program.steps
    return runner.cycles, runner.program.instructions(step)


def indices(*shape, dtype="int32", values=None):
    data = None if values is None else np.array(values, dtype)
    return Tensor(name="indices", shape=shape or data.shape, dtype=dtype, data=data)


@pytest.mark.parametrize("name", CORES)
def test_random_layers_on_the_model(name):
    for seed in range(15 if name == "compact" else 60):
        program = movement.check(*movement.random_graph(seed, CORES[name]), CORES[name]).program
        if CORES[name].vector_unit:
            assert {layer.where for layer in program.layers} == {"device"}


@pytest.mark.parametrize("name", ["2x2", "8x2", "2x8"])
def test_random_layers_on_the_rtl_and_their_estimates(name):
    errors = []
    for seed in range(100, 120):
        case = *movement.random_graph(seed, AWKWARD[name]), AWKWARD[name]
        counted, estimated = (movement.check(*case, each).cycles for each in ("rtl", "model"))
        errors.append(abs(estimated / counted - 1))
    assert np.mean(errors) < 0.03


def test_a_model_that_transposes_128_by_64_takes_under_1500_cycles():
    cycles, _ = run(movement.transpose(tensor(128, 64), (1, 0)), backend="rtl")
    assert cycles <= 1500


def spread(shape, take=lambda x: x):
    return lambda x: np.broadcast_to(take(x), shape)


@pytest.mark.parametrize(
    ("layer", "most"),
    [
        (movement.transpose(tensor(512, 384), (1, 0)), 1.5),
        (movement.transpose(tensor(256, 192, dtype="int32"), (1, 0)), 1.5),
        (movement.transpose(tensor(3, 224, 224), (1, 2, 0)), 3.5),
        (movement.transpose(tensor(224, 224, 3), (2, 0, 1)), 3.5),
        (movement.rearrange(tensor(65000), np.flip), 3.5),
        (movement.rearrange(tensor(4000, 1), spread((4000, 32))), 1.5),
    ],
    ids=["large", "int32", "to-3-channels", "from-3-channels", "reversed", "repeated"],
)
def test_the_cycles_for_each_word_from_memory_to_memory(layer, most):
    cycles, code = run(layer)
    assert cycles < most * layer.output.nbytes / LARGE.word_bytes
    assert len(code) < 400


def test_a_resident_is_copied_where_it_lies():
    first = movement.rearrange(tensor(64, 32), lambda x: x[:48])
    turned = movement.transpose(first.output, (1, 0))
    network = dataclasses.replace(graph_of(first, turned), outputs=(first.output, turned.output))
    program = compile_graph(network, LARGE)
    kinds = [type(job) for job in program.instructions(program.steps[0])]
    assert (kinds.count(isa.ReadHostMemory), kinds.count(moves.Transpose)) == (1, 1)


@pytest.mark.parametrize(
    ("values", "is_indexed"),
    [([3, 2, 1], False), ([0, 0, 1, 1, 2, 2] * 9, False), ([5, 0, 0, 9, 2, 3, 8, 1, 1, 7], True)],
)
def test_constant_indices_are_plain_copies_if_they_are_regular(values, is_indexed):
    _, code = run(movement.gather(tensor(10, 40), indices(values=values), 0))
    assert any(isinstance(job, moves.Gather) for job in code) == is_indexed


def test_single_values_are_gathered_at_the_rate_of_bursts():
    table = tensor(65536, dtype="int16", data=movement.random_bytes(RANDOM, (65536,), "int16"))
    cycles, _ = run(movement.gather(table, indices(1000), 0), backend="rtl")
    assert cycles < 5500


def test_rows_may_be_longer_than_the_buffer():
    table, listed = (
        tensor(3, 2 * TINY.buffer_bytes + 1),
        indices(values=[2, 0, 0, 2, 1, 1, 0, 2, 1, 2, 0]),
    )
    run(movement.gather(table, indices(2), 0), config=TINY)
    run(movement.scatter(table, listed), config=TINY)


def test_a_batch_shares_one_copy_of_a_constant_table():
    table = tensor(100, 64, data=movement.random_bytes(RANDOM, (100, 64), "int8"))
    looked_up = movement.gather(table, indices(5), 0)
    layers = looked_up, movement.transpose(looked_up.output, (1, 0))
    network = graph_of(*layers, movement.scatter(layers[1].output, indices(3)))
    listed, rows = RANDOM.integers(0, 64, (2, 4, 5), "int32")
    updates = movement.random_bytes(RANDOM, (4, 3, 5), "int8")
    runner, [found] = run_graph(batched(network, 4), LARGE, [listed, rows[:, :3].copy(), updates])
    expected = table.data[listed].swapaxes(1, 2)
    for sample, place in np.ndindex(4, 3):
        expected[sample, rows[sample, place]] = updates[sample, place]
    np.testing.assert_array_equal(found, expected)
    assert len(runner.program.image) < 2 * table.nbytes


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32"])
def test_a_scatter_that_adds_runs_on_the_core_in_a_batch(dtype):
    layer = movement.scatter(tensor(4, 3, dtype=dtype), indices(9), adds=True, from_end=True)
    base, updates = (RANDOM.integers(0, 200, (2, n, 3)) for n in (4, 9))
    base, updates = ((x * (x > 150)).astype(dtype) for x in (base, updates))
    listed = RANDOM.integers(-4, 4, (2, 9), "int32")
    runner, [found] = run_graph(batched(graph_of(layer), 2), LARGE, [base, listed, updates])
    np.add.at(base, (np.arange(2)[:, None], listed), updates)
    np.testing.assert_array_equal(found, base)
    assert {layer.where for layer in runner.program.layers} == {"device"}


def test_state_is_scattered_into_in_place():
    cache = tensor(500, 64, initial=np.zeros((500, 64), np.int8))
    append = dataclasses.replace(movement.scatter(cache, indices(1)), output=cache)
    lookup = movement.gather(cache, indices(2), 0)
    inputs = (*append.inputs[1:], lookup.inputs[1])
    network = graph.Graph(inputs=inputs, outputs=(lookup.output,), layers=(append, lookup))
    rows, wanted = movement.random_bytes(RANDOM, (2, 1, 64), "int8"), np.int32([7, 499])
    runner, _ = run_graph(network, LARGE, [np.int32([499]), rows[0], wanted])
    [found] = runner.run([np.int32([7]), rows[1], wanted])
    np.testing.assert_array_equal(found, rows[::-1, 0])
    assert runner.cycles < 400


@pytest.mark.parametrize(
    ("config", "backend"), [(TINY, "rtl"), (TINY, "model"), (COMPACT, "model")]
)
@pytest.mark.parametrize("culprit", range(3))
def test_a_bad_index_names_its_layer(config, backend, culprit):
    layers = [movement.gather(tensor(9, 30), indices(6), 0, name="n0")]
    layers.append(movement.gather(tensor(8, 30), indices(6, dtype="int64"), 0, name="n1"))
    layers.append(movement.scatter(layers[1].output, indices(2), name="n2"))
    network = graph_of(*layers)
    inputs = {t: np.zeros(t.shape, t.dtype) for t in network.inputs}
    runner, _ = run_graph(network, config, list(inputs.values()), backend)
    count = layers[culprit].inputs[0].shape[0]
    for wrong in (count, -1):
        inputs[layers[culprit].inputs[1]][0] = wrong
        with pytest.raises(SystoliteError, match=f"MOVE 'n{culprit}' cannot run: .*length {count}"):
            runner.run(list(inputs.values()))
