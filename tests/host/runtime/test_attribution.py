"""Layers overlap, yet each one's figures are possible, and their cycles add up."""

import pytest

import systolite
from support.configs import COMPACT, SQUARE
from support.networks import Network, random_network
from support.reports.rows import assert_each_row_is_possible

each_backend = pytest.mark.parametrize("backend", ["rtl", "model"])


def run(model, folder, **options):
    (folder / "model.tflite").write_bytes(model)
    result = systolite.run(folder / "model.tflite", **options)
    assert_each_row_is_possible(result)
    return result


@each_backend
@pytest.mark.parametrize("batch", [1, 3])
def test_a_busy_layer_behind_one_that_the_requantisers_hold_up(tmp_path, backend, batch):
    """The second multiplies in every cycle, and starts before the first is done."""
    net = Network()
    net.conv(net.conv(net.conv(net.input((1, 24, 24, 8)), 32), 8), 8)
    layer = run(net.to_bytes(), tmp_path, backend=backend, batch=batch).layers[1]
    assert batch > 1 or layer.macs == 64 * layer.cycles


@each_backend
def test_taps_that_only_ever_see_padding_are_no_macs(tmp_path, backend):
    net = Network()
    net.conv(net.input((1, 8, 8, 32)), 32, kernel=3, dilation=12)
    [layer] = run(net.to_bytes(), tmp_path, backend=backend).layers
    assert layer.macs == 8 * 8 * 32 * 32


@each_backend
@pytest.mark.parametrize("config", [SQUARE, COMPACT], ids=["usual", "compact"])
def test_random_networks(tmp_path, backend, config):
    for seed in range(12 if config is SQUARE else 3):
        run(random_network(seed), tmp_path, backend=backend, config=config)
