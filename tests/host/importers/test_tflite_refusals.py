"""Each faulty model gets one message that names the file, the fault and the way out."""

import contextlib
import math

import numpy as np
import pytest
import tflite

from support import flow_cases, operators
from support.flow_cases import network, op, plain
from support.networks import Network
from support.operators import Maker
from support.oracles.evaluate import evaluate
from support.shared import shared
from systolite.importers.tflite import read_tflite
from systolite_hdl.errors import SystoliteError
from tflite_writer import Operator, write_tflite


def refusal(model):
    with pytest.raises(SystoliteError) as caught:
        read_tflite(model, "model.tflite")
    cause, *way_out = str(caught.value).splitlines()
    assert cause.startswith("model.tflite") and way_out
    return str(caught.value)


def every_operator():
    """A valid network, and its tensors and operators by name."""
    net = Network()
    x = net.conv(net.input((1, 4, 4, 2)), 3, 3)
    x = net.add(net.depthwise(x), net.constant((3,)))
    x = net.average_pool(net.max_pool(x), padding="SAME")
    net.softmax(net.tanh(net.logistic(net.dense(net.reshape(x, (1, 3)), 5))))
    parts = {t.name: t for op in net.operators for t in (*op.inputs, *op.outputs)}
    return net, parts | {operator.op: operator for operator in net.operators}


# The part to spoil, its new attributes (an operator's options, if capitalised), and the message.
FAULTS = [
    ("input_0", {"dtype": "float32"}, "works on float32, and the core runs int8"),
    ("softmax_9", {"dtype": "uint8"}, "outside uint8"),
    ("softmax_9", {"dtype": "int16"}, "but computes scale 1.52588e-05"),
    ("input_0", {"shape": (-1, 4, 4, 2)}, "empty or not fixed"),
    ("input_0", {"shape": (1, 0, 4, 2)}, "empty or not fixed"),
    ("input_0", {"shape": (1, 1, 4, 2), "signature": (-1, -1, 4, 2)}, "which is not fixed"),
    ("input_0", {"shape": (1,) * 7}, "has 7 axes"),
    ("input_0", {"shape": (4, 4, 2)}, "where NHWC is needed"),
    ("input_0", {"shape": (1, 2**14, 2**14, 2)}, "more than 256 MiB"),
    ("input_0", {"shape": (2**16,) * 4}, "more than 256 MiB"),
    ("input_0", {"shape": (1, 4, 4, 4)}, "weights for 2 input channels"),
    ("input_0", {"shape": (1, 4, 4, 1)}, "weights for 2 input channels"),
    ("input_0", {"scale": None}, "has no scale"),
    ("input_0", {"scale": 0}, "has scale 0,"),
    ("input_0", {"scale": math.inf}, "has scale inf"),
    ("input_0", {"scale": [1, 2]}, "has 2 scales"),
    ("input_0", {"zero_point": 128}, "zero point 128, which is outside int8"),
    ("input_0", {"variable": True}, "keeps state"),
    ("input_0", {"data": np.zeros(32, np.int8)}, "is a constant"),
    ("conv_2d_0", {"data": np.zeros(48, np.int8)}, "already has a value"),
    ("conv_2d_0", {"scale": 1e-20}, "the limit is 2^30"),
    ("weights_0", {"dtype": "float32"}, 'operator 0 (CONV_2D "conv_2d_0"): its weight tensor'),
    ("weights_0", {"dtype": "int4"}, "holds 54 bytes, but int4"),
    ("weights_0", {"sparse": True}, "is sparse"),
    ("weights_0", {"zero_point": 3}, "zero point other than 0"),
    ("weights_0", {"scale": [1, math.nan, 1]}, "has scale nan"),
    ("weights_0", {"scale": [1, 1, -1]}, "has scale -1"),
    ("weights_0", {"scale": [1, 1]}, "2 scales for 3 output channels"),
    ("weights_0", {"axis": 1}, "scales along axis 1"),
    ("weights_0", {"data": None}, "is neither an input of the model nor"),
    ("weights_0", {"data": np.zeros(53, np.int8)}, "holds 53 bytes"),
    ("weights_0", {"shape": (3, 18)}, "where 4 axes are needed"),
    ("bias_0", {"dtype": "int64"}, "is int64, where int32 is needed"),
    ("bias_0", {"shape": (2,), "data": np.zeros(2, np.int32)}, "2 values for 3 output channels"),
    ("bias_0", {"zero_point": 1}, "zero point other than 0"),
    ("CONV_2D", {"inputs": []}, "lacks its input"),
    ("CONV_2D", {"inputs": [None] * 4}, "takes at most 3"),
    ("CONV_2D", {"options": {}}, "has stride 0×0"),
    ("CONV_2D", {"options": {"Beta": 1}, "options_kind": "SoftmaxOptions"}, "has SoftmaxOptions"),
    ("CONV_2D", {"Padding": 2}, "padding mode 2"),
    ("CONV_2D", {"StrideW": 2**16}, "has stride 1×65536"),
    ("CONV_2D", {"DilationHFactor": -1}, "has dilation -1×1"),
    ("CONV_2D", {"DilationHFactor": 2**14}, "has dilated kernel 32769×3"),
    ("CONV_2D", {"FusedActivationFunction": 4}, "fused activation TANH"),
    ("CONV_2D", {"FusedActivationFunction": 99}, "fused activation 99"),
    ("CONV_2D", {"QuantizedBiasType": tflite.TensorType.INT64}, "that sums of int8 lack"),
    ("DEPTHWISE_CONV_2D", {"DepthMultiplier": 2}, "depth multiplier 2"),
    ("weights_1", {"shape": (3, 1, 3, 3)}, "weights of shape (3, 1, 3, 3)"),
    ("constant_3", {"shape": (3, 1)}, "do not broadcast"),
    ("constant_3", {"shape": (3, 1, 1, 1)}, "cannot turn shape (3, 1, 1, 3) into (1, 3)"),
    ("MAX_POOL_2D", {"FilterWidth": 0}, "has kernel 2×0"),
    ("MAX_POOL_2D", {"FilterWidth": 9}, "but computes (1, 2, 0, 3)"),
    ("max_pool_2d_3", {"scale": 1}, "has output scale 1 "),
    ("average_pool_2d_4", {"zero_point": 127}, "zero point 127, but computes"),
    ("FULLY_CONNECTED", {"WeightsFormat": 1}, "shuffled"),
    ("weights_6", {"shape": (5, 2), "data": np.ones(10, np.int8)}, "rows of 2 values"),
    ("fully_connected_6", {"scale": 1e12}, "has input scale 1e+12"),
    ("logistic_7", {"zero_point": 0}, "computes scale 0.00390625 and zero point -128"),
    ("tanh_8", {"scale": 1 / 256}, "computes scale 0.0078125 and zero point 0"),
    ("SOFTMAX", {"Beta": -1}, "has beta -1"),
    ("SOFTMAX", {"outputs": []}, "has 0 outputs"),
    ("softmax_9", {"scale": 1 / 255}, "computes scale 0.00390625"),
]


