"""Each ONNX operator, type and option against onnxruntime."""

import dataclasses

import numpy as np
import onnx
import pytest

import systolite
from support.configs import COMPACT, TINY
from support.onnx_cases import FUNCTIONS, MOVES, ON_THE_CORE, RECURRENCES, WITH_FLOATS
from support.onnx_networks import trial
from support.onnx_qdq import qdq_model, run_onnxruntime
from systolite.importers import read_model
from systolite.ir.graph import Reshape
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


@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize(
    "function",
    [
        *(f"Reduce{op}(zeros, i(1))" for op in ("L1", "L2", "SumSquare", "Mean")),
        "LpNormalization(zeros)",
        "RMSNormalization(zeros, c_1)",
        "LayerNormalization(zeros, c_1)",
    ],
)
def test_a_row_of_zeros_gives_zero_in_the_finest_steps(function, length):
    body = f"u = Sub(a, a) zeros = Q8(u) v = {function} t = Add(v, F(0.01))"
    made = qdq_model(body, {"a": (3, length)}, "int16")
    assert_close(golden(made)[0], made, 0)


STEEP = ("Ceil", "Floor", "Round")
"""They jump too often for a few broken lines."""
CURVED = ("a function of a sum", "a function after a filter", "a softmax with its division last")
"""A broken line's knots have 16 bits, so it often gives the neighbour of a 16-bit result."""


def every_case():
    """Few of the moves and recurrences have a way of their own for 16 bits."""
    for name in (*ON_THE_CORE, *WITH_FLOATS):
        is_alike = name in MOVES | RECURRENCES | WITH_FLOATS and name not in ("LSTM", "doubled")
        yield name, "int8"
        yield pytest.param(name, "uint16", marks=[pytest.mark.slow] * is_alike)


@pytest.mark.parametrize(("name", "dtype"), list(every_case()))
def test_against_onnxruntime(name, dtype, tmp_path):
    made = qdq_model(
        *(ON_THE_CORE | WITH_FLOATS)[name], dtype, count=1 if name in RECURRENCES else 3
    )
    (path := tmp_path / "model.onnx").write_bytes(made.data)
    program = systolite.compile(path)
    [actual] = systolite.run(program, made.samples, backend="model").outputs
    assert program.outputs[0].shape == made.expected.shape[1:]
    assert_close(actual, made, 0.01 if "8" in dtype else 0.3 if name.startswith(CURVED) else 0.05)
    assert bool(on_host(program)) == (name in WITH_FLOATS), on_host(program)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_recurrence_with_the_batch_first(name):
    """onnxruntime has no such layout, so it gets the same with transposes around."""
    gates = 12 if name == "LSTM" else 9
    settings = 'hidden_size=3, direction="bidirectional"'
    made = qdq_model(
        "u = Transpose<perm=[1,0,2]>(a) v = Transpose<perm=[1,0,2]>(b) "
        f"n = {name}<{settings}>(u, c_2_{gates}_5, c_2_{gates}_3, , , v) "
        "o = Transpose<perm=[2,0,1,3]>(n) t = Mul(o, F(0.5))",
        {"a": (3, 4, 5), "b": (3, 2, 3)},
    )
    model = onnx.load_model_from_string(made.data)
    for node in model.graph.node:
        if node.op_type == "Transpose":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
        elif node.op_type == name:
            node.attribute.append(onnx.helper.make_attribute("layout", 1))
    assert_close(golden(dataclasses.replace(made, data=model.SerializeToString()))[0], made, 0.01)


@pytest.mark.parametrize(
    ("body", "shapes", "kinds"),
    [
        ("u = Sigmoid(a) t = Mul(a, u)", {"a": (4, 9)}, ["Lookup"]),
        ("u = Add(a, b) t = Relu(u)", {"a": (4, 9), "b": (9,)}, ["Add"]),
        (*ON_THE_CORE["a norm after a filter"], ["Transpose", "Conv", "MaxPool", "Transpose"]),
        (*ON_THE_CORE["scaled scores"], ["MatrixProduct"]),
        (*ON_THE_CORE["a float for each channel"], ["Formula"]),
    ],
)
def test_a_chain_costs_no_more_layers(body, shapes, kinds):
    layers = read_model(qdq_model(body, shapes).data, "model.onnx").layers
    assert [type(each).__name__ for each in layers if not isinstance(each, Reshape)] == kinds


