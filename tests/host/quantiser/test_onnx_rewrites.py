"""The rewrites that come before calibration: each keeps the function, and does what it is for."""

from collections import Counter

import numpy as np
import pytest

from support.float_onnx import FloatOnnx, in_onnxruntime, picture_encoder, text_encoder
from systolite.quantiser.noise import Channels
from systolite.quantiser.onnx.attention import divide_last
from systolite.quantiser.onnx.balance import balance, fold_norm_weights
from systolite.quantiser.onnx.cuts import compute_only_what_is_used
from systolite.quantiser.onnx.floats import make_plain
from systolite.quantiser.onnx.layers import weighted_layers
from systolite.quantiser.onnx.outliers import set_outliers_apart
from systolite.quantiser.onnx.rotation import rotate_residuals
from systolite.quantiser.onnx.running import Stepper, as_model, name_apart
from systolite.workload import model_only


def rewritten(path, samples, rewrite):
    """The net after ``rewrite(net, inputs)``, once it is seen to give the file's outputs."""
    model = model_only(path, None, samples)
    net, inputs = model.onnx.normalised(), [each.name for each in model.inputs]
    make_plain(net)
    name_apart(net.nodes)
    rewrite(net, inputs)
    name_apart(net.nodes)
    after = as_model(net, net.nodes, inputs, net.outputs.values()).SerializeToString()
    wanted = in_onnxruntime(path, samples)
    np.testing.assert_allclose(in_onnxruntime(after, samples), wanted, atol=1e-4 * wanted.std())
    return net


def count(net):
    return Counter(node.op_type for node in net.nodes)


def inputs_of_layers(net, inputs, samples):
    layers, stepper = weighted_layers(net).values(), Stepper(net, inputs)
    seen = {layer.node.name: Channels(layer.channel_axis) for layer in layers}

    def see(name, values):
        for layer in (layer for layer in layers if layer.x == name):
            seen[layer.node.name].add(values)

    for sample in zip(*samples, strict=True):
        stepper.run([x[None] for x in sample], see)
    return seen


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_the_last_block_of_a_classifier_works_on_one_token(path):
    net = rewritten(path, picture_encoder(path), lambda net, _: compute_only_what_is_used(net))
    shapes = [net.shape(each.result) for each in weighted_layers(net).values()][1:]
    whole, one = (1, 10, 32), (1, 1, 32)
    assert Counter(shapes) == {whole: 7, (1, 10, 64): 1, one: 3, (1, 1, 64): 1, (1, 10): 1}


def test_a_softmax_is_divided_after_its_product(path):
    samples = text_encoder(path, "the lowest float, added")
    ops = count(rewritten(path, samples, lambda net, _: net.rewrite(divide_last)))
    assert (ops["Softmax"], ops["Exp"]) == (0, 2)


def test_dense_layers_take_over_a_norm_s_weights_only_if_nothing_else_reads_it(path):
    def with_weights(samples):
        net = rewritten(path, samples, lambda net, _: fold_norm_weights(net))
        return [len(n.input) == 3 for n in net.nodes if n.op_type == "LayerNormalization"]

    assert with_weights(picture_encoder(path, classifies=False)) == [False] * 4 + [True]
    assert with_weights(text_encoder(path, "-10,000, added")) == [True] * 5


@pytest.mark.parametrize("classifies", [True, False])
def test_a_rotated_stream_has_no_outlier(path, classifies):
    def rotate(net, _):
        compute_only_what_is_used(net)
        layers.append(count(net)["MatMul"])
        rotate_residuals(net)

    samples, layers = picture_encoder(path, outlier=30.0, classifies=classifies), []
    net = rewritten(path, samples, rotate)
    assert count(net)["LayerNormalization"] == 0
    assert count(net)["MatMul"] == layers[0] + (not classifies)
    normalised, peaks = {n.output[0] for n in net.nodes if n.op_type == "RMSNormalization"}, []
    Stepper(net, ["picture"]).run(
        [samples[0][:1]], lambda name, x: name in normalised and peaks.append(np.abs(x).max())
    )
    assert len(peaks) >= 5 and max(peaks) < 0.6 * 32**0.5


def test_a_stream_that_starts_at_an_input_gets_one_layer_to_rotate_it(path):
    net = FloatOnnx()
    x = net.op("Transpose", net.input("x", 1, 16, 5), perm=[0, 2, 1])
    for _ in range(3):
        x = net.op("Add", x, net.op("Mul", net.dense(net.norm(x, 16), 16, 16), 0.5))
    net.save(path, net.dense(net.norm(x, 16), 16, 4))
    samples = [np.float32(net.random(3, 16, 5))]
    ops = count(rewritten(path, samples, lambda net, _: rotate_residuals(net)))
    assert (ops["MatMul"], ops["RMSNormalization"]) == (5, 4)


def test_a_stream_that_passes_through_its_norms_is_not_rotated(path):
    samples = text_encoder(path, "-10,000, added")
    ops = count(rewritten(path, samples, lambda net, _: rotate_residuals(net)))
    assert (ops["LayerNormalization"], ops["RMSNormalization"]) == (5, 0)


@pytest.mark.parametrize(("gain", "widths"), [(20.0, [240, 8, 16, 8]), (1.0, [256, 8])])
def test_outlying_hidden_channels_get_layers_of_their_own(path, gain, widths):
    net = FloatOnnx()
    gains = np.where(np.arange(256) % 100, 1, gain)
    net.save(path, net.feed_forward(net.input("x", 1, 6, 8), 8, 256, gains))
    samples = [np.float32(net.random(20, 6, 8))]
    made = rewritten(
        path, samples, lambda net, x: set_outliers_apart(net, inputs_of_layers(net, x, samples))
    )
    assert [layer.shape[1] for layer in weighted_layers(made).values()] == widths


def test_faint_channels_are_raised_by_the_layer_that_makes_them(path):
    net, gains = FloatOnnx(), np.geomspace(1, 1e-3, 16)
    x = net.op("Relu", net.dense(net.input("x", 1, 8), 8, 16, out=gains))
    net.save(path, net.dense(x, 16, 4, into=1 / gains))
    samples = [np.float32(net.random(40, 8))]
    made = rewritten(
        path, samples, lambda net, x: balance(net, inputs_of_layers(net, x, samples), bits=None)
    )
    _, hidden = inputs_of_layers(made, ["x"], samples).values()
    assert hidden.high.max() < 10 * hidden.high.min() and not count(made)["Mul"]