@pytest.mark.parametrize(("part", "changes", "message"), FAULTS)
def test_fault(part, changes, message):
    net, parts = every_operator()
    for key, value in changes.items():
        (parts[part].options if key[0].isupper() else vars(parts[part]))[key] = value
    assert message in refusal(net.to_bytes(parts["softmax_9"]))


@pytest.mark.parametrize(
    ("activations", "weights", "message"),
    [
        ("float32", "float32", "is a float32 model"),
        ("float32", "int8", "dynamic-range"),
        ("float32", "float16", "is a float16 model"),
    ],
)
def test_other_kinds_of_quantisation(activations, weights, message):
    net = Network()
    x = net.input((1, 4))
    y = net.dense(x, 2, bias=False)
    x.dtype = y.dtype = activations
    net.operators[0].inputs[1].dtype = weights
    text = refusal(net.to_bytes())
    assert message in text and "TFLITE_BUILTINS_INT8" in text


def test_all_that_is_missing_is_named_at_once():
    m = Maker(0)
    x, real = m.t(1, 4), m.t(1, 4, dtype="float32")
    a, b, c, d, e = (m.t(1, 4) for _ in range(5))
    weights = m.c(4, 4, dtype="float32")
    text = refusal(
        network(
            Operator("MyFilter", [x], [a]),
            Operator("MATRIX_DIAG", [a], [b]),
            op("ADD", [b, b], c, FusedActivationFunction=4),
            op("ADD", [c, c], d, FusedActivationFunction=4),
            op("PAD", [d, plain(2, 2)], e),
            op("DEQUANTIZE", [e], real),
            op("FULLY_CONNECTED", [real, weights], m.t(1, 4, dtype="float32")),
        )
    )
    for part in [
        'not supported: MATRIX_DIAG, custom operator "MyFilter".',
        "left in float32: operator 6 (FULLY_CONNECTED).\nConvert it to full int8",
        'operator 2 (ADD "t5") has fused activation TANH. So does 1 more.',
        "has widths that are not known until the model runs",
    ]:
        assert part in text
    assert not any(word in text for word in ("damaged", "systolite quantize", "fixed"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (flow_cases.loop(10**9), "unrolls to more than"),
        (flow_cases.branch(plain(1, dtype="bool")), "condition that is not known until the model"),
        (flow_cases.circular_buffer(2), "gives a result once in 2 runs"),
        (flow_cases.alone(flow_cases.lstm(steps=2000)), "has 2,000 steps, and the limit is 1,024"),
        (lambda m: network(op("WHERE", [plain(4, dtype="bool")], plain(1, 1))), "depends on the"),
        (lambda m: network(Operator("FlexErf", [m.t(4)], [m.t(4)])), "without SELECT_TF_OPS"),
        (lambda m: network(Operator("edgetpu-custom-op", [m.t(4)], [m.t(4)])), "Edge TPU's"),
    ],
)
def test_a_sound_file_is_refused_for_its_cause(build, message, monkeypatch):
    monkeypatch.setattr("systolite.importers.tflite.normalise._MOST_OPERATORS", 100)
    text = refusal(build(Maker(0)))
    assert message in text and "damaged" not in text