def test_a_check_excuses_a_mask_whose_scale_overflows_in_onnxruntime(tmp_path):
    """There the mask is infinite, and its product with 0 is NaN."""
    body = (
        "o = QuantizeLinear(F(-3.4028235e38), big, top) r = DequantizeLinear(o, big, top) "
        "u = Mul(p, r) v = QuantizeLinear(u, big, top) y = DequantizeLinear(v, big, top)"
    )
    constants = "big = Identity(F(5.1923761e33)) top = Cast<to=4>(I(65535)) "
    made = qdq_model(constants + body, {"p": (4,)}, "uint16")
    (path := tmp_path / "model.onnx").write_bytes(made.data)
    check = systolite.check(path, np.zeros(4, np.uint16), backend="model")
    assert check.first_difference is None
    assert "Mul" in check.remark


def with_integers(body, values, tmp_path):
    """The program, and what it and onnxruntime make of those values of ``k``."""
    shapes = {"a": (3,), "k": (len(values),)}
    made = qdq_model(f"j = ArgMax(a) n = Add(k, j) {body}", shapes, count=1)
    (path := tmp_path / "model.onnx").write_bytes(made.data)
    samples, program = [made.samples[0], np.array([values])], systolite.compile(path)
    [actual] = systolite.run(program, samples, backend="model").outputs
    return program, actual, *run_onnxruntime(made.data, samples, ["y"])


@pytest.mark.parametrize(
    "body",
    [
        "y = Mul(n, k)",
        "u = Mul(n, I(4294967296)) y = ArgMin(u)",
        "u = Mul(n, I(123456789123)) y = Div(u, I(-7))",
        "u = Mul(n, I(2654435761)) v = Mod(u, I(1000)) y = Abs(v)",
        "u = Mul(n, I(4294967296)) y = Cast<to=9>(u)",
        "u = Mul(n, I(1000000)) v = Cast<to=1>(u) y = Less(v, F(3e9))",
        "u = Add(j, I(3)) v = Mul(u, I(2000000000)) y = Greater(v, k)",
        "u = Mul(n, I(4000)) v = Concat<axis=0>(u, u, u) y = CumSum(v, I(0))",
        "u = Mul(a, F(1e12)) v = Cast<to=7>(u) y = Add(v, j)",
    ],
)
def test_int64_that_may_pass_32_bits_is_exact(body, tmp_path):
    _, actual, expected = with_integers(body, [250_000, -70_001, 0, 249_999], tmp_path)
    np.testing.assert_array_equal(actual, expected)


def test_an_int64_input_has_the_limit_that_keeps_it_on_the_core(tmp_path):
    body, largest = "u = CumSum(k, I(0)) y = Sub(u, j)", 2**29 - 1
    program, actual, expected = with_integers(body, [largest] * 3, tmp_path)
    np.testing.assert_array_equal(actual, expected)
    assert not on_host(program)
    with pytest.raises(systolite.SystoliteError, match=f"must stay within ±{largest:,}"):
        with_integers(body, [0, largest + 1, 0], tmp_path)


def test_an_operator_with_no_64_bit_form_is_refused_until_its_input_is_cast(tmp_path):
    with pytest.raises(systolite.SystoliteError, match="Cast them to int32"):
        with_integers("u = Mul(n, k) y = ReduceSum(u)", [1, 2], tmp_path)
    body = "u = Mul(n, k) v = Cast<to=6>(u) y = ReduceSum(v)"
    assert with_integers(body, [1, 2], tmp_path)[1] == 5


def test_a_softmax_of_64_rows_of_64_takes_under_3000_cycles(tmp_path):
    made = qdq_model("t = Softmax(a)", {"a": (64, 64)}, count=1)
    (path := tmp_path / "model.onnx").write_bytes(made.data)
    result = systolite.run(path, made.samples, config="16x16", backend="model")
    assert_close(result.outputs[0], made, 0.001)
    assert result.cycles[0] < 3000


@pytest.mark.parametrize("seed", range(12))
def test_a_random_network(seed):
    trial(COMPACT if seed % 4 == 3 else TINY, seed, "rtl" if seed < 2 else "model")
