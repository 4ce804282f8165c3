"""Each TFLite operator against the reference runtime, with its options."""

import numpy as np
import pytest

import systolite
from support.configs import COMPACT, SQUARE, TALL, TINY, WIDE
from support.operators import CASES, Maker, ints, operator_model, samples_for
from systolite_hdl.spec.config import Config
from tflite_writer import Operator, Tensor, write_tflite

CRAMPED = Config(
    rows=4, cols=4, buffer_bytes=256, accumulator_rows=8, result_fifo_rows=2, count_bits=6
)


def checked(name, dtype, seed, config, backend, path):
    """The model's program and some samples, once every layer has matched the reference."""
    for runtime in ("tflite_micro", "ai_edge_litert"):
        pytest.importorskip(runtime)
    path.write_bytes(operator_model(name, dtype, seed))
    program = systolite.compile(path, config=config)
    samples = samples_for(program, 3, seed)
    check = systolite.check(path, samples, config=config, backend=backend)
    assert "golden" not in check.reference, "both reference runtimes refuse the test's model"
    assert check.layers
    assert check.first_difference is None, (config, check.reference)
    return program, samples


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_on_the_rtl(name, dtype, tmp_path):
    checked(name, dtype, 0, SQUARE, "rtl", tmp_path / "model.tflite")


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_on_the_model(name, dtype, tmp_path):
    path = tmp_path / "model.tflite"
    # Most operators come in two types, which share these cores between them.
    configs = (CRAMPED, WIDE) if CASES.index((name, dtype)) % 2 else (TALL, TINY)
    if name.startswith("bilinear") and dtype == "uint8":  # A hundred passes, for each tiny block.
        configs = COMPACT, SQUARE
    for seed, config in enumerate(configs, start=1):
        program, samples = checked(name, dtype, seed, config, "model", path)

    options = {"backend": "model", "any_range": True}  # The samples are meant to clip.
    alone = systolite.run(program, samples, **options).outputs
    assert len(np.unique(alone[0])) > 1
    if not program.state_bytes:
        together = systolite.run(path, samples, config=config, batch=2, **options).outputs
        for one, other in zip(alone, together, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)


def test_a_transpose_for_a_product_is_not_reported_as_the_product(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(operator_model("matmul, transposed", "int8", 0))
    places = {(layer.op, layer.where) for layer in systolite.compile(path).layers}
    assert places == {("TRANSPOSE", "device"), ("BATCH_MATMUL", "device")}


def test_a_dilated_conv1d_from_keras_whose_batch_axes_are_left_at_1(tmp_path):
    m = Maker(0)
    x, w, made = m.t(1, 1, 12, 3), m.weights(4, 1, 3, 3), m.t(1, 1, 4, 4, gain=2)
    phases, y = m.t(1, 1, 6, 3, like=x), m.t(1, 1, 8, 4, like=made)
    blocks, dense = [ints(1, 2), ints([[0, 0], [0, 0]])], m.weights(40, 32)
    options = {"StrideH": 1, "StrideW": 1, "Padding": 1}
    operators = [
        Operator("SPACE_TO_BATCH_ND", [x, *blocks], [phases]),
        Operator("CONV_2D", [phases, w, m.bias(x, w, 4)], [made], options),
        Operator("BATCH_TO_SPACE_ND", [made, *blocks], [y]),
        Operator("FULLY_CONNECTED", [y, dense, m.bias(y, dense, 40)], [z := m.t(1, 40, gain=4)]),
    ]
    (path := tmp_path / "m").write_bytes(write_tflite(operators, inputs=[x], outputs=[z]))
    check = systolite.check(path, samples_for(systolite.compile(path), 50, 0), backend="model")
    assert (check.reference, check.first_difference) == ("LiteRT's reference kernels", None)


def test_a_variable_starts_at_its_zero_point_and_keeps_its_value(tmp_path):
    m, handle = Maker(0), Tensor(name="handle", shape=(), dtype="resource")
    x = m.t(1, 3, zero_point=-7)
    operators = [
        Operator("VAR_HANDLE", [], [handle], {"SharedName": 0}),
        Operator("READ_VARIABLE", [handle], [y := m.t(1, 3, like=x)]),
        Operator("ASSIGN_VARIABLE", [handle, x], []),
    ]
    (path := tmp_path / "m").write_bytes(write_tflite(operators, inputs=[x], outputs=[y]))
    samples = np.int8([[1, 2, 3], [4, 5, 6]])
    assert systolite.run(path, samples, backend="model").outputs[0].tolist() == [
        [-7] * 3,
        [1, 2, 3],
    ]
    assert systolite.check(path, samples, backend="model").first_difference is None


@pytest.mark.parametrize(
    "op", ["RELU_N1_TO_1", "RELU_0_TO_1", "STRIDED_SLICE", "DEPTHWISE_CONV_2D"]
)
def test_dense_layers_round_as_litert_does_if_only_it_runs_the_model(op, tmp_path):
    m = Maker(0)
    x, dense = m.t(1, 8, 5, 33), m.weights(50, 33)
    y, taps = m.t(*x.shape, like=x), m.weights(1, 1, 1, 33, axis=3)
    operands, options = {
        "STRIDED_SLICE": ([ints([0]), ints([1]), ints([1])], {"EndMask": 0}),
        "DEPTHWISE_CONV_2D": ([taps, m.bias(x, taps, 33)], {"StrideH": 1, "StrideW": 1}),
    }.get(op, ([], {}))
    operators = [
        Operator(op, [x, *operands], [y], options),
        Operator("FULLY_CONNECTED", [y, dense, m.bias(y, dense, 50)], [z := m.t(40, 50, gain=2)]),
    ]
    (path := tmp_path / "m").write_bytes(write_tflite(operators, inputs=[x], outputs=[z]))
    check = systolite.check(path, samples_for(systolite.compile(path), 4), backend="model")
    assert (check.reference, check.first_difference) == ("LiteRT's reference kernels", None)
