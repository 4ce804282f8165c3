"""Compiled networks against tflite-micro, layer by layer."""

import pytest

from support.configs import AWKWARD, COMPACT, LARGE, SQUARE, TINY
from support.example import MODEL
from support.networks import Network, random_network
from support.oracles.layers import check_layers
from systolite_hdl.spec.config import Config


@pytest.mark.parametrize("name", AWKWARD)
def test_random_networks_on_the_rtl(name):
    first = 100 * list(AWKWARD).index(name)
    for seed in range(first, first + 12):
        check_layers(random_network(seed), AWKWARD[name], "rtl")


@pytest.mark.parametrize(
    "config",
    [
        Config(rows=16, cols=16),
        Config(rows=32, cols=4),
        Config(rows=4, cols=32, buffer_bytes=1024, accumulator_rows=4),
        Config(rows=4, cols=4, buffer_bytes=256, result_fifo_rows=2),
        Config.parse("tpuv1"),
    ],
    ids=str,
)
def test_random_networks_on_the_model(config):
    for seed in range(1000, 1012):
        check_layers(random_network(seed), config, "model")


@pytest.mark.parametrize(
    ("config", "backend"),
    [(TINY, "rtl"), (SQUARE, "rtl"), (LARGE, "model"), (COMPACT, "model")],
    ids=str,
)
def test_random_networks_of_int16(config, backend):
    for seed in range(100 * config.rows, 100 * config.rows + 8):
        result = check_layers(random_network(seed, "int16"), config, backend)
        places = {layer.where for layer in result.layers if layer.macs or "POOL" in layer.op}
        assert places <= {"device" if config.int16_activations else "host"}


@pytest.mark.parametrize(
    ("shape", "build"),
    [
        ((1, 3, 5, 150), lambda n, x: n.conv(x, 3, kernel=3)),
        ((1, 2, 300, 1), lambda n, x: n.depthwise(x, kernel=(2, 150), stride=(1, 2))),
        ((1, 200, 1, 3), lambda n, x: n.average_pool(x, kernel=(200, 1))),
        ((1, 700), lambda n, x: n.dense(x, 300)),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_loops_longer_than_a_count_are_cut(shape, build, dtype):
    net = Network(1, dtype=dtype)
    build(net, net.input(shape))
    check_layers(net.to_bytes(), Config(rows=2, cols=2, count_bits=6), "model")


def test_16_channels_on_a_32x32_array():
    net = Network(2)
    x = net.conv(net.input((1, 5, 5, 16), zero_point=77), 16, kernel=3)
    net.dense(net.average_pool(net.add(x, net.depthwise(x)), 3, stride=2, padding="SAME"), 16)
    check_layers(net.to_bytes(), Config(rows=32, cols=32), "model")


def test_a_kernel_row_that_sees_only_padding_reads_nothing():
    """Were it thought to read past its image, its ``activate`` would wait for it, and hang."""
    config = Config(rows=2, cols=2, buffer_bytes=512, accumulator_rows=64, result_fifo_rows=16)
    check_layers(MODEL.read_bytes(), config, "model")


def test_random_networks_need_no_reference_runtime():
    """Where tflite-micro has no wheel, this still checks the RTL against plain numpy."""
    for seed in range(2000, 2008):
        check_layers(random_network(seed), TINY, "rtl", against="numpy")


FILTER_CASES = {
    "wide padded kernel": ((1, 2, 3, 5), lambda n, x: n.conv(x, 7, kernel=(9, 11), stride=(1, 2))),
    "huge dilation": ((1, 3, 40, 64), lambda n, x: n.depthwise(x, kernel=3, dilation=(900, 2))),
    "huge stride": ((1, 9, 40, 30), lambda n, x: n.conv(x, 3, kernel=2, stride=(500, 7))),
    "even kernel on padding": ((1, 1, 1, 3), lambda n, x: n.conv(x, 4, kernel=2, dilation=4)),
    "long depthwise": ((1, 31, 2, 9), lambda n, x: n.depthwise(x, kernel=(14, 1), stride=2)),
    "pool of one": ((1, 7, 7, 3), lambda n, x: n.max_pool(x, kernel=1, stride=2)),
    "edge divisors": ((1, 9, 8, 5), lambda n, x: n.average_pool(x, 5, stride=2, padding="SAME")),
    "global pool beyond the buffer": ((1, 70, 70, 17), lambda n, x: n.average_pool(x, kernel=70)),
    "maximum beyond the buffer": ((1, 70, 70, 17), lambda n, x: n.max_pool(x, kernel=(70, 35))),
    "image beyond the buffer": ((1, 130, 131, 4), lambda n, x: n.conv(x, 5, kernel=3, stride=2)),
    "row beyond the buffer": ((1, 2, 3000, 12), lambda n, x: n.depthwise(x, kernel=(2, 3))),
    "dense beyond the buffer": ((1, 70001), lambda n, x: n.dense(x, 3)),
    "many outputs": ((1, 2), lambda n, x: n.dense(x, 70001)),
}
CASES = FILTER_CASES | {
    "add beyond the buffer": ((1, 90, 90, 9), lambda n, x: n.add(x, n.tanh(x))),
    "add to itself": ((1, 5, 3), lambda n, x: n.add(x, x)),
    "add a scalar": ((1, 5, 3), lambda n, x: n.add(n.constant(()), x)),
    "add across five axes": ((2, 3, 2, 3, 5), lambda n, x: n.add(x, n.constant((2, 1, 2, 1, 5)))),
    "add both ways": ((1, 4, 1, 1), lambda n, x: n.add(x, n.reshape(x, (1, 1, 1, 4)))),
    "only a reshape": ((1, 6), lambda n, x: n.reshape(x, (1, 2, 3))),
    "only a softmax": ((1, 6), lambda n, x: n.softmax(x)),
    "across a host step": ((1, 6), lambda n, x: n.add(n.softmax(y := n.dense(x, 5)), y)),
}


@pytest.mark.parametrize("name", CASES)
def test_corner_cases_on_the_rtl(name):
    shape, build = CASES[name]
    net = Network(1)
    build(net, net.input(shape, zero_point=-37))
    for backend in ("model", "rtl"):
        check_layers(net.to_bytes(), SQUARE, backend)


@pytest.mark.parametrize("name", FILTER_CASES)
def test_corner_cases_of_int16_filters(name):
    shape, build = CASES[name]
    net = Network(1, dtype="int16")
    build(net, net.input(shape))
    check_layers(net.to_bytes(), SQUARE, "model")
