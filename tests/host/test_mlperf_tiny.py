"""The four MLPerf Tiny models: their bits, their cycles and the estimator's error."""

import numpy as np
import pytest

import systolite
from support.configs import LARGE, SQUARE
from support.reports.rows import assert_each_row_is_possible
from support.shared import shared

MOST_CYCLES = {
    LARGE: {"kws": 13_900, "vww": 24_400, "resnet8": 53_500, "anomaly": 18_000},
    SQUARE: {"kws": 55_000, "vww": 103_500, "resnet8": 211_000, "anomaly": 36_000},
}
each_model = pytest.mark.parametrize("name", MOST_CYCLES[LARGE])
each_config = pytest.mark.parametrize("config", MOST_CYCLES, ids=str)


def run_exactly(name, config, backend, samples, **options):
    folder = shared(f"models/mlperf-tiny/{name}")
    inputs = np.load(folder / "input.npy")[samples]
    program = systolite.compile(folder / "model.tflite", config=config, **options)
    result = systolite.run(program, inputs, backend=backend)
    expected = np.load(folder / "expected.npz")["output_0"][samples]
    np.testing.assert_array_equal(result.outputs[0], expected, strict=True)
    return result


def by_layer(result):
    """A softmax's table is loaded beside the layer before it, so those two count as one."""
    cycles = [layer.cycles for layer in result.layers]
    return [*cycles[:-2], sum(cycles[-2:])] if result.layers[-1].op == "SOFTMAX" else cycles


@each_model
@each_config
def test_on_the_rtl(name, config):
    result = run_exactly(name, config, "rtl", [0, -1])
    assert result.cycles[0] == result.cycles[1] <= MOST_CYCLES[config][name]
    assert_each_row_is_possible(result)
    assert {layer.op for layer in result.layers if layer.where == "host"} == set()

    estimate = run_exactly(name, config, "model", slice(8))
    assert estimate.cycles[0] == pytest.approx(result.cycles[0], rel=0.02)
    assert by_layer(estimate) == pytest.approx(by_layer(result), rel=0.12, abs=48)


def test_vww_with_its_dead_channels():
    result = run_exactly("vww", LARGE, "rtl", [0], keep_dead_channels=True)
    assert MOST_CYCLES[LARGE]["vww"] < result.cycles[0] <= 42_200
