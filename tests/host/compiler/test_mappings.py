"""Each way to save cycles gives the reference's bits, and does save them."""

import numpy as np
import pytest

import systolite
from support.configs import SQUARE, TALL, WIDE
from support.networks import Network
from support.operators import Maker, model, samples_for
from support.oracles.layers import check_layers
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

CRAMPED = Config(rows=4, cols=8, buffer_bytes=1024, accumulator_rows=16, result_fifo_rows=8)
# Each has the array's cycles at 8x8 with its mapping, which are far fewer than without.
CASES = {
    "few channels": ((1, 24, 24, 1), lambda n, x: n.conv(x, 2, kernel=3), 3 * 24 * 6),
    "few channels, strided": ((1, 24, 24, 1), lambda n, x: n.conv(x, 4, 3, stride=2), 3 * 12 * 6),
    "few channels, 1×1": ((1, 23, 11, 2), lambda n, x: n.conv(x, 2, kernel=1), (23 * 11 + 1) // 2),
    "dilated": ((1, 15, 15, 8), lambda n, x: n.depthwise(x, 3, dilation=2), 3 * 15 * 19),
    "whole image": ((1, 5, 6, 64), lambda n, x: n.average_pool(x, kernel=(5, 6)), 30 * 8),
}


@pytest.mark.parametrize("name", CASES)
def test_mapping(name):
    shape, build, most = CASES[name]
    net = Network(1)
    build(net, net.input(shape, zero_point=-37))
    for config in (CRAMPED, WIDE, TALL):
        check_layers(net.to_bytes(), config, "model")
    result = check_layers(net.to_bytes(), SQUARE, "rtl")
    assert result.counters["array_active"] <= most


@pytest.mark.parametrize("stride", [1, 2])
def test_a_large_tensor_is_made_and_used_in_strips(stride, tmp_path):
    net = Network(1)
    net.conv(net.depthwise(net.input((1, 37, 6, 20), zero_point=9), 3, stride=stride), 3, kernel=1)
    result = check_layers(net.to_bytes(), WIDE, "rtl")
    assert all(layer.cycles > 0 for layer in result.layers)
    assert sum(layer.cycles for layer in result.layers) == result.cycles[0]

    check_layers(net.to_bytes(), CRAMPED, "model")
    (tmp_path / "m").write_bytes(net.to_bytes())
    program = systolite.compile(tmp_path / "m", config="4x8,buffer_bytes=1536")
    stores = [i for i in program.instructions(*program.steps) if isinstance(i, isa.WriteHostMemory)]
    assert sum(store.rows * store.length for store in stores) == program.outputs[0].nbytes


@pytest.mark.parametrize(
    ("op", "shape", "tiles"),
    [("CONV_2D", (24, 3, 3, 24), 81), ("DEPTHWISE_CONV_2D", (1, 3, 3, 24), 9)],
)
def test_a_uint8_outlier_costs_only_its_own_tile(op, shape, tiles, tmp_path):
    m = Maker(0, "uint8")
    x, weights = m.t(1, 8, 8, 24), m.c(*shape, gain=0.1, zero_point=100)
    weights.data = weights.data // 2
    weights.data[0, 1, 2, 5] = weights.data[-1, 0, 1, 17] = 255
    data = model(
        op, [x, weights, m.bias(x, weights, 24)], m.t(1, 8, 8, 24, gain=9), StrideH=1, StrideW=1
    )
    (path := tmp_path / "m").write_bytes(data)
    inputs = samples_for(systolite.compile(path), 2, 0)
    for config, backend in ((CRAMPED, "model"), (WIDE, "model"), (SQUARE, "rtl")):
        assert (
            systolite.check(path, inputs, config=config, backend=backend).first_difference is None
        )
    result = systolite.run(path, inputs)
    assert len(np.unique(result.outputs[0])) > 20
    assert result.counters["array_active"] <= (tiles + 3) * (80 if tiles == 9 else 64)