def test_shapes_that_are_recorded_wrongly_are_worked_out():
    net, parts = every_operator()
    right = outcome(net.to_bytes())[-1]
    for name in ("conv_2d_0", "reshape_5", "fully_connected_6", "softmax_9"):
        parts[name].shape = (3, 7)
    parts["input_0"].signature = (-1, -1, 4, 2)
    got = outcome(net.to_bytes())[-1]
    np.testing.assert_allclose(got, right, atol=2)  # It now rounds as LiteRT does.


def test_an_option_that_is_not_read_is_refused():
    m = Maker(0)
    x, y = m.t(1, 4), m.fixed(1, 4, scale=1 / 128, zero_point=0)
    fused = network(op("L2_NORMALIZATION", [x], y, FusedActivationFunction=1))
    assert "sets FusedActivationFunction, which" in refusal(fused)


def test_what_both_reference_runtimes_refuse():
    m = Maker(0)
    both = operators.resize("RESIZE_BILINEAR", (9, 9), AlignCorners=True, HalfPixelCenters=True)
    assert "sets both AlignCorners and HalfPixelCenters" in refusal(both(m))


def test_an_option_from_a_newer_schema_is_refused(monkeypatch):
    net = Network()
    net.softmax(net.input((1, 4)))
    net.operators[0].options["Future"] = 1
    with monkeypatch.context() as newer:
        newer.setattr(tflite, "SoftmaxOptionsStart", lambda builder: builder.StartObject(2))
        newer.setattr(
            tflite,
            "SoftmaxOptionsAddFuture",
            lambda b, v: b.PrependInt8Slot(1, v, 0),
            raising=False,
        )
        model = net.to_bytes()
    assert "newer than Systolite" in refusal(model)


def test_faulty_wiring():
    net = Network()
    x = net.input((1, 4))
    y = net.tanh(x)
    z = net.tanh(y)
    first, second = net.operators
    for steps, inputs, outputs, message in [
        ([second, first], [x], [z], "nor the output of an earlier operator"),
        ([first, first], [x], [y], "already has a value"),
        ([first], [x, y], [y], "already has a value"),
        ([first], [x, x], [y], "listed twice"),
        ([first], [x], [z], "not computed by any operator"),
        ([], [x], [x], "has no operators"),
        ([first], [], [y], "has no inputs"),
        ([first], [x], [], "has no outputs"),
    ]:
        assert message in refusal(write_tflite(steps, inputs=inputs, outputs=outputs))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"hi", "not a TensorFlow Lite model"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "not a TensorFlow Lite model"),
        (b"\xff\xff\xff\x7fTFL3" + bytes(99), "truncated or corrupt"),
        (b"\x08\x00\x00\x00TFL3" + bytes(99), "schema version 0"),
    ],
)
def test_files_that_are_no_model(data, message):
    assert message in refusal(data)


def test_a_public_float_model():
    text = refusal(shared("models/float/resnet8/model.tflite").read_bytes())
    assert "is a float32 model" in text and "systolite quantize" in text


def outcome(model):
    """What a model computes from one fixed input."""
    graph = read_tflite(model, "model.tflite")
    inputs = [np.arange(x.size).astype(np.int8).reshape(x.shape) for x in graph.inputs]
    return [y.tolist() for y in evaluate(graph, inputs)]


@pytest.mark.parametrize("source", ["ours", "the TFLite converter's"])
def test_truncation_anywhere_is_refused_or_harmless(source):
    if source == "ours":
        model = every_operator()[0].to_bytes()
    else:
        model = shared("models/zoo/hello_world/model.tflite").read_bytes()
    whole = outcome(model)
    for length in range(len(model)):
        with contextlib.suppress(SystoliteError):
            assert outcome(model[:length]) == whole


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_is_refused_or_gives_a_graph_that_runs():
    model = every_operator()[0].to_bytes()
    rng = np.random.default_rng(0)
    # Each word in turn becomes -1, or the largest offset. Then come single bits.
    edits = [(start, b"\xff" * 4) for start in range(0, len(model), 4)]
    for start in rng.integers(len(model), size=250):
        edits.append((start, bytes([model[start] ^ 1 << int(rng.integers(8))])))
    survivors = 0
    for start, patch in edits:
        with contextlib.suppress(SystoliteError):
            outcome(model[:start] + patch + model[start + len(patch) :])
            survivors += 1
    assert 0 < survivors < len(edits) / 2
