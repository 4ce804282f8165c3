"""Float ``.tflite`` models that plain calibration ruins keep their outputs, on unseen samples."""

import numpy as np
import pytest

import systolite
from support.float_tflite import FloatNetwork, float_outputs

pytest.importorskip("ai_edge_quantizer")
TOKENS, WIDTH, WORDS = 8, 16, 50
LOWEST = float(np.finfo(np.float32).min)


def normal(net, count):
    return [np.float32(net.rng.normal(size=(count, *x.shape[1:]))) for x in net.inputs]


def sentences(net, count):
    lengths = net.rng.integers(2, TOKENS + 1, (count, 1))
    return [net.rng.integers(0, WORDS, (count, TOKENS), "i"), np.int32(np.arange(TOKENS) < lengths)]


def error(found, exact):
    return np.sqrt(np.mean((found - exact) ** 2)) / exact.std()


@pytest.fixture
def quantised(tmp_path):
    """Gives the report, and the core's outputs beside the float model's.

    The new file must match the reference runtime in every bit, and have no host layer between
    two of the core's.
    """

    def run(net, y, samples=normal, **options):
        (source := tmp_path / "float.tflite").write_bytes(net.to_bytes(y))
        made, unseen = tmp_path / "made.tflite", samples(net, 8)
        report = systolite.quantize(source, samples(net, 48), made, **options)
        check = systolite.check(made, [stack[:2] for stack in unseen], backend="model")
        assert "golden" not in check.reference and check.first_difference is None
        result = systolite.run(made, unseen, backend="model")
        assert "h" not in "".join(layer.where[0] for layer in result.layers).strip("h")
        exact = float_outputs(source, unseen)
        return report, result.real_outputs()[0].reshape(exact.shape), exact

    return run


def encoder(masking):
    """From token ids and a mask to the mean of the tokens that it keeps."""
    net = FloatNetwork()
    ids, mask = (net.input(name, 1, TOKENS, dtype="int32") for name in ("ids", "mask"))
    table = net.rng.normal(size=(WORDS, WIDTH))
    x = net.op("GATHER", table, ids, shape=(1, TOKENS, WIDTH), Axis=0)
    keep = net.op("CAST", mask)
    hide = masking(net, net.reshape(keep, 1, 1, 1, TOKENS))
    x = net.norm(net.block(x, hide))
    total = net.reduce("SUM", net.op("MUL", x, net.reshape(keep, 1, TOKENS, 1)), 1)
    return net, net.op("DIV", total, net.reduce("SUM", net.reshape(keep, 1, TOKENS, 1), 1))


def adding(depth):
    def masking(net, keep):
        offsets = net.op("MUL", net.op("SUB", [1.0], keep), [depth])
        return lambda scores: net.op("ADD", scores, offsets)

    return masking


def selecting(net, keep):
    kept = net.op("GREATER", keep, [0.5], dtype="bool")
    return lambda scores: net.op("SELECT_V2", kept, scores, [-np.inf])


def causal(net, _):
    later = np.triu(np.full((TOKENS, TOKENS), -np.inf), 1)
    return lambda scores: net.op("ADD", scores, later)


@pytest.mark.parametrize(
    ("masking", "bits"),
    [(adding(LOWEST), None), (adding(-1e4), 16), (selecting, None), (causal, 8)],
    ids=["lowest float", "-10000", "select -inf", "causal"],
)
def test_an_encoder_with_a_mask(quantised, masking, bits):
    report, found, exact = quantised(*encoder(masking), sentences, bits=bits)
    assert error(found, exact) < (0.02 if bits == 16 else 0.08)
    assert not bits or report.tensors[24 - bits] == 0


def test_a_residual_with_outliers_gets_16_bits_where_it_needs_them(quantised):
    net = FloatNetwork()
    outliers = np.zeros((TOKENS, WIDTH))
    outliers[0, 3] = 400
    x = net.op("ADD", net.input("x", 1, TOKENS, WIDTH), outliers, name="with outliers")
    report, found, exact = quantised(net, net.dense(net.norm(net.block(x)), 4))
    assert error(found, exact) < 0.07
    assert report.tensors[8] and report.tensors[16]
    [loss] = [each for each in report.losses if each.layer == "with outliers"]
    assert loss.bits == 16 and loss.error > 0.2


def test_faint_channels_stay_in_8_bits(quantised):
    net, gains = FloatNetwork(), np.geomspace(1e-3, 10, 8)
    x = net.conv(net.input("x", 1, 6, 6, 3), 8, gains=gains, relu=True)
    report, found, exact = quantised(net, net.conv(net.conv(x, reads=1 / gains), 4))
    assert error(found, exact) < 0.05
    assert report.tensors == {8: 3, 16: 0} and not report.losses


def test_scores_beside_boxes(quantised):
    net = FloatNetwork()
    x = net.dense(net.input("x", 1, 10, 12), 16, relu=True)
    scores = net.op("LOGISTIC", net.dense(x, 3))
    report, found, exact = quantised(net, net.join(2, net.dense(x, 4, gains=300), scores))
    assert error(found[..., :4], exact[..., :4]) < 0.06
    assert error(found[..., 4:], exact[..., 4:]) < 0.06
    assert report[0].error < 0.06


def test_unlike_ranges_that_are_joined_in_mid_model(quantised):
    net = FloatNetwork()
    x = net.input("x", 1, 10, 12)
    both = net.join(2, net.dense(x, 8, gains=200), net.dense(x, 8))
    _, found, exact = quantised(net, net.dense(both, 6, reads=np.repeat([1 / 200, 1], 8)))
    assert error(found, exact) < 0.06


@pytest.mark.parametrize("bits", [8, 16])
def test_operators_that_lack_an_integer_kernel(quantised, bits):
    net = FloatNetwork()
    x = net.op("HARD_SWISH", net.dense(net.input("x", 1, 5, 8), 8))
    a = net.op("RELU_N1_TO_1", net.op("NEG", x))
    b = net.op("POW", net.op("TANH", x), [3.0])
    c = net.op("BATCH_MATMUL", x, net.rng.normal(0, 0.3, (8, 8)), shape=x.shape, AdjY=False)
    y = net.op("L2_NORMALIZATION", net.op("ADD_N", a, net.op("SQUARE", b), net.op("DIV", c, [3.0])))
    _, found, exact = quantised(net, y, bits=bits)
    assert error(found, exact) < (0.1 if bits == 8 else 0.02)
