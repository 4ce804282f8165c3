"""Host kernels against tflite-micro."""

import json

import numpy as np
import pytest

from support.networks import Network, random_inputs
from support.oracles.reference import reference_layers
from systolite.importers.tflite import read_tflite
from systolite.runtime.host_kernels import KERNELS
from systolite.runtime.host_kernels.layers import host_layer


def softmax_model(shape, scale, beta=1.0):
    net = Network()
    net.softmax(net.input(shape, scale=scale), beta=beta)
    return net.to_bytes()


def run_as_a_program_would(model, x):
    (layer,) = map(host_layer, read_tflite(model, "model.tflite").layers)
    return KERNELS[layer.kernel](x, **json.loads(json.dumps(layer.arguments)))


@pytest.mark.parametrize("shape", [(1,), (400, 2), (200, 10), (2, 3, 5, 37), (4, 511)], ids=str)
@pytest.mark.parametrize("beta", [1.0, 0.3])
def test_softmax_matches_tflite_micro(shape, beta):
    for seed, scale in enumerate(np.geomspace(1e-6, 200, 25)):
        model = softmax_model(shape, scale, beta)
        (x,) = random_inputs(model, seed)
        # With a large scale, only inputs that are close together share the probability.
        x >>= seed % 3 * 3
        (expected,) = reference_layers(model, [x])
        np.testing.assert_array_equal(run_as_a_program_would(model, x), expected, strict=True)


@pytest.mark.parametrize("length", [600, 5000, 70000])
def test_softmax_of_long_rows_is_right_where_tflite_micro_aborts(length):
    x = np.zeros((2, length), np.int8)
    x[1, 0] = 100
    terms = np.exp(0.08 * x)
    exact = 256 * terms / terms.sum(axis=1, keepdims=True) - 128
    result = run_as_a_program_would(softmax_model(x.shape, 0.08), x)
    np.testing.assert_allclose(result, exact, rtol=0, atol=0.6)


def test_a_pool_takes_no_time_for_the_part_of_its_window_that_is_only_padding():
    x = np.arange(-6, 6, dtype=np.int8).reshape(1, 3, 4, 1)
    pairs = {"kernel": 30_001, "padding": 15_000, "stride": 2, "dilation": 1}
    window = {name: [value] * 2 for name, value in pairs.items()}
    pooled = KERNELS["max_pool"](x, window=window, size=[2, 2], limits=[-128, 127])
    assert pooled.ravel().tolist() == [5] * 4
