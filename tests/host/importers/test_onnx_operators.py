"""Each ONNX operator, type and option against onnxruntime."""

import numpy as np
import pytest

import systolite
from support.configs import COMPACT, TINY
from support.onnx_cases import FUNCTIONS, ON_THE_CORE, WITH_FLOATS
from support.onnx_networks import trial
from support.onnx_qdq import qdq_model
from systolite.importers import read_model
from systolite.references.golden import open_golden


def golden(made):
    graph = read_model(made.data, "model.onnx")
    step = open_golden(graph)
    return np.stack([step(sample)[0] for sample in zip(*made.samples, strict=True)]), graph


def assert_close(actual, made, share):
    """Within a step, and equal but for that share of the values. Plain integers are all equal."""
    expected = made.expected
    assert (actual.dtype, actual.size) == (expected.dtype, expected.size)
    actual = actual.reshape(expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
        return
    gaps = np.abs(actual.astype(int) - expected)
    assert gaps.max() <= made.is_quantised
    assert np.count_nonzero(gaps) <= 2 + share * gaps.size


def on_host(program):
    return [layer.op for layer in program.layers if layer.where == "host"]


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_at_every_code(name, dtype):
    body = FUNCTIONS[name]
    made = qdq_model(body, {"p" if "(p" in body else "a": (1 << 16,)}, dtype, count=1)
    actual, graph = golden(made)
    assert_close(actual, made, 0 if dtype == "uint8" else 0.4)
    [kind] = {type(each).__name__ for each in graph.layers} - {"FlipSign", "Reshape"}
    assert kind == ("Lookup" if dtype == "uint8" or name in STEEP else "Formula")


STEEP = ("Ceil", "Floor", "Round")
"""They jump too often for a few broken lines."""
CURVED = ("a function of a sum", "a function after a filter")
"""A broken line's knots have 16 bits, so it often gives the neighbour of a 16-bit result."""


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
@pytest.mark.parametrize("name", [*ON_THE_CORE, *WITH_FLOATS])
def test_against_onnxruntime(name, dtype, tmp_path):
    made = qdq_model(*(ON_THE_CORE | WITH_FLOATS)[name], dtype)
    (path := tmp_path / "model.onnx").write_bytes(made.data)
    program = systolite.compile(path)
    [actual] = systolite.run(program, made.samples, backend="model").outputs
    assert program.outputs[0].shape == made.expected.shape[1:]
    assert_close(actual, made, 0.01 if dtype == "int8" else 0.3 if name in CURVED else 0.05)
    assert bool(on_host(program)) == (name in WITH_FLOATS), on_host(program)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_network(seed):
    trial(COMPACT if seed % 4 == 3 else TINY, seed, "rtl" if seed < 2 else "model")
